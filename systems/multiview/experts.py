"""An expert is one view with the back end that suits it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.ndimage import uniform_filter1d

from firstshot.common.audio.views import Views
from firstshot.common.backends.backend import Backend, BackendFit, NormalFeatures
from firstshot.common.backends.density_knn import DensityKnn
from firstshot.common.backends.whitened_knn import WhitenedKnn
from firstshot.common.state import Arrays

NEARBY_BANDS = 9
MIN_ROUGHNESS_DB = 0.02


@dataclass(frozen=True)
class Expert:
    view: str
    title: str
    kind: Literal["steady sound", "events", "rhythm"]
    group_width: int | None = None  # bands that find their nearest normal clip together. Without it, all are whitened.
    shape_only: bool = False  # each group less its own mean, since noise moves the level
    scaled: bool = False  # see `band_scales`
    weight: float = 1  # before the training clips have their say. Experts that mostly agree share one.

    def fit(self, normal: NormalFeatures, matching: DensityKnn, threads: int) -> BackendFit:
        scales = band_scales(normal.values) if self.scaled else np.ones(normal.values.shape[1], np.float32)
        fitted = self._backend(matching).fit(replace(normal, values=self.prepared(normal.values / scales)), threads)
        return BackendFit(fitted.model | {"scales": scales}, fitted.calibration)

    def score(self, model: Arrays, values: np.ndarray, matching: DensityKnn, threads: int) -> np.ndarray:
        own = {name: array for name, array in model.items() if name != "scales"}
        return self._backend(matching).score(own, self.prepared(values / model["scales"]), threads)

    def prepared(self, values: np.ndarray) -> np.ndarray:
        """(clips, values) as the back end takes them."""
        if self.group_width is None:
            return values
        return in_groups(values, max(round(values.shape[1] / self.group_width), 1), self.shape_only)

    def _backend(self, matching: DensityKnn) -> Backend:
        return WhitenedKnn(**matching.model_dump()) if self.group_width is None else matching


def in_groups(values: np.ndarray, count: int, shape_only: bool = False) -> np.ndarray:
    """(clips, values) to (clips, count, values). Zeros, which add no distance, fill narrower groups up.

    >>> in_groups(np.array([[1, 2, 3]]), 2)
    array([[[1., 2.],
            [3., 0.]]], dtype=float32)
    """
    groups = np.array_split(values, count, axis=1)
    parts = np.zeros((len(values), count, groups[0].shape[1]), np.float32)
    for index, group in enumerate(groups):
        parts[:, index, : group.shape[1]] = group - group.mean(axis=1, keepdims=True) if shape_only else group
    return parts


def band_scales(values: np.ndarray) -> np.ndarray:
    """What to divide each band by before whitening, so that bands in which tones come and go count less.

    Whitening learns the smooth changes that noise makes, but few clips cannot teach it every stray tone. Those show as
    roughness from band to band. Its square root goes half the way, since a fault may lie among the same tones.
    """
    changes = values - values.mean(axis=0, dtype=np.float64)
    rough = changes - uniform_filter1d(changes, NEARBY_BANDS, axis=1)
    variance = uniform_filter1d(np.square(rough).mean(axis=0), NEARBY_BANDS)
    return (np.maximum(variance, MIN_ROUGHNESS_DB**2) ** 0.25).astype(np.float32)


EXPERTS = {
    "spectrum": Expert("spectrum", "Mean spectrum", "steady sound", weight=0.5),
    "quiet": Expert("quiet", "Spectrum of quiet moments", "steady sound", scaled=True, weight=0.5),
    "steady": Expert("spectrum", "Mean spectrum", "steady sound", group_width=32, shape_only=True, weight=0.5),
    "loud": Expert("loud", "Spectrum of the loudest moments", "events", group_width=16),
    "transients": Expert("transients", "Spectrum of the sharpest clicks", "events", group_width=8),
    "flutter": Expert("flutter", "Change from one moment to the next", "events", group_width=16),
    "onsets": Expert("onsets", "Spectrum just after sudden rises in level", "events", scaled=True),
    "rhythm": Expert("rhythm", "Rhythm: the frequency is that of the strokes", "rhythm"),
}


@dataclass(frozen=True)
class ExpertSettings:
    """Which experts listen, and to what: all that is decided before fitting."""

    views: Views
    highest_hz: float
    experts: Sequence[str]
    matching: DensityKnn

    def pick(self, features: np.ndarray, view: str) -> np.ndarray:
        return self.views.pick(features, view, self.highest_hz)
