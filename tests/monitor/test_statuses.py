from pathlib import Path

import numpy as np
import pytest
from humming_model import humming_model, played
from hums import hum, write

from firstshot.detector import Detector, Model
from firstshot.monitor import watch

VERSION_1 = Path(__file__).parents[1] / "stored" / "model_v1"


def events_in(samples, model=None):
    events = watch(model or humming_model(), write("new.wav", samples))
    return sorted(events, key=lambda each: each.number)


def kinds_and_times(events):
    return [(each.kind, each.start, each.end) for each in events]


@pytest.mark.parametrize("is_stored", [False, True])
def test_each_window_gets_its_status(is_stored):
    model = Model.load(VERSION_1) if is_stored else humming_model()
    samples = np.r_[played(".F-=0C"), np.full(16000, 0.3), played("C") / 2]
    findings = list(model.detect(write("new.wav", samples), 0.01))
    statuses = ["normal", "anomaly", "level_change", "anomaly", "no_signal", "clipped", "no_signal", "clipped"]
    assert [each.status for each in findings] == statuses
    assert [each.flagged for each in findings] == [False] + [True] * 7
    assert (findings[1].gain_db, findings[2].gain_db) == (None, pytest.approx(-6, abs=0.5))


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_dropout_is_no_signal_and_no_fault(is_stored):
    model = Model.load(VERSION_1) if is_stored else humming_model()
    samples = played("....")
    for second, kept in enumerate([0.25, 0.7, 0.4, 0.8]):
        samples[round((second + kept) * 16000) : (second + 1) * 16000] = 0
    assert [each.status for each in model.detect(write("new.wav", samples))] == ["no_signal"] * 4
    assert kinds_and_times(events_in(samples, model)) == [("no_signal", 0, 4)]


def test_a_machine_that_pauses_behind_a_noise_gate_has_no_dropouts():
    clips = [hum(seed) * (np.arange(16000) < 4000 + 200 * seed) for seed in range(24)]
    model = Detector().fit(clips[::2], sample_rate=16000)
    new = write("new.wav", np.r_[clips[5], clips[7] + hum(0, whine=0.2) - hum(0)])
    assert [each.status for each in model.detect(new, 0.01)] == ["normal", "anomaly"]


def test_audio_that_was_clipped_in_training_is_judged_as_any_other():
    model = Detector().fit(np.split(played("C" * 12), 12), sample_rate=16000)
    assert {each.status for each in model.detect(write("new.wav", played("CCC", 50)))} <= {"normal", "anomaly"}


def test_recorder_trouble_makes_events_of_its_own_and_a_loud_bang_none():
    pause = "." * 12
    events = events_in(played(f"..CC..FF{pause}0000{pause}CCCCC{pause}"))
    assert kinds_and_times(events) == [("no_signal", 20, 24), ("clipped", 36, 41)]


def test_a_fault_is_still_found_after_the_gain_has_changed():
    level, fault = events_in(played("." * 5 + "-" * 60 + "=" * 10))
    assert (level.kind, level.start, level.gain_db) == ("level_change", 5, pytest.approx(-6, abs=0.3))
    assert kinds_and_times([fault]) == [("fault", 65, 75)]


def test_a_stop_does_not_clear_a_fault():
    fault, stop = events_in(played("FFFFF" + "0" * 30 + "FF"))
    assert kinds_and_times([fault, stop]) == [("fault", 0, 37), ("no_signal", 5, 35)]
    assert (fault.affected, fault.windows) == (7, 37)


def test_a_dead_microphone_leaves_the_other_channel_listening(caplog):
    clips = [np.c_[hum(seed), hum(seed + 100)] for seed in range(24)]
    model = Detector().fit(clips, sample_rate=16000)
    dead, fault = events_in(np.c_[played("0" * 12), played("......FFFFFF", 50)], model)
    assert [(each.kind, each.channel) for each in (dead, fault)] == [("no_signal", 0), ("fault", 1)]
    assert fault.start == 6
    (one_quieter,) = model.detect(write("new.wav", np.c_[played("."), played("-", 50)]), 0.01)
    assert (one_quieter.status, one_quieter.channel) == ("level_change", 1)
    assert [each.flagged for each in model.detect(write("mono.wav", played(".F")), 0.01)] == [False, True]
    assert "there is no channel 1" in caplog.text


def test_a_mono_model_hears_each_distinct_channel_unless_one_is_chosen():
    (event,) = events_in(np.c_[played("....."), played(".FFFF", 50)])
    assert (event.kind, event.channel, event.worst.microphones) == ("fault", 1, 2)
    assert not list(watch(humming_model(), "new.wav", channel=0))
    assert events_in(np.c_[played("FFFF"), played("FFFF")])[0].worst.microphones == 1


def test_short_runs_of_a_faulty_machine_raise_one_alarm_by_the_third():
    def cycles(count, whine, seed):
        quiet = [hum(seed + second, pitch=0) / 10 for second in range(15 * count)]
        return [hum(seed + row, whine=whine) if row % 15 < 2 else each for row, each in enumerate(quiet)]

    model = Detector().fit(cycles(5, 0, 0), sample_rate=16000)
    (event,) = events_in(np.concatenate(cycles(4, 0.2, 100)), model)
    assert (event.level, event.start, event.raised <= 32, event.is_open) == ("alarm", 0, True, True)


def test_evidence_follows_the_length_of_the_files():
    faulty = [write(f"faulty/{seed}.wav", played("F", seed)[: 16000 - (seed == 3)]) for seed in range(4)]
    assert [each.level for each in watch(humming_model(), faulty)] == ["alarm"]
    assert not list(watch(humming_model(), [write(f"short/{seed}.wav", hum(seed, 0.25)) for seed in range(12)]))


@pytest.mark.parametrize(
    ("name", "rate", "channels", "notice"),
    [
        ("a.mp3", 16000, 1, "the format (MP3) differs from training"),
        ("a.wav", 8000, 1, "narrower than in training, up to 4000 Hz instead of 8000 Hz"),
        ("a.wav", 48000, 1, "the rate (48000 Hz) differs from training (16000 Hz). Sound above 8000 Hz is not heard"),
        ("a.wav", 16000, 2, "the number of channels (2) differs from training (1)"),
        ("a.wav", 16000, 1, ""),
    ],
)
def test_a_file_that_differs_from_training_is_pointed_out(caplog, name, rate, channels, notice):
    model = humming_model()
    caplog.clear()
    model.detect(write(name, np.tile(hum(50)[:, None], channels), rate))
    assert notice in caplog.text
    assert bool(caplog.text) == bool(notice)
