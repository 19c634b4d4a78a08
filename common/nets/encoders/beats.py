"""BEATs: Chen et al., "Audio pre-training with acoustic tokenizers" (arXiv 2212.09058), with its makers' constants."""

import math
from pathlib import Path
from typing import Literal, Self

import torch
from pydantic import BaseModel, Field
from torch import nn
from torch.nn.functional import dropout, gelu, scaled_dot_product_attention

from firstshot.common.errors import InputError
from firstshot.common.nets.encoders.encoder import (
    PATCH,
    Attention,
    FilterBank,
    PatchEncoder,
    PostNormLayer,
    embed_patches,
    perceptron,
)
from firstshot.common.nets.encoders.sources import BEATS, GET_BEATS
from firstshot.common.nets.weights import read_weights

INTEGER_SCALE = 2**15  # it was trained on 16-bit samples as they are stored
AUDIOSET_MEAN, AUDIOSET_DEVIATION = 15.41663, 6.55582  # of the filter bank
POVEY = 0.85  # Kaldi's own window is Hann's to this power
NORM_EPS = 1e-5

_OUR_NAMES = {
    r"^layer_norm": "patch_norm",
    r"^post_extract_proj": "widening",
    r"^encoder\.layer_norm": "input_norm",
    r"^encoder\.pos_conv\.0": "positions",
    r"weight_g$": "parametrizations.weight.original0",
    r"weight_v$": "parametrizations.weight.original1",
    r"^encoder\.layers\.0\.self_attn\.relative_attention_bias": "distance_bias",
    r"^encoder\.layers": "layers",
    r"self_attn_layer_norm": "attention_norm",
    r"final_layer_norm": "perceptron_norm",
    r"self_attn": "attention",
    r"grep_linear": "gates",
    r"grep_a": "gate_scale",
    r"fc1": "perceptron.0",
    r"fc2": "perceptron.3",
}


class BeatsConfig(BaseModel):
    """The `cfg` in its makers' files. It also says how the model is regularised while it is tuned."""

    embed_dim: int = Field(ge=1, le=4096)  # of a patch
    encoder_embed_dim: int = Field(ge=1, le=4096)
    encoder_ffn_embed_dim: int = Field(ge=1, le=16_384)
    encoder_layers: int = Field(ge=1, le=64)
    encoder_attention_heads: int = Field(ge=1)
    conv_pos: int = Field(default=128, ge=1, le=1024)
    conv_pos_groups: int = Field(default=16, ge=1)
    num_buckets: int = Field(default=320, ge=4, le=4096)
    max_distance: int = Field(default=1280, ge=2, le=2**20)
    conv_bias: bool = False
    deep_norm: bool = False
    dropout: float = Field(default=0.1, ge=0, lt=1)
    attention_dropout: float = Field(default=0.1, ge=0, lt=1)
    activation_dropout: float = Field(default=0, ge=0, lt=1)
    dropout_input: float = Field(default=0, ge=0, lt=1)
    encoder_layerdrop: float = Field(default=0, ge=0, lt=1)
    layer_wise_gradient_decay_ratio: float = Field(default=1, gt=0, le=1)
    input_patch_size: Literal[16] = 16
    activation_fn: Literal["gelu"] = "gelu"
    layer_norm_first: Literal[False] = False
    relative_position_embedding: Literal[True] = True
    gru_rel_pos: Literal[True] = True
    kept_layers: int = Field(default=0, ge=0)  # ours; 0 keeps all


TINY_BEATS = BeatsConfig(
    embed_dim=8,
    encoder_embed_dim=16,
    encoder_ffn_embed_dim=32,
    encoder_layers=1,
    encoder_attention_heads=2,
    conv_pos=4,
    conv_pos_groups=2,
)


class Beats(PatchEncoder):
    architecture = BEATS
    class_tokens = 0
    config_class, our_names, remedy = BeatsConfig, _OUR_NAMES, GET_BEATS
    buckets: torch.Tensor

    def __init__(self, config: BeatsConfig) -> None:
        super().__init__(config)
        self.width = width = config.encoder_embed_dim
        self.filter_bank = FilterBank(POVEY)
        self.patch_embedding = nn.Conv2d(1, config.embed_dim, PATCH, PATCH, bias=config.conv_bias)
        self.patch_norm = nn.LayerNorm(config.embed_dim, NORM_EPS)
        self.widening = nn.Linear(config.embed_dim, width) if config.embed_dim != width else nn.Identity()
        self.patch_dropout, self.dropout = nn.Dropout(config.dropout_input), nn.Dropout(config.dropout)
        convolution = nn.Conv1d(width, width, config.conv_pos, 1, config.conv_pos // 2, groups=config.conv_pos_groups)
        self.positions = nn.utils.parametrizations.weight_norm(convolution, dim=2)
        self.input_norm = nn.LayerNorm(width, NORM_EPS)
        self.distance_bias = nn.Embedding(config.num_buckets, config.encoder_attention_heads)  # for all layers
        offsets = torch.arange(-config.max_distance, config.max_distance + 1)
        buckets = distance_buckets(offsets, config.num_buckets, config.max_distance)
        self.register_buffer("buckets", buckets, persistent=False)
        alpha = (2 * config.encoder_layers) ** 0.25 if config.deep_norm else 1
        self.layers = nn.ModuleList()
        for _ in range(config.encoder_layers)[: config.kept_layers or None]:
            attention = GatedAttention(width, config.encoder_attention_heads, config.attention_dropout)
            dense = perceptron(width, config.encoder_ffn_embed_dim, config.activation_dropout)
            self.layers.append(PostNormLayer(attention, dense, self.dropout, width, NORM_EPS, alpha))

    @classmethod
    def load(cls, path: Path, layers: int) -> Self:
        """From one of its makers' files, pretrained or fine-tuned."""
        content = read_weights(path, GET_BEATS)
        settings, weights = content.get("cfg"), content.get("model")
        # A tokenizer's file has all of an encoder's weights too.
        if not (isinstance(settings, dict) and isinstance(weights, dict)) or "quant_n" in settings:
            raise InputError(f"{path} is not a BEATs model. {GET_BEATS}")
        return cls.from_published(settings, weights, layers, path)

    def spectrograms(self, segments: torch.Tensor) -> torch.Tensor:
        return (self.filter_bank(INTEGER_SCALE * segments) - AUDIOSET_MEAN) / (2 * AUDIOSET_DEVIATION)

    def encode(self, spectrograms: torch.Tensor) -> torch.Tensor:
        tokens = self.patch_norm(embed_patches(self.patch_embedding, spectrograms))
        tokens = self.patch_dropout(self.widening(tokens)).float()
        count, decay = tokens.shape[1], self.config.layer_wise_gradient_decay_ratio
        positions = self.positions(tokens.transpose(1, 2))[:, :, :count]  # an even kernel gives one too many
        tokens = self.dropout(self.input_norm(tokens + gelu(positions).transpose(1, 2)))
        bias = self._bias_between(count)
        for layer in self.layers:
            if tokens.requires_grad and decay != 1:
                tokens.register_hook(lambda gradient: decay * gradient)
            if not self.training or torch.rand(()) >= self.config.encoder_layerdrop:
                tokens = layer(tokens, bias)
        return tokens

    def _bias_between(self, count: int) -> torch.Tensor:
        """(heads, queries, keys)."""
        offsets, furthest = torch.arange(1 - count, count, device=self.buckets.device), self.config.max_distance
        by_offset = self.distance_bias(self.buckets[offsets.clamp(-furthest, furthest) + furthest]).T
        return by_offset.contiguous().unfold(1, count, 1).flip(1).contiguous()


class GatedAttention(Attention):
    """Each query decides, through two gates, how much the bias of distance counts for it."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__(width, heads)
        self.dropout = dropout
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (nn.Linear(width, width) for _ in range(4))
        self.gates = nn.Linear(width // heads, 8)  # four terms for each gate
        self.gate_scale = nn.Parameter(torch.ones(1, heads, 1, 1))

    def forward(self, tokens: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        queries, keys, values = (self.split(project(tokens)) for project in (self.q_proj, self.k_proj, self.v_proj))
        update, reset = self.gates(queries).float().unflatten(3, (2, 4)).sum(dim=4).sigmoid().chunk(2, dim=3)
        gate = 2 + update * (reset * self.gate_scale - 1)
        gate, bias = gate.to(queries.dtype), bias.to(queries.dtype)
        chance = self.dropout if self.training else 0
        if queries.is_cpu and queries.requires_grad:
            by_segment = zip(queries, keys, values, gate, strict=True)
            attended = torch.stack([_attend(*segment, bias=bias, chance=chance) for segment in by_segment])
        else:
            attended = scaled_dot_product_attention(queries, keys, values, gate * bias, chance)
        return self.out_proj(self.join(attended))


def _attend(*parts: torch.Tensor, bias: torch.Tensor, chance: float) -> torch.Tensor:
    """For one segment. On a CPU, torch has no fused kernel for a bias that learns, and its plain one turns to fp32."""
    queries, keys, values, gate = parts
    scores = torch.baddbmm(gate * bias, queries, keys.mT, alpha=queries.shape[-1] ** -0.5)
    return dropout(scores.softmax(dim=-1), chance) @ values


def distance_buckets(offsets: torch.Tensor, buckets: int, max_distance: int) -> torch.Tensor:
    """Half are for each direction. Of those, half hold one distance each, and the rest widen up to `max_distance`.

    >>> distance_buckets(torch.tensor([-99, -3, -2, -1, 0, 1, 5]), buckets=8, max_distance=8).tolist()
    [3, 2, 2, 1, 0, 5, 7]
    """
    distances, one_way = offsets.abs(), buckets // 2
    exact = one_way // 2
    share = torch.log(distances.clamp_min(1) / exact) / math.log(max_distance / exact)
    widening = (exact + (share * (one_way - exact)).long()).clamp_max(one_way - 1)
    return torch.where(distances < exact, distances, widening) + one_way * (offsets > 0)
