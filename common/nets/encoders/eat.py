"""EAT: Chen et al., "Self-supervised pre-training with efficient audio transformer" (arXiv 2401.03497)."""

from pathlib import Path
from typing import Literal, Self

import torch
from pydantic import BaseModel, Field
from torch import nn
from torch.nn.functional import dropout, pad, scaled_dot_product_attention

from firstshot.common.nets.encoders.encoder import (
    BANDS,
    PATCH,
    Attention,
    FilterBank,
    PatchEncoder,
    PostNormLayer,
    embed_patches,
    perceptron,
)
from firstshot.common.nets.encoders.sources import EAT, GET_EAT
from firstshot.common.nets.hub import read_settings
from firstshot.common.nets.weights import read_weights

AUDIOSET_MEAN, AUDIOSET_DEVIATION = -4.268, 4.569  # of the filter bank, from its makers' code
FRAME_MULTIPLE = 32  # as its makers' 1024 frames for 10 s
LAST_DROP_PATH = 0.1  # as ASDKit tunes it, rising from 0 in the first layer

_OUR_NAMES = {
    r"^model\.": "",
    r"^local_encoder\.proj": "patch_embedding",
    r"^fixed_positional_encoder\.": "",
    r"^extra_tokens": "class_token",
    r"^pre_norm": "input_norm",
    r"^blocks": "layers",
    r"attn\.proj": "attention.output",
    r"attn\.qkv": "attention.qkv",
    r"norm1": "attention_norm",
    r"norm2": "perceptron_norm",
    r"mlp\.fc1": "perceptron.0",
    r"mlp\.fc2": "perceptron.3",
}


class EatConfig(BaseModel):
    """Under the names of its makers' config.json. The defaults are EAT-base's."""

    embed_dim: int = Field(default=768, ge=1, le=4096)
    depth: int = Field(default=12, ge=1, le=64)
    num_heads: int = Field(default=12, ge=1)
    mlp_ratio: float = Field(default=4, gt=0, le=16)
    norm_eps: float = Field(default=1e-6, gt=0)
    max_length: int = Field(default=768, ge=64, le=8192)  # patches in time that have a position
    patch_size: Literal[16] = 16
    stride: Literal[16] = 16
    mel_bins: Literal[128] = 128
    layer_norm_first: Literal[False] = False
    kept_layers: int = Field(default=0, ge=0)  # ours; 0 keeps all


TINY_EAT = EatConfig(embed_dim=16, depth=1, num_heads=2, mlp_ratio=2, max_length=384)


class Eat(PatchEncoder):
    architecture = EAT
    class_tokens = 1
    config_class, our_names, remedy = EatConfig, _OUR_NAMES, GET_EAT
    lora_targets = ("qkv",)

    def __init__(self, config: EatConfig) -> None:
        super().__init__(config)
        self.width = width = config.embed_dim
        self.filter_bank = FilterBank(window_power=1)
        self.patch_embedding = nn.Conv2d(1, width, PATCH, PATCH)
        self.positions = nn.Parameter(0.1 * torch.randn(1, config.max_length * BANDS // PATCH, width), False)
        self.class_token = nn.Parameter(torch.zeros(1, 1, width))
        self.input_norm = nn.LayerNorm(width, config.norm_eps)
        self.layers = nn.Sequential()
        for chance in torch.linspace(0, LAST_DROP_PATH, config.depth).tolist()[: config.kept_layers or None]:
            attention, dense = JointAttention(width, config.num_heads), perceptron(width, int(width * config.mlp_ratio))
            self.layers.append(PostNormLayer(attention, dense, DropPath(chance), width, config.norm_eps))

    @classmethod
    def load(cls, folder: Path, layers: int) -> Self:
        """From the layout of its makers' repositories on the hub."""
        path = folder / "model.safetensors"
        if not path.is_file():
            path = folder / "pytorch_model.bin"
        return cls.from_published(read_settings(folder / "config.json"), read_weights(path, GET_EAT), layers, path)

    def spectrograms(self, segments: torch.Tensor) -> torch.Tensor:
        levels = self.filter_bank(segments - segments.mean(dim=1, keepdim=True))
        padded = pad(levels, (0, 0, 0, -levels.shape[1] % FRAME_MULTIPLE))
        return (padded - AUDIOSET_MEAN) / (2 * AUDIOSET_DEVIATION)

    def encode(self, spectrograms: torch.Tensor) -> torch.Tensor:
        tokens = embed_patches(self.patch_embedding, spectrograms)
        tokens = tokens + self.positions[:, : tokens.shape[1]]
        tokens = torch.cat([self.class_token.expand(len(tokens), -1, -1), tokens], dim=1)
        return self.layers(self.input_norm(tokens))


class JointAttention(Attention):
    """One projection gives queries, keys and values."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads)
        self.qkv, self.output = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        queries, keys, values = map(self.split, self.qkv(tokens).chunk(3, dim=2))
        return self.output(self.join(scaled_dot_product_attention(queries, keys, values)))


class DropPath(nn.Dropout):
    """Dropout of a whole segment's branch."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return input
        return input * dropout(input.new_ones(len(input), 1, 1), self.p)
