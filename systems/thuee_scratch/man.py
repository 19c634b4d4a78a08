"""MobileAnoNet, section 2 of the THUEE report: MobileFaceNet on the magnitude spectrogram."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from firstshot.common.audio.clip import Clip
from firstshot.common.backends.backend import Backend
from firstshot.common.backends.knn import Knn
from firstshot.common.nets.classifier import ClassifierSystem, SegmentNetwork
from firstshot.common.nets.device import Compute
from firstshot.common.nets.hardware import import_torchaudio
from firstshot.common.nets.objectives import UNKNOWN, Classes, Objective
from firstshot.common.nets.weights import with_weights
from firstshot.common.state import State
from firstshot.common.system import FeatureSystem
from firstshot.systems.thuee_scratch.settings import ManSettings, condition_heads, conditions_of

# As in the MobileFaceNet of github.com/liuyoude/STgram-MFN.
EXPANSIONS = (2, 4, 4)  # of three stages, each of two bottlenecks
SHRINKING = 16  # by four strides of 2


class _PReLU(torch.autograd.Function):
    """With a backward pass of vectorised operations. On a CPU, torch's own takes nearly half of a training step."""

    @staticmethod
    def forward(ctx: Any, maps: torch.Tensor, slopes: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(maps, slopes)
        return nn.functional.prelu(maps, slopes)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        maps, slopes = ctx.saved_tensors
        where_positive = torch.ops.aten.threshold_backward(gradient, maps, 0)
        elsewhere = gradient - where_positive
        of_maps = where_positive.addcmul_(elsewhere, slopes[:, None, None])
        of_slopes = elsewhere.mul_(maps).sum(dim=(0, 2, 3))
        return of_maps, of_slopes


class PReLU(nn.PReLU):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """For (batch, channels, height, width)."""
        return _PReLU.apply(input, self.weight.to(input.dtype)) if input.is_cpu else super().forward(input)


def _block(
    inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1, linear: bool = False
) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    block = nn.Sequential(convolution, nn.BatchNorm2d(outputs))
    return block if linear else block.append(PReLU(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        super().__init__()
        wide = inputs * expansion
        self.layers = nn.Sequential(
            _block(inputs, wide), _block(wide, wide, 3, stride, wide), _block(wide, outputs, linear=True)
        )
        self.residual = stride == 1 and inputs == outputs

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return maps + self.layers(maps) if self.residual else self.layers(maps)


class MobileFaceNet(SegmentNetwork):
    segments_at_once = 32

    def __init__(self, settings: ManSettings) -> None:
        super().__init__(settings.sample_rate, settings.segment_length, settings.embedding_size)
        width, bins = settings.width, settings.fft_size // 2 + 1
        transforms = import_torchaudio().transforms
        self.spectrogram = transforms.Spectrogram(settings.fft_size, hop_length=settings.hop, power=1, center=False)
        self.input_norm = nn.BatchNorm1d(bins, eps=1e-9)  # the usual 1e-5 exceeds the variance of a quiet bin
        layers: list[nn.Module] = [_block(1, width, 3, 2), _block(width, width, 3, groups=width)]
        for stage, expansion in enumerate(EXPANSIONS):
            inputs = 2 * width if stage else width
            layers += [Bottleneck(inputs, 2 * width, 2, expansion), Bottleneck(2 * width, 2 * width, 1, expansion)]
        self.body = nn.Sequential(*layers, _block(2 * width, 8 * width))
        # The global depthwise convolution: a weight for every channel, time and frequency that is left.
        rows, columns = math.ceil(settings.frames / SHRINKING), math.ceil(bins / SHRINKING)
        self.pooling = nn.Parameter(torch.randn(8 * width, rows, columns) / (rows * columns) ** 0.5)
        self.output = nn.Sequential(
            nn.BatchNorm1d(8 * width),
            nn.Linear(8 * width, settings.embedding_size, bias=False),
            nn.BatchNorm1d(settings.embedding_size),
        )

    def forward(self, segments: torch.Tensor, compute: Compute) -> torch.Tensor:
        """(segments, samples) to (segments, embedding). Only the convolutions run in bf16."""
        levels = self.input_norm(self.spectrogram(segments))
        images = levels.transpose(1, 2).contiguous()[..., None].permute(0, 3, 1, 2)  # channels last, as CPUs prefer
        with compute.autocast():
            maps = self.body(images)
        return self.output((maps.float() * self.pooling).sum(dim=(2, 3)))


class ManLoss(Objective):
    """Equations 1 to 3: for each clip, CE(machine) + lambda * |x - centre|^2 + the sum of its conditions' CE."""

    def __init__(self, clips: Sequence[Clip], size: int, centre_weight: float) -> None:
        super().__init__(Classes(clips, lambda clip: clip.machine))
        self.heads = [self.classes, *(Classes(clips, partial(_value_of, head)) for head in condition_heads(clips))]
        self.outputs = nn.ModuleList(nn.Linear(size, len(head), bias=False) for head in self.heads)
        self.centres = nn.Parameter(torch.zeros(len(self.classes), size))
        self.centre_weight = centre_weight

    def labels(self, clips: Sequence[Clip]) -> torch.Tensor:
        """(clips, heads): the machine, then each head's class, or `UNKNOWN` where the head is not the clip's."""
        return torch.stack([head.labels(clips) for head in self.heads], dim=1)

    def forward(self, embeddings: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        losses = self.centre_weight * (embeddings - self.centres[labels[:, 0]]).square().sum(dim=1)
        for output, classes in zip(self.outputs, labels.T, strict=True):
            losses = losses + cross_entropy(output(embeddings), classes, ignore_index=UNKNOWN, reduction="none")
        return losses

    def accuracies(self, embeddings: torch.Tensor, labels: torch.Tensor) -> dict[str, float]:
        guesses = torch.stack([output(embeddings).argmax(dim=1) for output in self.outputs], dim=1)
        right = guesses == labels
        has_condition = labels[:, 1:] != UNKNOWN
        parts = {"machine_accuracy": right[:, 0], "condition_accuracy": right[:, 1:][has_condition]}
        return {name: float(hits.float().mean()) for name, hits in parts.items() if len(hits)}


def _value_of(head: tuple[str, str], clip: Clip) -> str | None:
    return conditions_of(clip).get(head)


class ManSystem(ClassifierSystem[ManSettings, MobileFaceNet], FeatureSystem[ManSettings]):
    def new_network(self, clips: Sequence[Clip]) -> MobileFaceNet:
        return MobileFaceNet(self.settings)

    def objective(self, clips: Sequence[Clip], size: int) -> Objective:
        return ManLoss(clips, size, self.settings.centre_weight)

    def rebuild(self, network: State) -> MobileFaceNet:
        return with_weights(MobileFaceNet(self.settings), network.arrays).to(self.compute.device)

    def backends(self) -> dict[str, Backend]:
        return {"": Knn(neighbours=self.settings.neighbours)}
