"""Thresholds from normal training clips that the system has not fitted. Test clips play no part."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np
from scipy.special import ndtri, stdtrit

from firstshot.common.audio.clip import MIN_TRAINING_CLIPS, Clip, groups_of, target_mask
from firstshot.common.errors import UsageError

MIN_SPREAD = 1e-9
DEFAULT_FALSE_ALARM_RATE = 0.1
MIN_EXCEEDING_SCORES = 5  # with fewer scores above it, an empirical quantile is mostly luck
FEWEST_EXCEEDING_SCORES = 2  # with fewer, Student's bound may not have seen a long tail at all
MIN_CALIBRATION_SCORES = 2
MAX_HELD_OUT_SHARE = 0.6
MAX_CALIBRATION_CLIPS = 1000
FAR_DEVIATIONS = 8  # of the usual scores. With multiview, 0 to 3% of the healthy clips of real machines lie beyond.
MAX_OUTLIER_SHARE = 0.15  # of the clips, besides one group
# A group with so many high scores is an outlier as a whole. Real bearings' run-in would otherwise hide their wear.
STRETCH_DEVIATIONS, STRETCH_SHARE, STRETCH_CLIPS = 4, 0.1, 4  # 3 deviations give 16% false alarms from five groups


def require_rate(false_alarm_rate: float) -> None:
    if not (isinstance(false_alarm_rate, Real) and 0 < false_alarm_rate < 1):
        raise UsageError(f"The false-alarm rate is a fraction between 0 and 1, such as 0.1, not {false_alarm_rate}.")


def rate_notice(false_alarm_rate: float, clips: int) -> str | None:
    """If the rate is far below the chance that a new normal clip scores above all calibration clips.

    >>> rate_notice(0.1, 40), rate_notice(0.01, 40)[:60]
    (None, 'A threshold from 40 clips supports about 2.4% false alarms a')
    """
    lowest = 1 / (clips + 1)
    if false_alarm_rate >= lowest / 2:
        return None
    return (
        f"A threshold from {clips} clips supports about {100 * lowest:.2g}% false alarms at the least. "
        f"{100 * false_alarm_rate:g}% is an extrapolation, and the true rate may be several times as high."
    )


def held_out(clips: Sequence[Clip]) -> np.ndarray:
    """A mask of the training clips that stay out of all gradient steps: whole groups, or each domain in proportion.

    No seed changes it, so that all members of an ensemble have scores for the same clips.
    """
    wanted, groups = _held_out_count(len(clips)), groups_of(clips)
    rng = np.random.default_rng(0)
    if groups.max() + 1 < len(clips):
        return _whole_groups(groups, wanted, rng)
    is_target = target_mask(clips)
    from_target = round(wanted * is_target.mean())
    mask = np.zeros(len(clips), dtype=bool)
    for members, count in ((is_target, from_target), (~is_target, wanted - from_target)):
        mask[rng.permutation(np.flatnonzero(members))[:count]] = True
    return mask


def _held_out_count(clips: int) -> int:
    if clips < 30:
        return max(round(clips * 8 / 30), 2)
    return max(round(clips / 10), 8)


def _whole_groups(groups: np.ndarray, wanted: int, rng: np.random.Generator) -> np.ndarray:
    """As many groups as there would be clips, since the windows of one group say little more than one of them."""
    sizes = np.bincount(groups)
    wanted_groups = _held_out_count(len(sizes))
    chosen: list[int] = []
    # Large groups come last, since each would take much from the training.
    for group in sorted(rng.permutation(len(sizes)).tolist(), key=lambda each: max(sizes[each], wanted)):
        if sizes[chosen].sum() >= wanted and len(chosen) >= wanted_groups:
            break
        if not chosen or sizes[[*chosen, group]].sum() <= MAX_HELD_OUT_SHARE * len(groups):
            chosen.append(group)
    return np.isin(groups, chosen)


def calibration_rows(required: np.ndarray) -> np.ndarray:
    """The clips that a back end scores to calibrate itself: all, or of very many an even sample and the `required`."""
    step = -(-len(required) // MAX_CALIBRATION_CLIPS)
    return np.union1d(np.arange(0, len(required), step), np.flatnonzero(required))


def outliers(scores: np.ndarray, groups: np.ndarray, deviations: float = FAR_DEVIATIONS) -> np.ndarray:
    """A mask of the calibration scores that lie far above the usual ones, as those of a dropout or a fault do.

    What is usual is measured without the highest 15%, and without the group that has most of those. So neither a
    few clips nor a single stretch can hide themselves, or set the threshold.

    >>> np.flatnonzero(outliers(np.array([1.0, 2, 1, 2, 3, 2, 50]), np.arange(7)))
    array([6])
    """
    known = np.flatnonzero(np.isfinite(scores))
    highest = known[np.argsort(-scores[known])[: max(int(MAX_OUTLIER_SHARE * len(known)), 1)]]
    usual = np.setdiff1d(known, highest)
    if len(usual) >= MIN_TRAINING_CLIPS:
        usual = usual[groups[usual] != np.bincount(groups[highest]).argmax()]
    independent = len(np.unique(groups[usual]))
    if independent < 3 or len(usual) < MIN_TRAINING_CLIPS or np.ptp(scores[usual]) == 0:
        return np.zeros(len(scores), dtype=bool)
    widening = stdtrit(independent - 1, 0.995) / ndtri(0.995)  # few groups show little of how they vary
    above = (scores - scores[usual].mean()) / (widening * scores[usual].std(ddof=1))
    is_stretch = np.bincount(groups, above > STRETCH_DEVIATIONS) > max(STRETCH_SHARE * len(known), STRETCH_CLIPS)
    return (above > deviations) | (is_stretch[groups] & np.isfinite(scores))


def _effective_count(scores: np.ndarray, groups: np.ndarray) -> float:
    """How many independent scores these are worth, given how alike those of one group are (Kish's design effect).

    >>> _effective_count(np.repeat([1.0, 2, 3], 4), np.repeat([0, 1, 2], 4))
    3.0
    """
    deviations, fewest = scores - scores.mean(), max(len(np.unique(groups)), MIN_CALIBRATION_SCORES)
    between = np.square(np.bincount(groups, deviations)).sum() * fewest / (fewest - 1)
    worth = len(scores) * np.square(deviations).sum() / between if between else np.inf
    return float(np.clip(worth, fewest, len(scores)))


@dataclass(frozen=True)
class Calibration:
    """Where the scores of unseen normal clips lie."""

    location: float
    spread: float
    threshold: float

    @classmethod
    def from_scores(
        cls,
        scores: np.ndarray,
        false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE,
        long_tailed: bool = True,
        groups: np.ndarray | None = None,
    ) -> Self:
        """Set the threshold that a new normal clip exceeds with probability `false_alarm_rate`. NaNs are skipped.

        With `groups`, outliers count only by their number, and scores that are alike within a group count for less.

        >>> round(Calibration.from_scores(np.arange(1.0, 100), 0.1).threshold)
        90
        """
        require_rate(false_alarm_rate)
        is_known = np.isfinite(scores)
        count = float(is_known.sum())
        if groups is not None:
            is_far = outliers(scores, groups)
            # Outliers use up false alarms: one group's at most a half of them, and all together four fifths.
            used = np.minimum(np.bincount(groups[is_far]) / count, false_alarm_rate / 2).sum()
            false_alarm_rate = max((false_alarm_rate - used) / (1 - used), false_alarm_rate / 5)
            is_known &= ~is_far
            count = _effective_count(scores[is_known], groups[is_known])
        scores = scores[is_known]
        location, spread = float(scores.mean()), float(scores.std(ddof=1))
        expected_above = (count + 1) * false_alarm_rate
        threshold = _with_above(scores, count, expected_above)
        if expected_above < MIN_EXCEEDING_SCORES:
            # Student's prediction bound, which allows for the error in the mean and spread of a few scores.
            bound = location + stdtrit(count - 1, 1 - false_alarm_rate) * scores.std() * np.sqrt(
                (count + 1) / (count - 1)
            )
            threshold = max(bound, scores.min())  # the mean of equal scores can round to just below them
            if long_tailed:
                # Very few scores hide a long upper tail from that bound: of 8, it lets 13% pass. With more, the floor
                # only keeps a lower rate from getting a lower threshold.
                are_very_few = expected_above < FEWEST_EXCEEDING_SCORES
                floor = _with_above(scores, count, expected_above if are_very_few else MIN_EXCEEDING_SCORES)
                threshold = max(threshold, floor)
        return cls(location, spread, float(threshold))

    def standardise(self, scores: np.ndarray) -> np.ndarray:
        """Scores on the scale that ensemble members share. Ranks would saturate above the normal clips."""
        return (scores - self.location) / max(self.spread, MIN_SPREAD)

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return scores > self.threshold


def _with_above(scores: np.ndarray, count: float, exceeding: float) -> float:
    """The quantile with so many gaps above it. A new score falls into each gap between `count` with equal chance."""
    return float(np.quantile(scores, max(1 - exceeding / (count + 1), 0), method="weibull"))
