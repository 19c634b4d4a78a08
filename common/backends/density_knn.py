"""`density_knn`: band-wise nearest neighbours with local-density normalisation.

Each part of a clip's features finds its own nearest normal clip. A distance counts relative to how far that normal
clip is from its own neighbours, its sparseness, so one memory serves a crowded source and a sparse target domain.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy  # loads `spatial` at its first use, which spares a run that is already cached
from pydantic import Field

from firstshot.common.audio.parallel import extract, one_blas_thread
from firstshot.common.backends.backend import Backend, BackendFit, NormalFeatures
from firstshot.common.backends.calibration import calibration_rows
from firstshot.common.backends.neighbours import (
    DISTANCES_AT_ONCE,
    distinct,
    nearest_others,
    remembered,
    squared_distances,
)
from firstshot.common.state import Arrays

RESOLUTION = 1e-3  # added to every distance, so that parts that never change, as in silence, match with a ratio of 1
TINY = 1e-2  # features that all lie below this would drown in that, and get a resolution in proportion


class SparsenessSettings(Backend):
    """What the two back ends that normalise by local density share."""

    neighbours: int = Field(default=3, ge=1, le=100)  # whose mean distance is a normal clip's sparseness
    max_sparseness: float = Field(default=3.0, ge=1)  # in medians

    def limit(self, sparseness: np.ndarray) -> float:
        """Unbounded, one odd clip, such as a silent one, would be a good match for every fault."""
        return self.max_sparseness * float(np.median(sparseness))


class DensityKnn(SparsenessSettings):
    """The log of the mean ratio over bands, which is about 0 for a normal clip.

    >>> model = DensityKnn().fit(NormalFeatures.of(np.arange(10.0)[:, None])).model
    >>> DensityKnn().score(model, np.array([[10.0], [30.0]])).round(1)
    array([0., 3.])
    """

    def fit(self, normal: NormalFeatures, threads: int = 1, seed: int = 0) -> BackendFit:
        matcher, unseen = Matcher.fit(normal, self, threads)
        return BackendFit(vars(matcher), np.log(unseen.mean(axis=1)))

    def score(self, model: Arrays, features: np.ndarray, threads: int = 1) -> np.ndarray:
        return np.log(Matcher(**model).ratios(_in_bands(features), threads).mean(axis=1))


def _in_bands(features: np.ndarray) -> np.ndarray:
    return features if features.ndim == 3 else features[:, None]


@dataclass(frozen=True)
class Matcher:
    """A fitted `DensityKnn`, for callers that want each part's ratio."""

    memory: np.ndarray  # (clips, parts, values)
    rows: np.ndarray  # which training clip each is
    sparseness: np.ndarray  # (parts, clips), in units that make a normal clip's median ratio 1

    @classmethod
    def fit(cls, normal: NormalFeatures, settings: SparsenessSettings, threads: int = 1) -> tuple[Self, np.ndarray]:
        """Also return (clips, parts): each clip's ratios as if its group were left out. Of many clips, some are NaN."""
        firsts, copy_of = distinct(normal.values)
        features, groups = _in_bands(normal.values)[firsts], normal.groups[firsts]
        sample = calibration_rows(np.zeros(len(firsts), dtype=bool))
        further = np.setdiff1d(copy_of[normal.held_out], sample)
        unseen = np.full(features.shape[:2], np.nan)
        with one_blas_thread():
            kept = remembered(features)
            resolution = _resolution(features[kept])

            def fit_part(part: int) -> np.ndarray:
                memory = _Neighbourhoods(features[kept, part], groups[kept], settings, resolution)
                for rows in (sample, further):
                    unseen[rows, part] = memory.unseen_ratios(features[rows, part], groups[rows])
                known = unseen[sample, part][np.isfinite(unseen[sample, part])]
                usual = np.median(known) if len(known) else 1.0
                unseen[:, part] /= usual
                return memory.sparseness * usual

            sparseness = list(extract(fit_part, range(features.shape[1]), threads, 1))
        return cls(features[kept], firsts[kept], np.stack(sparseness)), unseen[copy_of]

    def ratios(self, features: np.ndarray, threads: int = 1) -> np.ndarray:
        """(clips, parts): the distance to the best match."""
        resolution = _resolution(self.memory)

        def of_part(part: int) -> np.ndarray:
            return best_ratios(features[:, part], self.memory[:, part], self.sparseness[part], resolution)

        return np.stack(list(extract(of_part, range(len(self.sparseness)), threads, 1)), axis=1)


def best_ratios(queries: np.ndarray, memory: np.ndarray, sparseness: np.ndarray, resolution: float) -> np.ndarray:
    """Each query's smallest distance over sparseness. Each pair is computed alone, whatever the other queries are."""
    step, memory = max(DISTANCES_AT_ONCE // len(memory), 1), memory.astype(np.float64)
    ratios = np.empty(len(queries))
    for start in range(0, len(queries), step):
        block = scipy.spatial.distance.cdist(queries[start : start + step], memory)
        block += resolution
        block /= sparseness
        ratios[start : start + step] = block.min(axis=1)
    return ratios


def _resolution(memory: np.ndarray) -> float:
    largest = max(float(memory.max()), -float(memory.min()))
    return RESOLUTION * largest if 0 < largest < TINY else RESOLUTION


class _Neighbourhoods:
    """One part's memory, with each clip's sparseness as it is and as it would be without any one group."""

    def __init__(self, memory: np.ndarray, groups: np.ndarray, settings: SparsenessSettings, resolution: float) -> None:
        self._memory, self._groups, self._resolution = memory, groups, resolution
        count = max(min(settings.neighbours, len(memory) - 2), 1)
        distances, rows = nearest_others(memory, count + 1)
        distances += resolution
        unbounded = distances[:, :count].mean(axis=1)
        limit = settings.limit(unbounded)
        self.sparseness = np.minimum(unbounded, limit)
        # Only the loss of a group that holds one of a clip's neighbours changes its sparseness.
        self._lost_groups = groups[rows[:, :count]]
        if len(np.unique(groups)) == len(groups):
            without = (distances.sum(axis=1, keepdims=True) - distances[:, :count]) / count
        else:
            without = self._without_groups(count)
        self._without = np.minimum(without, limit)

    def _without_groups(self, count: int) -> np.ndarray:
        """(clips, count): the sparseness without each neighbour's group. NaN where that leaves no neighbour."""
        without = np.empty((len(self._memory), count))
        for own, block in squared_distances(self._memory, self._memory):
            np.fill_diagonal(block[:, own], np.inf)
            for rank in range(count):
                others = np.where(self._groups == self._lost_groups[own, rank, None], np.inf, block)
                others.partition(count - 1)
                nearest = np.ma.masked_invalid(np.sqrt(others[:, :count]))
                without[own, rank] = nearest.mean(axis=1).filled(np.nan) + self._resolution
        return without

    def unseen_ratios(self, queries: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Each query's best ratio without the clips of its group. NaN where fewer than two others are left."""
        ratios = np.empty(len(queries))
        for rows, block in squared_distances(queries, self._memory):
            np.sqrt(block, out=block)
            block += self._resolution
            # The clips that lose a neighbour to one of these queries' groups are few, and only they are looked at.
            clip, rank = np.nonzero(np.isin(self._lost_groups, groups[rows]))
            query, pair = np.nonzero(groups[rows, None] == self._lost_groups[clip, rank])
            changed = block[query, clip[pair]] / self._without[clip[pair], rank[pair]]
            block /= self.sparseness
            block[query, clip[pair]] = changed
            block[groups[rows, None] == self._groups] = np.nan
            ratios[rows] = np.fmin.reduce(block, axis=1)
        return ratios
