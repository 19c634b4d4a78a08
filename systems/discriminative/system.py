"""What the three recipes share: classes, loss and back ends."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import Audio
from firstshot.common.backends.backend import Backend, BackendFit, NormalFeatures
from firstshot.common.backends.density_knn import DensityKnn
from firstshot.common.backends.knn import Knn
from firstshot.common.method import attribute_class
from firstshot.common.nets.classifier import ClassifierSystem, NetworkT
from firstshot.common.nets.objectives import Classes, Objective, angular_objective
from firstshot.common.state import Arrays, State
from firstshot.common.system import FeatureSystem
from firstshot.systems.discriminative.settings import DENSITY, RecipeSettings

RecipeSettingsT = TypeVar("RecipeSettingsT", bound=RecipeSettings)


class ChordKnn(Knn):
    """On ASDKit's scale: half the straight distance between unit vectors, which is less skewed than 1 - cos.

    >>> model = ChordKnn(neighbours=1).fit(NormalFeatures.of(np.eye(4))).model
    >>> ChordKnn(neighbours=1).score(model, np.array([[2.0, 0, 0, 0], [-1, 0, 0, 0]])).round(3)
    array([0.   , 0.707])
    """

    def fit(self, normal: NormalFeatures, threads: int = 1, seed: int = 0) -> BackendFit:
        model, calibration = super().fit(normal, threads, seed)
        return BackendFit(model, _half_chords(calibration))

    def score(self, model: Arrays, features: np.ndarray, threads: int = 1) -> np.ndarray:
        return _half_chords(super().score(model, features, threads))


class RecipeSystem(ClassifierSystem[RecipeSettingsT, NetworkT], FeatureSystem[RecipeSettingsT]):
    def objective(self, clips: Sequence[Clip], size: int) -> Objective:
        return angular_objective(Classes(clips, class_with_domain), size, self.settings)

    def backends(self) -> dict[str, Backend]:
        settings = self.settings
        nearest = ChordKnn(neighbours=settings.neighbours, domains="smote", smote_ratio=settings.smote_ratio)
        return {"": nearest, DENSITY: DensityKnn(neighbours=settings.density_neighbours)}

    def embed(self, network: State, detector: State, audio: Sequence[Audio]) -> Arrays:
        """Of unit length, since the loss shapes only their directions."""
        embeddings = super().embed(network, detector, audio)[self.name]
        embeddings /= np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), 1e-12)
        return {self.name + ending: embeddings for ending in self.backends()}


def class_with_domain(clip: Clip) -> tuple[str | bool, ...]:
    return *attribute_class(clip), clip.is_target


def _half_chords(cosine_distances: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(cosine_distances, 0) / 2)
