"""Both pages in both browsers. They share a file so that each browser starts once."""

import re
from pathlib import Path

import pytest
from browsers import chromium, firefox
from humming_model import humming_model, played
from hums import write
from made_up import squeezed, squeezed_text_of, write_record, write_system

from firstshot.common.audio.reading import open_audio
from firstshot.eval.ranking import read_standings
from firstshot.eval.report import report_html
from firstshot.monitor.judge import Judge
from firstshot.monitor.output.event_report import EventReport
from firstshot.monitor.scan import RecordingScan
from firstshot.monitor.summary import Summary

ODD_NAME = "<b onclick=x>Zoë #1 & co"


@pytest.fixture(scope="module", params=[chromium, firefox], ids=lambda start: start.__name__)
def browser(request):
    with request.param() as started:
        yield started


def test_twenty_systems_in_a_browser(browser):
    names = ["ae_mse", "ae_mahala", *(f"thuee_unispeech_tf_none{number}" for number in range(17)), ODD_NAME]
    for number, name in enumerate(names):
        write_system(f"run/{name}", number / 6, number, count=24, labelled=True)
    write_record(write_system("run/random", 9, count=24, labelled=True), caveats=["not pretrained"])
    page = report_html(read_standings([Path("run")], resamples=100), notices=["A training clip is silent."])
    Path("report.html").write_text(page, encoding="utf-8")
    browser.open("report.html", 1280)

    rows = "body > div > .ranking tbody tr"
    assert sorted(browser.each(f"{rows} th")) == sorted(names)
    assert browser.each("[onclick]") == []
    places = browser.each(f"{rows} .dot", "each.getBoundingClientRect().x")
    assert places == sorted(places, reverse=True)
    assert places[0] - places[-1] > 100
    assert [len(browser.each(part, "1")) for part in (f"{rows} .baseline", "body > div > .heat td")] == [20 * 2, 20 * 7]
    assert len(browser.each(f"{rows}:nth-child(2) td[title]")) == 2  # from the baseline, and from the leader
    (text,) = browser.each("body")
    assert text.index("leads with") < text.index("harmonic means") < text.index("A training clip is silent")
    assert browser.each(".folded > summary")[0].endswith(": random")
    assert browser.each(".folded .ranking", "each.checkVisibility()") == [False]

    last = "details.system:last-of-type"
    assert not any(browser.each(f"body > {last} figure", "each.checkVisibility()"))
    browser.each(f"{rows}:last-child a", "each.click()")
    assert browser.each(f"body > {last} figure", "each.checkVisibility()") == [True] * 7
    assert [len(browser.each(f"body > {last} figure {part}", "1")) for part in (".curve", "polygon")] == [21, 28]
    for width in (1280, 320):
        browser.open("report.html", width)
        browser.each(".paired, .folded", "each.open = true")
        axes = browser.each("thead .chart", "[each.textContent, each.getBoundingClientRect().x, each.offsetWidth]")
        assert axes[0] == axes[1]
        assert browser.cut_off(":is(.ranking, .paired, .heat, .named) :is(th, td), p") == []
        assert browser.colliding("thead .chart text") == []


def test_the_printed_report_has_whole_names_and_p_values_and_no_players(browser):
    for gain, name in enumerate(["ae_mse", long_name := "thuee_unispeech_tf_none_" * 5]):
        write_system(f"run/{name}", 3 * gain, count=24, machines=["shaker"], labelled=True)
    clip = open_audio(write("clip.wav", played(".")), 0)
    page = report_html(read_standings([Path("run")], resamples=199), audio=lambda _: clip)
    Path("report.html").write_text(page, encoding="utf-8")
    text = squeezed_text_of(browser.printed("report.html"))
    paired = text.partition(squeezed("Paired comparison"))[2]
    assert ("<audio" in page, "0:00/" in text) == (True, False)
    assert re.search(rf"{long_name}\+[\d.+to]+0\.010", paired)


@pytest.fixture(scope="module")
def event_page(tmp_path_factory):
    """Two short events close together, at the end of an hour."""
    folder = tmp_path_factory.mktemp("watch")
    write(folder / "new" / "20260301_090000.wav", played("...."))
    write(folder / "new" / f"20260301_100000 {ODD_NAME}.wav", played("000" + "." * 12 + "FFFF"))
    summary = Summary(RecordingScan(Judge(humming_model(), None, None, "cpu"), folder / "new"))
    for finding in summary.scan:
        summary.add(finding)
    summary.scan.notices.extend(f"Notice {number}" for number in range(100))
    summary.is_running = False
    EventReport(folder / "events.html", summary).write()
    return folder / "events.html"


@pytest.mark.parametrize("width", [1280, 320])
def test_the_events_page_answers_on_its_first_screen(browser, event_page, width):
    browser.open(event_page, width)
    assert browser.each("h1") == ["Alarm: fault"]
    assert max(browser.each("header, .events", "each.getBoundingClientRect().bottom")) < 800
    assert (browser.each("[onclick]"), ODD_NAME in browser.each("header")[0]) == ([], True)
    assert not any(browser.each(".notice", "each.checkVisibility()"))
    assert browser.each(".span", "each.offsetWidth >= 10") == [True, True]
    assert browser.each("img", "each.naturalWidth > 0") == [True] * 6
    assert browser.cut_off("p, li, b, dd, .time, .score, .span, .key, audio") == []
    assert browser.colliding(".time, .score, .span b") == []


def test_the_printed_events_page_has_no_players(browser, event_page):
    text = squeezed_text_of(browser.printed(event_page))
    assert (text.count("Worstwindow"), "Notice99" in text) == (2, True)
    assert not re.search("player|0:00/", text)
