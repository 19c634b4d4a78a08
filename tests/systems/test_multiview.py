from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import scipy.signal
import soundfile
import soxr

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import audio_from, open_audio
from firstshot.common.audio.spectrogram import FINE, QUICK
from firstshot.common.audio.views import Views
from firstshot.common.backends.backend import NormalFeatures
from firstshot.common.backends.calibration import Calibration
from firstshot.common.state import State
from firstshot.common.storage.cache import NoCache
from firstshot.common.system import Context
from firstshot.config.recipe import BACKENDS
from firstshot.systems.multiview.bandwidth import trusted_hz
from firstshot.systems.multiview.settings import MULTIVIEW, VIEWS, MultiviewSettings

RATE = 16_000


def hiss(count, seed=0, seconds=1.0, rate=RATE):
    """A quiet, steady machine."""
    time = np.arange(round(seconds * rate)) / rate
    return np.random.default_rng(seed).normal(0, 0.005, (count, len(time))) + 0.01 * np.sin(2 * np.pi * 440 * time)


def tone(hertz, amplitude, samples, rate=RATE):
    return amplitude * np.sin(2 * np.pi * hertz * np.arange(samples) / rate)


def strokes(count, seed, period=0.5, skip_every=0, seconds=5):
    """An impulsive machine, under noise that changes from clip to clip."""
    rng, stroke = np.random.default_rng(seed), np.random.default_rng(0).normal(0, 0.3, 400) * np.hanning(800)[400:]
    clips = rng.normal(0, 1, (count, seconds * RATE)) * rng.uniform(0.002, 0.01, (count, 1))
    for clip in clips:
        clip[:] = scipy.signal.lfilter([1, rng.uniform(-0.9, 0.9)], [1], clip)
        force = rng.uniform(0.85, 1.15)
        for index, start in enumerate(np.arange(rng.uniform(0, period), seconds - 0.1, period)):
            if not skip_every or index % skip_every:
                clip[round(start * RATE) :][:400] += force * rng.uniform(0.95, 1.05) * stroke
    return clips


def saved(clips, rate=RATE):
    return [audio_from(np.round(clip * 32767).astype(np.int16), rate) for clip in clips]


def resampled(clips, *rates):
    for rate, new_rate in pairwise(rates):
        clips = [soxr.resample(clip, rate, new_rate) for clip in clips]
    return saved(clips, rates[-1])


class Fitted:
    def __init__(self, audio, groups=None, held_out=(), **settings):
        self.system = MULTIVIEW.system(MultiviewSettings(**settings), Context(0, NoCache(), memo={}))
        recordings = [Clip(each, group=groups and groups[row]) for row, each in enumerate(audio)]
        fit = self.system.fit(State(), recordings, np.isin(np.arange(len(audio)), held_out))
        self.detector, self.notes, self.unseen = fit.detector, fit.detector.notes, fit.calibration["multiview"]

    def scores(self, audio):
        return self.system.score(State(), self.detector, audio)["multiview"]

    def flagged(self, audio):
        return Calibration.from_scores(self.unseen).decide(self.scores(audio)).mean()

    def explain(self, audio):
        return self.system.explain(self.detector, audio)


@pytest.fixture(scope="module")
def steady():
    return Fitted(saved(hiss(40)))


@pytest.fixture(scope="module")
def impulsive():
    return Fitted(saved(strokes(20, seed=1)))


def test_band_power_is_the_mean_of_scipys_bins():
    samples = np.random.default_rng(0).normal(size=40_000).astype(np.float32)
    spectra = scipy.signal.stft(samples, nperseg=1024, boundary=None, padded=False)[2] * 512
    expected = (abs(spectra[1:]) ** 2).reshape(128, 4, -1).mean(axis=1)
    np.testing.assert_allclose(FINE.power(samples, RATE), expected, rtol=1e-3)


def test_a_click_is_as_loud_wherever_it_falls():
    loudest = []
    for place in range(1000, 1128, 16):
        power = QUICK.power(np.eye(1, 4000, place, np.float32)[0], RATE)
        loudest.append((power[:, 1:] + power[:, :-1]).max())
    assert max(loudest) == pytest.approx(min(loudest), rel=1e-3)


def views_of(samples, rate=RATE):
    features = Views(rate)(audio_from(samples, RATE))[None]
    names = ("spectrum", "quiet", "loud", "flutter", "transients", "onsets", "rhythm")
    return {name: Views(rate).pick(features, name, 7000)[0] for name in names}


def test_level_moves_all_views_but_flutter_and_rhythm():
    quiet, loud = views_of(hiss(1)[0]), views_of(10 * hiss(1)[0])
    for view in quiet:
        np.testing.assert_allclose(loud[view] - quiet[view], 0 if view in ("flutter", "rhythm") else 20, atol=0.01)


def test_neither_a_clips_length_nor_the_rate_moves_its_views():
    clip = strokes(1, seed=0, seconds=60)[0]
    short = views_of(clip[: 10 * RATE])
    for other, tolerance in ((views_of(clip), 0.5), (views_of(clip[: 10 * RATE], 48_000), 0.05)):
        assert max(abs((other[view] - short[view]).mean()) for view in short) < tolerance


@pytest.mark.parametrize(
    "inaudible",
    [0.05, *(0.3 * np.exp(-np.arange(RATE) / RATE / seconds) for seconds in (0.02, 0.1, 2)), tone(12, 0.2, RATE)],
)
def test_what_nobody_hears_does_not_count(steady, inaudible):
    clips = hiss(10, seed=1)
    np.testing.assert_allclose(steady.scores(saved(clips + inaudible)), steady.scores(saved(clips)), atol=0.05)


def test_a_change_of_level_is_heard_until_it_is_undone(steady):
    quieter = saved(hiss(20, seed=1) / 2)
    assert steady.flagged(quieter) == 1
    assert steady.flagged([each.with_samples(2 * each.read_channels(RATE)) for each in quieter]) <= 0.25


@pytest.mark.parametrize(("rate", "hertz"), [(44_100, 12_000), (48_000, 19_000), (96_000, 30_000), (192_000, 70_000)])
def test_it_hears_the_whole_band_of_its_training_and_as_finely_below_8_khz(rate, hertz):
    fitted, clips = Fitted(saved(hiss(12, seconds=0.5, rate=rate), rate)), hiss(2, 1, 0.5, rate)
    whines = saved([clips[0] + tone(hertz, 0.01, rate // 2, rate), clips[1] + tone(3030, 0.01, rate // 2, rate)], rate)
    high, low = fitted.explain(whines)
    assert fitted.flagged(whines) == 1
    assert high.low_hz <= hertz <= high.high_hz < 1.3 * high.low_hz
    assert low.low_hz <= 3030 <= low.high_hz <= low.low_hz + 125
    assert abs(high.curves[0] - high.curves[1]).argmax() / high.curves.shape[1] == pytest.approx(
        hertz / high.highest_hz, abs=0.05
    )


@pytest.mark.parametrize("rates", [(RATE, 8000), (RATE, 8000, RATE), (RATE, 8000, 44_100)])
def test_narrow_training_audio_is_compared_on_its_own_band_at_whatever_rate_it_was_saved(rates):
    fitted = Fitted(resampled(hiss(30), *rates))
    assert fitted.notes["highest_hz"] == 3500
    assert ("listens up to 3500 Hz" in str(fitted.notes["_notices"])) == (len(rates) == 3)
    assert fitted.flagged(saved(hiss(40, seed=1))) <= 0.25
    assert fitted.flagged(saved(hiss(5, seed=1) + tone(2000, 0.005, RATE))) == 1


def test_faint_noise_above_a_steep_slope_is_still_listened_to():
    wide = [soxr.resample(clip, RATE, 48_000) + np.random.default_rng(0).normal(0, 1e-4, 48_000) for clip in hiss(8)]
    assert Fitted(saved(wide, 48_000)).notes["highest_hz"] == 22_000


@pytest.mark.parametrize("rates", [(RATE, 8000), (RATE, 11_025), (RATE, 8000, RATE), (RATE, 44_100)])
def test_the_same_sound_at_another_rate_keeps_the_false_alarm_rate_and_its_faults(steady, rates):
    assert steady.flagged(resampled(hiss(40, seed=1), *rates)) <= 0.25
    assert steady.flagged(resampled(hiss(5, seed=1) + tone(2000, 0.005, RATE), *rates)) == 1


@pytest.mark.parametrize("compression", [0.5, 0.9])
def test_an_mp3_file_keeps_the_false_alarm_rate_and_its_faults(steady, compression):
    def coded(name, clips):
        soundfile.write(name, clips.ravel(), RATE, compression_level=compression, bitrate_mode="CONSTANT")
        return open_audio(name).windows(1)

    assert steady.flagged(coded("healthy.mp3", hiss(30, seed=1))) <= 0.25
    assert steady.flagged(coded("whining.mp3", hiss(5, seed=1) + tone(2000, 0.005, RATE))) == 1
    assert Fitted(coded("train.mp3", hiss(40))).flagged(saved(hiss(30, seed=1))) <= 0.25


def test_less_is_trusted_of_a_file_whose_encoder_had_too_few_bits():
    for level in (0.5, 0.9):
        soundfile.write(f"{level}.mp3", hiss(1, seconds=3)[0], RATE, compression_level=level, bitrate_mode="CONSTANT")
    audio = [open_audio("0.5.mp3"), open_audio("0.9.mp3")]
    spectra = Views(RATE).pick(np.stack([Views(RATE)(each) for each in audio]), "spectrum", 8000)
    assert trusted_hz(audio, spectra, RATE).tolist() == [5500, 3000]


def test_a_few_narrow_training_clips_neither_deafen_the_model_nor_raise_its_threshold():
    fitted = Fitted(saved(hiss(24)) + resampled(hiss(6, seed=2), RATE, 8000))
    assert fitted.notes["highest_hz"] == 7500
    assert fitted.unseen.max() < 2
    assert fitted.flagged(saved(hiss(5, seed=1) + tone(6000, 0.005, RATE))) == 1


def test_a_score_depends_neither_on_the_other_clips_nor_on_which_were_held_out(steady):
    audio = [*saved(hiss(3, seed=1)), *resampled(hiss(2, seed=2), RATE, 8000), *saved(np.zeros((1, 4000)))]
    other = Fitted(saved(hiss(40)), held_out=[1, 5])
    assert steady.scores(audio).tolist() == [other.scores([each])[0] for each in audio]
    assert np.isfinite(steady.scores(audio)).all()


def test_near_copies_in_one_group_do_not_lower_the_threshold():
    copies = saved(hiss(12).repeat(3, axis=0) * np.linspace(1, 1.01, 36)[:, None])
    new = saved(hiss(30, seed=1))
    assert Fitted(copies, groups=[row // 3 for row in range(36)]).flagged(new) <= 0.25
    assert Fitted(copies).flagged(new) == 1


def test_one_odd_stretch_of_the_training_audio_does_not_shrink_the_scores():
    running_in = hiss(8, seed=2) * np.linspace(1.1, 1.8, 8)[:, None]
    groups, faulty = [row // 8 for row in range(40)], saved(hiss(3, seed=1) + tone(2000, 0.02, RATE))
    plain, with_stretch = (Fitted(saved([*each, *hiss(32)]), groups) for each in (hiss(8, seed=2), running_in))
    assert (with_stretch.scores(faulty) > 0.8 * plain.scores(faulty)).all()


@pytest.mark.parametrize("fault", [{"skip_every": 4}, {"period": 0.6}])
def test_a_changed_rhythm_is_heard_under_changing_noise(impulsive, fault):
    faulty = saved(strokes(8, seed=2, **fault))
    assert impulsive.flagged(faulty) == 1
    assert {each.view for each in impulsive.explain(faulty)} == {"rhythm"}
    assert impulsive.flagged(saved(strokes(12, seed=3))) <= 0.25


def test_the_training_clips_tell_which_experts_count(steady, impulsive):
    assert steady.notes["weights"]["spectrum"] > 2 * steady.notes["weights"]["transients"]
    assert impulsive.notes["weights"]["transients"] > 2 * impulsive.notes["weights"]["spectrum"]
    assert impulsive.notes["weights"]["rhythm"] > 2 * steady.notes["weights"]["rhythm"]


def test_an_expert_with_little_weight_is_still_enough(steady):
    clips = hiss(10, seed=1)
    clips[:, 8000] += 0.5
    assert steady.flagged(saved(clips)) == 1


@pytest.mark.parametrize("views", ["spectrum", "flutter", MultiviewSettings().views])
@pytest.mark.parametrize(("hertz", "amplitude", "change"), [(2530, 0.01, 22), (440, -0.01, -22)])
def test_the_explanation_names_what_changed_most_and_in_which_direction(views, hertz, amplitude, change):
    fitted = Fitted(saved(hiss(8)), views=views)
    (why,) = fitted.explain(saved([hiss(8)[7] + tone(hertz, amplitude, RATE)]))
    assert why.low_hz <= hertz <= why.high_hz <= why.low_hz + 125
    assert (why.nearest, why.change_db) == (7, pytest.approx(change, abs=4))
    assert ("up" if change > 0 else "down") in str(why)


def test_a_faint_hiss_is_explained_against_the_same_way_of_running():
    resting, running = hiss(6) / 10 + tone(200, 0.1, RATE), 4 * hiss(6, seed=1) + tone(700, 0.1, RATE)
    (why,) = Fitted(saved([*resting, *running]), views="spectrum").explain(saved(resting[:1] + hiss(1, seed=2)))
    assert why.nearest < len(resting)
    assert why.change_db > 15


@pytest.mark.parametrize("name", BACKENDS)
def test_another_back_end_works_on_the_embeddings(steady, name):
    def embed(clips):
        return steady.system.embed(State(), steady.detector, saved(clips))["multiview"]

    fitted = BACKENDS[name]().fit(NormalFeatures.of(embed(hiss(20))))
    faults = embed(hiss(3, seed=1) + tone(2000, 0.01, RATE))
    assert BACKENDS[name]().score(fitted.model, faults).min() > fitted.calibration.max()


@pytest.mark.parametrize("view", VIEWS)
def test_each_view_works_alone_on_the_fewest_and_shortest_clips(view):
    fitted, new = Fitted(saved(hiss(4, seconds=0.25)), views=view), saved(hiss(1, seed=1, seconds=0.25))
    assert np.isfinite([*fitted.unseen, *fitted.scores(new)]).all()
    assert fitted.explain(new)[0].view == view


def test_the_settings_have_their_effect(steady):
    assert MultiviewSettings(views="loud, steady").views == "steady,loud"
    with pytest.raises(ValueError, match="give some of spectrum"):
        MultiviewSettings(views="lowd")
    assert Fitted(saved(hiss(8)), sample_rate=8000).notes["highest_hz"] == 3500
    assert Fitted(saved(hiss(8)), sample_rate=48_000).notes["highest_hz"] == 7000
    new = saved(hiss(3, seed=1))
    for changes in ({"neighbours": 1}, {"max_sparseness": 1}):
        assert (Fitted(saved(hiss(40)), **changes).scores(new) != steady.scores(new)).all()


def test_other_neighbours_reuse_the_features(steady):
    system = MULTIVIEW.system(MultiviewSettings(neighbours=2), replace(steady.system.context, memo={}))
    recordings = [Clip(each) for each in saved(hiss(6))]
    system.fit(State(), recordings, np.zeros(6, dtype=bool))
    MULTIVIEW.system(MultiviewSettings(views="loud"), system.context).fit(State(), recordings, np.zeros(6, dtype=bool))
    assert len(system.context.memo) == 6
