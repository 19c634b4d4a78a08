"""The three recipes: a classifier with its two back ends, from scratch or on a frozen encoder with adapters."""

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
from firstshot.common.method import attribute_class
from firstshot.common.nets.classifier import ClassifierSystem, NetworkT, SegmentNetwork
from firstshot.common.nets.device import Compute
from firstshot.common.nets.encoders.encoder import Encoder
from firstshot.common.nets.encoders.loading import load_encoder, rebuild_encoder
from firstshot.common.nets.encoders.sources import BEATS
from firstshot.common.nets.objectives import Classes, Objective, angular_objective
from firstshot.common.nets.training import add_adapters, merge_adapters
from firstshot.common.nets.weights import to_arrays, with_weights
from firstshot.common.state import Arrays, State, grouped
from firstshot.common.system import FeatureSystem
from firstshot.systems.discriminative.multires import NORM_MOMENTUM, RATE, MultiResolutionNetwork
from firstshot.systems.discriminative.settings import (
    DENSITY,
    BeatsLoraSettings,
    LoraSettings,
    MultiresSettings,
    RecipeSettings,
)

MIN_VARIANCE, SQUEEZE = 1e-4, 16  # of ASDKit's pooling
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


class MultiresSystem(RecipeSystem[MultiresSettings, MultiResolutionNetwork]):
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


class AttentiveStatistics(nn.Module):
    """Each channel's mean and deviation over the tokens, weighted by an attention that also sees the plain ones."""

    def __init__(self, width: int) -> None:
        super().__init__()
        few = max(width // SQUEEZE, 2)
        self.attention = nn.Sequential(
            nn.Linear(3 * width, few), nn.ReLU(), nn.BatchNorm1d(few), nn.Tanh(), nn.Linear(few, width)
        )
        self.output = nn.Sequential(nn.BatchNorm1d(2 * width), nn.Linear(2 * width, width), nn.BatchNorm1d(width))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """(segments, tokens, width) to (segments, width)."""
        variance, mean = torch.var_mean(tokens, dim=1, keepdim=True)
        in_context = torch.cat(torch.broadcast_tensors(tokens, mean, _deviation(variance)), dim=2)
        weights = self.attention(in_context.flatten(0, 1)).view(tokens.shape).softmax(dim=1)
        mean = (weights * tokens).sum(dim=1)
        variance = (weights * tokens.square()).sum(dim=1) - mean.square()
        return self.output(torch.cat([mean, _deviation(variance)], dim=1))


class ClassToken(nn.Module):
    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return tokens[:, 0]


class PooledEncoder(SegmentNetwork):
    segments_at_once = 2

    def __init__(self, encoder: Encoder, pooling: nn.Module, length: int, size: int) -> None:
        super().__init__(encoder.rate, length, size)
        self.encoder = encoder
        self.head = nn.Sequential(pooling, nn.Linear(encoder.width, size))

    def forward(self, segments: torch.Tensor, compute: Compute) -> torch.Tensor:
        return self.head(self.encoder(segments, compute))


def _deviation(variance: torch.Tensor) -> torch.Tensor:
    return variance.clamp_min(MIN_VARIANCE).sqrt()


class AdaptedSystem(RecipeSystem[LoraSettings, PooledEncoder]):
    def new_network(self, clips: Sequence[Clip]) -> PooledEncoder:
        return self.with_adapters(self.settings.segment_seconds(clips))

    def with_adapters(self, seconds: float) -> PooledEncoder:
        settings = self.settings
        encoder = load_encoder(settings.model, [settings.architecture], settings.layers)
        add_adapters(encoder, encoder.lora_targets, settings.lora_rank, settings.lora_alpha)
        return self._pooled(encoder, round(seconds * encoder.rate))

    def to_state(self, network: PooledEncoder, notes: dict[str, Any]) -> State:
        merge_adapters(network.encoder)
        if isinstance(self.settings, BeatsLoraSettings) and self.settings.pooling_statistics == "reset":
            for module in network.head.modules():
                if isinstance(module, nn.BatchNorm1d):
                    module.reset_running_stats()
        arrays = grouped("encoder", network.encoder.weights()) | grouped("head", to_arrays(network.head.state_dict()))
        return State(arrays, notes | {"segment_length": network.length, "_encoder": network.encoder.describe()})

    def rebuild(self, network: State) -> PooledEncoder:
        encoder = rebuild_encoder(network.notes["_encoder"], network.group("encoder"))
        module = self._pooled(encoder, network.notes["segment_length"])
        with_weights(module.head, network.group("head"))
        return module.eval().to(self.compute.device)

    def _pooled(self, encoder: Encoder, length: int) -> PooledEncoder:
        pooling = AttentiveStatistics(encoder.width) if self.settings.architecture == BEATS else ClassToken()
        return PooledEncoder(encoder, pooling, length, self.settings.embedding_size)
