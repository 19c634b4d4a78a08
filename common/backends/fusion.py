"""Score-level ensembles, on a scale that comes from training clips alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from firstshot.common.backends.calibration import MIN_CALIBRATION_SCORES, MIN_SPREAD, Calibration
from firstshot.common.errors import InputError

MIN_SCORES_TO_LEAVE_ONE_OUT = 5  # with fewer, the spread of the others is mostly luck


@dataclass(frozen=True)
class Ensemble:
    summary: str
    weights: Mapping[str, float]  # by member, which is a system or an ensemble declared earlier
    tuned_on: Sequence[str] = ()  # units whose test labels chose the weights, such as 2023/fan_section_00
    swept: Mapping[str, str] = field(default_factory=dict)


class Scored(NamedTuple):
    """One system's scores for one machine."""

    test: np.ndarray
    calibration: np.ndarray  # for each training clip; NaN where the system has fitted it
    groups: np.ndarray | None = None  # of those clips
    # An ensemble's calibration clips have set its members' scales, so they lie closer together than new clips will.
    # These are the same clips on scales that were set without them.
    leave_one_out: np.ndarray | None = None
    long_tailed: bool = True  # see `Calibration.from_scores`

    def calibrate(self, false_alarm_rate: float) -> Calibration:
        plain = Calibration.from_scores(self.calibration, false_alarm_rate, self.long_tailed, self.groups)
        if self.leave_one_out is None:
            return plain
        # From few clips, the plain threshold is too low. This one allows twice for their error, and is too high.
        cautious = Calibration.from_scores(self.leave_one_out, false_alarm_rate, self.long_tailed, self.groups)
        return replace(plain, threshold=(plain.threshold + cautious.threshold) / 2)

    @property
    def unseen(self) -> np.ndarray:
        return self.calibration if self.leave_one_out is None else self.leave_one_out


def fuse(members: Sequence[Scored], weights: Sequence[float]) -> Scored:
    """The weighted mean of standardised scores. The clips that no member has fitted calibrate it in turn.

    >>> quiet = Scored(np.array([4.0]), np.array([1.0, 2, 3]))
    >>> loud = Scored(np.array([200.0]), np.array([100.0, 200, 300]))
    >>> fuse([quiet, loud], [1, 1]).test
    array([1.])
    """

    def weighted_mean(scores: Sequence[np.ndarray]) -> np.ndarray:
        total = np.zeros_like(scores[0])
        for weight, each in zip(weights, scores, strict=True):
            total += weight * each
        return total / sum(weights)

    return _joined(members, weighted_mean)


def strongest(members: Sequence[Scored]) -> tuple[Scored, np.ndarray]:
    """The largest standardised score, and whose it is: for channels, of which one that hears a fault is enough."""
    standardised = [
        Calibration.from_scores(member.calibration, groups=member.groups).standardise(member.test) for member in members
    ]
    return _joined(members, np.fmax.reduce), np.argmax(standardised, axis=0)


def _joined(members: Sequence[Scored], join: Callable[[Sequence[np.ndarray]], np.ndarray]) -> Scored:
    test, calibration, leave_one_out = [], [], []
    for member in members:
        scale = Calibration.from_scores(member.calibration, groups=member.groups)
        test.append(scale.standardise(member.test))
        calibration.append(scale.standardise(member.calibration))
        leave_one_out.append(_standardised_by_the_others(member, scale))
    joined = Scored(join(test), join(calibration), members[0].groups, join(leave_one_out))
    if np.isfinite(joined.calibration).sum() < MIN_CALIBRATION_SCORES:
        raise InputError(
            "Its members have calibration scores for different training clips, so no threshold can be set. "
            "Give your own system scores for all training clips, by cross-validation."
        )
    return joined


def _standardised_by_the_others(member: Scored, scale: Calibration) -> np.ndarray:
    count = np.isfinite(member.calibration).sum()
    if count < MIN_SCORES_TO_LEAVE_ONE_OUT:
        return scale.standardise(member.unseen)
    deviation = member.calibration - scale.location
    location = scale.location - deviation / (count - 1)
    squares = (count - 1) * scale.spread**2 - deviation**2 * count / (count - 1)
    # Where the others are all alike, their spread says nothing, and one odd score would seem infinitely far off.
    spread = np.sqrt(np.maximum(squares / (count - 2), (scale.spread / 4) ** 2))
    return (member.unseen - location) / np.maximum(spread, MIN_SPREAD)
