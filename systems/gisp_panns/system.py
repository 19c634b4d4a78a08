"""Fine-tuned PANNs, section 2.3 of the GISP report: CNN14, and the distance to the nearest attribute centre."""

import importlib
import sys
from collections.abc import Sequence
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import Audio
from firstshot.common.backends.backend import NormalFeatures
from firstshot.common.errors import InputError
from firstshot.common.nets.classifier import ClassifierSystem, SegmentNetwork
from firstshot.common.nets.device import Compute
from firstshot.common.nets.hardware import import_torchaudio
from firstshot.common.nets.objectives import Classes, Objective
from firstshot.common.nets.weights import load_all, read_weights, with_weights
from firstshot.common.state import State
from firstshot.common.system import Fit, Scores
from firstshot.systems.gisp_panns.checkpoint import weights_file, where_to_get_it
from firstshot.systems.gisp_panns.settings import FULL_WIDTH, PannsSettings

# Those of the published checkpoint.
RATE, FFT_SIZE, HOP, BANDS, LOWEST_HZ, HIGHEST_HZ = 32_000, 1024, 320, 64, 50, 14_000
BLOCKS = 6


def import_models(alias: str) -> Any:
    """`panns_inference.models` under another name. The package's `__init__` runs wget and writes to the home folder."""
    installed = find_spec("panns_inference")
    if installed is None:
        raise InputError("panns-inference is not installed. Run `pip install panns-inference`.")
    spec = ModuleSpec(alias, None, is_package=True)
    spec.submodule_search_locations = installed.submodule_search_locations
    sys.modules[alias] = module_from_spec(spec)
    try:
        return importlib.import_module(f"{alias}.models")
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == alias]:
            del sys.modules[name]


@cache
def _models() -> Any:
    models = import_models("_firstshot_panns")
    # Its front end is a DFT by convolution, which takes seconds to build and would fall under bf16.
    models.Spectrogram = models.LogmelFilterBank = nn.Identity
    return models


class ProductConvolution(nn.Conv2d):
    """A 3x3 convolution as one matrix product. On small maps, a CPU would spend its time reordering weights.

    In fp32 on an AMD EPYC, a training step took 1.3 times as long without it.
    """

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not input.is_cpu:
            return super().forward(input)
        padded = nn.functional.pad(input.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
        frames, bands = input.shape[2:]
        shifted = [padded[:, row : row + frames, column : column + bands] for row in range(3) for column in range(3)]
        kernel = self.weight.permute(0, 2, 3, 1).flatten(1)
        return nn.functional.linear(torch.cat(shifted, dim=3), kernel).permute(0, 3, 1, 2)


class Extractor(SegmentNetwork):
    """The `Cnn14` of panns-inference, behind torchaudio's front end."""

    def __init__(self, width: int, seconds: float = 10) -> None:
        super().__init__(RATE, round(seconds * RATE), size=width * 2 ** (BLOCKS - 1))
        self.mel = import_torchaudio().transforms.MelSpectrogram(
            RATE, FFT_SIZE, None, HOP, LOWEST_HZ, HIGHEST_HZ, n_mels=BANDS, norm="slaney", mel_scale="slaney"
        )
        with torch.device("cpu" if width == FULL_WIDTH else "meta"):
            self.cnn14: Any = _models().Cnn14(RATE, FFT_SIZE, HOP, BANDS, LOWEST_HZ, HIGHEST_HZ, classes_num=1)
        if width != FULL_WIDTH:
            self._narrow(width)
        self.cnn14.fc_audioset = nn.Identity()
        self.cnn14.conv_block6.register_forward_hook(lambda block, given, maps: maps.float())  # pooled in fp32
        for block in (self.cnn14.conv_block5, self.cnn14.conv_block6):
            block.conv1.__class__ = block.conv2.__class__ = ProductConvolution
        self.cnn14.to(memory_format=torch.channels_last)

    def forward(self, segments: torch.Tensor, compute: Compute) -> torch.Tensor:
        """(segments, samples) to (segments, size)."""
        levels = 10 * self.mel(segments).clamp_min(1e-10).log10().transpose(1, 2)[:, None]
        with compute.autocast():
            return self.cnn14(levels)["embedding"].float()

    def for_inference(self, compute: Compute) -> Self:
        """With its 75 million convolution weights cast once, and not for every clip."""
        for module in self.modules():
            if compute.bf16 and isinstance(module, nn.Conv2d):
                module.to(torch.bfloat16)
        return self.to(compute.device)

    def load_checkpoint(self, path: Path) -> None:
        content = read_weights(path, where_to_get_it())
        load_all(self.cnn14, content.get("model", content), path, where_to_get_it())

    def _narrow(self, width: int) -> None:
        self.cnn14.bn0, self.cnn14.fc1 = nn.BatchNorm2d(BANDS), nn.Linear(self.size, self.size)
        for index in range(BLOCKS):
            outputs = width * 2**index
            inputs = outputs // 2 if index else 1
            setattr(self.cnn14, f"conv_block{index + 1}", _models().ConvBlock(inputs, outputs))


class Perceptron(Objective):
    def __init__(self, classes: Classes, size: int, hidden_size: int) -> None:
        super().__init__(classes)
        self.layers = nn.Sequential(nn.Linear(size, hidden_size), nn.ReLU(), nn.Linear(hidden_size, len(classes)))

    def logits(self, embeddings: torch.Tensor) -> torch.Tensor:
        return self.layers(embeddings)


class PannsSystem(ClassifierSystem[PannsSettings, Extractor]):
    def new_network(self, clips: Sequence[Clip]) -> Extractor:
        extractor = Extractor(self.settings.width, self.settings.segment_seconds)
        if self.settings.is_pretrained:
            extractor.load_checkpoint(weights_file(self.settings.model))
        return extractor

    def objective(self, clips: Sequence[Clip], size: int) -> Objective:
        return Perceptron(Classes(clips), size, self.settings.hidden_size)

    def rebuild(self, network: State) -> Extractor:
        extractor = Extractor(self.settings.width, self.settings.segment_seconds)
        return with_weights(extractor, network.arrays).for_inference(self.compute)

    def fit(self, network: State, clips: Sequence[Clip], held_out: np.ndarray) -> Fit:
        embeddings = self.embed(network, State(), [each.audio for each in clips])[self.name]
        attributes = np.array([each.attributes for each in clips])
        calibration = held_out_distances(NormalFeatures.about(embeddings, clips, held_out), attributes)
        detector = State({"centres": attribute_centres(embeddings, attributes)})
        return Fit(detector, {self.name: calibration}, self.parameters(network))

    def score(self, network: State, detector: State, audio: Sequence[Audio]) -> Scores:
        embeddings = self.embed(network, detector, audio)[self.name]
        return {self.name: nearest_distances(embeddings, detector.arrays["centres"])}


def attribute_centres(embeddings: np.ndarray, attributes: np.ndarray) -> np.ndarray:
    """One row for each different value of `attributes`."""
    return np.stack([embeddings[attributes == each].mean(axis=0, dtype=np.float64) for each in np.unique(attributes)])


def nearest_distances(embeddings: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """
    >>> nearest_distances(np.array([[3, 4], [9, 0]]), np.array([[0, 0], [10, 0]]))
    array([5., 1.])
    """
    return np.array([np.linalg.norm(centres - each, axis=1).min() for each in embeddings])


def held_out_distances(normal: NormalFeatures, attributes: np.ndarray) -> np.ndarray:
    """Each held-out clip against centres made without its group. The rest are NaN: training drew them together."""
    _, centre_of, sizes = np.unique(attributes, return_inverse=True, return_counts=True)
    sums = attribute_centres(normal.values, attributes) * sizes[:, None]
    scores = np.full(len(attributes), np.nan)
    for group in np.unique(normal.groups[normal.held_out]):
        members = normal.groups == group
        other_sizes = sizes - np.bincount(centre_of[members], minlength=len(sizes))
        other_sums = sums.copy()
        np.subtract.at(other_sums, centre_of[members], normal.values[members])
        if (remain := other_sizes > 0).any():
            scored = members & normal.held_out
            scores[scored] = nearest_distances(normal.values[scored], other_sums[remain] / other_sizes[remain, None])
    return scores
