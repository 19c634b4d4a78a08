import re
import shutil
from base64 import b64decode
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import soundfile
from humming_model import humming_model, played
from hums import hum, write

from firstshot.detector import Model, fit
from firstshot.monitor.judge import Judge
from firstshot.monitor.output.event_report import EventReport
from firstshot.monitor.output.pictures import SideBySide
from firstshot.monitor.scan import RecordingScan
from firstshot.monitor.summary import Summary


def loudest_hertz(page):
    """Of each player."""
    sounds = [soundfile.read(BytesIO(b64decode(each)))[0] for each in re.findall('audio/mpeg;base64,([^"]+)', page)]
    return [round(np.abs(np.fft.rfft(each, 16000)).argmax(), -1) for each in sounds]


@pytest.fixture
def drawn(monkeypatch):
    """The start of each window that is drawn, with empty pictures in place of the slow ones."""
    starts = []
    monkeypatch.setattr(SideBySide, "panels", lambda comparison: starts.append(comparison.finding.start) or [b""] * 3)
    return starts


def report_of(cli, *arguments):
    humming_model().save("model")
    cli("detect", "--model", "model", *arguments, "--report", "report.html")
    return Path("report.html").read_text(encoding="utf-8")


def words_in(page, tag):
    return " ".join(re.sub("<[^>]+>", "", re.search(f"<{tag}\\b.*?</{tag}>", page, re.DOTALL)[0]).split())


@pytest.mark.parametrize(
    ("script", "verdict", "players"),
    [
        ("." * 8 + "F" + "." * 8, "Nothing to do No warning and no alarm in 17 s of audio.", []),
        ("F", "Undecided: far from normal", [3500]),
        ("." * 8 + "FFF", "No alarm so far The latest audio holds 75% of the evidence", [3500, 440]),
        ("..FFFFF", "Alarm: fault Since 0:00:02 of the audio (002.wav, second 0), for 5 s, with high", [3500, 440]),
        ("FFFFF" + "." * 40, "Alarm: fault, now over From 0:00:00", [3500, 440]),
    ],
)
def test_the_verdict_comes_first_on_one_clock_for_all_files(cli, drawn, script, verdict, players):
    for second, samples in enumerate(played(script).reshape(len(script), -1)):
        write(f"new/{second:03d}.wav", samples)
    page = report_of(cli, "new")
    assert words_in(page, "body").startswith(verdict)
    assert re.fullmatch(rf"Audio.*: {len(script)} s Modelmodel \(multiview\) Checked\d+ \w+ 20.*", words_in(page, "dl"))
    assert (loudest_hertz(page), " view," in page, "refresh" in page) == (players, False, False)


def test_a_recording_that_cannot_be_read_is_not_nothing_to_do():
    summary = Summary(RecordingScan(Judge(humming_model(), None, None, "cpu"), write("a.wav", played("..."))))
    for finding in summary.scan:
        summary.add(finding)
    summary.scan.unreadable.append("b.wav is damaged.")
    EventReport(Path("report.html"), summary).write()
    header = words_in(Path("report.html").read_text(encoding="utf-8"), "header")
    assert header == "No alarm so far 1 recording could not be checked in full."


def test_a_live_page_is_rewritten_without_drawing_a_window_again(drawn):
    summary = Summary(RecordingScan(Judge(humming_model(), None, None, "cpu"), write("a.wav", played("..FFFFF..."))))
    report, titles = EventReport(Path("report.html"), summary), []
    for finding in [None, *summary.scan]:
        if finding:
            summary.add(finding)
        report.write()
        titles.append(words_in(page := Path("report.html").read_text(encoding="utf-8"), "h1"))
    assert list(dict.fromkeys(titles))[:2] + titles[-1:] == [
        "No audio has been checked yet",
        "Nothing to do",
        "Alarm: fault",
    ]
    assert (0 < len(drawn) == len(set(drawn)) <= 2, 'http-equiv="refresh"' in page) == (True, True)


def test_a_continued_watch_shows_its_trend_by_date(cli, drawn):
    for day, script in enumerate(["....", "....", "ffff", "FFFF"], start=1):
        write(f"new/pump_202603{day:02d}_090000.wav", played(script))
        page = report_of(cli, "new", "--state", "state.json") if day in (3, 4) else None
    assert re.findall('class="time"[^>]+>([^<]+)', page) == ["12:00", "2 Mar", "12:00", "3 Mar", "12:00", "4 Mar"]
    assert "Recorded1 Mar 2026, 09:00:00 to 4 Mar 2026, 09:00:04" in words_in(page, "dl")
    assert "Since 3 Mar 2026, 09:00:00" in words_in(page, "header")
    places = np.array(re.findall(r"M([\d.]+) ([\d.]+)", re.search('class="means" d="([^"]+)', page)[1]), dtype=float)
    assert places[:, 0] == pytest.approx([0, 33.3, 66.7, 100], abs=0.1)
    assert min(places[:2, 1]) > places[2, 1] > places[3, 1]


def test_a_continued_watch_without_new_audio_does_not_read_as_healthy(cli):
    write("new/a.wav", played("...."))
    pages = [report_of(cli, "new", "--state", "state.json") for _ in range(2)]
    assert words_in(pages[0], "h1") == "Nothing to do"
    assert words_in(pages[1], "header") == "No alarm so far No audio has come since the last run."


def test_the_report_plays_training_audio_only_while_it_is_where_it_was(cli):
    fit(write("normal/long.wav", hum(0, 24)), window=1, channel=0).save("model")
    write(name := "<b>'&.wav", played("...FFFFFF"))
    assert cli("detect", "--model", "model", name, "--report", "out/report.html").status == 0
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert (loudest_hertz(page), page.count("data:image/webp")) == ([3500, 440], 3)
    assert "(&lt;b&gt;&#39;&amp;.wav, second 3)" in page
    assert not re.search("<script|https?:|was not found", page)

    write("normal/long.wav", hum(0, 24, pitch=900))
    assert cli("detect", "--model", "model", name, "--report", "out/report.html").status == 0
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert (loudest_hertz(page), "a healthy window of the new audio" in page) == ([3500, 440], True)
    shutil.rmtree("normal")
    assert Model.load("model").profile_.training_audio(0, 0) is None


def test_a_report_with_many_events_lists_all_and_shows_the_gravest(cli, drawn, monkeypatch):
    monkeypatch.setattr("firstshot.monitor.output.event_report.MOST_SHOWN", 1)
    page = report_of(cli, write("a.wav", played("000" + "." * 12 + "FFFF")))
    assert (words_in(page, "ul").startswith("2. Alarm: fault"), page.count("<section")) == (True, 1)
    assert words_in(page, "details").startswith("1 more: no signal 1. Alarm: no signal from 0:00:00, for 3 s")


def test_a_picture_holds_the_whole_band_of_a_wide_model():
    rng = np.random.default_rng(0)
    soundfile.write("normal.wav", rng.normal(0, 0.02, 8 * 48000), 48000)
    soundfile.write("new.wav", rng.normal(0, 0.02, 48000) + 0.1 * np.sin(np.arange(48000) * np.pi * 5 / 6), 48000)
    model = fit("normal.wav", window=1)
    profile = model.profile_
    own, normal = SideBySide.of(next(model.detect("new.wav")), profile).images
    assert abs(profile.scale.hertz[(own - normal).mean(axis=1).argmax()] - 20_000) < 200
