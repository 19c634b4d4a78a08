"""`knn`: the mean cosine distance to the nearest normal clips; and SMOTE, which blends target clips for it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from firstshot.common.backends.backend import Backend, BackendFit, NormalFeatures, joined_bands
from firstshot.common.backends.calibration import calibration_rows
from firstshot.common.errors import InputError
from firstshot.common.state import Arrays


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


class Knn(Backend):
    """Bands are joined into one vector.

    >>> model = Knn(neighbours=1).fit(NormalFeatures.of(np.eye(4))).model
    >>> Knn(neighbours=1).score(model, np.array([[2.0, 0, 0, 0], [-1, 0, 0, 0]]))
    array([0., 1.])
    """

    neighbours: int = Field(default=2, ge=1)
    # `apart` takes the smaller of a source and a target score. `smote` blends target clips until they are not rare.
    domains: Literal["together", "apart", "smote"] = "together"
    smote_ratio: float = Field(default=0.2, ge=0, le=1)  # target to source clips after blending
    smote_neighbours: int = Field(default=2, ge=1)

    def fit(self, normal: NormalFeatures, threads: int = 1, seed: int = 0) -> BackendFit:
        clips = joined_bands(normal.values)
        require_directions("knn", clips.shape[1])
        blends, parents = self._blends(clips, normal.is_target, seed)
        model = {
            "memory": np.concatenate([clips, blends]),
            "is_target": np.append(normal.is_target, np.ones(len(blends), dtype=bool)),
        }
        memory, calibration = unit_length(model["memory"]), np.full(len(clips), np.nan)
        for row in calibration_rows(normal.held_out):
            own_group = normal.groups == normal.groups[row]
            unseen = ~np.append(own_group, own_group[parents].any(axis=1))
            calibration[row] = self._score_one(memory[row], memory, model, unseen)
        return BackendFit(model, calibration)

    def score(self, model: Arrays, features: np.ndarray, threads: int = 1) -> np.ndarray:
        memory = unit_length(model["memory"])
        everything = np.ones(len(memory), dtype=bool)
        queries = unit_length(joined_bands(features))
        # One query at a time: a matrix product's last bits depend on how many rows it has.
        return np.array([self._score_one(query, memory, model, everything) for query in queries])

    def _score_one(self, query: np.ndarray, memory: np.ndarray, model: Arrays, usable: np.ndarray) -> float:
        distances = 1 - np.einsum("cd,d->c", memory, query)
        pools = [usable & ~model["is_target"], usable & model["is_target"]] if self.domains == "apart" else [usable]
        return min((np.sort(distances[pool])[: self.neighbours].mean() for pool in pools if pool.any()), default=np.nan)

    def _blends(self, clips: np.ndarray, is_target: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Synthetic target clips of unit-length parents, and the two rows that each is made from."""
        targets = np.flatnonzero(is_target)
        count = blend_count(len(clips) - len(targets), len(targets), self.smote_ratio, self.smote_neighbours)
        if self.domains != "smote" or count == 0:
            return clips[:0], np.empty((0, 2), dtype=int)
        vectors = list(unit_length(clips[targets]))
        blends = plan_blends(vectors, count, self.smote_neighbours, seed)
        parents = targets[[[blend.first, blend.second] for blend in blends]]
        return np.stack([blend.of(vectors) for blend in blends]), parents


def require_directions(backend: str, values: int) -> None:
    if values == 1:
        raise InputError(
            f"The back end {backend} compares directions, and features of one value have none. "
            "Give more values, or choose the back end density_knn or gaussian."
        )


def unit_length(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype(np.float64)
    lengths = np.sqrt(np.vecdot(rows, rows))[:, None]
    rows /= np.where(lengths > 0, lengths, 1)
    return rows
