"""An encoder as it stands, pooled over time with its frequency bands kept apart."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from firstshot.common.audio.reading import Audio
from firstshot.common.nets.device import Compute
from firstshot.common.nets.encoders.encoder import Encoder
from firstshot.common.nets.network_system import embed_clips
from firstshot.common.state import State
from firstshot.common.storage.cache import digest
from firstshot.common.system import Context


def deviation_pooling(frames: torch.Tensor, gamma: float) -> torch.Tensor:
    """(bands, frames, width) to (bands, width). A frame at distance d from the mean weighs (1 + d / max d)^gamma."""
    deviations = (frames - frames.mean(dim=1, keepdim=True)).norm(dim=2, keepdim=True)
    largest = deviations.amax(dim=1, keepdim=True).clamp_min(1e-12)
    weights = torch.softmax(gamma * torch.log1p(deviations / largest), dim=1)
    return (weights * frames).sum(dim=1)


def encoder_state(encoder: Encoder, notes: dict[str, Any]) -> State:
    """With its weights, so that a fitted model does without the hub, and a `_checksum` to key its embeddings by."""
    state = State(encoder.weights(), {"_encoder": encoder.describe(), "sample_rate": encoder.rate})
    return State(state.arrays, state.notes | notes | {"_checksum": state.checksum})


def band_features(
    encoder: Encoder,
    audio: Sequence[Audio],
    gamma: float,
    compute: Compute,
    context: Context,
    key: str,
    prepared: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> np.ndarray:
    """(clips, bands, width). `key` stands for the encoder, and for how a clip's samples are `prepared`."""

    def embed(clip: Audio) -> torch.Tensor:
        return deviation_pooling(encoder.frames(torch.tensor(prepared(clip.read(encoder.rate))), compute), gamma)

    return np.stack(embed_clips(embed, audio, compute, context, digest(key, gamma)))
