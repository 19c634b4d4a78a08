"""What `Detector.fit` leaves out of a training set, and which clips it takes to belong together."""

import numpy as np
import pytest
import scipy.signal
import soxr
from recorded import RATE, encoded, hum, saved

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import audio_from, open_audio
from firstshot.common.screening import copies, training_set
from firstshot.common.storage.cache import NoCache
from firstshot.common.system import Context
from firstshot.detector import Detector


def screen(audio, **labels):
    clips = [Clip(each, **{key: values[row] for key, values in labels.items()}) for row, each in enumerate(audio)]
    return training_set.screen(clips, Context(0, NoCache(), threads=2))


def copied(found):
    return rows(found.original != np.arange(len(found.original)))


def set_aside(audio):
    return rows(~Detector().fit(audio).kept_)


def shared_clips(train, test):
    return copies.shared_clips(
        train, test, *(np.array([copies.Opening()(clip) for clip in each]) for each in (train, test))
    )


def clips_of(samples):
    return [audio_from(each, RATE) for each in samples]


def hums(count, **options):
    return [hum(seed, **options) for seed in range(count)]


def rows(mask):
    return np.flatnonzero(mask).tolist()


def valve(seed, ring_hz=5000):
    """Strokes that ring, in a hall whose noise changes from clip to clip."""
    rng = np.random.default_rng(seed)
    samples = scipy.signal.lfilter(
        [1], [1, -rng.uniform(0.5, 0.95)], rng.normal(0, rng.uniform(0.001, 0.003), 5 * RATE)
    )
    time = np.arange(160) / RATE
    stroke = np.exp(-time / 0.001) * (np.random.default_rng(0).normal(size=160) + np.sin(2 * np.pi * ring_hz * time))
    for start in range(rng.integers(500, 8000), 4 * RATE + 8000, 12_000):
        samples[start : start + 160] += 0.2 * rng.uniform(0.9, 1.1) * stroke
    return samples


@pytest.mark.parametrize("count", [4, 7, 60])
def test_a_clean_set_is_left_as_it_is(count):
    found = screen(clips_of(hums(count)))
    assert (found.kept.all(), found.notices(), found.groups.tolist()) == (True, [], list(range(count)))
    assert set_aside(clips_of(hums(count))) == []


def test_a_dead_microphone_is_left_out_and_a_pause_is_not():
    rng = np.random.default_rng(0)
    dead = [np.zeros(RATE), np.full(RATE, 0.3), rng.normal(0.05, 2**-15, RATE), np.zeros(RATE)]
    found = screen(clips_of([*dead, *hums(4), hum(9) / 50, rng.normal(0, 0.002, RATE)]))
    assert (rows(found.silent), copied(found)) == ([0, 1, 2, 3], [])
    assert screen(clips_of([np.zeros(RATE)] * 4)).silent.all()
    assert not screen(clips_of(np.array(hums(6)) / 3000)).silent.any()
    hiss = rng.normal(0, 2e-4, (12, RATE))
    assert set_aside(clips_of([*hums(20), hiss[0]])) == [20]
    assert set_aside(clips_of(hiss[row // 2] if row % 6 < 3 and row % 2 == 0 else hum(row) for row in range(24))) == []


def falling_to(noise, seed, after=0.25):
    return np.r_[hum(seed, after), np.random.default_rng(seed).normal(0, noise, round((2 - after) * RATE))]


def test_a_dropout_is_silent_and_a_machine_that_stops_is_not():
    odd = [falling_to(0, 20), falling_to(2**-15, 21), falling_to(2e-4, 22), falling_to(0, 23, after=1.8)]
    assert rows(screen(clips_of([*odd, *hums(8, seconds=2)])).silent) == [0, 1]
    behind_a_noise_gate = [falling_to(0, seed, after) for seed, after in enumerate([0.25, 0.5, 0.7, 1.2, 1.6, 2])]
    assert not screen(clips_of(behind_a_noise_gate)).silent.any()


def saved_again(samples):
    return [
        audio_from(samples, RATE),
        open_audio(saved("quiet and inverted.wav", -samples / 7 + 0.01)),
        open_audio(saved("8 bits.wav", samples * 3, subtype="PCM_U8")),
        open_audio(saved("a.flac", soxr.resample(samples, RATE, 44_100), 44_100)),
        open_audio(saved("a.wav", soxr.resample(samples, RATE, 8000), 8000)),
        open_audio(saved("a.ogg", samples)),
        open_audio(saved("a.mp3", samples)),
        open_audio(encoded("a.m4a", samples, "aac")),
    ]


def test_copies_lead_to_their_best_original_however_they_were_saved():
    found = screen([*saved_again(hum(2))[::-1], *clips_of(hums(20)), *clips_of([hum(2) / 2] * 2)])
    flac = 4  # lossless, and at the highest rate
    assert rows(found.original == flac) == [*range(8), 10, 28, 29]
    assert found.kept.sum() == 20


def test_copies_at_many_gains_count_once():
    found = screen(clips_of(each * gain for gain in np.linspace(0.9, 1, 15) for each in hums(5)))
    assert rows(found.kept) == list(range(5))


@pytest.mark.parametrize("trims", [[1600], [300, 1000, 2500, 4000]])
def test_trimmed_copies_share_their_originals_group(trims):
    originals = hums(12, seconds=4)
    found = screen(clips_of(each[trim:] * (1 + trim / 9000) for trim in [0, *trims] for each in originals))
    assert found.groups.tolist() == list(range(12)) * (len(trims) + 1)


def test_test_clips_among_the_training_clips_are_found():
    test = [audio_from(hum(50), RATE), *saved_again(hum(3)), audio_from(np.roll(hum(4), 777), RATE)]
    assert shared_clips(clips_of(hums(6)), test) == [(3, row) for row in range(1, 9)]


def test_clips_that_only_sound_alike_are_no_copies():
    rng = np.random.default_rng(0)
    buzz = np.tile(np.linspace(-0.3, 0.3, RATE // 50), 100)
    clicks = np.where(np.arange(2 * RATE) % 3000 == 700, 0.9, 0)
    alike = [
        *[each + rng.normal(0, 1e-4, 2 * RATE) for each in (buzz, buzz, clicks, clicks)],
        *hums(2, seconds=2, noise=1e-4),
        *[np.roll(hum(7, 2), shift) for shift in (0, 1, 40, 512, 8192)],
        hum(7, 2, whine=0.02),
        np.r_[hum(7, 2)[:RATE], hum(8)],
    ]
    assert copied(screen(clips_of(alike))) == []


def test_a_sound_that_every_clip_repeats_exactly_is_the_machines():
    rng = np.random.default_rng(0)
    cycle = rng.normal(0, 0.1, RATE)
    clips = clips_of(cycle + rng.normal(0, 0.001, RATE) for _ in range(14))
    assert (copied(screen(clips)), shared_clips(clips[:12], clips[12:])) == ([], [])


@pytest.mark.parametrize(("count", "faults"), [(12, [5]), (40, [0, 7, 39]), (400, [123])])
def test_a_few_faults_stand_alone_even_if_they_are_alike(count, faults):
    samples = [hum(seed, pitch=440 + 200 * (seed % 2), whine=0.05 * (seed in faults)) for seed in range(count)]
    assert (set_aside(clips_of(samples)), rows(screen(clips_of(samples)).rare)) == (faults, [])


def test_a_changed_stroke_stands_alone_in_a_noisy_hall():
    assert set_aside(clips_of(valve(seed, 3000 if seed in (3, 20, 21) else 5000) for seed in range(50))) == [3, 20, 21]


@pytest.mark.parametrize("files", [1, 6, 20])
def test_a_fault_over_several_windows_does_not_vouch_for_itself(files):
    whole = np.concatenate([hum(seed, whine=0.05 * (34 <= seed < 39)) for seed in range(60)])
    windows = [window for audio in clips_of(np.split(whole, files)) for window in audio.windows(1)]
    assert set_aside(windows) == list(range(34, 39))


@pytest.mark.parametrize(("count", "rare"), [(60, [3, 17, 30, 44, 59]), (20, [4, 9, 15]), (700, [5, 6, 300, 301, 650])])
def test_a_mode_of_several_recordings_stays_in_and_is_pointed_out(count, rare, caplog):
    audio = clips_of(hum(seed, 0.5, pitch=900 if seed in rare else 440) for seed in range(count))
    assert not set(set_aside(audio)) & set(rare)
    assert ", ".join(f"clip {row}" for row in rare) in caplog.text


def test_an_odd_clip_stays_if_a_whole_way_of_running_lies_further_out():
    samples = [hum(seed, 0.5, whine=0.01 * (seed == 5)) for seed in range(100)]
    assert set_aside(clips_of(samples)) == [5]
    samples[60:72] = [hum(seed, 0.5, pitch=2000) for seed in range(60, 72)]
    assert set_aside(clips_of(samples)) == []


@pytest.mark.parametrize(("count", "most"), [(4, 0), (5, 1), (40, 5)])
def test_only_a_small_share_is_set_aside(count, most):
    odd = [hum(seed, pitch=1000 + 700 * seed) for seed in range(max(count // 7, 1))]
    assert len(set_aside(clips_of([*odd, *hums(count)[len(odd) :]]))) == most


def test_other_rates_lengths_and_offsets_do_not_stand_alone():
    others = [audio_from(soxr.resample(hum(rate, 4), RATE, rate), rate) for rate in (8000, 48_000)]
    assert set_aside([*clips_of([*hums(50, seconds=4), hum(91, 20), hum(92, 4) + 0.2]), *others]) == []


@pytest.mark.parametrize("rate", [100, 1000, 11_025, 192_000])
def test_any_rate_and_the_shortest_clips(rate):
    samples = np.random.default_rng(0).normal(0, 0.1, (8, rate // 4 + 1))
    assert set_aside([audio_from(each, rate) for each in (*samples, samples[1])]) == [8]


DRIFTS = {
    "gain": lambda seed, way: hum(seed, 0.5) * 10**way,
    "pitch": lambda seed, way: hum(seed, 0.5, pitch=440 + 600 * way),
    "back and forth": lambda seed, way: hum(seed, 0.5, pitch=900 + 400 * np.sin(5 * way), noise=0.02 + 0.04 * way),
}


@pytest.mark.parametrize("drift", DRIFTS)
def test_a_drifting_recording_is_left_out_in_stretches_however_it_was_cut(drift):
    whole = np.concatenate([DRIFTS[drift](seed, seed / 100) for seed in range(100)])
    found = {}
    for files in (1, 10, 50, 100):
        found[files] = screen(
            [window for audio in clips_of(np.split(whole, files)) for window in audio.windows(0.5)]
        ).groups
        assert (np.diff(found[files]) >= 0).all()
        assert 4 <= found[files].max() + 1 <= 20
    assert found[100].tolist() == found[1].tolist()


def take(number, seconds):
    """Each has the noise of its own day."""
    tilt = np.random.default_rng(number).uniform(-0.1, 0.1) + 0.15 * (number * 3 % 5)
    return 10 ** (number * 2 % 5 / 10) * scipy.signal.lfilter([1], [1, -tilt], hum(number, seconds))


@pytest.mark.parametrize(("takes", "pieces"), [(5, 10), (4, 6)])
def test_the_pieces_of_a_take_are_one_group_unless_it_is_a_labelled_condition(takes, pieces):
    audio = clips_of(piece for number in range(takes) for piece in np.split(take(number, pieces / 2), pieces))
    numbers = np.repeat(range(takes), pieces).tolist()
    assert screen(audio).groups.tolist() == numbers
    assert len(set(screen(audio, attributes=list(map(str, numbers))).groups)) == len(audio)


def test_ways_of_running_that_follow_each_other_calibrate_themselves():
    audio = clips_of(hum(seed, 2, pitch=400 + 500 * (seed // 12), whine=0.1 * (seed // 12 % 2)) for seed in range(60))
    groups = screen(audio).groups.reshape(5, 12)
    assert all(len(set(each)) > 1 for each in groups)


@pytest.mark.parametrize(("source", "target"), [(30, 10), (190, 10), (50, 50)])
def test_a_change_of_domain_is_no_drift(source, target):
    is_target = np.arange(source + target) >= source
    samples = [hum(seed, 0.5, pitch=900 if is_target[seed] else 440) for seed in range(source + target)]
    assert screen(clips_of(samples), is_target=is_target).groups.tolist() == list(range(source + target))


@pytest.mark.parametrize("seconds", [[3, 3, 3], [16, 4], [10, 10], [4], [3, 1]])
def test_windows_share_their_recordings_group_unless_it_is_half_the_audio(seconds):
    recordings = clips_of(hum(seed, length) for seed, length in enumerate(seconds))
    groups = screen([window for audio in recordings for window in audio.windows(1)]).groups
    for length, own in zip(seconds, np.split(groups, np.cumsum(seconds)[:-1]), strict=True):
        largest = np.bincount(own).max()
        assert largest == length if 2 * length < sum(seconds) else largest <= max(sum(seconds) / 10, 1)


def test_silent_recordings_do_not_count_towards_the_groups():
    recordings = clips_of([np.zeros(20 * RATE), hum(0, 2), np.zeros(20 * RATE), hum(1, 2)])
    found = screen([window for audio in recordings for window in audio.windows(1)])
    assert len(set(found.groups[~found.silent])) == 4
