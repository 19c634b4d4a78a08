"""A watch that goes on: over several runs, through a stall, and after a kill."""

import io
import json
import os
import re
import shlex
import shutil
import sys
import time
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from humming_model import endless_wav, humming_model, objects_of, played, rows_of
from hums import hum, write

from firstshot.detector import Detector, fit
from firstshot.monitor import watch
from firstshot.monitor.position import time_in_name
from firstshot.monitor.state_file import in_sole_use

SAME = ("kind", "level", "number", "elapsed", "windows", "affected", "cleared", "severity", "explanation")


class Recorder:
    """A pipe whose writer gives bytes, and does what a function among them does in between."""

    def __init__(self, *parts):
        self.parts, self.buffer, self.isatty = list(parts), self, lambda: False

    def read(self, count):
        while self.parts and callable(self.parts[0]):
            self.parts.pop(0)()
        if not self.parts:
            return b""
        content = self.parts.pop(0)
        self.parts[:0] = [content[count:]] * (len(content) > count)
        return content[:count]


def until(condition):
    def wait():
        deadline = time.monotonic() + 60
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.01)

    return wait


@pytest.fixture
def detect(cli):
    humming_model().save("model")
    return lambda *arguments: cli("detect", "--model", "model", *arguments)


@pytest.fixture
def listen(detect, monkeypatch):
    def call(parts, *options):
        monkeypatch.setattr(sys, "stdin", Recorder(*parts))
        return detect("-", *options)

    return call


def last_news(*outcomes):
    events = [each for outcome in outcomes for each in objects_of(outcome.out) if "level" in each]
    return list({each["number"]: [each[key] for key in SAME] for each in events}.values())


def test_one_recording_gives_the_same_events_whole_as_streams_in_files_and_as_it_grows(detect, listen):
    samples = played("..FFF.FF" + "." * 14 + "000..FFFFF")
    whole = last_news(detect(write("whole.wav", samples), "--json"))
    assert [each[:4] for each in whole] == [
        ["fault", "alarm", 1, 2],
        ["no_signal", "alarm", 2, 22],
        ["fault", "alarm", 3, 27],
    ]
    assert objects_of(detect(write("over.wav", samples[: 22 * 16000]), "--json").out)[-1]["state"] == "normal"
    pieces = np.split(samples, [16000 * second for second in (4, 7, 23, 29)])
    streams = [listen([endless_wav(each)], "--json", "--state", "live.json") for each in pieces]
    files, growing = [], []
    for number, piece in enumerate(pieces):
        write(f"day/{number}.wav", piece)
        files.append(detect("day", "--json", "--state", "files.json"))
    for seconds in (0.1, 0.5, 4.3, 4.3, 23.6, 32):
        with Path("now.wav").open("ab") as file:
            file.write(endless_wav(samples)[file.tell() : 44 + round(32000 * seconds)])
        growing.append(detect("now.wav", "--json", "--state", "growing.json", "--csv", "growing.csv"))
    assert last_news(*streams) == last_news(*files) == last_news(*growing) == whole
    assert [each.status for each in growing] == [0] * 6
    assert [float(row["start"]) for row in rows_of("growing.csv")] == list(range(32))


def test_single_faulty_files_never_read_as_healthy_and_add_up_over_runs(detect):
    outcomes = []
    for number in range(4):
        write(f"day/{number}.wav", played("F", number))
        outcomes.append(detect("day", "--state", "state.json", "--fail-on-alarm"))
    assert [(each.status, "UNDECIDED" in each.out) for each in outcomes] == [(0, True)] * 3 + [(3, False)]
    again = detect("./day/../day", "--state", "state.json", "--fail-on-alarm")
    assert (again.status, "No new audio" in again.out, "ALARM 1" in again.out) == (3, True, True)
    alone = detect("day/0.wav", "day/1.wav", "day/2.wav", "--fail-on-alarm")
    assert (alone.status, "No alarm" in alone.out) == (4, False)


def test_a_file_that_is_replaced_is_heard_again_and_a_damaged_one_is_named_once(detect):
    Path(write("day/1.wav", played("."))).write_bytes(b"RIFF")
    write("day/2.wav", played("..."))
    statuses = [detect("day", "--state", "state.json").status for _ in range(2)]
    os.utime(write("day/2.wav", played("FFFF")), (1e9, 1e9))
    assert (statuses, detect("day", "--state", "state.json", "--fail-on-alarm").status) == ([1, 0], 3)


def test_a_folder_that_stops_growing_is_an_alarm(detect, monkeypatch):
    now, statuses = time.time(), []
    for hours, has_file in [(0, True), (1, True), (3, False), (5, False)]:
        monkeypatch.setattr("firstshot.monitor.position.time.time", lambda hours=hours: now + 3600 * hours)
        if has_file:
            write(f"day/{hours}.wav", played(".", hours))
        statuses.append((outcome := detect("day", "--state", "state.json", "--fail-on-alarm")).status)
    assert (statuses, "for 4:00:00 so far. No audio arrives" in outcome.out) == ([0, 0, 0, 3], True)


def test_a_state_that_is_damaged_later_in_use_or_another_models_is_refused_by_name_and_kept(detect, cli):
    detect(write("a.wav", played("FF")), "--state", "state.json")
    text = Path("state.json").read_text()
    later = text.replace('format": 1', 'format": 2')
    for content in ("", text[:-9], text.replace('"total": 0.5', '"total": 0.1'), "[]", "[" * 10**5, later):
        Path("bad.json").write_text(content)
        outcome = detect("a.wav", "--state", "bad.json")
        cause = "was written by a later" if content == later else "is damaged"
        assert (outcome.status, f"bad.json {cause}" in outcome.err, Path("bad.json").read_text()) == (1, True, content)
    with in_sole_use(Path("state.json")):
        assert "Another run is using state.json" in detect("a.wav", "--state", "state.json").err
    Detector().fit([hum(seed) for seed in range(6)], sample_rate=16000).save("other")
    assert (
        "state.json belongs to another model" in cli("detect", "a.wav", "--model", "other", "--state", "state.json").err
    )
    Path("state.json").write_text(json.dumps(json.loads(text), indent=1), encoding="utf-8-sig", newline="\r\n")
    assert "ALARM 1" in detect(write("b.wav", played("FF", 9)), "--state", "state.json").out


def test_what_a_kill_would_leave_of_a_live_run_has_its_evidence_table_and_page(listen):
    left = {}

    def look():
        left.update({name: Path(name).read_text(encoding="utf-8") for name in ("state.json", "live.csv")})

    def has(name, text):
        return until(lambda: Path(name).exists() and text in Path(name).read_text(encoding="utf-8"))

    options = "--state", "state.json", "--csv", "live.csv", "--json"
    listen([endless_wav(played(".FFF")), has("state.json", '"total": 0.75'), look, endless_wav(played("."))], *options)
    for name, text in left.items():
        Path(name).write_text(text, encoding="utf-8")
    parts = (
        endless_wav(played("F", 9)),
        has("live.html", "Alarm: fault"),
        lambda: left.update(page=Path("live.html").read_bytes()),
    )
    raised, _, _ = objects_of(listen(parts, *options, "--report", "live.html").out)
    assert (raised["elapsed"], b"Alarm: fault" in left["page"]) == (1, True)
    rows = rows_of("live.csv")
    assert [row["alarm"] for row in rows] == list("00001")
    assert datetime.fromisoformat(raised["time"]) == datetime.fromisoformat(rows[1]["time"])


@pytest.mark.parametrize("before", ["", ".."])
def test_a_stall_or_headers_alone_raise_an_alarm_which_audio_clears(before, monkeypatch):
    monkeypatch.setattr("firstshot.monitor.scan.STALL_SECONDS", 0.3)
    monkeypatch.setattr("firstshot.monitor.windows.POLL_SECONDS", 0.02)
    events, header, later = [], endless_wav(np.zeros(0)), endless_wav(played("....", 9))
    pipe = Recorder(endless_wav(played(before)) if before else header)

    def send_headers():
        time.sleep(0.01)
        pipe.parts += [later] if events else [header, send_headers]

    pipe.parts.append(send_headers)
    events.extend(watch(humming_model(), pipe))
    raised, ended = events[:2]
    assert (raised.kind, raised.level, raised.start, raised.end) == ("no_signal", "alarm", len(before), None)
    assert (ended.is_cleared, ended.duration >= 0.3, "no audio arrives" in ended.explanation) == (True, True, True)


@pytest.mark.parametrize("buffer", [100, 1024, 16000, 48000])
def test_a_buffer_that_repeats_is_no_signal(buffer):
    samples = np.r_[played("..."), np.resize(hum(5, 3)[:buffer], 9 * 16000)]
    *_, event = watch(humming_model(), io.BytesIO(endless_wav(samples)))
    assert (event.kind, event.number, "the same samples" in event.explanation) == ("no_signal", 1, True)
    assert event.raised <= 6 + max(buffer / 16000, 1)


@pytest.mark.parametrize(
    "name",
    ["20270109_133005", "pump 2027-01-09T13-30-05 b", "2027-01-09/13.30.05", "r_20270109133005", "2027_01_09-13h30m05"],
)
def test_a_date_and_time_in_a_files_name_give_an_event_its_time(name):
    (event,) = watch(humming_model(), write(f"{name}.wav", played(".FFFF")))
    assert event.time.replace(tzinfo=None) == datetime(2027, 1, 9, 13, 30, 6)


def test_other_numbers_in_a_name_are_no_time():
    assert not any(time_in_name(Path(name)) for name in ("09-01-2027_13-30.wav", "20270109.wav", "920270109133005.wav"))
    assert time_in_name(Path("20270109T133005Z.wav")).isoformat() == "2027-01-09T13:30:05+00:00"


def commands_in(text):
    return [shlex.split(each)[1:] for each in re.findall("`(firstshot [^`]+)`", text)]


def test_audio_is_kept_only_when_asked_only_of_events_and_within_limits(listen, monkeypatch):
    stream = [endless_wav(played("." * 5 + "F" * 6))]
    assert [each[0] for each in commands_in(listen(stream).out)][:2] == ["detect", "fit"]
    assert [path.name for path in Path().rglob("*.wav")] == ["piped.wav"]
    monkeypatch.setattr("firstshot.monitor.output.kept_audio.MOST_WINDOWS", 5)
    folder = commands_in(listen(stream, "--keep-audio", "kept").out)[1][1]
    assert sorted(int(path.stem) for path in Path(folder).iterdir()) == [5000, 6000, 7000, 8000, 9000]
    monkeypatch.setattr("firstshot.monitor.output.kept_audio.MOST_BYTES", 2.5 * 64000)
    assert "no more audio is kept" in listen(stream, "--keep-audio", "small").err
    assert len(list(Path("small").rglob("*.wav"))) == 2


def test_a_stored_state_goes_on(cli):
    stored = Path(__file__).parents[1] / "stored"
    shutil.copy(stored / "state_v1.json", "state.json")
    options = "--model", stored / "model_v1", "--state", "state.json", "--json"
    *_, alarm, _ = objects_of(cli("detect", write("a.wav", played("FF", 9)), *options).out)
    assert [alarm[key] for key in ("number", "file", "elapsed", "raised_file", "affected")] == [2, "-", 7, "a.wav", 4]


def test_the_two_commands_of_a_false_alarm_end_it_and_the_state_goes_on(cli):
    fit(write("normal.wav", hum(0, 40)), window=1).save("my model")
    name = write("-it's new.wav", np.r_[hum(1, 3), hum(2, 12, pitch=900)])
    options = "--model", "my model", "--state", "state.json", "--fail-on-warning"
    alarmed = cli("detect", f"./{name}", *options)
    assert (alarmed.status, [cli(*each).status for each in commands_in(alarmed.out)]) == (3, [0, 0])
    later = cli("detect", f"./{name}", write("later.wav", hum(3, 8, pitch=900)), *options)
    assert (later.status, "No alarm in 0:00:08" in later.out, "begins anew" in later.err) == (0, True, True)
    refused = cli("fit", "later.wav", "--model", "my model", "--add", "--window", 2)
    assert (refused.status, "Drop --window" in refused.err) == (2, True)
