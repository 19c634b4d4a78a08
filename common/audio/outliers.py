"""Clips that are unlike those of all other recordings, as a fault among normal clips is.

Healthy recordings hold passing noises, and a clip that is set aside is lost to the detector. So the limits are wide:
they lie just above the furthest clips of the healthy sets that `benchmarks/screening.py` draws.
"""

from typing import NamedTuple

import numpy as np

from firstshot.common.audio.clip import MIN_TRAINING_CLIPS
from firstshot.common.audio.clip_distances import Metric, evenly, nearest_takes, whitened, widest_gap
from firstshot.common.audio.sketches import STROKES_PER_SECOND

MAX_SHARE = 0.1  # of the clips
MOST_ALIKE = 3  # takes that may share one fault. More are a way of running.
MAX_REFERENCES = 320  # clips that all are compared with. Only those that seem far are compared with the rest.
TRIMMED_SHARE = 0.1  # the furthest clips take no part in the whitening, which would hide them
ENOUGH_CLIPS = 50  # fewer show less of what is normal, and widen the limits
HIGHEST_LIMIT = 5  # in median distances, given enough clips
LEAST_DISTANCE = 1  # that counts as the median, so that no inaudible difference counts as far
STROKE_PROMINENCE_DB = 15
MIN_STROKE_BANDS = 8
MIN_STROKES = 2.5  # in a clip, for their median to be steady


class Limit(NamedTuple):
    """In median distances. A set whose clips vary more gets a wider one."""

    power: float  # of the 80th percentile of the distances
    lowest: float
    caution: float  # the power of the shortfall from enough clips


SPECTRUM = Limit(power=6, lowest=2.2, caution=0.5)
STROKES = Limit(power=3.5, lowest=2.2, caution=0.5)  # narrower, since little noise reaches a stroke
ONE_BAND = Limit(power=8, lowest=4, caution=0.15)


def standing_alone(spectra: np.ndarray, strokes: np.ndarray, takes: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """A mask of the clips. `takes` numbers their recordings, or the stretches of a long one, from 0."""
    most = min(max(int(MAX_SHARE * len(takes)), 1), len(takes) - MIN_TRAINING_CLIPS)
    if most < 1 or takes.max() < 2:
        return np.zeros(len(takes), dtype=bool)
    crowd = Crowd(takes, seconds)
    stroke_bands = prominent_bands(spectra, strokes)
    views = [(crowd.whitened(spectra), SPECTRUM), (widest_gap(spectra), ONE_BAND)]
    if stroke_bands.sum() >= MIN_STROKE_BANDS and np.median(seconds) * STROKES_PER_SECOND >= MIN_STROKES:
        views.append((crowd.whitened(strokes[:, stroke_bands]), STROKES))
    else:
        views.append((crowd.whitened(strokes), SPECTRUM))
    excess = np.max([crowd.excess(metric, limit) for metric, limit in views], axis=0)
    # If too many are far from their third neighbour, they are a way of running: try the second, then the first.
    for of_rank in excess.T[::-1]:
        if (of_rank > 1).sum() <= most:
            return of_rank > 1
    return _worst_takes(excess[:, 0], takes, most)


def prominent_bands(spectra: np.ndarray, strokes: np.ndarray) -> np.ndarray:
    """A mask of the bands in which this machine's strokes stand clear of everything else."""
    background = spectra.reshape(*strokes.shape, -1).mean(axis=2)
    return np.median(strokes - background, axis=0) >= STROKE_PROMINENCE_DB


def _worst_takes(excess: np.ndarray, takes: np.ndarray, most: int) -> np.ndarray:
    """The far clips of the furthest takes. To set aside a part of what one take holds would hide nothing."""
    alone = np.zeros(len(takes), dtype=bool)
    worst_first = np.argsort(-excess, kind="stable")[: (excess > 1).sum()]
    for take in dict.fromkeys(takes[worst_first].tolist()):
        with_take = alone | ((takes == take) & (excess > 1))
        if with_take.sum() <= most:
            alone = with_take
    return alone


class Crowd:
    """The clips among which one may stand alone."""

    def __init__(self, takes: np.ndarray, seconds: np.ndarray) -> None:
        self._takes = takes
        self._rows = np.arange(len(takes))
        self._references = evenly(np.argsort(takes, kind="stable"), MAX_REFERENCES)
        other_takes = len(set(takes[self._references])) - 1
        self._ranks = max(min(MOST_ALIKE, other_takes // 2), 1)
        self._evidence = np.sqrt(len(takes) * (takes.max() + 1))  # windows of one take count for less than clips
        self._noise = np.sqrt(np.maximum(np.median(seconds) / seconds, 1))[:, None]  # a short clip's means are rough

    def whitened(self, features: np.ndarray) -> Metric:
        untrimmed = whitened(features, self._takes, np.ones(len(features), dtype=bool))
        distances = self._nearest(untrimmed, self._rows, self._references)[:, -1]
        return whitened(features, self._takes, distances <= np.quantile(distances, 1 - TRIMMED_SHARE))

    def excess(self, metric: Metric, limit: Limit) -> np.ndarray:
        """(clips, ranks): the distance to the nearest other take, to the second and so on, over its limit."""
        distances = self._nearest(metric, self._rows, self._references)
        usual, high = np.maximum(np.quantile(distances, [0.5, 0.8], axis=0), LEAST_DISTANCE)
        spread = high / usual * np.exp(0.5 / np.sqrt(self._evidence))  # with its own error
        widening = max(ENOUGH_CLIPS / self._evidence, 1) ** limit.caution
        limits = usual * np.clip(spread**limit.power, limit.lowest, HIGHEST_LIMIT) * widening
        far = np.flatnonzero((distances > limits).any(axis=1))
        if far.size and len(self._references) < len(self._rows):
            distances[far] = self._nearest(metric, far, self._rows)
        return distances / limits

    def _nearest(self, metric: Metric, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return nearest_takes(metric, rows, others, self._takes, self._ranks) / self._noise[rows]
