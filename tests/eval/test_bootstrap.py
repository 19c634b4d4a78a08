import json
from dataclasses import replace

import numpy as np
import pytest
from made_up import write_system
from scipy.stats import hmean, norm
from sklearn.metrics import roc_auc_score

from firstshot.common import metrics
from firstshot.common.dcase.editions import Task
from firstshot.eval.intervals import interval_of, p_value
from firstshot.eval.scoring import UnitResult, average

TASK = Task.HIDDEN_DOMAIN
GAIN, SHIFT = 1.0, 0.5  # of anomalies, and of the target domain


@pytest.mark.parametrize("seed", range(30))
def test_weighted_areas_agree_with_scikit_learn_ties_included(seed):
    rng = np.random.default_rng(seed)
    anomalous = np.append([True, False], rng.random(rng.integers(0, 120)) < rng.random())
    scores = np.round(rng.normal(size=len(anomalous)) + anomalous, seed % 3)
    weights = rng.poisson(1, size=(len(scores), 2)).astype(float)
    weights[:2] += 0.5
    for limit in (0.1, 1):
        expected = [roc_auc_score(anomalous, scores, sample_weight=each, max_fpr=limit) for each in weights.T]
        assert metrics.areas(anomalous, scores, weights, limit) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_areas_of_many_scores_agree_with_scikit_learn_ties_included(decimals):
    rng = np.random.default_rng(decimals)
    anomalous = rng.random(70) < 0.4
    scores = np.round(rng.normal(size=(70, 6)) + anomalous[:, None], decimals) * [0, 1, 1, 1, 1, -1]
    for limit in (0.1, 1):
        expected = [roc_auc_score(anomalous, each, max_fpr=limit) for each in scores.T]
        assert metrics.areas(anomalous, scores, max_fpr=limit) == pytest.approx(expected, abs=1e-12)


def draw(rng, count, shared=0.0):
    anomalous, target = np.tile(np.repeat([False, True], count), 2), np.repeat([False, True], 2 * count)
    return UnitResult(TASK, anomalous, target, shared + rng.normal(size=4 * count) + GAIN * anomalous + SHIFT * target)


def score_and_resamples(units, names):
    areas = [area for each in units for area in metrics.official_areas(each.anomalous, each.target, each.scores)]
    resampled = [replace(each, name=name).resampled_areas(200) for each, name in zip(units, names, strict=True)]
    return metrics.harmonic_mean(areas), average(TASK, [list(each.values()) for each in resampled])


def true_score():
    """Of the two-Gaussian populations that `draw` samples."""
    aucs = [norm.cdf((GAIN + np.array([0, SHIFT]) - normal) / np.sqrt(2)).mean() for normal in (0, SHIFT)]
    thresholds = np.linspace(9, -9, 100_001)[:, None]
    false_rate, true_rate = (norm.sf(thresholds - gain - [0, SHIFT]).mean(axis=1) for gain in (0, GAIN))
    area = np.trapezoid(true_rate[false_rate <= 0.1], false_rate[false_rate <= 0.1])
    return hmean([*aucs, 0.5 * (1 + (area - 0.005) / 0.095)])


@pytest.mark.parametrize("count", [10, 50])
def test_the_interval_covers_the_true_score_95_times_in_100(count):
    rng, truth, covered = np.random.default_rng(0), true_score(), []
    for trial in range(250):
        low, high = interval_of(*score_and_resamples([draw(rng, count) for _ in "ab"], [f"a{trial}", f"b{trial}"]))
        covered.append(low <= truth <= high)
    assert 0.91 <= np.mean(covered) <= 0.985


def test_equally_good_systems_differ_significantly_5_times_in_100():
    rng, rejected = np.random.default_rng(1), []
    for trial in range(250):
        shared = rng.normal(size=120)
        (first, own), (second, other) = (score_and_resamples([draw(rng, 30, shared)], [str(trial)]) for _ in "ab")
        rejected.append(p_value(first - second, own - other) < 0.05)
    assert 0.005 <= np.mean(rejected) <= 0.08


def test_resamples_are_paired_whatever_the_order_of_the_rows(cli):
    for name in ("ae_mse", "copy"):
        write_system(name, labelled=True, machines=["shaker"])
    (path,) = write_system("copy", labelled=True, machines=["shaker"]).glob("anomaly*")
    path.write_text("".join(reversed(path.read_text().splitlines(keepends=True))))
    baseline, copy = json.loads(cli("score", ".", "--json").out)
    assert baseline["interval"] == copy["interval"]
    assert baseline["interval"][0] < baseline["official_score"] < baseline["interval"][1]
    assert copy["comparison"] == {"against": "ae_mse", "difference": 0, "interval": [0, 0], "p_value": 1}


def test_a_stratum_of_one_clip_is_in_every_resample():
    unit = draw(np.random.default_rng(0), 1)
    assert all(areas == pytest.approx([unit.values[name]] * 100) for name, areas in unit.resampled_areas(100).items())


def test_an_interval_is_not_shifted_by_a_median_that_has_collapsed_to_zero():
    resampled = np.append(np.zeros(600), np.linspace(0.3, 0.7, 400))
    assert interval_of(0.5, resampled) == pytest.approx((0, 0.675), abs=0.01)
