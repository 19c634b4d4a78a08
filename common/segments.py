"""Fixed-length pieces of clips, for networks. A clip that is too short is repeated."""

from collections.abc import Sequence

import numpy as np

from firstshot.common.audio import Audio


def random_segments(audio: Sequence[Audio], rate: int, length: int, rng: np.random.Generator) -> np.ndarray:
    """(clips, length), read from disk now, so that memory does not grow with the data set."""
    starts = [int(rng.integers(max(each.length(rate) - length, 0) + 1)) for each in audio]
    pieces = (each.read(rate, start, start + length) for each, start in zip(audio, starts, strict=True))
    return np.stack([np.resize(piece, length) for piece in pieces])


def even_segments(audio: Audio, rate: int, length: int, at_least: int = 1) -> np.ndarray:
    """(segments, length), evenly spaced, and enough to cover the clip."""
    samples = audio.read(rate)
    starts = even_starts(len(samples), length, max(-(-len(samples) // length), at_least))
    return np.stack([np.resize(samples[start : start + length], length) for start in starts])


def even_starts(total: int, length: int, count: int) -> list[int]:
    return np.linspace(0, max(total - length, 0), count).round().astype(int).tolist()
