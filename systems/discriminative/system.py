"""The recipes: a classifier with ASDKit's two back ends, and an encoder whose bands are matched by `varmin_knn`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import Audio
from firstshot.common.backends.backend import Backend, BackendFit, NormalFeatures
from firstshot.common.backends.density_knn import DensityKnn
from firstshot.common.backends.knn import Knn
from firstshot.common.backends.varmin_knn import VarminKnn
from firstshot.common.hooks import Hook
from firstshot.common.method import attribute_class
from firstshot.common.nets.bands import band_features, encoder_state
from firstshot.common.nets.classifier import ClassifierSystem, NetworkT
from firstshot.common.nets.device import seeded
from firstshot.common.nets.encoders.encoder import Encoder
from firstshot.common.nets.network_system import NetworkSystem
from firstshot.common.nets.objectives import Classes, Objective, angular_objective
from firstshot.common.nets.training import merge_adapters
from firstshot.common.nets.weights import to_arrays, with_weights
from firstshot.common.state import Arrays, State, grouped
from firstshot.common.storage.cache import digest
from firstshot.common.storage.code_identity import code_digest
from firstshot.common.system import Context, FeatureSystem, System, TrainingData
from firstshot.systems.discriminative.multires import NORM_MOMENTUM, RATE, MultiResolutionNetwork
from firstshot.systems.discriminative.pooled import WHOLE_SECONDS, PooledEncoder, new_encoder, saved_encoder
from firstshot.systems.discriminative.settings import DENSITY, BandsSettings, LoraSettings, MultiresSettings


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


class RecipeSystem(ClassifierSystem[Any, NetworkT], FeatureSystem[Any]):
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


class MultiresSystem(RecipeSystem[MultiResolutionNetwork]):
    def new_network(self, clips: Sequence[Clip]) -> MultiResolutionNetwork:
        network = MultiResolutionNetwork(round(RATE * self.settings.segment_seconds(clips)), self.settings)
        # A running variance begins at 1, and would take a hundred steps to sink to that of a quiet bin.
        # So the running statistics begin at 0, and are made up to their full weight afterwards.
        for each in _running_statistics(network):
            each.zero_()
        return network

    def to_state(self, network: MultiResolutionNetwork, notes: dict[str, Any]) -> State:
        for each in _running_statistics(network):
            each.div_(1 - (1 - NORM_MOMENTUM) ** notes["steps"])
        return super().to_state(network, notes | {"segment_length": network.length})

    def rebuild(self, network: State) -> MultiResolutionNetwork:
        module = MultiResolutionNetwork(network.notes["segment_length"], self.settings)
        return with_weights(module, network.arrays).to(self.compute.device)


def _running_statistics(network: nn.Module) -> list[torch.Tensor]:
    return [buffer for name, buffer in network.named_buffers() if name.endswith(("running_mean", "running_var"))]


def multires_or_own(name: str, settings: MultiresSettings, context: Context) -> System:
    return (PooledSystem if isinstance(settings.encoder, Hook) else MultiresSystem)(name, settings, context)


class PooledSystem(RecipeSystem[PooledEncoder]):
    def new_network(self, clips: Sequence[Clip]) -> PooledEncoder:
        return self.with_adapters(self.settings.segment_seconds(clips))

    def with_adapters(self, seconds: float) -> PooledEncoder:
        return PooledEncoder.for_training(self.settings, seconds)

    def to_state(self, network: PooledEncoder, notes: dict[str, Any]) -> State:
        if isinstance(self.settings, LoraSettings):
            merge_adapters(network.encoder)
        if getattr(self.settings, "pooling_statistics", "") == "reset":
            for module in network.head.modules():
                if isinstance(module, nn.BatchNorm1d):
                    module.reset_running_stats()
        arrays = grouped("encoder", network.encoder.weights()) | grouped("head", to_arrays(network.head.state_dict()))
        return State(arrays, notes | {"segment_length": network.length, "_encoder": network.encoder.describe()})

    def rebuild(self, network: State) -> PooledEncoder:
        encoder = saved_encoder(self.settings.encoder, network.notes["_encoder"], network.group("encoder"))
        module = PooledEncoder(encoder, network.notes["segment_length"], self.settings)
        with_weights(module.head, network.group("head"))
        return module.eval().to(self.compute.device)


class BandsSystem(NetworkSystem[BandsSettings, Encoder], FeatureSystem[BandsSettings]):
    def train(self, data: TrainingData) -> State:
        """As `beats_lora`, whose pooling and projection are then dropped; or not at all."""
        if isinstance(self.settings, LoraSettings):
            tuned = PooledSystem(self.name, self.settings, self.context).train(data)
            return State(tuned.group("encoder"), tuned.notes)
        with seeded(0, self.context.threads):
            return encoder_state(new_encoder(self.settings, WHOLE_SECONDS), self.compute.notes)

    def rebuild(self, network: State) -> Encoder:
        return saved_encoder(self.settings.encoder, network.notes["_encoder"], network.arrays).to(self.compute.device)

    def fit_features(self, network: State, clips: Sequence[Clip], held_out: np.ndarray) -> tuple[State, np.ndarray]:
        """All clips calibrate, unless the encoder has learnt from some."""
        return State(), held_out | (not isinstance(self.settings, LoraSettings))

    def backends(self) -> dict[str, Backend]:
        return {"": VarminKnn(neighbours=self.settings.neighbours)}

    def embed(self, network: State, detector: State, audio: Sequence[Audio]) -> Arrays:
        # Every seed and data set shares a frozen encoder's embeddings. Only the training's key covers a user's code.
        own_code = self.context.checkpoint_key if isinstance(self.settings.encoder, Hook) else ""
        key = digest(code_digest(__name__), network.notes.get("_checksum") or network.checksum, own_code)
        encoder = self.module_of(network)
        return {self.name: band_features(encoder, audio, self.settings.gamma, self.compute, self.context, key)}
