import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from humming_model import humming_model, objects_of, played, rows_of
from hums import hum, normal_folder, write

from firstshot.detector import fit
from firstshot.monitor.judge import Judge

RELEASED_COLUMNS = "file,score,decision,start,end,view,low_hz,high_hz,nearest_normal"


@pytest.fixture
def detect(cli):
    humming_model().save("model")
    return lambda *arguments: cli("detect", "--model", "model", *arguments)


def test_fit_and_detect_from_the_command_line(cli):
    fitted = cli("fit", normal_folder(), "--model", "model", "--false-alarm-rate", 0.001)
    assert (fitted.status, "Only 12 independent windows set that threshold" in fitted.out) == (0, True)
    shutil.rmtree("normal")
    write("new/fine.FLAC", hum(100))
    write("=1+1, $x^$.wav", hum(101, whine=0.05))
    outcome = cli(
        "detect", "--model", "model", "new", "=1+1, $x^$.wav", "--csv", "out/found.csv", "--pictures", "pictures"
    )
    assert outcome.status == 0
    fine, faulty = rows_of("out/found.csv")
    assert list(fine)[:3] == ["file", "score", "decision"]
    assert (fine["file"], fine["decision"], fine["view"]) == ("new/fine.FLAC", "0", "")
    assert [faulty[key] for key in ("file", "decision", "low_hz", "high_hz")] == [
        "./=1+1, $x^$.wav",
        "1",
        "3438",
        "3562",
    ]
    assert faulty["nearest_normal"].startswith("slöw run/take")
    assert "3438-3562 Hz" in outcome.out
    assert [path.read_bytes()[:4] for path in Path("pictures").iterdir()] == [b"\x89PNG"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_a_latin_1_name_integer_scale_a_pipe_and_a_second_set_of_pictures(cli):
    for seed in range(6):
        write(f"normal/{seed}.wav", hum(seed) * 2**23, subtype="FLOAT")
    Path(write("a.wav", hum(9, whine=0.5))).rename(name := os.fsdecode(b"L\xfcfter.wav"))
    shutil.copy(name, "normal/" + name)
    fit("normal", false_alarm_rate=0.5).save("model")
    Path(write("a.wav", hum(10, pitch=2000) * 2**23, subtype="FLOAT")).rename(name)
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    for new in (shutil.copy(name, "b.wav"), name):
        assert cli("detect", "--model", "model", new, "--csv", "pipe", "--pictures", "pictures").status == 0
        Path("pictures/01_mine_5s.png").touch()
    assert os.read(reader, 9999).count(b"file,score") == 2
    os.close(reader)
    assert sorted(path.name[:4] for path in Path("pictures").iterdir()) == ["01_L", "01_m"]


def test_a_long_recording_prints_events_and_no_windows(detect):
    write("shift.wav", played("." * 30 + "F" * 10 + "." * 12))
    outcome = detect("shift.wav", "--csv", "found.csv", "--fail-on-alarm")
    alarm, flags, total = outcome.out.splitlines()
    assert alarm.startswith("ALARM 1: Fault, high severity. From 0:00:30 in shift.wav, raised at 0:00:34, ended at")
    assert (outcome.status, "of 52 windows" in flags, total) == (3, True, "1 alarm in 0:00:52 of audio: 1 fault.")
    rows = rows_of("found.csv")
    assert ",".join(rows[0]) == f"{RELEASED_COLUMNS},status,alarm"
    assert [row["alarm"] for row in rows[32:40]] == list("01111111")
    assert detect("shift.wav").status == detect(write("fine.wav", played("." * 30)), "--fail-on-alarm").status == 0


def test_evidence_that_falls_just_short_is_not_passed_off_as_healthy(detect):
    write("late.wav", played("." * 10 + "FFF"))
    assert "75% of the evidence for an alarm: fault" in detect("late.wav").out
    assert objects_of(detect("late.wav", "--json").out)[-1]["pending"] == {"fault": 0.75}
    assert "evidence" not in detect(write("passed.wav", played("FFF" + "." * 10))).out


def test_a_few_clips_get_a_verdict_each(detect):
    for letter in ".F-0":
        write(f"clips/{ord(letter)}.wav", played(letter))
    lines = detect("clips").out.splitlines()
    assert [line.split()[1] for line in lines[1:5]] == ["LEVEL_CHANGE", "normal", "NO_SIGNAL", "ANOMALY"]
    quieter, *_, summary = objects_of(detect("clips", "--json").out)
    assert (quieter["gain_db"], summary["statuses"]["no_signal"]) == (pytest.approx(-6, abs=0.3), 1)


def test_an_event_across_files_tells_where_it_starts_and_ends(detect):
    for number, script in {1: "....", 2: "..FF", 10: "FFFF", 11: "F..."}.items():
        write(f"day/{number}.wav", played(script, 100 * number))
    event, _ = objects_of(detect("day", "--json").out)
    assert [Path(event[key]).name for key in ("file", "raised_file", "end_file")] == ["2.wav", "10.wav", "11.wav"]
    assert [event[key] for key in ("start", "raised", "end", "raised_in_file", "end_in_file")] == [2, 6, 9, 2, 1]


def test_unreadable_files_are_named_and_the_rest_is_written(detect, monkeypatch):
    def load_and_spoil(judge, window):
        if window.audio.start_seconds == 2:
            Path("new/3.wav").write_bytes(b"gone")
        return load(judge, window)

    load = Judge.load
    monkeypatch.setattr(Judge, "load", load_and_spoil)
    monkeypatch.setattr("firstshot.monitor.windows.WINDOWS_AT_ONCE", 1)
    for number, samples in enumerate([played("."), np.zeros(0), played("F"), played("....."), played("F")]):
        write(f"new/{number}.wav", samples)
    Path("found.csv").write_text(f"{RELEASED_COLUMNS}\nold.wav\n")
    outcome = detect("new", "--csv", "found.csv")
    assert (outcome.status, outcome.err.count("1.wav"), outcome.err.count("3.wav")) == (1, 1, 1)
    assert [Path(row["file"]).stem for row in rows_of("found.csv")] == list("02334")


@pytest.mark.parametrize("option", ["--csv", "--report", "--pictures"])
@pytest.mark.parametrize("place", ["notes.txt", "notes.txt/inside"])
def test_a_place_that_is_taken_or_unwritable_is_refused_before_the_work(cli, option, place):
    Path("notes.txt").write_text("file,score\nmine")
    outcome = cli("detect", "--model", "no model yet", "none.wav", option, place)
    assert (outcome.status, f"ive {option} another place" in outcome.err) == (1, True)
    assert Path("notes.txt").read_text() == "file,score\nmine"


@pytest.mark.parametrize(
    "arguments", [["-", "a.wav"], ["a.wav", "--json", "--csv", "-"], ["a.wav", "--csv", "x", "--report", "x"]]
)
def test_options_that_clash_are_refused(detect, arguments):
    assert detect(*arguments).status == 2


def test_the_table_has_the_standard_output_to_itself(detect):
    outcome = detect(write("a.wav", played("FFFF")), "--csv", "/dev/stdout")
    assert [line.split(",")[0] for line in outcome.out.splitlines()] == ["file"] + ["a.wav"] * 4
    assert "ALARM 1" in outcome.err


def test_neither_a_stop_nor_a_louder_fault_takes_a_faults_picture(detect, monkeypatch):
    monkeypatch.setattr("firstshot.monitor.output.pictures.MAX_PICTURES", 3)
    samples = played("ffffff" + "." * 12 + "FFFF" + ".0000.CC")
    samples[round(22.1 * 16000) : round(27.9 * 16000)] = 0
    assert detect(write("a.wav", samples), "--pictures", "pictures").status == 0
    seconds = [int(path.stem.split("_")[-1][:-1]) for path in sorted(Path("pictures").iterdir())]
    assert [second in range(18, 22) for second in seconds] == [True, True, False]
    assert seconds[2] < 6


def test_a_score_that_is_no_number_is_an_error_and_not_a_normal_window(detect, monkeypatch):
    score = "firstshot.systems.multiview.system.MultiviewSystem.score"
    monkeypatch.setattr(score, lambda *given: {"multiview": np.full(len(given[-1]), np.nan)})
    outcome = detect(write("a.wav", played(".")))
    assert (outcome.status, "normal" in outcome.out, "the score nan for" in outcome.err) == (1, False, True)


def test_several_channels_are_named_and_own_code_comes_from_the_config(cli):
    Path("idea.py").write_text(
        "import numpy as np\n\n\ndef embed(samples, rate):\n"
        "    return np.log(abs(np.fft.rfft(samples))[:8000].reshape(8, -1).mean(axis=1))\n"
    )
    Path("own.yaml").write_text('systems:\n  mine: {features: "idea.py:embed", backend: gaussian}\n')
    write("normal.wav", np.c_[hum(0, 20), hum(1, 20)])
    write("new.wav", np.c_[played("......."), played("FFFFFFF", 50)])
    write("fine.wav", np.c_[played("."), played(".", 50)])
    own = "--model", "model", "--config", "own.yaml"
    assert cli("fit", "normal.wav", "--system", "mine", "--window", 1, *own).status == 0
    assert "Fault on channel 1" in cli("detect", "new.wav", "--csv", "found.csv", *own).out
    assert list(rows_of("found.csv")[0].items())[-3:] == [("status", "anomaly"), ("alarm", "0"), ("channel", "1")]
    assert "AUC 100.0%" in cli("check", "--healthy", "fine.wav", "--faulty", "new.wav", *own).out


def test_a_model_of_a_near_and_a_far_microphone_refuses_one_alone(cli):
    write("normal.wav", np.c_[hum(0, 8), hum(1, 8, pitch=0)])
    fitted = cli("fit", "normal.wav", "--model", "model", "--window", 1, "--front-end", "far_subtracted")
    assert "front end far_subtracted" in fitted.out
    both = cli("detect", "--model", "model", write("both.wav", np.c_[played("FFFF"), hum(2, 4, pitch=0)]))
    alone = cli("detect", "--model", "model", write("mono.wav", played("FFFF")))
    assert ("ALARM 1: Fault," in both.out, alone.status, "mono.wav" in alone.err) == (True, 1, True)
