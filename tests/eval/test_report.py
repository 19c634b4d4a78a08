import shutil
from pathlib import Path

import numpy as np
import pytest
from made_up import write_record, write_system

from firstshot.common.dcase.editions import Task
from firstshot.eval import figures
from firstshot.eval.scoring import UnitResult

ODD_NAME = "<b onclick=x>Zoë #1 & co"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def trials(scores, flagged=None):
    anomalous = np.arange(len(scores)) >= len(scores) // 2
    flagged = None if flagged is None else np.array(flagged, dtype=bool)
    return UnitResult(Task.IDS, anomalous, np.zeros_like(anomalous), np.array(scores, dtype=float), flagged, "abcdef")


def test_the_curve_of_four_clips():
    assert figures.roc_curves(trials([1, 3, 2, 4])) == {"auc": "0,100 0,50 50,50 50,0 100,0"}


def test_mistakes_are_wrong_decisions_or_else_clips_out_of_order():
    scores = [1, 5, 3, 2, 4, 6]
    assert [(each.name, each.outranked) for each in figures.mistakes(trials(scores), True)] == [
        ("d", 2 / 3),
        ("e", 1 / 3),
    ]
    decided = trials(scores, [0, 1, 0, 0, 1, 1])
    assert [[each.name for each in figures.mistakes(decided, label)] for label in (True, False)] == [["d"], ["b"]]


def test_the_threshold_is_the_recorded_one_or_that_of_the_decisions():
    assert figures.distribution(trials([0, 2, 4, 10], [0, 0, 1, 1]), None).threshold_x == 30
    assert figures.distribution(trials([0, 2, 4, 10], [0, 0, 1, 1]), 2.5).threshold_x == 25
    assert figures.distribution(trials([0, 2, 4, 10], [0, 1, 0, 1]), None).threshold is None


@pytest.mark.parametrize("scores", [[7] * 4, [-1.7e308, 0, 1, 1.7e308], [0] * 39 + [1e30]])
def test_any_finite_scores_can_be_drawn(scores):
    with np.errstate(all="raise", under="ignore"):
        (histogram,) = figures.distribution(trials(scores), None).histograms
    points = np.array([point.split(",") for point in histogram.normal.split()], dtype=float)
    assert (points.min(), points.max()) == (0, 100)


def test_a_run_reports_how_it_was_made_and_without_ground_truth_too(cli, edition):
    options = ["--data", edition, "--systems", "gisp_max_gmm", "--cores", 1]
    cli("run", "dev", *options, "--set", "gisp_max_gmm.bands=64", "--out", "out")
    text = Path("out/report.html").read_text(encoding="utf-8")
    assert all(part in text for part in ("generated audio", "gisp_max_gmm.bands=64", "2,144", "numpy"))
    assert "anomalies of both domains" in text
    cli("run", "eval", *options, "--out", "blind")
    text = Path("blind/report.html").read_text(encoding="utf-8")
    assert ("carry no labels" in text, "8,384" in text, "Ranking" in text) == (True, True, False)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_twenty_systems_in_a_browser(cli):
    playwright = pytest.importorskip("playwright.sync_api")
    names = ["ae_mse", "ae_mahala", *(f"thuee_unispeech_tf_none{number}" for number in range(17)), ODD_NAME]
    for number, name in enumerate(names):
        write_system(f"run/{name}", number / 6, number, count=24, labelled=True)
    write_record(write_system("run/random", 9, count=24, labelled=True), caveats=["not pretrained"])
    assert cli("score", "run", "--out", "out", "--resamples", 100).status == 0
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()
        requests, messages = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto(address := Path("out/report.html").absolute().as_uri())
        assert (requests, messages) == ([address], [])

        rows = page.locator("body > div > .ranking tbody tr")
        assert sorted(rows.locator("th").all_inner_texts()) == sorted(names)
        assert page.locator("[onclick]").count() == 0
        places = rows.locator(".dot").evaluate_all("dots => dots.map(dot => dot.getBoundingClientRect().x)")
        assert places == sorted(places, reverse=True)
        assert places[0] - places[-1] > 100
        assert (rows.first.locator(".baseline").count(), page.locator("body > div > .heat td").count()) == (2, 20 * 7)
        assert rows.nth(1).locator("td[title]").count() == 2  # from the baseline, and from the leader
        assert not page.locator(".folded .ranking").is_visible()

        last = page.locator("details.system").last
        assert not last.locator("figure").first.is_visible()
        rows.last.locator("a").click()
        last.locator("figure").first.wait_for(timeout=5000)
        assert [last.locator(f"figure {part}").count() for part in (".curve", "polygon")] == [21, 28]
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.locator(".ranking").first.bounding_box()["width"] <= width
