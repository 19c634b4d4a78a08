"""The challenge's metrics, as functions of arrays or lists with one value a clip.

Truth comes first, and is 1 or True for an anomaly. A higher score is more anomalous. Wrong input raises `InputError`.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from firstshot.common.errors import InputError

MAX_FPR = 0.1  # of the challenge's pAUC
EPSILON = float(np.finfo(np.float64).eps)


def auc(anomalous: ArrayLike, scores: ArrayLike) -> float:
    """The share of (normal, anomaly) pairs that are in the right order. Ties count one half.

    >>> auc([0, 0, 1, 1], [0.1, 0.2, 0.8, 0.9])
    1.0
    >>> auc([False, False, True, True], [0.1, 0.5, 0.5, 0.9])
    0.875
    """
    return areas(*validate(anomalous, scores)).item()


def partial_auc(anomalous: ArrayLike, scores: ArrayLike) -> float:
    """The area up to a false-positive rate of 0.1, standardised (McClish) so that chance gives 0.5.

    >>> round(partial_auc([0, 0, 1, 1], [0.1, 0.6, 0.5, 0.9]), 3)
    0.737
    """
    return areas(*validate(anomalous, scores), max_fpr=MAX_FPR).item()


def areas(
    anomalous: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None, max_fpr: float = 1
) -> np.ndarray:
    """Standardised areas up to `max_fpr`, for validated input: one for each column of `scores`, or of `weights`.

    >>> areas(np.array([False, True]), np.array([[1, 2, 3], [2, 2, 2]]))
    array([1. , 0.5, 0. ])
    """
    false_rate, true_rate = _curves(anomalous, scores, weights)
    end = 1 + np.searchsorted(false_rate.min(axis=1), max_fpr)  # past this point, no curve is still below the limit
    false_rate, true_rate = false_rate[:end], true_rate[:end]
    width, rise = np.diff(false_rate, axis=0), np.diff(true_rate, axis=0)
    if max_fpr < 1:  # a step that crosses the limit counts in part
        inside = np.clip(max_fpr - false_rate[:-1], 0, width)
        width, rise = inside, rise * inside / np.maximum(width, EPSILON)
    area = (width * (true_rate[:-1] + rise / 2)).sum(axis=0)
    chance = max_fpr**2 / 2
    return area if max_fpr == 1 else 0.5 * (1 + (area - chance) / (max_fpr - chance))


def official_areas(anomalous: ArrayLike, target: ArrayLike, scores: ArrayLike) -> list[float]:
    """A unit's terms of the official score since 2022: each domain's normal clips against all anomalies, and pAUC.

    Here each domain is perfect on its own, but the source's anomaly scores below the target's normal clip:

    >>> [round(area, 3) for area in official_areas([0, 1, 0, 1], target=[0, 0, 1, 1], scores=[1, 2, 3, 4])]
    [1.0, 0.5, 0.737]
    """
    anomalous, scores = validate(anomalous, scores)
    target = _flags("target", target)
    _require_same_length(anomalous, "target", target)
    found = []
    for domain in (~target, target):
        if (domain & ~anomalous).any():
            members = domain | anomalous
            found.append(auc(anomalous[members], scores[members]))
    return [*found, partial_auc(anomalous, scores)]


def roc(anomalous: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """False- and true-positive rates from (0, 0) to (1, 1), with one point for each distinct score.

    >>> roc([0, 1, 1], [0.5, 0.5, 0.9])
    (array([0., 0., 1.]), array([0. , 0.5, 1. ]))
    """
    false_rate, true_rate = (rate.ravel() for rate in _curves(*validate(anomalous, scores)))
    has_moved = np.diff(false_rate + true_rate, prepend=-1) > 0
    return false_rate[has_moved], true_rate[has_moved]


def corners_of(points: np.ndarray) -> np.ndarray:
    """A line's (x, y) points, without repeats and without those inside a level or upright run."""
    points = points[np.append(True, (points[1:] != points[:-1]).any(axis=1))]
    is_in_run = ((points[:-2] == points[1:-1]) & (points[1:-1] == points[2:])).any(axis=1)
    return points[np.concatenate([[True], ~is_in_run, [True]])]


def precision_recall_f1(anomalous: ArrayLike, flagged: ArrayLike) -> tuple[float, float, float]:
    """Each is 0 where it is undefined, as in the official evaluator.

    >>> precision_recall_f1([0, 0, 1, 1], flagged=[0, 1, 0, 1])
    (0.5, 0.5, 0.5)
    """
    anomalous, flagged = _flags("anomalous", anomalous), _flags("flagged", flagged)
    _require_same_length(anomalous, "flagged", flagged)
    hits = int((anomalous & flagged).sum())
    precision = hits / max(int(flagged.sum()), EPSILON)
    recall = hits / max(int(anomalous.sum()), EPSILON)
    return precision, recall, 2 * precision * recall / max(precision + recall, EPSILON)


def harmonic_mean(values: Iterable[float]) -> float:
    """As in the official score, where a value of 0 counts as the smallest step of a float.

    >>> harmonic_mean([1.0, 0.25])
    0.4
    """
    numbers = _numbers("values", list(values) if isinstance(values, Iterable) else values).astype(float)
    if (numbers < 0).any():
        raise InputError(f"`values` holds {numbers.min():g}, and a harmonic mean takes no negative values.")
    return float(1 / np.mean(1 / np.maximum(numbers, EPSILON)))


def validate(anomalous: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Boolean labels and finite scores, of one length and with both labels, as every area needs them.

    >>> validate([0, 1], [0.5, float("nan")])
    Traceback (most recent call last):
    firstshot.common.errors.InputError: `scores` holds nan at index 1. Give each clip a finite number.
    """
    anomalous, scores = _flags("anomalous", anomalous), _numbers("scores", scores)
    _require_same_length(anomalous, "scores", scores)
    if anomalous.all() or not anomalous.any():
        absent = "normal" if anomalous.all() else "anomalous"
        raise InputError(f"No clip is {absent}, so the area is undefined. Give both normal and anomalous clips.")
    return anomalous, scores


def _curves(anomalous: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> list[np.ndarray]:
    """False- and true-positive rates, each as (points, columns). A clip counts as often as its weight says."""
    scores = scores.reshape(len(scores), -1)
    order = np.argsort(scores, axis=0)[::-1]
    falling, labels = np.take_along_axis(scores, order, axis=0), anomalous[order]
    counts = np.stack([_running_total(~labels), _running_total(labels)])
    if (is_tied := falling[:-1] == falling[1:]).any():  # the curve waits, and then moves for all equal scores at once
        counts[:, 1:-1] *= ~is_tied
        counts = np.maximum.accumulate(counts, axis=1)
    if weights is None:
        return list(counts / counts[:, -1:])
    # Weighting the corners alone saves time, and gives the same areas.
    corners = corners_of(counts[:, :, 0].T.astype(int)).T
    totals = [_running_total(weights[order[members]]) for members in (~labels, labels)]
    return [total[own] / total[-1] for total, own in zip(totals, corners, strict=True)]


def _running_total(values: np.ndarray) -> np.ndarray:
    totals = np.zeros((len(values) + 1, values.shape[1]))
    np.cumsum(values, axis=0, out=totals[1:])
    return totals


def _numbers(name: str, values: ArrayLike) -> np.ndarray:
    wrong_kind = InputError(f"`{name}` must be a list or an array of numbers, one for each clip.")
    try:
        array = np.asarray(values)
        if array.dtype == object:
            array = array.astype(float)
    except (TypeError, ValueError):
        raise wrong_kind from None
    if array.dtype.kind not in "biuf":
        raise wrong_kind
    if array.ndim != 1 or not array.size:
        raise InputError(f"`{name}` has the shape {array.shape}. Give a flat list or array, with one value a clip.")
    is_finite = np.isfinite(array)
    if not is_finite.all():
        index = int(is_finite.argmin())
        raise InputError(f"`{name}` holds {array[index]} at index {index}. Give each clip a finite number.")
    return array


def _flags(name: str, values: ArrayLike) -> np.ndarray:
    array = _numbers(name, values)
    flags = array.astype(bool)
    if (others := array[array != flags]).size:
        raise InputError(f"`{name}` holds {others[0]}. Give 0 or 1, or False or True, and check the arguments' order.")
    return flags


def _require_same_length(anomalous: np.ndarray, name: str, values: np.ndarray) -> None:
    if len(values) != len(anomalous):
        raise InputError(f"`anomalous` has {len(anomalous)} values and `{name}` {len(values)}. Give one for each clip.")
