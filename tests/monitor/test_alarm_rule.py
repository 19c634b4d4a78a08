from pathlib import Path

import numpy as np
import pytest

from firstshot.common.audio.reading import audio_from
from firstshot.common.backends.calibration import Calibration
from firstshot.common.errors import UsageError
from firstshot.monitor.evidence import Alarms
from firstshot.monitor.finding import Finding, Status, Window
from firstshot.monitor.healthy_sound import HealthySound, windows_as_one
from firstshot.monitor.rule import AlarmRule

HEALTHY = HealthySound(flag_rate=0.2, burst=3, excess=1)
WEEKLY = AlarmRule.promising(1, HEALTHY, threshold=0, window=10)
SECOND = audio_from(np.zeros(100), 100)
WEEK = 60_480


def events_of(scores, rule=WEEKLY):
    """Each window is a file of one second, named by its place."""
    alarms, events, file = Alarms(rule), [], Path("a.wav")
    for place, score in enumerate(scores):
        status = Status.ANOMALY if score > 0 else Status.NORMAL
        events += alarms.add(Finding(Window(file, SECOND, place), 0, score, score > 0, status, score))
    return [each for each in events + alarms.close() if each.end_at]


def times_of(event):
    return event.start_at.elapsed, event.raised_at.elapsed, event.end_at.elapsed


def healthy_week(burst):
    rng, scores = np.random.default_rng(0), []
    while len(scores) < WEEK:
        scores += [-1.0] * rng.geometric(1 / (4 * burst))
        for _ in range(rng.geometric(1 / 2) if burst > 2 else 1):
            scores += [rng.exponential()] * rng.geometric(2 / burst if burst > 2 else 1 / burst)
    return scores[:WEEK]


@pytest.mark.parametrize(("burst", "fewest", "most"), [(1.25, 0, 10), (3, 30, 100)])
def test_a_healthy_week_with_twice_the_flags_keeps_the_promised_rate(burst, fewest, most):
    scores = healthy_week(burst)
    assert np.mean(np.array(scores) > 0) == pytest.approx(0.2, abs=0.01)
    assert fewest <= len(events_of(scores, AlarmRule.promising(100, HEALTHY, 0, 10))) <= most


@pytest.mark.parametrize("windows", [1, 2, 3])
def test_a_passing_noise_raises_nothing_however_loud(windows):
    assert not events_of(([-1, 0.5, -1, -1, 1] + [1e9] * windows + [0.5] + [-1] * 25) * 20)


def test_a_gross_fault_is_raised_by_its_fourth_window_and_leaves_out_earlier_flags():
    (event,) = events_of([-1, 1, 1, -1, 0.5] + [50] * 20 + [-1] * 10)
    assert times_of(event) == (5, 9, 25)
    assert (event.severity, event.is_cleared, event.affected, event.worst.score) == ("high", True, 20, 50)


def test_a_fault_that_flags_only_some_windows_is_one_event_with_its_onset():
    rng = np.random.default_rng(0)
    flags = rng.random(700) < np.repeat([0.1, 0.65, 0.1], [200, 300, 200])
    (event,) = events_of(np.where(flags, rng.exponential(np.repeat([1, 2, 1], [200, 300, 200])), -1))
    start, raised, end = times_of(event)
    assert (start, end) == (pytest.approx(200, abs=10), pytest.approx(500, abs=10))
    assert (raised < 270, event.severity) == (True, "low")


def test_fewer_false_alarms_take_longer():
    rules = [AlarmRule.promising(per_week, HEALTHY, 0, 10) for per_week in (10_000, 100, 1, 0.001)]
    delays = [events_of([2] * 100, rule)[0].raised_at.elapsed for rule in rules]
    assert delays == sorted(set(delays))
    for wrong in (0, float("nan"), "1"):
        with pytest.raises(UsageError, match="false alarms per week"):
            AlarmRule.promising(wrong, HEALTHY, 0, 10)


def test_more_is_allowed_for_where_the_training_audio_is_short_or_drifts():
    def allowed(scores, rate=0.1):
        return HealthySound.allowing_for(scores, [0] * len(scores), Calibration.from_scores(scores, rate), rate)

    scores = np.random.default_rng(0).normal(size=600)
    assert (allowed(scores).flag_rate, allowed(scores).burst) == (0.2, 3)
    assert allowed(scores[:8]).flag_rate > 0.3
    assert allowed(scores[:60], rate=0.001).flag_rate > 1 / 60
    assert allowed(np.repeat(scores[:60], 10)).burst > 6
    assert AlarmRule.promising(1, allowed(scores, rate=0.9), 0, 10).weights(100).quick == 0.25


def test_a_model_of_few_windows_allows_for_a_way_of_running_that_it_has_not_heard():
    rng = np.random.default_rng(0)
    few = rng.normal(size=12)
    healthy = HealthySound.allowing_for(few, range(12), Calibration.from_scores(few), 0.1)
    rule, scores = AlarmRule.promising(1, healthy, 0, 10), np.where(rng.random(WEEK // 7) < 0.2, 1e3, -1)
    assert events_of(scores)
    assert not events_of(scores, rule)
    assert events_of([1e3] * 20, rule)[0].raised_at.elapsed == 8


def test_short_windows_that_hear_one_passing_noise_count_as_one():
    def rule_of(scores):
        calibration = Calibration.from_scores(scores)
        healthy = HealthySound.allowing_for(scores, [], calibration, 0.1, windows_as_one(scores, 1))
        return AlarmRule.promising(1, healthy, 0, 1)

    scores = np.random.default_rng(0).normal(size=600)
    independent, alike = rule_of(scores), rule_of(scores[:60].repeat(10))
    assert events_of([50] * 10, independent)[0].raised_at.elapsed == 4
    assert not events_of([50] * 20 + [-1] * 50, alike)
    assert 30 <= events_of([50] * 60, alike)[0].raised_at.elapsed <= 40
