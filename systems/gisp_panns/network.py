"""The `Cnn14` of panns-inference, behind torchaudio's front end."""

import importlib
import sys
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from firstshot.common import torch_audio
from firstshot.common.device import Compute
from firstshot.common.errors import InputError
from firstshot.systems.gisp_panns.settings import FULL_WIDTH

RATE, FFT_SIZE, HOP, BANDS, LOWEST_HZ, HIGHEST_HZ = 32_000, 1024, 320, 64, 50, 14_000
BLOCKS = 6


def import_models(alias: str) -> Any:
    """`panns_inference.models` under another name. The package's `__init__` runs wget and writes to the home folder."""
    installed, spec = find_spec("panns_inference"), ModuleSpec(alias, None, is_package=True)
    if installed is None:
        raise InputError("panns-inference is not installed. Run `pip install panns-inference`.")
    spec.submodule_search_locations = installed.submodule_search_locations
    sys.modules[alias] = module_from_spec(spec)
    return importlib.import_module(f"{alias}.models")


@cache
def _models() -> Any:
    models = import_models("_firstshot_panns")
    # Its front end is a DFT by convolution, which takes seconds to build and would fall under bf16.
    models.Spectrogram = models.LogmelFilterBank = nn.Identity
    return models


class Extractor(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.size = width * 2 ** (BLOCKS - 1)
        self.mel = torch_audio.load().transforms.MelSpectrogram(
            RATE, FFT_SIZE, None, HOP, LOWEST_HZ, HIGHEST_HZ, n_mels=BANDS, norm="slaney", mel_scale="slaney"
        )
        with torch.device("cpu" if width == FULL_WIDTH else "meta"):
            self.cnn14: Any = _models().Cnn14(RATE, FFT_SIZE, HOP, BANDS, LOWEST_HZ, HIGHEST_HZ, classes_num=1)
        if width != FULL_WIDTH:
            self._narrow(width)
        self.cnn14.fc_audioset = nn.Identity()
        self.cnn14.conv_block6.register_forward_hook(lambda block, given, maps: maps.float())  # pooled in fp32
        self.cnn14.to(memory_format=torch.channels_last)

    def forward(self, segments: torch.Tensor, compute: Compute) -> torch.Tensor:
        """(segments, samples) to (segments, size)."""
        levels = 10 * self.mel(segments).clamp_min(1e-10).log10().transpose(1, 2)[:, None]
        with compute.autocast():
            return self.cnn14(levels)["embedding"].float()

    def load_checkpoint(self, path: Path) -> None:
        try:
            if path.suffix == ".safetensors":
                content: Any = safetensors.torch.load_file(path)
            else:
                content = torch.load(path, map_location="cpu", weights_only=True)
            missing = self.cnn14.load_state_dict(content.get("model", content), strict=False).missing_keys
        except Exception as error:  # zip, pickle and torch each have their own
            raise InputError(
                f"{path} is cut off, or holds more or other than CNN14's plain weights. Download it again."
            ) from error
        if missing:
            raise InputError(f"{path} lacks {len(missing)} of CNN14's weights, such as {missing[0]}. Give a whole one.")

    def _narrow(self, width: int) -> None:
        self.cnn14.bn0, self.cnn14.fc1 = nn.BatchNorm2d(BANDS), nn.Linear(self.size, self.size)
        for index in range(BLOCKS):
            outputs = width * 2**index
            setattr(self.cnn14, f"conv_block{index + 1}", _models().ConvBlock(outputs // 2 if index else 1, outputs))
