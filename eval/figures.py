"""What the report shows of the clips: the worst ones, and shapes in a square of 100 by 100 with y pointing down."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from firstshot.common import metrics
from firstshot.eval.scoring import Result, UnitResult

# Chosen by eye, for a report that stays short.
BINS = 20
OUTLIERS = 0.04  # of the scores at each end, which go into the outer bars so as not to squeeze all others
WORST_CLIPS = 2  # of each kind, for each unit of a system
HARDEST_CLIPS = 10  # over all systems and units


class Histogram(NamedTuple):
    domain: str
    normal: str  # SVG points, with y from 0 at the tallest bar to 100
    anomalous: str


class Distribution(NamedTuple):
    histograms: list[Histogram]
    low: float
    high: float
    threshold: float | None
    threshold_x: float | None


class Mistake(NamedTuple):
    name: str
    anomalous: bool
    outranked: float  # the share of the other label's clips that are on the wrong side of it
    domain: str
    score: float


class HardGroup(NamedTuple):
    """The hardest clips of one section and domain."""

    unit: UnitResult
    domain: str
    clips: list[Mistake]
    typical: str | None  # the name of a normal clip that the systems rank in the middle


def roc_curves(unit: UnitResult) -> dict[str, str]:
    """SVG points of each AUC's curve, by the AUC's name."""
    curves = {}
    for name, members in unit.selections.items():
        if name.startswith("auc") and unit.has_both_labels(members):
            false_rate, true_rate = metrics.roc(unit.anomalous[members], unit.scores[members])
            curves[name] = _points(100 * false_rate, 100 - 100 * true_rate)
    return curves


def distribution(unit: UnitResult, threshold: float | None) -> Distribution:
    # All is done on halves, so that the range of any finite scores is finite.
    scores = unit.scores / 2
    low, high = np.quantile(scores, [OUTLIERS, 1 - OUTLIERS], method="nearest").tolist()
    if threshold is not None:
        low, high = min(low, threshold / 2), max(high, threshold / 2)

    def across(values: np.ndarray | float) -> np.ndarray:
        return (np.clip(values, low, high) - low) / (high - low) if high > low else np.full(np.shape(values), 0.5)

    bins = np.minimum((across(scores) * BINS).astype(int), BINS - 1)
    histograms = [
        _histogram(domain, bins[members], unit.anomalous[members]) for domain, members in unit.domains.items()
    ]
    place = None if threshold is None else round(100 * float(across(threshold / 2)), 1)
    return Distribution(histograms, 2 * low, 2 * high, threshold, place)


def outranked(unit: UnitResult) -> np.ndarray:
    """For an anomaly, the share of normal clips that score higher; for a normal clip, of anomalies that score lower."""
    shares = np.zeros(len(unit.scores))
    for members, sign in ((unit.anomalous, -1), (~unit.anomalous, 1)):
        own, others = sign * unit.scores[members], np.sort(sign * unit.scores[~members])
        without_ties, with_ties = np.searchsorted(others, own, "left"), np.searchsorted(others, own, "right")
        shares[members] = (without_ties + with_ties) / max(2 * len(others), 1)
    return shares


def mistakes(unit: UnitResult, anomalous: bool) -> Iterator[Mistake]:
    """The worst misses, or false alarms. Without decisions, the clips that are furthest out of order."""
    shares = outranked(unit)
    wrong = shares > 0 if unit.flagged is None else unit.flagged != unit.anomalous
    candidates = np.flatnonzero(wrong & (unit.anomalous == anomalous))
    order = np.argsort(unit.scores[candidates] * (1 if anomalous else -1), kind="stable")
    for index in candidates[order[:WORST_CLIPS]]:
        yield _mistake(unit, index, shares)


def hardest_clips(results: Sequence[Result]) -> list[HardGroup]:
    """Those that the systems get most wrong together, starting with the group that holds the hardest."""
    shares = {
        units[0]: np.mean([outranked(unit) for unit in units], axis=0)
        for units in zip(*(result.units for result in results), strict=True)
    }
    wrong = [(unit, int(index)) for unit, own in shares.items() for index in np.flatnonzero(own)]
    wrong.sort(key=lambda clip: -shares[clip[0]][clip[1]])
    chosen: dict[tuple[UnitResult, str], list[int]] = {}
    for unit, index in wrong[:HARDEST_CLIPS]:
        chosen.setdefault((unit, unit.domain_of(index)), []).append(index)
    groups = []
    for (unit, domain), indices in chosen.items():
        normal = np.setdiff1d(np.flatnonzero(unit.domains[domain] & ~unit.anomalous), indices)
        in_order = normal[np.argsort(shares[unit][normal], kind="stable")]
        typical = unit.names[in_order[(len(in_order) - 1) // 2]] if len(in_order) else None
        groups.append(HardGroup(unit, domain, [_mistake(unit, index, shares[unit]) for index in indices], typical))
    return groups


def _mistake(unit: UnitResult, index: int, shares: np.ndarray) -> Mistake:
    return Mistake(unit.names[index], unit.anomalous[index], shares[index], unit.domain_of(index), unit.scores[index])


def _histogram(domain: str, bins: np.ndarray, anomalous: np.ndarray) -> Histogram:
    shares = [np.bincount(own, minlength=BINS) / max(len(own), 1) for own in (bins[~anomalous], bins[anomalous])]
    tallest = np.max(shares)
    edges = np.repeat(np.linspace(0, 100, BINS + 1), 2)

    def outline(bars: np.ndarray) -> str:
        heights = np.pad(np.repeat(bars / tallest, 2), 1)  # both corners of each bar, from the floor and back to it
        return _points(edges, 100 - 100 * heights)

    return Histogram(domain, outline(shares[0]), outline(shares[1]))


def _points(x: np.ndarray, y: np.ndarray) -> str:
    """Rounded to what a screen can show, and without the points inside straight runs."""
    corners = metrics.corners_of(np.round(np.column_stack([x, y]) * 2) / 2)
    return " ".join(f"{x:g},{y:g}" for x, y in corners.tolist())
