"""ASDKit's three recipes: a classifier with its two back ends, from scratch or on a frozen encoder with adapters."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import Audio
from firstshot.common.backends.backend import Backend, BackendFit, NormalFeatures
from firstshot.common.backends.density_knn import DensityKnn
from firstshot.common.backends.knn import Knn
from firstshot.common.hooks import Hook
from firstshot.common.method import attribute_class
from firstshot.common.nets.classifier import ClassifierSystem, NetworkT, SegmentNetwork
from firstshot.common.nets.objectives import Classes, Objective, angular_objective
from firstshot.common.nets.own_parts import OwnEncoder
from firstshot.common.nets.training import merge_adapters
from firstshot.common.nets.weights import to_arrays, with_weights
from firstshot.common.state import Arrays, State, grouped
from firstshot.common.system import FeatureSystem
from firstshot.systems.discriminative.multires import NORM_MOMENTUM, RATE, MultiResolutionNetwork
from firstshot.systems.discriminative.pooled import PooledEncoder, for_training, new_encoder, saved_encoder
from firstshot.systems.discriminative.settings import (
    DENSITY,
    BeatsLoraSettings,
    EatLoraSettings,
    MultiresSettings,
    NearestSettings,
)

RecipeSettingsT = TypeVar("RecipeSettingsT", bound=NearestSettings)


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


class MultiresSystem(RecipeSystem[MultiresSettings, SegmentNetwork]):
    def new_network(self, clips: Sequence[Clip]) -> SegmentNetwork:
        seconds = self.settings.segment_seconds(clips)
        if isinstance(self.settings.encoder, Hook):
            return for_training(OwnEncoder(self.settings.encoder, seconds), seconds)
        network = MultiResolutionNetwork(round(RATE * seconds), self.settings)
        # A running variance begins at 1, and would take a hundred steps to sink to that of a quiet bin.
        # So the running statistics begin at 0, and are made up to their full weight afterwards.
        for each in _running_statistics(network):
            each.zero_()
        return network

    def to_state(self, network: SegmentNetwork, notes: dict[str, Any]) -> State:
        if isinstance(network, PooledEncoder):
            return _pooled_state(network, notes)
        for each in _running_statistics(network):
            each.div_(1 - (1 - NORM_MOMENTUM) ** notes["steps"])
        return super().to_state(network, notes | {"segment_length": network.length})

    def rebuild(self, network: State) -> SegmentNetwork:
        if isinstance(self.settings.encoder, Hook):
            return _saved_pooled(self.settings.encoder, network).to(self.compute.device)
        module = MultiResolutionNetwork(network.notes["segment_length"], self.settings)
        return with_weights(module, network.arrays).to(self.compute.device)


def _running_statistics(network: nn.Module) -> list[torch.Tensor]:
    return [buffer for name, buffer in network.named_buffers() if name.endswith(("running_mean", "running_var"))]


class AdaptedSystem(RecipeSystem[BeatsLoraSettings | EatLoraSettings, PooledEncoder]):
    def new_network(self, clips: Sequence[Clip]) -> PooledEncoder:
        return self.with_adapters(self.settings.segment_seconds(clips))

    def with_adapters(self, seconds: float) -> PooledEncoder:
        return for_training(new_encoder(self.settings, seconds), seconds, self.settings)

    def to_state(self, network: PooledEncoder, notes: dict[str, Any]) -> State:
        merge_adapters(network.encoder)
        if isinstance(self.settings, BeatsLoraSettings) and self.settings.pooling_statistics == "reset":
            for module in network.head.modules():
                if isinstance(module, nn.BatchNorm1d):
                    module.reset_running_stats()
        return _pooled_state(network, notes)

    def rebuild(self, network: State) -> PooledEncoder:
        return _saved_pooled(self.settings.encoder, network, self.settings.embedding_size).to(self.compute.device)


def _pooled_state(network: PooledEncoder, notes: dict[str, Any]) -> State:
    arrays = grouped("encoder", network.encoder.weights()) | grouped("head", to_arrays(network.head.state_dict()))
    return State(arrays, notes | {"segment_length": network.length, "_encoder": network.encoder.describe()})


def _saved_pooled(setting: str | Hook, network: State, size: int = 0) -> PooledEncoder:
    encoder = saved_encoder(setting, network.notes["_encoder"], network.group("encoder"))
    module = PooledEncoder(encoder, network.notes["segment_length"], size)
    with_weights(module.head, network.group("head"))
    return module.eval()
