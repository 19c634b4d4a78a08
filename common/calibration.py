"""Thresholds from normal training clips that the system has not fitted. Test clips play no part."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from firstshot.common.cache import seed_for
from firstshot.common.dataset import Recording, Unit
from firstshot.common.errors import UsageError

MIN_SPREAD = 1e-9
DEFAULT_FALSE_ALARM_RATE = 0.1
MIN_EXCEEDING_SCORES = 5  # with fewer scores above it, an empirical quantile is mostly luck


def require_rate(false_alarm_rate: float) -> None:
    if not 0 < false_alarm_rate < 1:
        raise UsageError(f"The false-alarm rate is a fraction between 0 and 1, such as 0.1, not {false_alarm_rate}.")


def held_out(unit: Unit, seed: int) -> np.ndarray:
    """A mask of the training clips that stay out of all gradient steps, with each domain in proportion.

    A tenth of the clips, but at least 8 of 30 or more, and the same share (at least 2) of fewer.
    """
    total = len(unit.train)
    count = max(round(total / 10), min(8, round(total * 8 / 30)), 2)
    is_target = target_mask(unit.train)
    from_target = round(count * is_target.mean())
    rng = np.random.default_rng(seed_for(seed, "held out", unit.machine, unit.section))
    mask = np.zeros(total, dtype=bool)
    for members, share in ((is_target, from_target), (~is_target, count - from_target)):
        mask[rng.permutation(np.flatnonzero(members))[:share]] = True
    return mask


def target_mask(recordings: Sequence[Recording]) -> np.ndarray:
    return np.array([each.clip.domain == "target" for each in recordings])


@dataclass(frozen=True)
class Calibration:
    """Where the scores of unseen normal clips lie."""

    location: float
    spread: float
    threshold: float

    @classmethod
    def from_scores(cls, scores: np.ndarray, false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE) -> Self:
        """Set the threshold that a new normal clip exceeds with probability `false_alarm_rate`. NaNs are skipped."""
        scores = scores[np.isfinite(scores)]
        count, location, spread = len(scores), float(scores.mean()), float(scores.std(ddof=1))
        if (count + 1) * false_alarm_rate >= MIN_EXCEEDING_SCORES:
            # A new score falls into each of the count + 1 gaps with equal chance, whatever the distribution.
            threshold = np.quantile(scores, 1 - false_alarm_rate, method="weibull")
        else:
            # Student's prediction bound, which allows for the error in the mean and spread of a few scores.
            bound = location + stdtrit(count - 1, 1 - false_alarm_rate) * spread * np.sqrt(1 + 1 / count)
            threshold = max(bound, scores.min())  # the mean of equal scores can round to just below them
        return cls(location, spread, float(threshold))

    def standardise(self, scores: np.ndarray) -> np.ndarray:
        """Scores on the scale that ensemble members share. Ranks would saturate above the normal clips."""
        return (scores - self.location) / max(self.spread, MIN_SPREAD)

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return scores > self.threshold
