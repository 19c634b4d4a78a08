"""What every encoder offers, and what BEATs and EAT share."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from pydantic import BaseModel, ValidationError
from torch import nn

from firstshot.common.errors import InputError
from firstshot.common.nets.device import Compute
from firstshot.common.nets.hardware import import_torchaudio
from firstshot.common.nets.weights import load_all, renamed, to_arrays
from firstshot.common.state import Arrays
from firstshot.common.storage.yaml_files import describe

# The input of BEATs and EAT in their pretraining: Kaldi's filter bank, cut into square patches.
RATE, BANDS, PATCH = 16_000, 128, 16
WINDOW, HOP = 400, 160  # samples of a frame, for AST too
FFT_SIZE, LOWEST_HZ, PRE_EMPHASIS = 512, 20, 0.97
PRETRAINING_FRAMES = 1024


class Encoder(nn.Module, ABC):
    """Its `forward(segments, compute)` takes (segments, samples) to (segments, tokens, width), in fp32."""

    rate: int
    width: int
    longest: int  # samples that a frozen encoder takes at once
    lora_targets: tuple[str, ...] = ("q_proj", "v_proj")  # the linear layers that get adapters

    @abstractmethod
    def by_band(self, tokens: torch.Tensor, samples: int) -> torch.Tensor:
        """One segment's (tokens, width) to (bands, frames, width), without class tokens or padding."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """JSON values from which, with `weights`, it is rebuilt without the model that it began as."""

    def weights(self) -> Arrays:
        return to_arrays(self.state_dict())

    def frames(self, samples: torch.Tensor, compute: Compute) -> torch.Tensor:
        """A clip's (samples,) to (bands, frames, width). One that is too long is encoded in equal windows."""
        windows = samples.tensor_split(-(-len(samples) // self.longest))
        return torch.cat([self.by_band(self(window[None], compute)[0], len(window)) for window in windows], dim=1)


class PatchEncoder(Encoder):
    """Its tokens are the class tokens, and then the patches: all bands of one moment, then those of the next."""

    architecture: ClassVar[str]
    class_tokens: ClassVar[int]
    config_class: ClassVar[type[BaseModel]]
    our_names: ClassVar[dict[str, str]]  # for patterns in the names of its makers' weights
    remedy: ClassVar[str]
    rate = RATE
    longest = WINDOW + (PRETRAINING_FRAMES - 1) * HOP

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config

    @classmethod
    def from_published(cls, settings: dict[str, Any], weights: dict[str, Any], layers: int, path: Path) -> Self:
        """From what its makers' files hold. No code of theirs is run."""
        try:
            encoder = cls(cls.config_class.model_validate(settings | {"kept_layers": layers}))
        except ValueError as error:
            reason = describe(error) if isinstance(error, ValidationError) else error
            raise InputError(f"{path} is of another network ({reason}). {cls.remedy}") from None
        load_all(encoder, renamed(weights, cls.our_names), path, cls.remedy)
        return encoder

    @abstractmethod
    def spectrograms(self, segments: torch.Tensor) -> torch.Tensor:
        """(segments, samples) to (segments, frames, bands), as in its pretraining."""

    @abstractmethod
    def encode(self, spectrograms: torch.Tensor) -> torch.Tensor:
        """To (segments, tokens, width)."""

    def forward(self, segments: torch.Tensor, compute: Compute) -> torch.Tensor:
        spectrograms = self.spectrograms(segments.to(compute.device))
        with compute.autocast():
            return self.encode(spectrograms).float()

    def by_band(self, tokens: torch.Tensor, samples: int) -> torch.Tensor:
        frames = (1 + (samples - WINDOW) // HOP) // PATCH
        return tokens[self.class_tokens :].unflatten(0, (-1, BANDS // PATCH))[:frames].transpose(0, 1)

    def describe(self) -> dict[str, Any]:
        return {"config": {"model_type": self.architecture, **self.config.model_dump()}}


class FilterBank(nn.Module):
    """Kaldi's, for a whole batch. torchaudio's `fbank` takes one clip, and builds and copies its filters each time."""

    window: torch.Tensor
    filters: torch.Tensor

    def __init__(self, window_power: float) -> None:
        super().__init__()
        get_filters = import_torchaudio().compliance.kaldi.get_mel_banks
        filters, _ = get_filters(BANDS, FFT_SIZE, RATE, LOWEST_HZ, RATE / 2, 0, 0, vtln_warp_factor=1)
        self.register_buffer("filters", nn.functional.pad(filters, (0, 1)).T, persistent=False)
        self.register_buffer("window", torch.hann_window(WINDOW, periodic=False) ** window_power, persistent=False)

    def forward(self, segments: torch.Tensor) -> torch.Tensor:
        """(segments, samples) to (segments, frames, bands) of log mel energies."""
        frames = segments.unfold(1, WINDOW, HOP)
        frames = frames - frames.mean(dim=2, keepdim=True)
        frames = frames - PRE_EMPHASIS * torch.cat([frames[..., :1], frames[..., :-1]], dim=2)
        power = torch.fft.rfft(frames * self.window, FFT_SIZE).abs().square()
        return (power @ self.filters).clamp_min(torch.finfo(torch.float32).eps).log()


def embed_patches(convolution: nn.Conv2d, spectrograms: torch.Tensor) -> torch.Tensor:
    """To (segments, patches, width), in fp32."""
    return convolution(spectrograms[:, None]).flatten(2).transpose(1, 2).float()


class Attention(nn.Module):
    """What both encoders' attention needs to work head by head."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"{heads} heads do not divide the width of {width}")
        self.heads = heads

    def split(self, tokens: torch.Tensor) -> torch.Tensor:
        """(segments, tokens, width) to (segments, heads, tokens, width / heads)."""
        return tokens.unflatten(2, (self.heads, -1)).transpose(1, 2)

    def join(self, tokens: torch.Tensor) -> torch.Tensor:
        return tokens.transpose(1, 2).flatten(2)


class PostNormLayer(nn.Module):
    """Attention and then a perceptron, each as norm(alpha * x + drop(f(x))). DeepNorm has an alpha above 1."""

    def __init__(
        self, attention: nn.Module, perceptron: nn.Module, drop: nn.Module, width: int, eps: float, alpha: float = 1
    ) -> None:
        super().__init__()
        self.attention, self.attention_norm = attention, nn.LayerNorm(width, eps)
        self.perceptron, self.perceptron_norm = perceptron, nn.LayerNorm(width, eps)
        self.drop, self.alpha = drop, alpha

    def forward(self, tokens: torch.Tensor, *for_attention: torch.Tensor) -> torch.Tensor:
        tokens = self.attention_norm(self.drop(self.attention(tokens, *for_attention)).add(tokens, alpha=self.alpha))
        return self.perceptron_norm(self.drop(self.perceptron(tokens)).add(tokens, alpha=self.alpha))


def perceptron(width: int, hidden: int, dropout: float = 0) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Dropout(dropout), nn.Linear(hidden, width))
