from pathlib import Path

import numpy as np
import pytest

from firstshot.monitor.evidence import Alarms
from firstshot.monitor.finding import Finding, Limits, Status, Window, unloaded
from firstshot.monitor.rule import Rule, windows_as_one
from firstshot.monitor.summary import MOST_COLUMNS, Trend

TEN_SECONDS = Rule(window=10, false_alarm_rate=0.1)
FINE, REST, FLAGGED, FAR, GROSS = -1, -2, 1, 4, 50


def findings_of(scores, seconds=10, microphones=1):
    """Each window is a file of its own. Scores above 0 are flagged."""
    audio = unloaded(Path("a.wav"), 100, 1, 0, round(100 * seconds))
    for place, score in enumerate(scores):
        window, status = Window(Path("a.wav"), audio, seconds, place * seconds), ("normal", "anomaly")[int(score > 0)]
        extras = {"is_resting": score == REST, "microphones": microphones}
        yield Finding(window, 0, score, score > 0, Status(status), score, Limits(3, 9), **extras)


def events_of(scores, rule=TEN_SECONDS, seconds=None, microphones=1):
    alarms, findings = Alarms(), findings_of(scores, seconds or rule.window, microphones)
    return [event for each in findings for event in alarms.add(each, rule) if event.end_at] + alarms.open


def times_of(event):
    """In windows of 10 s."""
    return event.level, *(each.elapsed / 10 for each in (event.start_at, event.raised_at, event.end_at))


def flagging(share, count):
    return np.where(np.random.default_rng(0).random(count) < share, FLAGGED, FINE).tolist()


def test_drift_raises_a_warning_and_never_an_alarm():
    assert not events_of(flagging(0.1, 8640))
    assert {each.level for each in events_of(flagging(0.46, 1000))} == {"warning"}


def test_two_microphones_may_flag_twice_as_much_without_a_warning():
    assert events_of(flagging(0.22, 8640))
    assert not events_of(flagging(0.22, 8640), microphones=2)


@pytest.mark.parametrize("windows", [1, 2, 3])
def test_a_passing_noise_raises_nothing_however_loud(windows):
    assert not events_of(([FINE, FLAGGED, FINE, FINE, FLAGGED] + [1e9] * windows + [FLAGGED] + [FINE] * 160) * 5)


def test_a_gross_fault_is_raised_by_its_fourth_window_and_leaves_out_earlier_flags():
    (event,) = events_of([FINE, FLAGGED, FLAGGED, FINE, FLAGGED] + [GROSS] * 20 + [FINE] * 10)
    assert times_of(event) == ("alarm", 5, 9, 25)
    assert (event.severity, event.is_cleared, event.affected, event.worst.score) == ("high", True, 20, GROSS)


def test_a_bang_long_before_a_fault_is_not_its_onset():
    (event,) = events_of([GROSS] + [FINE] * 20 + [FAR] * 10)
    assert (times_of(event), event.severity) == (("alarm", 21, 26, 31), "medium")


def test_a_warning_hides_no_alarm_and_comes_back_if_the_change_stays():
    warning, alarm, again = events_of([FLAGGED] * 60 + [GROSS] * 10 + [FLAGGED] * 30)
    assert [times_of(each) for each in (warning, alarm)] == [("warning", 0, 12, 60), ("alarm", 60, 64, 70)]
    assert (warning.is_escalated, alarm.is_cleared, again.level, again.is_open) == (True, True, "warning", True)


def test_a_faint_fault_is_one_warning_with_its_onset():
    (event,) = events_of(flagging(0.1, 200) + flagging(0.65, 300) + flagging(0.1, 200))
    assert times_of(event) == (
        "warning",
        pytest.approx(200, abs=10),
        pytest.approx(220, abs=20),
        pytest.approx(500, abs=10),
    )


@pytest.mark.parametrize(("score", "most_windows"), [(GROSS, 130), (FAR, 300)])
def test_a_fault_in_one_window_of_twenty_is_one_alarm(score, most_windows):
    (event,) = events_of(([FINE] * 19 + [score]) * 40)
    assert (event.level, event.start_at.elapsed, event.is_open) == ("alarm", 190, True)
    assert event.raised_at.elapsed <= 10 * most_windows


@pytest.mark.parametrize(("run", "raised"), [(2, 62), (6, 4)])
def test_short_runs_raise_one_alarm_which_rests_do_not_clear(run, raised):
    (event,) = events_of(([GROSS] * run + [REST] * (30 - run)) * 6)
    assert (times_of(event)[:3], event.is_open) == (("alarm", 0, raised), True)


def test_a_rest_clears_an_alarm_in_an_hour_whatever_the_window():
    states = [events_of([GROSS] * 15 + [REST] * seconds, Rule(1, 0.1))[0].is_open for seconds in (3500, 3700)]
    assert states == [True, False]


def test_evidence_follows_the_length_of_the_audio():
    assert not events_of([GROSS] * 30, seconds=1)
    assert events_of([GROSS] * 50, seconds=1)[0].raised_at.elapsed == 39  # 97% is enough
    assert not events_of([FAR] * 7, Rule(5, 0.1))


def test_short_windows_that_hear_one_passing_noise_count_as_one():
    scores, one_file = np.random.default_rng(0).normal(size=600), np.zeros(600)
    alike = Rule(1, 0.1, windows_as_one(scores[:60].repeat(10), one_file, 1))
    assert events_of([GROSS] * 10, Rule(1, 0.1, windows_as_one(scores, one_file, 1)))[0].raised_at.elapsed == 4
    assert not events_of([GROSS] * 20 + [FINE] * 50, alike)
    assert 30 <= events_of([GROSS] * 60, alike)[0].raised_at.elapsed <= 40


def test_the_trend_keeps_its_size_and_its_peaks():
    trend = Trend()
    for finding in findings_of([0.0] * 2500 + [10.0] + [0.0] * 2499, seconds=1):
        trend.add(finding)
    (peak,) = [each for each in trend.columns if each.highest]
    assert (peak.start.elapsed, peak.end.elapsed, peak.mean, peak.highest) == (2496, 2504, 1.25, 10)
    assert (len(trend.columns) <= MOST_COLUMNS, sum(each.windows for each in trend.columns)) == (True, 5000)
