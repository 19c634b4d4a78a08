"""`gaussian`: a shrunk covariance, the coordinates in which it is the identity, and scores for unseen clips."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import Field
from scipy.linalg import cholesky, qr, solve_triangular

from firstshot.common.audio.parallel import one_blas_thread
from firstshot.common.backends.backend import Backend, BackendFit, NormalFeatures, folds, joined_bands
from firstshot.common.state import Arrays

MIN_SHRINKAGE = 1e-4  # keeps a covariance invertible where Ledoit and Wolf's estimate is 0, as for two distinct clips
MIN_SQUARED_DISTANCE = 1e-6
MAX_FULL_WIDTH = 512  # wider features of fewer clips are handled within the space that the clips span

FOLDS = 20
MAX_CLIPS_FOR_LEAVE_ONE_OUT = 300  # up to here, losing a twentieth of the clips would inflate the scores
NO_BLENDS = np.empty((0, 2), dtype=int)


def ledoit_wolf(features: np.ndarray) -> float:
    """The shrinkage towards a scaled identity that gives (clips, values) the best covariance (Ledoit and Wolf, 2004).

    >>> ledoit_wolf(np.array([[1.0, 0], [-1, 0], [0, 1], [0, -1]]))
    1.0
    """
    centred = features - features.mean(axis=0, dtype=np.float64)
    centred /= max(centred.max(), -centred.min()) or 1  # fourth powers follow
    clips, width = centred.shape
    products = (centred.T @ centred if width <= clips else centred @ centred.T) / clips  # of equal trace and norm
    squared_norm = np.square(products).sum()
    distance_from_identity = squared_norm - products.trace() ** 2 / width
    sampling_error = (np.square(np.einsum("cv,cv->c", centred, centred)).mean() - squared_norm) / clips
    if sampling_error >= distance_from_identity or distance_from_identity <= 0:
        return 1.0
    return max(float(sampling_error / distance_from_identity), MIN_SHRINKAGE)


@dataclass(frozen=True)
class Whitening:
    """A Gaussian fitted to (clips, values).

    >>> whitening = Whitening.fit(np.array([[10.0, 1], [10, -1], [-10, 1], [-10, -1]]), shrinkage=0)
    >>> whitening.apply(np.array([[20.0, 3]]))
    array([[2., 3.]])
    """

    mean: np.ndarray
    factor: np.ndarray  # the covariance's lower Cholesky factor
    log_normaliser: np.ndarray
    # (clips, values), for wide features. `factor` is then for these axes, and for the distance from their span.
    axes: np.ndarray | None = None

    @classmethod
    def fit(cls, features: np.ndarray, shrinkage: float, regulariser: float = 0) -> Self:
        """Without shrinkage, this is scikit-learn's `GaussianMixture` with one component."""
        clips, width = features.shape
        mean = features.mean(axis=0, dtype=np.float64)
        centred, axes = features - mean, None
        if width > max(clips, MAX_FULL_WIDTH):
            orthonormal, triangle = qr(centred.T, mode="economic", check_finite=False)
            centred, axes = np.column_stack([triangle.T, np.zeros(clips)]), np.ascontiguousarray(orthonormal.T)
        covariance = centred.T @ centred / clips
        floor = (shrinkage * covariance.trace() / width + regulariser) or float(not covariance.any())
        covariance *= 1 - shrinkage
        covariance[np.diag_indices_from(covariance)] += floor
        factor = cholesky(covariance, lower=True, check_finite=False)
        # Every direction outside the span has the deviation of the last coordinate.
        log_volume = np.log(factor.diagonal()).sum() + (width - len(factor)) * np.log(factor[-1, -1])
        return cls(mean, factor, np.asarray(log_volume + width / 2 * np.log(2 * np.pi)), axes)

    @property
    def arrays(self) -> Arrays:
        return {name: array for name, array in vars(self).items() if array is not None}

    def apply(self, features: np.ndarray) -> np.ndarray:
        """Coordinates that keep every Mahalanobis distance to the mean and to the fitted clips.

        Row by row, since a matrix product's last bits depend on how many rows it has.
        """
        factor, whitened = np.asfortranarray(self.factor), np.empty((len(features), len(self.factor)))
        for row, values in enumerate(features):
            whitened[row] = solve_triangular(factor, self._centred(values[None])[0], lower=True, check_finite=False)
        return whitened

    def apply_together(self, features: np.ndarray) -> np.ndarray:
        """The same in one product, for clips that are not under test."""
        return solve_triangular(self.factor, self._centred(features).T, lower=True, check_finite=False).T

    def surprise(self, whitened: np.ndarray) -> np.ndarray:
        """Minus the log-density."""
        return np.square(whitened).sum(axis=1) / 2 + self.log_normaliser

    def _centred(self, features: np.ndarray) -> np.ndarray:
        centred = features - self.mean
        if self.axes is None:
            return centred
        within = centred @ self.axes.T
        return np.column_stack([within, np.linalg.norm(centred - within @ self.axes, axis=1)])


def left_out_distance(whitened: np.ndarray, shrinkage: float) -> float:
    """A typical fitted clip's squared distance from the mean, had it been left out (Sherman and Morrison).

    Fewer clips estimate a covariance worse, which puts new clips further out. This shows by how much, and so takes
    scores from a fit on a part of the clips to the scale of the fit on all. It is never 0.
    """
    clips, squared = len(whitened), np.square(whitened).sum(axis=1)
    remaining = np.maximum(1 - (1 - shrinkage) * squared / (clips - 1), MIN_SHRINKAGE)
    return float(np.median(squared / remaining)) * (clips / (clips - 1)) ** 2 + MIN_SQUARED_DISTANCE


class Gaussian(Backend):
    """Minus the log-density. Bands are joined into one vector.

    >>> model = Gaussian().fit(NormalFeatures.of(np.array([[-1.0], [1], [-1], [1]]))).model
    >>> Gaussian().score(model, np.array([[0.0], [2]])).round(2)
    array([0.92, 2.92])
    """

    shrinkage: float | None = Field(default=None, ge=MIN_SHRINKAGE, le=1)  # by default, Ledoit and Wolf's estimate

    def fit(self, normal: NormalFeatures, threads: int = 1, seed: int = 0) -> BackendFit:
        features = joined_bands(normal.values)
        with one_blas_thread():
            return fit_gaussian(features, normal.groups, self.shrinkage or ledoit_wolf(features))

    def score(self, model: Arrays, features: np.ndarray, threads: int = 1) -> np.ndarray:
        whitening = Whitening(**model)
        return whitening.surprise(whitening.apply(joined_bands(features)))


def fit_gaussian(
    features: np.ndarray, groups: np.ndarray, shrinkage: float, regulariser: float = 0, parents: np.ndarray = NO_BLENDS
) -> BackendFit:
    """A model for `Gaussian.score`. Each real clip is scored without its group and every blend that contains those.

    `features` holds the real clips, then the blends. `parents` is (blends, 2), and indexes the real clips.
    """
    clips = len(groups)
    whole = Whitening.fit(features, shrinkage, regulariser)
    # Lone clips are left out in such small shares that the fit hardly changes. A group can be much of the whole.
    usual = left_out_distance(whole.apply_together(features), shrinkage) if groups.max() + 1 < clips else None
    calibration = np.full(clips, np.nan)
    for left_out in folds(groups, clips if clips <= MAX_CLIPS_FOR_LEAVE_ONE_OUT else FOLDS):
        rest = features[~np.concatenate([left_out, left_out[parents].any(axis=1)])]
        partial = Whitening.fit(rest, shrinkage, regulariser)
        whitened = partial.apply_together(features[:clips][left_out])
        if usual is not None:
            whitened *= np.sqrt(usual / left_out_distance(partial.apply_together(rest), shrinkage))
        # The normaliser is the same for every clip, so it must be the one that test clips will get.
        calibration[left_out] = whole.surprise(whitened)
    return BackendFit(whole.arrays, calibration)
