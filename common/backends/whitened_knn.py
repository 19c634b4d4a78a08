"""`whitened_knn`: the nearest neighbour over sparseness, after whitening.

Background noise changes from clip to clip along a few directions, and plain distances mostly measure those. Whitening
with the normal clips' covariance shrinks them, and leaves the small, steady change that a fault makes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from firstshot.common.audio.parallel import extract, one_blas_thread
from firstshot.common.backends.backend import BackendFit, NormalFeatures, folds, joined_bands
from firstshot.common.backends.calibration import calibration_rows
from firstshot.common.backends.density_knn import RESOLUTION, SparsenessSettings, best_ratios
from firstshot.common.backends.gaussian import Whitening, ledoit_wolf, left_out_distance
from firstshot.common.backends.neighbours import (
    MAX_MEMORY,
    distinct,
    nearest_others,
    random_rows,
    remembered,
    squared_distances,
)
from firstshot.common.state import Arrays

FOLDS, FOLDS_OF_FEW, FEW_CLIPS = 10, 40, 100


class WhitenedKnn(SparsenessSettings):
    """The log of the best ratio. Bands are joined into one vector, since noise moves them together.

    >>> loudness = np.linspace(-10, 10, 40)[:, None]
    >>> normal = loudness + np.random.default_rng(0).normal(0, 0.1, (40, 2))
    >>> model = WhitenedKnn().fit(NormalFeatures.of(normal)).model
    >>> louder, tilted = WhitenedKnn().score(model, np.array([[12.0, 12], [1, -1]]))
    >>> bool(tilted > louder)
    True
    """

    def fit(self, normal: NormalFeatures, threads: int = 1, seed: int = 0) -> BackendFit:
        firsts, copy_of = distinct(normal.values)
        features, groups = joined_bands(normal.values)[firsts], normal.groups[firsts]
        wanted = np.zeros(len(firsts), dtype=bool)
        wanted[copy_of[normal.held_out]] = True
        wanted[calibration_rows(wanted)] = True
        with one_blas_thread():
            kept = _remembered(features)
            memory = features[kept]
            shrinkage = ledoit_wolf(memory)
            whole = _WhitenedMemory.fit(memory, shrinkage, self)

            # The whitening is fitted anew for each fold, since the clips that it has seen lie far too close.
            def unseen_ratios(left_out: np.ndarray) -> np.ndarray:
                partial = _WhitenedMemory.fit(memory[~left_out[kept]], shrinkage, self)
                return partial.ratios_together(features[left_out & wanted]) * whole.usual_ratio / partial.usual_ratio

            unseen = np.full(len(firsts), np.nan)
            masks = folds(groups, FOLDS_OF_FEW if len(firsts) <= FEW_CLIPS else FOLDS)
            for left_out, ratios in zip(masks, extract(unseen_ratios, masks, threads, 1), strict=True):
                unseen[left_out & wanted] = ratios
        model = whole.whitening.arrays | {"memory": whole.memory, "sparseness": whole.sparseness, "rows": firsts[kept]}
        return BackendFit(model, np.log(unseen[copy_of]))

    def score(self, model: Arrays, features: np.ndarray, threads: int = 1) -> np.ndarray:
        whitening = Whitening(model["mean"], model["factor"], model["log_normaliser"], model.get("axes"))
        whitened = whitening.apply(joined_bands(features))
        return np.log(best_ratios(whitened, model["memory"], model["sparseness"], RESOLUTION))


def _remembered(features: np.ndarray) -> np.ndarray:
    """A rare mode may stand out only after whitening, so that comes first."""
    if len(features) > MAX_MEMORY:
        sample = features[random_rows(len(features))]
        features = Whitening.fit(sample, ledoit_wolf(sample)).apply_together(features)
    return remembered(features[:, None])


@dataclass(frozen=True)
class _WhitenedMemory:
    whitening: Whitening
    memory: np.ndarray
    sparseness: np.ndarray
    usual_ratio: float  # a rough forecast for a new clip, which is good for comparing fits on more and on fewer clips

    @classmethod
    def fit(cls, features: np.ndarray, shrinkage: float, settings: SparsenessSettings) -> Self:
        whitening = Whitening.fit(features, shrinkage)
        memory = whitening.apply_together(features)
        distances, _ = nearest_others(memory, min(settings.neighbours, len(memory) - 1))
        sparseness = distances.mean(axis=1) + RESOLUTION
        squared_distance = left_out_distance(memory, shrinkage) + np.median(np.square(memory).sum(axis=1))
        usual_ratio = float(np.sqrt(squared_distance) / np.median(sparseness))
        bounded = np.minimum(sparseness, settings.limit(sparseness))
        return cls(whitening, memory.astype(np.float32), bounded, usual_ratio)

    def ratios_together(self, features: np.ndarray) -> np.ndarray:
        ratios = np.empty(len(features))
        for rows, block in squared_distances(self.whitening.apply_together(features), self.memory):
            ratios[rows] = ((np.sqrt(block) + RESOLUTION) / self.sparseness).min(axis=1)
        return ratios
