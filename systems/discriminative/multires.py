"""`multires`: four networks side by side, one on a clip's whole spectrum and three on spectrograms of it.

From Fujimura et al., "Improvements of discriminative feature space training for anomalous sound detection in
unlabeled conditions" (ICASSP 2025), with ASDKit's sizes. Without biases, a network cannot map every clip to one point.

Maps are (segments, channels, height, width), and lie in memory with channels last. An operation for each channel then
runs along whole rows, as 16 channels alone are too short a run for a CPU.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn
from torch.nn.functional import max_pool2d, pad

from firstshot.common.nets.classifier import SegmentNetwork
from firstshot.common.nets.device import Compute
from firstshot.systems.discriminative.settings import MultiresSettings

RATE = 16_000
LOWEST_HZ = 200  # of the spectrograms
SPECTRUM_CONVOLUTIONS = ((256, 64), (64, 32), (16, 4))  # kernel and stride
MIN_SPECTRUM_LENGTH = 72_000  # samples, for those to fit
MIN_FRAMES = 11  # for the first convolution and pooling to fit
SQUEEZE = 16  # of the channels in an excitation
NORM_MOMENTUM = 0.1  # torch's


class MultiResolutionNetwork(SegmentNetwork):
    def __init__(self, length: int, settings: MultiresSettings) -> None:
        spectrograms = [SpectrogramBranch(int(size), settings.width) for size in settings.fft_sizes.split(",")]
        super().__init__(RATE, length, size=settings.width * (1 + len(spectrograms)))
        self.branches = nn.ModuleList([SpectrumBranch(length, settings.width), *spectrograms])

    def forward(self, segments: torch.Tensor, compute: Compute) -> torch.Tensor:
        return torch.cat([branch(segments, compute) for branch in self.branches], dim=1)


class SpectrumBranch(nn.Module):
    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        self.fft_size = max(length, MIN_SPECTRUM_LENGTH)
        places, channels = self.fft_size // 2 + 1, 1
        self.body = nn.Sequential()
        for kernel, stride in SPECTRUM_CONVOLUTIONS:
            convolution = nn.Conv2d(channels, width, (1, kernel), (1, stride), bias=False)
            self.body.extend([convolution, nn.ReLU(inplace=True), Excitation(width)])
            places, channels = (places - kernel) // stride + 1, width
        self.body.to(memory_format=torch.channels_last)
        self.dense = nn.Sequential(nn.Flatten(), nn.Linear(places * width, width, bias=False))
        for _ in range(5):
            self.dense.extend([nn.BatchNorm1d(width, affine=False), nn.ReLU(), nn.Linear(width, width, bias=False)])

    def spectra(self, segments: torch.Tensor) -> torch.Tensor:
        return magnitudes(torch.fft.rfft(segments, self.fft_size))

    def forward(self, segments: torch.Tensor, compute: Compute) -> torch.Tensor:
        spectra = self.spectra(segments)
        with compute.autocast():
            maps = self.body(spectra[:, None, None])
        return self.dense(maps.to(segments.dtype))


class SpectrogramBranch(nn.Module):
    window: torch.Tensor

    def __init__(self, fft_size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("window", torch.hann_window(fft_size), persistent=False)
        self.lowest_bin = math.ceil(LOWEST_HZ * fft_size / RATE)
        bins = fft_size // 2 + 1 - self.lowest_bin
        self.bin_norm = nn.BatchNorm1d(bins, affine=False)
        channels = [width // 8, width // 8, width // 4, width // 2, width]
        self.body = nn.Sequential(Stem(channels[0]))
        for inputs, outputs in pairwise(channels):
            self.body.extend([ResidualBlock(inputs, outputs), ResidualBlock(outputs, outputs)])
        self.body.to(memory_format=torch.channels_last)
        after_convolution = (bins - 7) // 2 + 1
        after_pooling = (after_convolution - 3) // 2 + 1
        features = width * math.ceil(after_pooling / 8)
        self.dense = nn.Sequential(
            nn.Flatten(), nn.BatchNorm1d(features, affine=False), nn.Linear(features, width, bias=False)
        )

    def spectrograms(self, segments: torch.Tensor) -> torch.Tensor:
        """(segments, samples) to (segments, frames, bins) of magnitudes."""
        size, hop = len(self.window), len(self.window) // 2
        lacking = max((MIN_FRAMES - 1) * hop - segments.shape[1], 0)
        frames = pad(segments, (hop, hop + lacking)).unfold(1, size, hop)
        spectra = torch.fft.rfft(frames * (self.window / self.window.norm()))
        return magnitudes(spectra[:, :, self.lowest_bin :])

    def forward(self, segments: torch.Tensor, compute: Compute) -> torch.Tensor:
        spectrograms = torch.cat([self.spectrograms(part) for part in cached_parts(segments)])
        images = self.bin_norm(spectrograms.flatten(0, 1)).view(spectrograms.shape)[:, None]
        with compute.autocast():
            maps = self.body(images)
        return self.dense(maps.to(segments.dtype).max(dim=2).values)


def magnitudes(spectra: torch.Tensor) -> torch.Tensor:
    """As `abs`, whose guard against overflow takes longer than the FFT."""
    squares = torch.view_as_real(spectra).square()
    return (squares[..., 0] + squares[..., 1]).sqrt_()


def cached_parts(segments: torch.Tensor) -> Sequence[torch.Tensor]:
    """One segment's values fit in a CPU's cache, and several do not. A GPU takes them all at once."""
    return segments.split(1) if segments.is_cpu else [segments]


class Excitation(nn.Module):
    """Squeeze and excitation: the channels' means over a segment give a factor for each channel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        few = max(channels // SQUEEZE, 1)
        self.gate = nn.Sequential(
            nn.Linear(channels, few, bias=False), nn.ReLU(), nn.Linear(few, channels, bias=False), nn.Sigmoid()
        )

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        rows = _rows(maps)
        factors = self.gate(_channel_means(rows, maps.shape[1]))
        return _maps(rows * _along_rows(factors, maps), like=maps)


class Stem(nn.Module):
    """Convolution, batch norm, ReLU and max pooling, whose maps are the largest by far.

    Norm and ReLU keep the order of values, so they can follow the pooling, given the statistics from before it.
    The large maps are then made one segment at a time.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(1, channels, 7, stride=2, bias=False)
        self.norm = nn.BatchNorm2d(channels, affine=False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return self.norm(max_pool2d(self.convolution(images), 3, 2)).relu_()
        parts, squares = [], []
        for part in cached_parts(images):
            maps = self.convolution(part)
            parts.append(max_pool2d(maps, 3, 2))
            squares.append(_channel_means(_rows(maps).square(), maps.shape[1]))
        mean = self.convolution(images.mean(dim=0, keepdim=True)).to(images.dtype).mean(dim=(0, 2, 3))  # it is linear
        variance = torch.cat(squares).mean(dim=0) - mean.square()
        self._track(mean, variance, count=len(images) * maps[0, 0].numel())
        pooled, scale = torch.cat(parts), (variance + self.norm.eps).rsqrt()
        normal = torch.addcmul(_along_rows(-mean * scale, pooled), _rows(pooled), _along_rows(scale, pooled))
        return _maps(normal.relu_(), like=pooled)

    @torch.no_grad()
    def _track(self, mean: torch.Tensor, variance: torch.Tensor, count: int) -> None:
        self.norm.get_buffer("running_mean").lerp_(mean, NORM_MOMENTUM)
        self.norm.get_buffer("running_var").lerp_(variance * count / (count - 1), NORM_MOMENTUM)


class ResidualBlock(nn.Module):
    """Where it doubles the channels, it also halves the height and the width."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(inputs, affine=False)
        self.shortcut: nn.Module = nn.Identity()
        if inputs != outputs:
            self.shortcut = nn.Sequential(nn.MaxPool2d(3, 2, padding=1), nn.Conv2d(inputs, outputs, 1, bias=False))
        self.body = nn.Sequential(
            nn.ReLU(),
            nn.Conv2d(inputs, outputs, 3, stride=1 if inputs == outputs else 2, padding=1, bias=False),
            nn.BatchNorm2d(outputs, affine=False),
            nn.ReLU(inplace=True),
            nn.Conv2d(outputs, outputs, 3, padding=1, bias=False),
            Excitation(outputs),
        )

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        maps = self.norm(maps)
        return self.shortcut(maps) + self.body(maps)


def _rows(maps: torch.Tensor) -> torch.Tensor:
    """(segments, height, width * channels)."""
    return maps.permute(0, 2, 3, 1).flatten(2)


def _maps(rows: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return rows.unflatten(2, (-1, like.shape[1])).permute(0, 3, 1, 2)


def _along_rows(by_channel: torch.Tensor, maps: torch.Tensor) -> torch.Tensor:
    """(channels,) or (segments, channels), repeated to meet `_rows(maps)`."""
    return by_channel.to(maps.dtype).unsqueeze(-2).tile(maps.shape[3])


def _channel_means(rows: torch.Tensor, channels: int) -> torch.Tensor:
    """(segments, channels), in at least fp32. The gradient of a sum, unlike a mean's, is not written out in full."""
    columns = rows.sum(dim=1).to(torch.promote_types(rows.dtype, torch.float32))
    return columns.unflatten(1, (-1, channels)).mean(dim=1) / rows.shape[1]
