"""The time-weighted frequency representation: each band's frames, ranked from loud to quiet and weighted by r^rank."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from firstshot.common.audio.reading import Audio
from firstshot.common.audio.spectral import LogMel


def rank_pool(levels: np.ndarray, candidates: tuple[float, ...]) -> np.ndarray:
    """(frames, bands) to (candidates, bands). r = 0 is the maximum and r = 1 the mean. One sort serves every r."""
    return (_weights(candidates, len(levels)) @ np.sort(levels.T).T).astype(np.float32)


@lru_cache(maxsize=16)
def _weights(candidates: tuple[float, ...], frames: int) -> np.ndarray:
    """(candidates, frames), for frames sorted from quiet to loud."""
    r, ranks = np.array(candidates)[:, None], np.arange(frames)[::-1]
    # Counting from the heaviest frame keeps the powers of r > 1 from overflowing on a long clip.
    weights = r ** np.where(r > 1, ranks - ranks[0], ranks)
    weights[weights < 1e-30] = 0  # denormal numbers are slow to multiply
    return weights / weights.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class RankPooled:
    log_mel: LogMel
    candidates: tuple[float, ...]

    def __call__(self, audio: Audio) -> np.ndarray:
        return self.of_waveform(audio.read(self.log_mel.rate))

    def of_waveform(self, samples: np.ndarray) -> np.ndarray:
        if self.candidates == (0,):  # the maximum needs no sort, and only one logarithm for each band
            return self.log_mel.decibels(self.log_mel.power(samples).max(axis=1))[None]
        return rank_pool(self.log_mel(samples), self.candidates)
