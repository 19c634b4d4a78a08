"""The challenge's metrics, as functions of arrays. Truth comes first, and is True for an anomaly."""

from collections.abc import Iterable

import numpy as np

MAX_FPR = 0.1
EPSILON = float(np.finfo(np.float64).eps)


def auc(anomalous: np.ndarray, scores: np.ndarray) -> float:
    """The share of (normal, anomaly) pairs that are in the right order. Ties count one half."""
    false_rate, true_rate = roc(anomalous, scores)
    return float(np.trapezoid(true_rate, false_rate))


def partial_auc(anomalous: np.ndarray, scores: np.ndarray) -> float:
    """The area up to a false-positive rate of 0.1, standardised (McClish) so that chance gives 0.5."""
    false_rate, true_rate = roc(anomalous, scores)
    stop = int(np.searchsorted(false_rate, MAX_FPR, side="right"))
    at_limit = np.interp(MAX_FPR, false_rate[stop - 1 : stop + 1], true_rate[stop - 1 : stop + 1])
    area = np.trapezoid(np.append(true_rate[:stop], at_limit), np.append(false_rate[:stop], MAX_FPR))
    chance = MAX_FPR**2 / 2
    return float(0.5 * (1 + (area - chance) / (MAX_FPR - chance)))


def official_areas(anomalous: np.ndarray, target: np.ndarray, scores: np.ndarray) -> list[float]:
    """A unit's terms of the official score since 2022: each domain's normal clips against all anomalies, and pAUC."""
    selections = [anomalous | domain for domain in (~target, target) if (domain & ~anomalous).any()]
    return [*(auc(anomalous[each], scores[each]) for each in selections), partial_auc(anomalous, scores)]


def roc(anomalous: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """False- and true-positive rates from (0, 0) to (1, 1), with one point for each distinct score."""
    if anomalous.all() or not anomalous.any():
        raise ValueError("an ROC curve needs both normal and anomalous clips")
    _, rank = np.unique(-scores, return_inverse=True)
    false_count, true_count = (np.append(0, np.bincount(rank, members).cumsum()) for members in (~anomalous, anomalous))
    return false_count / false_count[-1], true_count / true_count[-1]


def precision_recall_f1(anomalous: np.ndarray, flagged: np.ndarray) -> tuple[float, float, float]:
    """Each is 0 where it is undefined, as in the official evaluator."""
    hits = int((anomalous & flagged).sum())
    precision = hits / max(int(flagged.sum()), EPSILON)
    recall = hits / max(int(anomalous.sum()), EPSILON)
    return precision, recall, 2 * precision * recall / max(precision + recall, EPSILON)


def harmonic_mean(values: Iterable[float]) -> float:
    return float(1 / np.mean([1 / max(value, EPSILON) for value in values]))
