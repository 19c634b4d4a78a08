"""What each window adds to the evidence for an event, or takes off. An event is raised when its evidence reaches 1.

A warning counts flagged windows, and an alarm those that are far outside. Healthy machines drift, so their flags can
be many, but they stay near. benchmarks/alarms.py measures the constants on real machines.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from firstshot.common.backends.calibration import MIN_SPREAD
from firstshot.monitor.finding import FAULT, WARNING, Finding, Limits, Status
from firstshot.monitor.judge import Judge

# A healthy washer had five far windows of 5 s within a minute, and a valve's fault may last no more than six of 10 s.
ALARM_SECONDS, FEWEST_FAR_WINDOWS, MOST_FAR_WINDOWS = 60, 6, 8
FEWEST_WINDOWS = 4  # if they are gross, or clipped: a noise of two windows' length may touch three
NORMAL_FOR_FAR = 33  # windows that take a far one back. With fewer, one in twenty would take hours to add up.
WARNING_WINDOWS = 12
WARNING_ODDS = 3  # times the healthy odds of a flag: a quarter of the windows, where a tenth are intended
SILENT_WINDOWS, RECORDER_MEMORY = 2, 10  # a passing noise may overdrive the recorder, but it is never silent
PASSING_SECONDS = 10  # shorter windows may all hear one passing noise
SURE_CORRELATION = 3  # standard errors


@dataclass(frozen=True)
class Rule:
    window: float  # seconds
    false_alarm_rate: float
    as_one: float = 1  # see `windows_as_one`

    @classmethod
    def of(cls, judge: Judge) -> Self:
        profile = judge.profile
        files = [origin.path if origin else str(row) for row, origin in enumerate(profile.origins)]
        as_one = windows_as_one(judge.healthy_scores, np.array(files), profile.window) if files else 1
        return cls(profile.window, judge.false_alarm_rate, as_one)

    def step(self, kind: str, level: str, finding: Finding, level_has_changed: bool) -> float:
        """Above 0 for a window that speaks for such an event, below 0 for one against, and 0 if it cannot tell."""
        share = min(finding.window.new_seconds / self.window, 1)
        if kind == Status.NO_SIGNAL and finding.window.stalled_seconds:
            return 1
        if kind in (Status.NO_SIGNAL, Status.CLIPPED):
            needed = SILENT_WINDOWS if kind == Status.NO_SIGNAL else FEWEST_WINDOWS
            return share / (needed if finding.status == kind else -RECORDER_MEMORY)
        if finding.has_trouble:
            return 0
        is_own = finding.status is (Status.ANOMALY if kind == FAULT else Status.LEVEL_CHANGE)
        if level == WARNING:
            return share / self.as_one * self._to_warning(is_own, finding.microphones)
        score = finding.score_without_gain if kind == FAULT and level_has_changed else finding.score
        return share / self.as_one * self._to_alarm(score if is_own else -np.inf, finding.limits)

    def _to_alarm(self, score: float, limits: Limits) -> float:
        step = 1 / min(max(ALARM_SECONDS / self.window, FEWEST_FAR_WINDOWS), MOST_FAR_WINDOWS)
        if score <= limits.far:
            return -step / NORMAL_FOR_FAR
        return 1 / FEWEST_WINDOWS if score > limits.gross else step

    def _to_warning(self, is_flagged: bool, microphones: int) -> float:
        if is_flagged:
            return 1 / WARNING_WINDOWS
        unflagged = (1 - self.false_alarm_rate) ** microphones
        return -WARNING_ODDS * (1 - unflagged) / unflagged / WARNING_WINDOWS


def windows_as_one(scores: np.ndarray, files: np.ndarray, window: float) -> float:
    """How many neighbouring windows of a recording say no more than one, by how their scores are correlated.

    >>> scores = np.random.default_rng(0).normal(size=600)
    >>> windows_as_one(scores, np.zeros(600), 1), round(windows_as_one(scores.repeat(5), np.zeros(3000), 1))
    (1.0, 5)
    """
    most = int(PASSING_SECONDS / window)
    deviations = (scores - np.nanmean(scores)) / max(np.nanstd(scores), MIN_SPREAD)
    by_lag = ((deviations[lag:] * deviations[:-lag])[files[lag:] == files[:-lag]] for lag in range(1, most))
    products = np.concatenate([[], *by_lag])
    products = products[np.isfinite(products)]
    if products.sum() <= SURE_CORRELATION * np.sqrt(len(products)):
        return 1.0
    return float(min(1 + 2 * (most - 1) * products.mean(), most))
