"""The encoders that transformers implements, each with its own preprocessing: AST, Whisper and the speech models."""

import re
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from torch import nn
from transformers import MODEL_MAPPING, AutoConfig, AutoModel
from transformers.core_model_loading import revert_weight_conversion

from firstshot.common.nets.device import Compute
from firstshot.common.nets.encoders.encoder import HOP, WINDOW, Encoder
from firstshot.common.nets.encoders.sources import AST, SPEECH_ARCHITECTURES, WHISPER
from firstshot.common.nets.hub import read_settings
from firstshot.common.nets.weights import load_pretrained, loading, quietly, renamed, to_arrays, to_tensors
from firstshot.common.state import Arrays

SPEECH_SECONDS = 12  # at once, a judgement: attention's cost grows with the square of the length

_UNUSED_WEIGHTS = r"masked_spec_embed|decoder\..*"
_NAMES_CODE = r"_.*|.*implementation.*|auto_map|quantization_config"  # settings that would have code fetched or chosen
# SpecAugment draws on numpy's global generator, which no checkpoint holds, and no recipe here uses either.
_NO_MASKING = {"apply_spec_augment": False, "mask_time_prob": 0.0, "mask_feature_prob": 0.0, "layerdrop": 0.0}

_TINY = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
_TINY_AST_INPUT = {"num_mel_bins": 64, "max_length": 304}
_TINY_WHISPER = {"encoder_ffn_dim": 32, "encoder_layers": 1}
_TINY_SPEECH = {
    "conv_dim": (16, 16),
    "conv_kernel": (128, 16),
    "conv_stride": (32, 16),
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
}


class TransformersEncoder(Encoder):
    def __init__(self, model: Any, preprocessing: dict[str, Any]) -> None:
        super().__init__()
        self.architecture = model.config.model_type
        self.model = model.encoder if self.architecture == WHISPER else model
        self.preprocessor = _preprocessor_class(self.architecture)(**preprocessing)
        self.rate, self.width = self.preprocessor.sampling_rate, model.config.hidden_size
        if self.architecture == AST:
            self.longest = WINDOW + (model.config.max_length - 1) * HOP
        elif self.architecture == WHISPER:
            self.longest = self.preprocessor.n_samples
        else:
            self.longest = SPEECH_SECONDS * self.rate
            model.feature_extractor = TimeMajorConvolutions(model.feature_extractor)
        if self.architecture == "wavlm":  # its attention reads its projections' weights, and would pass adapters by
            self.lora_targets = ("intermediate_dense", "output_dense")

    @classmethod
    def load(cls, folder: Path, layers: int) -> Self:
        with loading(folder), quietly():
            config = _config(read_settings(folder / "config.json"))
            depth = "encoder_layers" if config.model_type == WHISPER else "num_hidden_layers"
            if 0 < layers < getattr(config, depth):
                setattr(config, depth, layers)
            return cls(_model(config, folder), read_settings(folder / "preprocessor_config.json"))

    @classmethod
    def tiny(cls, architecture: str) -> Self:
        own: Any = {AST: _TINY_AST_INPUT, WHISPER: _TINY_WHISPER}.get(architecture, _TINY_SPEECH)
        model = AutoModel.from_config(_config({"model_type": architecture, **_TINY, **own}))
        return cls(model, _TINY_AST_INPUT if architecture == AST else {})

    @classmethod
    def rebuild(cls, description: dict[str, Any], weights: Arrays) -> Self:
        with loading("The saved network", "Fit it again."), quietly():
            config = _config(description["config"])
            named = renamed(to_tensors(weights), {"^": "encoder."} if config.model_type == WHISPER else {})
            return cls(_model(config, None, state_dict=named), description["preprocessor"])

    def describe(self) -> dict[str, Any]:
        return {"config": self.model.config.to_dict(), "preprocessor": self.preprocessor.to_dict()}

    def weights(self) -> Arrays:
        """Under the names that they have on the hub, which every release of transformers reads."""
        return to_arrays(revert_weight_conversion(self.model, self.model.state_dict()))

    def forward(self, segments: torch.Tensor, compute: Compute) -> torch.Tensor:
        prepared = self.preprocessor(segments.cpu().numpy(), sampling_rate=self.rate, return_tensors="pt")
        inputs = prepared[self.preprocessor.model_input_names[0]].to(compute.device)
        with compute.autocast():
            return self.model(inputs).last_hidden_state.float()

    def by_band(self, tokens: torch.Tensor, samples: int) -> torch.Tensor:
        if self.architecture == WHISPER:
            return tokens[None, : -(-len(tokens) * samples // self.longest)]
        if self.architecture != AST:
            return tokens[None]
        config = self.model.config
        bands = 1 + (config.num_mel_bins - config.patch_size) // config.frequency_stride
        frames = 1 + (samples - WINDOW) // HOP
        unpadded = max(1 + (frames - config.patch_size) // config.time_stride, 1)
        # Two class tokens come first, and then the patches, band after band.
        return tokens[2:].unflatten(0, (bands, -1))[:, :unpadded]


def _config(values: dict[str, Any]) -> Any:
    values = {name: value for name, value in values.items() if not re.fullmatch(_NAMES_CODE, name)}
    if values["model_type"] in SPEECH_ARCHITECTURES:
        values |= _NO_MASKING
    elif values["model_type"] == WHISPER:
        values |= {"decoder_layers": 0}
        values.pop("num_hidden_layers", None)  # transformers 5.0 ignores it, and later releases let it win
    return AutoConfig.for_model(**values)


def _model(config: Any, folder: Path | None, **options: Any) -> Any:
    options |= {"config": config, "dtype": torch.float32, "weights_only": True}
    return load_pretrained(MODEL_MAPPING[type(config)], folder, _UNUSED_WEIGHTS, **options)


def _preprocessor_class(architecture: str) -> Any:
    prefix = {AST: "AST", WHISPER: "Whisper"}.get(architecture, "Wav2Vec2")
    return getattr(transformers, f"{prefix}FeatureExtractor")


class TimeMajorConvolutions(nn.Module):
    """The speech models' convolutions, with the same weights and values, in a form that is faster on a CPU.

    With time as the outer axis, each is one matrix product and nothing is reordered in between. In fp32 on an
    AMD EPYC, transformers' own took 1.1 times as long with group norm, and 1.3 times with layer norm.
    """

    def __init__(self, original: Any) -> None:
        super().__init__()
        self.conv_layers: Any = original.conv_layers  # under its own name, so that the weights keep theirs

    def forward(self, waveforms: torch.Tensor) -> torch.Tensor:
        """(segments, samples) to (segments, channels, frames)."""
        device = waveforms.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else waveforms.dtype
        kernels = [layer.conv.weight.to(dtype).transpose(1, 2).flatten(1) for layer in self.conv_layers]
        # One segment's activations fit in a CPU's cache, and several do not.
        parts = waveforms.split(1) if device == "cpu" else [waveforms]
        return torch.cat([self._convolve(part[..., None], kernels) for part in parts]).transpose(1, 2)

    def _convolve(self, frames: torch.Tensor, kernels: list[torch.Tensor]) -> torch.Tensor:
        for layer, kernel in zip(self.conv_layers, kernels, strict=True):
            windows = frames.flatten(1).unfold(1, kernel.shape[1], layer.conv.stride[0] * layer.conv.in_channels)
            frames = nn.functional.linear(windows, kernel, layer.conv.bias)
            norm = getattr(layer, "layer_norm", None)
            if isinstance(norm, nn.GroupNorm):  # it takes an image, whose channels may lie last in memory
                frames = norm(frames[:, None].permute(0, 3, 1, 2))[:, :, 0].transpose(1, 2)
            elif norm is not None:
                frames = norm(frames)
            frames = layer.activation(frames)
        return frames
