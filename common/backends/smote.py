"""SMOTE on waveforms or embeddings, as recipes: which two target clips each synthetic clip lies between, and where."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Blend(NamedTuple):
    first: int
    second: int
    share_of_second: float

    def of(self, vectors: Sequence[np.ndarray]) -> np.ndarray:
        first, second = vectors[self.first], vectors[self.second]
        length = min(len(first), len(second))
        return first[:length] + np.float32(self.share_of_second) * (second[:length] - first[:length])


def blend_count(source_clips: int, target_clips: int, ratio: float, neighbours: int) -> int:
    """0 where the ratio is already met, or the target has too few clips to have neighbours."""
    return max(int(source_clips * ratio) - target_clips, 0) if target_clips > neighbours else 0


def plan_blends(vectors: Sequence[np.ndarray], count: int, neighbours: int, seed: int) -> list[Blend]:
    """What imbalanced-learn's SMOTE makes of `vectors`, without holding its output or any source clip in memory.

    SMOTE runs on short rows that have the same neighbours as the vectors, and begin with a one-hot part. In each row
    that it adds, that part is then the weights of one blend, which also tells calibration whose audio it contains.
    """
    from imblearn.over_sampling import SMOTE  # takes a second to import, which most fits can do without

    clips, length = len(vectors), min(map(len, vectors))
    stacked = np.array([vector[:length] for vector in vectors], dtype=np.float64)
    variances, axes = np.linalg.eigh(stacked @ stacked.T)
    coordinates = axes * np.sqrt(np.maximum(variances, 0))
    # The one-hot part adds the same to all squared distances, so each clip is its own nearest even beside a duplicate.
    rows = np.hstack([np.eye(clips), coordinates / (coordinates.std() or 1)])
    # SMOTE insists on a second class, and never looks at its rows.
    rows, classes = np.vstack([rows, rows[0]]), np.append(np.ones(clips, dtype=int), 0)
    smote = SMOTE(sampling_strategy={1: clips + count}, k_neighbors=neighbours, random_state=seed)
    weights = smote.fit_resample(rows, classes)[0][clips + 1 :, :clips]
    pairs = np.argsort(weights, axis=1)[:, -2:].tolist()
    return [Blend(first, second, float(row[second])) for row, (first, second) in zip(weights, pairs, strict=True)]
