"""`beats_lora` and `eat_lora`: a frozen AudioSet encoder that learns through low-rank adapters."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from firstshot.common.audio.clip import Clip
from firstshot.common.nets.classifier import SegmentNetwork
from firstshot.common.nets.device import Compute
from firstshot.common.nets.encoders.encoder import Encoder
from firstshot.common.nets.encoders.loading import load_encoder, rebuild_encoder
from firstshot.common.nets.encoders.sources import BEATS
from firstshot.common.nets.training import add_adapters, merge_adapters
from firstshot.common.nets.weights import to_arrays, with_weights
from firstshot.common.state import State, grouped
from firstshot.systems.discriminative.settings import BeatsLoraSettings, LoraSettings
from firstshot.systems.discriminative.system import RecipeSystem

MIN_VARIANCE, SQUEEZE = 1e-4, 16  # of ASDKit's pooling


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
