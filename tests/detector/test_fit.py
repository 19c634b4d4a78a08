import shutil
from pathlib import Path

import numpy as np
import pytest
from hums import hum, normal_folder, write

from firstshot.common.errors import InputError
from firstshot.detector import Model, fit
from firstshot.systems.registry import SYSTEMS


def test_a_long_recording_is_reported_with_times(monkeypatch):
    monkeypatch.setattr("firstshot.monitor.windows.WINDOWS_AT_ONCE", 4)
    model = fit(write("long.flac", hum(0, 30), 48000), window=2, false_alarm_rate=0.001)
    write("later.wav", np.hstack([hum(1, 12), hum(2, 2, whine=0.05), hum(3, 6.2)]), 44100)
    findings = list(model.detect("later.wav"))
    assert (len(findings), findings[0].start, findings[-1].end) == (11, 0, pytest.approx(20.2))
    worst = max(findings, key=lambda each: each.score)
    assert (worst.flagged, round(worst.start), round(worst.end), findings[0].flagged) == (True, 12, 14, False)


def test_windows_of_one_recording_never_calibrate_each_other():
    for seed in range(4):
        write(f"normal/{seed}.wav", hum(seed, 5, pitch=400 + 300 * seed))
    model = fit("normal", window=1)
    # Each day sounds a little different, and a threshold from within the days would flag every new one.
    assert not any(each.flagged for each in model.detect(write("next.wav", hum(9, 5, pitch=550))))


def test_the_false_alarm_rate_is_met_and_can_change_without_a_new_fit():
    model = fit(normal_folder(120))
    for seed in range(200):
        write(f"new/{seed}.wav", hum(1000 + seed))
    rates = [np.mean([each.flagged for each in model.detect("new", rate)]) for rate in (None, 0.5)]
    assert rates == [pytest.approx(0.1, abs=0.07), pytest.approx(0.5, abs=0.15)]


@pytest.mark.parametrize(
    "system",
    [
        name
        for name, method in SYSTEMS.items()
        if name == method.name and name not in ("gisp_twfr_gmm", "thuee_hubert", "thuee_unispeech", "thuee_wavlm")
    ]
    + ["ae_mahala", "firstshot_ensemble1"],
)
def test_any_system_fits_saves_and_detects(system):
    for seed in range(4):
        write(f"normal/{seed % 2}/{seed}.wav", hum(seed, 3, pitch=440 + seed % 2 * 60))
    short = [f"{name}.steps=2" for name in ("thuee_man", "thuee_nfcdee", "thuee_wav2vec2", "gisp_panns")]
    model = fit("normal", system, window=1, preset="tiny", assignments=[*short, "ae.epochs=1"])
    model.save("model")
    shutil.rmtree("cache", ignore_errors=True)
    before, after = (
        [each.score for each in one.detect(write("new.wav", hum(50, 2)))] for one in (model, Model.load("model"))
    )
    assert np.isfinite(before).all()
    assert before == after
    assert {path.suffix for path in Path("model").glob("[!.]*")} == {".json", ".safetensors"}


def test_copies_and_silence_among_five_clips_change_nothing():
    new = write("new.wav", hum(50))
    expected = [each.score for each in fit(normal_folder(5)).detect(new)]
    shutil.copytree("normal/fast", "normal/z copy")
    write("normal/off.wav", np.zeros(16000))
    Path("normal/notes.txt").touch()
    Path("normal/._take.wav").touch()
    Path("normal/fast/up").symlink_to("..")
    model = fit("normal")
    assert [each.score for each in model.detect(new)] == expected
    assert [(np.isfinite(each.score), each.flagged) for each in model.detect("normal/off.wav")] == [(True, True)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("normal/empty.wav", b"", "empty.wav cannot be read"),
        ("normal/memo.m4a", b"....", "memo.m4a cannot be read"),
        ("normal/short.ogg", hum(0, 0.05), "short.ogg lasts 0.0"),
        ("normal/anomaly_id_00_00000001.wav", hum(0), "normal recordings only"),
        ("model/thesis.txt", b"mine", "other than a firstshot model"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(cli, name, content, message):
    normal_folder(5)
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content) if isinstance(content, bytes) else write(name, content)
    outcome = cli("fit", "normal", "--model", "model")
    assert (outcome.status, message in outcome.err, Path("model/model.json").exists()) == (1, True, False)


def test_what_cannot_be_fitted_is_refused():
    for index in range(6):
        write(f"stereo/{index}.wav", np.stack([np.zeros(16000), hum(index)], axis=1))
    with pytest.raises(InputError, match="another channel"):
        fit("stereo", channel=0)
    assert fit("stereo").fitted_.channels == [1]
    with pytest.raises(InputError, match="two classes"):
        fit("stereo", "thuee_man", channel=1)
    with pytest.raises(InputError, match="labelled anomalies"):
        fit("stereo", "gisp_twfr_gmm", channel=1)


@pytest.mark.parametrize(("count", "seconds", "window"), [(1, 20, 2.5), (2, 30, 7.5), (3, 10, 3.75), (4, 10, 10)])
def test_few_recordings_get_shorter_windows(count, seconds, window):
    for seed in range(count):
        write(f"normal/{seed}.wav", hum(seed, seconds))
    assert fit("normal").window == window


@pytest.mark.parametrize("window", [0.58, 0.9, 1.29])
def test_fitting_and_detecting_cut_alike_whatever_the_files_last(window):
    """One frame more or less changes how this system's padding splatters a tone."""
    for seed in range(12):
        write(f"normal/{seed}.wav", hum(seed, 8.7 * window))
    model = fit("normal", "gisp_max_gmm", window=window)
    findings = list(model.detect([write(f"new/{seed}.wav", hum(50 + seed, 9.4 * window)) for seed in range(10)]))
    fitted_frames = {origin.frames for origin in model.profile_.origins}
    assert fitted_frames == {each.audio.frames for each in findings} == {round(16000 * window)}
    assert np.mean([each.flagged for each in findings]) <= 0.25


def test_a_few_short_recordings_do_not_lift_the_threshold(caplog):
    for seed in range(20):
        write(f"normal/{seed}.wav", hum(seed, 3))
    threshold = fit("normal").threshold_
    for seed in range(20, 26):
        write(f"normal/{seed}.wav", hum(seed, 0.4))
    assert fit("normal").threshold_ == threshold
    assert "20.wav and 5 more" in caplog.text


def test_the_window_is_one_that_the_recordings_can_fill(caplog):
    for seed in range(12):
        write(f"normal/{seed}.wav", hum(seed, 1 + seed / 10))
    assert (fit("normal").window, caplog.text) == (1.1, "")
    assert fit("normal", window=10).window == 1.7
    assert "1.7 s and not 10 s" in caplog.text


def test_one_long_recording_beside_a_snippet_sets_its_threshold_in_stretches():
    write("normal/long.wav", hum(0, 200))
    write("normal/snippet.wav", hum(1, 9))
    model = fit("normal")
    assert (model.window, np.isfinite(model.calibration_scores_).sum()) == (10, 21)


@pytest.mark.parametrize(("name", "rate"), [("a.wav", 8000), ("a.wav", 11025), ("a.mp3", 16000), ("a.flac", 44100)])
def test_what_a_format_cannot_hold_is_no_fault(name, rate):
    model = fit(normal_folder(30))
    clean, saved, faulty = (
        next(model.detect(write(*each))).score
        for each in [("clean.wav", hum(50)), (name, hum(50), rate), (name, hum(50) + hum(51, pitch=1500), rate)]
    )
    assert saved - clean < 0.3 < faulty - saved


def flagged_share(model, recordings):
    return np.mean([each.flagged for each in model.detect(recordings)])


@pytest.mark.parametrize(
    "now_and_then",
    [lambda seed: hum(seed, 4, whine=0.1), lambda seed: np.random.default_rng(seed).normal(0, 4e-4, 64000)],
    ids=["a purge", "a rest in a quiet room"],
)
def test_what_recurs_is_a_way_of_running(now_and_then):
    def cycles(*seeds):
        return np.hstack(
            [part for seed in seeds for part in (hum(seed, 25), now_and_then(seed + 50), hum(seed + 99, 25))]
        )

    model = fit(write("normal.wav", cycles(0, 1)), window=1)
    findings = list(model.detect(write("new.wav", cycles(2)), false_alarm_rate=0.01))[25:29]
    assert (model.kept_.all(), sum(each.flagged or each.has_trouble for each in findings) <= 1) == (True, True)


def test_one_odd_day_stays_in_and_does_not_set_the_threshold():
    for day in range(6):
        write(f"normal/{day}.wav", hum(day, 15, whine=0.1 * (day == 2)))
    model = fit("normal", window=1)
    assert flagged_share(model, write("odd.wav", hum(50, 10, whine=0.1))) <= 0.3
    assert flagged_share(model, write("squeal.wav", hum(51, 10) + hum(52, 10, pitch=6000) / 8)) == 1


def test_each_channel_is_screened_alone(caplog):
    def recording(seed, pitch, second_gain):
        return np.c_[hum(seed, 20, pitch=pitch), second_gain * hum(seed + 50, 20, pitch=2000)]

    write("normal/0.wav", recording(0, 440, 1))
    write("normal/1.wav", recording(1, 900, 0))
    fit("normal", window=1).save("model")
    assert "Channel 1: Left out as wholly or mostly silent: 1.wav" in caplog.text
    findings = list(Model.load("model").detect(write("new.wav", recording(2, 900, 0))))
    assert {(each.status, each.channel) for each in findings} == {("no_signal", 1)}
    assert np.mean([each.other_channels.flagged for each in findings]) <= 0.3


def test_of_a_recording_and_its_mp3_the_lossless_one_is_fitted():
    for name in ("normal/x.mp3", "normal/x.wav"):
        write(name, hum(0, 12))
    assert {name.split()[0] for name in fit("normal", window=1).profile_.names} == {"x.wav"}


def test_more_audio_than_a_detector_takes_is_sampled(monkeypatch, caplog):
    monkeypatch.setattr("firstshot.detector.recordings.MAX_TRAINING_CLIPS", 20)
    starts = [origin.first_frame / 16000 for origin in fit(write("long.wav", hum(0, 60)), window=1).profile_.origins]
    assert (len(starts), starts[0] < 10, starts[-1] > 50, "Of the 60 windows" in caplog.text) == (20, True, True, True)
