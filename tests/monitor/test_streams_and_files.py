import io
import json
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from humming_model import endless_wav, humming_model, objects_of, played, rows_of
from hums import hum, write

from firstshot.common.errors import InputError
from firstshot.detector import fit
from firstshot.monitor import watch

on_unix = pytest.mark.skipif(sys.platform == "win32", reason="it has other signals and pipes")


def described(events):
    return [
        (each.kind, each.start_at.elapsed, each.raised - each.start, each.duration, each.explanation)
        for each in events
        if each.end is not None
    ]


def listener(*options):
    """`detect` as a process of its own, with pipes on all sides."""
    humming_model().save("model")
    command = [sys.executable, "-m", "firstshot", "detect", "--model", "model", *options]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    # A shell's background job ignores SIGINT, and so would its children.
    return subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **pipes)


@pytest.mark.parametrize(("rest", "seconds_a_file"), [(0, 1), (0.1, 4), (0.3, 5), (0.3, 4), (0.8, 3), (0.8, 7)])
def test_a_stream_one_file_and_files_cut_at_window_edges_give_the_same_events(rest, seconds_a_file):
    samples = np.r_[played("..000" + "." * 12 + "FFFF"), hum(7, rest, whine=0.4)]
    for number, start in enumerate(range(0, len(samples), 16000 * seconds_a_file)):
        write(f"cut/take {number}.wav", samples[start:][: 16000 * seconds_a_file])
    whole = described(watch(humming_model(), write("whole.wav", samples)))
    assert [each[:4] for each in whole] == [("no_signal", 2, 2, 3), ("fault", 17, 4, 4)]
    assert described(watch(humming_model(), "cut")) == whole
    assert described(watch(humming_model(), io.BytesIO(endless_wav(samples)))) == whole


@pytest.mark.parametrize(
    ("seconds", "windows"),
    [(0.8, [(0, 0.8)]), (1.05, [(0, 1)]), (1.2, [(0, 1), (0.2, 1.2)]), (2.6, [(0, 1), (1, 2), (1.6, 2.6)])],
)
def test_windows_have_one_length_and_leave_out_no_more_than_an_encoders_padding(seconds, windows):
    findings = humming_model().detect(write("a.wav", hum(50, seconds)))
    assert [(round(each.start, 3), round(each.end, 3)) for each in findings] == windows


def test_the_end_of_a_stream_is_scored_as_that_of_a_file():
    samples = np.r_[played(".."), hum(7, 0.6, whine=0.2)]
    from_file = [(each.start, each.score) for each in humming_model().detect(write("a.wav", samples))]
    from_stream = [(each.start, each.score) for each in humming_model().detect(io.BytesIO(endless_wav(samples)))]
    assert np.allclose(from_stream, from_file)
    with pytest.raises(InputError, match="The stream"):
        list(humming_model().detect(io.BytesIO(b"no audio at all")))


def test_clips_of_twelve_seconds_set_the_window_that_a_stream_is_cut_into():
    assert fit([write(f"{seed}.wav", hum(seed, 12)) for seed in range(4)]).window == 12


@on_unix
@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM"])
def test_a_live_stream_is_answered_as_it_arrives_and_a_signal_closes_its_event(stop):
    with listener("-", "--json", "--csv", "live.csv") as process:
        process.stdin.write(endless_wav(played("..FFFF")))
        process.stdin.flush()
        raised = json.loads(process.stdout.readline())
        assert [raised[key] for key in ("kind", "file", "start", "raised", "end")] == ["fault", "-", 2, 6, None]
        assert [row["alarm"] for row in rows_of("live.csv")] == list("000001")
        process.send_signal(getattr(signal, stop))
        ended, summary = objects_of(process.stdout.read())
        assert (ended["end"], ended["cleared"], summary["alarms"]) == (6, False, 1)
        assert (process.wait(), process.stderr.read()) == (130, b"")


@on_unix
@pytest.mark.parametrize(("table", "status"), [("/dev/stdout", 141), ("found.csv", 0)])
def test_a_reader_that_leaves_costs_no_traceback_and_no_file(table, status):
    with listener(write("a.wav", played("FFFF" + "." * 12)), "--csv", table) as process:
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (status, b"")
    assert status or len(rows_of(table)) == 16


def test_a_fault_is_found_in_a_file_that_was_cut_off_and_in_an_open_temporary_file():
    content = Path(write("whole.wav", played("..FFFF......"))).read_bytes()
    Path("cut.wav").write_bytes(content[: len(content) // 2 + 22])
    assert [each.flagged for each in humming_model().detect("cut.wav")] == [False] * 2 + [True] * 4
    with tempfile.NamedTemporaryFile(dir=".") as file:
        file.write(content)
        file.seek(0)
        assert [each.flagged for each in humming_model().detect(file)][:6] == [False] * 2 + [True] * 4
