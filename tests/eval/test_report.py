from pathlib import Path

import numpy as np
import pytest

from firstshot.common.dcase.editions import Task
from firstshot.eval import figures
from firstshot.eval.scoring import UnitResult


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


def test_the_threshold_is_drawn_where_it_is_recorded():
    assert figures.distribution(trials([0, 2, 4, 10]), 2.5).threshold_x == 25
    assert figures.distribution(trials([0, 2, 4, 10]), None).threshold_x is None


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
