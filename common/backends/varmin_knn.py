"""`varmin_knn`: band-wise cosine neighbours, each less a fitted multiple of how far it is from its own neighbours.

In each band, d = (1 - cos) / 2, and b is a normal clip's mean d to its nearest others. A band scores the least
d - alpha b, and a clip the mean of its bands. alpha minimises the variance of the training clips' scores: with u their
d to the nearest other clip and v that clip's b, it is cov(u, v) / var(v). As in github.com/kasahart/asd-experiments.
"""

import numpy as np
from pydantic import Field

from firstshot.common.audio.parallel import extract, one_blas_thread
from firstshot.common.backends.backend import Backend, BackendFit, NormalFeatures
from firstshot.common.backends.calibration import calibration_rows
from firstshot.common.backends.knn import require_directions, unit_length
from firstshot.common.backends.neighbours import distinct, least, remembered
from firstshot.common.state import Arrays

MIN_VARIANCE = 1e-12  # of v, below which alpha is 0; the public code's
QUERIES_AT_ONCE = 256  # bounds the memory


class VarminKnn(Backend):
    """
    >>> model = VarminKnn().fit(NormalFeatures.of(np.eye(4))).model
    >>> VarminKnn().score(model, np.array([[2.0, 0, 0, 0], [-1, 0, 0, 0]])).round(6)
    array([0. , 0.5])
    """

    neighbours: int = Field(default=4, ge=1, le=100)  # whose mean distance is b

    def fit(self, normal: NormalFeatures, threads: int = 1, seed: int = 0) -> BackendFit:
        require_directions("varmin_knn", normal.values.shape[-1])
        firsts, copy_of = distinct(normal.values)
        bands, groups = _directions(normal.values, firsts), normal.groups[firsts]
        queries = calibration_rows(np.bincount(copy_of, normal.held_out) > 0)

        def fit_band(band: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            # About their centre, the distances between directions that hardly differ keep their digits in fp32.
            centre = band.mean(axis=0)
            band -= centre
            memory = band[kept]
            between = _distances(memory, memory)
            asked = between if np.array_equal(queries, kept) else _distances(band[queries], memory)
            np.fill_diagonal(between, np.inf)
            offsets = self._offsets(between, groups[kept], np.append(groups[queries], -1))
            return centre, offsets[-1], (asked + offsets[:-1]).min(axis=1)

        with one_blas_thread():
            kept = remembered(bands.swapaxes(0, 1))
            centres, offsets, unseen = map(np.stack, zip(*extract(fit_band, list(bands), threads, 1), strict=True))
        calibration = np.full(len(firsts), np.nan)
        calibration[queries] = np.where(np.isfinite(unseen), unseen, np.nan).mean(axis=0, dtype=np.float64)
        memory = bands if len(kept) == len(firsts) else bands[:, kept]
        return BackendFit({"memory": memory, "centres": centres, "offsets": offsets}, calibration[copy_of])

    def score(self, model: Arrays, features: np.ndarray, threads: int = 1) -> np.ndarray:
        bands = _directions(features, np.arange(len(features))) - model["centres"][:, None]

        def of_band(band: int) -> np.ndarray:
            return _best(bands[band], model["memory"][band], model["offsets"][band])

        with one_blas_thread():
            return sum(extract(of_band, range(len(bands)), threads, 1), np.zeros(len(features))) / len(bands)

    def _offsets(self, between: np.ndarray, groups: np.ndarray, left_out: np.ndarray) -> np.ndarray:
        """(left out, clips): each clip's -alpha b without each of those groups, and infinity for the group's own."""
        count = min(self.neighbours, len(between) - 1)
        nearest, rows = least(between, min(count + np.bincount(groups).max(), len(between) - 1))
        b = nearest[:, :count].mean(axis=1)
        (variance, covariance), _ = np.cov(b[rows[:, 0]], nearest[:, 0], bias=True)
        alpha = covariance / variance if variance > MIN_VARIANCE else 0
        numbers, places = np.unique(np.append(groups, left_out), return_inverse=True)
        own, clips = places[: len(groups)], np.arange(len(groups))
        offsets = np.tile((-alpha * b).astype(np.float32), (len(numbers), 1))
        # Only the loss of a group that holds one of a clip's neighbours changes its b.
        for lost in own[rows[:, :count]].T:
            remain = own[rows] != lost[:, None]
            remain &= remain.cumsum(axis=1) <= count
            offsets[lost, clips] = -alpha * (nearest * remain).sum(axis=1) / np.maximum(remain.sum(axis=1), 1)
        offsets[own, clips] = np.inf
        return offsets[places[len(groups) :]]


def _directions(features: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(bands, rows, values) of unit length."""
    bands = features.swapaxes(0, 1) if features.ndim == 3 else features[None]
    directions = np.empty((len(bands), len(rows), bands.shape[2]), np.float32)
    for band, values in zip(directions, bands, strict=True):
        band[:] = unit_length(values[rows])
    return directions


def _distances(queries: np.ndarray, memory: np.ndarray) -> np.ndarray:
    """Between unit vectors, (1 - cos) / 2 is a quarter of the squared distance, wherever the origin is."""
    distances = queries @ memory.T
    distances *= -0.5
    distances += np.vecdot(queries, queries)[:, None] / 4
    distances += np.vecdot(memory, memory) / 4
    return distances


def _best(queries: np.ndarray, memory: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Each query's least d + offset.

    The last bits of a matrix product depend on its other rows. So it only names the clips that its rounding cannot
    rule out, usually one, and each of those pairs is then computed alone.
    """
    best, largest = np.empty(len(queries)), np.vecdot(memory, memory).max() + abs(offsets).max()
    for start in range(0, len(queries), QUERIES_AT_ONCE):
        part = queries[start : start + QUERIES_AT_ONCE]
        rough = _distances(part, memory) + offsets
        rounding = (memory.shape[1] + 4) * np.finfo(np.float32).eps * (np.vecdot(part, part) + largest)
        for row, may_be in enumerate(rough <= (rough.min(axis=1) + rounding)[:, None], start):
            differences = memory[may_be].astype(np.float64) - queries[row]
            best[row] = (np.vecdot(differences, differences) / 4 + offsets[may_be]).min()
    return best
