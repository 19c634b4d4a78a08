"""An encoder with a pooling on top, for a classifier to train: BEATs or EAT through adapters, or a user's own."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from firstshot.common.audio.reading import Audio
from firstshot.common.errors import InputError
from firstshot.common.hooks import Hook
from firstshot.common.nets.bands import band_features
from firstshot.common.nets.classifier import SegmentNetwork
from firstshot.common.nets.device import Compute
from firstshot.common.nets.encoders.beats import Beats
from firstshot.common.nets.encoders.encoder import Encoder
from firstshot.common.nets.encoders.loading import load_encoder, rebuild_encoder
from firstshot.common.nets.network_system import weights_key
from firstshot.common.nets.own_parts import OwnEncoder
from firstshot.common.nets.training import add_adapters
from firstshot.common.nets.weights import load_all, to_tensors
from firstshot.common.state import Arrays
from firstshot.common.system import Context
from firstshot.systems.discriminative.settings import LoraSettings, PatchSettings

MIN_VARIANCE, SQUEEZE = 1e-4, 16  # of ASDKit's pooling
WHOLE_SECONDS = 20  # that are encoded at once, as the 2026 recipe takes whole clips. The challenge's longest have 18.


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


def _deviation(variance: torch.Tensor) -> torch.Tensor:
    return variance.clamp_min(MIN_VARIANCE).sqrt()


class PooledEncoder(SegmentNetwork):
    """BEATs is pooled by attention, and EAT has its class token. A user's encoder gives the embedding itself."""

    segments_at_once = 2

    def __init__(self, encoder: Encoder, length: int, settings: Any) -> None:
        is_own = isinstance(encoder, OwnEncoder)
        super().__init__(encoder.rate, length, encoder.width if is_own else settings.embedding_size)
        pooling = AttentiveStatistics(encoder.width) if isinstance(encoder, Beats) else nn.Identity()
        self.encoder = encoder
        self.head = nn.Sequential(pooling, nn.Identity() if is_own else nn.Linear(encoder.width, self.size))

    @classmethod
    def for_training(cls, settings: Any, seconds: float) -> Self:
        """In a LoRA system, an encoder that names layers for adapters learns through those alone."""
        encoder = new_encoder(settings, seconds)
        if isinstance(settings, LoraSettings) and encoder.lora_targets:
            further = settings.further_targets if isinstance(encoder, Beats) else ()  # EAT has one projection for all
            add_adapters(encoder, [*encoder.lora_targets, *further], settings.lora_rank, settings.lora_alpha)
        if not any(weight.requires_grad for weight in encoder.parameters()):
            raise InputError(f"encoder={settings.encoder} has no weights to train. Give a frozen one to beats_bands.")
        return cls(encoder, round(seconds * encoder.rate), settings)

    def forward(self, segments: torch.Tensor, compute: Compute) -> torch.Tensor:
        tokens = self.encoder(segments, compute)
        if not isinstance(self.encoder, Beats):
            tokens = tokens.mean(dim=1) if isinstance(self.encoder, OwnEncoder) else tokens[:, 0]
        return self.head(tokens)

    def features_to_cluster(self, audio: Sequence[Audio], compute: Compute, context: Context) -> np.ndarray:
        """Each band's mean over time, if the encoder is a pretrained one. New adapters change nothing yet."""
        if not self.encoder.lora_targets:
            return super().features_to_cluster(audio, compute, context)
        encoder = self.encoder.eval().to(compute.device)
        return band_features(encoder, audio, 0, compute, context, weights_key(encoder, context.checkpoint_key))


def new_encoder(settings: PatchSettings, seconds: float) -> Encoder:
    """`seconds` is the length that a user's encoder is tried on."""
    if isinstance(settings.encoder, Hook):
        return _for_whole_clips(OwnEncoder(settings.encoder, seconds))
    return _for_whole_clips(load_encoder(settings.weights, settings.architectures, settings.layers))


def saved_encoder(setting: str | Hook, description: dict[str, Any], weights: Arrays) -> Encoder:
    if not isinstance(setting, Hook):
        return _for_whole_clips(rebuild_encoder(description, weights))
    encoder = OwnEncoder(setting, description["seconds"])
    load_all(encoder, to_tensors(weights), "The saved network", f"It was not trained as encoder={setting} is now.")
    return _for_whole_clips(encoder)


def _for_whole_clips(encoder: Encoder) -> Encoder:
    encoder.longest = WHOLE_SECONDS * encoder.rate
    return encoder
