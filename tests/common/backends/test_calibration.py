import numpy as np
import pytest

from firstshot.common.backends.calibration import Calibration, held_out, outliers


@pytest.mark.parametrize(
    ("source", "target", "expected"), [(990, 10, (99, 1)), (30, 10, (6, 2)), (29, 1, (8, 0)), (7, 0, (2, 0))]
)
def test_the_held_out_set_has_each_domain_in_proportion(dataset, source, target, expected):
    unit = dataset.units[0]
    mask = held_out(unit.train[:1] * source + unit.train[-1:] * target)
    assert (mask[:source].sum(), mask[source:].sum()) == expected


@pytest.mark.parametrize("seed", range(20))
def test_no_single_stretch_sets_the_threshold(seed):
    rng, groups = np.random.default_rng(seed), np.arange(400) // 40
    scores = rng.normal(size=400)
    assert not outliers(scores, groups).any()
    scores[groups == seed % 10] += 30
    scores[groups == (seed + 1) % 10] += 30 * (np.arange(40) < 3)
    assert outliers(scores, groups).tolist() == (scores > 20).tolist()


@pytest.mark.parametrize(("groups", "size"), [(4, 2), (8, 4), (5, 10), (30, 4)])
@pytest.mark.parametrize("tail", [0.01, 0.6])
def test_scores_that_are_alike_within_groups_count_for_less(groups, size, tail):
    rng, numbers, rates = np.random.default_rng(0), np.arange(groups * size) // size, []
    for _ in range(500):
        scores = np.exp(tail * (0.97 * rng.normal(size=groups)[numbers] + 0.24 * rng.normal(size=len(numbers))))
        calibration = Calibration.from_scores(scores, groups=numbers)
        rates.append(calibration.decide(np.exp(tail * rng.normal(size=200))).mean())
    assert 0.05 <= np.mean(rates) <= 0.15


@pytest.mark.parametrize("count", [2, 8, 40, 100])
@pytest.mark.parametrize(("shape", "tolerance"), [(1000, 0.015), (4, 0.035)])
def test_a_tenth_of_new_normal_clips_is_flagged(count, shape, tolerance):
    rng = np.random.default_rng(0)
    trials = rng.gamma(shape, size=(1500, count + 100))
    rate = np.mean([Calibration.from_scores(trial[:count], 0.1).decide(trial[count:]) for trial in trials])
    assert rate == pytest.approx(0.1, abs=tolerance)


def test_eight_scores_with_a_long_tail_keep_the_rate_too():
    trials = np.random.default_rng(0).lognormal(size=(3000, 58))
    rate = np.mean([Calibration.from_scores(trial[:8], 0.1).decide(trial[8:]) for trial in trials])
    assert rate == pytest.approx(0.1, abs=0.012)


@pytest.mark.parametrize("count", [3, 8, 40, 60, 300])
def test_a_lower_rate_never_gets_a_lower_threshold(count):
    rates = np.geomspace(0.5, 0.001, 40)
    for scores in np.random.default_rng(0).lognormal(size=(20, count)):
        thresholds = [Calibration.from_scores(scores, rate).threshold for rate in rates]
        assert thresholds == sorted(thresholds)


@pytest.mark.parametrize("value", [0.1, 1 / 3, -765.4321])
def test_equal_scores_are_not_flagged(value):
    scores = np.full(7, value)
    assert not Calibration.from_scores(scores, 0.1).decide(scores).any()
