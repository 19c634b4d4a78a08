"""The short-time Fourier transform behind every NumPy spectrogram, and log-mel spectrograms."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Literal

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from scipy.sparse import csr_array

from firstshot.common.audio.reading import Audio

SAMPLES_AT_ONCE = 2**16  # of frames: they stay in the processor's cache, which saves a sixth of the time
# Slaney's scale is linear up to 1 kHz, which is 15 mel, and logarithmic above.
_KNEE_HZ, _KNEE_MEL, _LOG_STEP = 1000, 15, np.log(6.4) / 27


def band_power(samples: np.ndarray, window: np.ndarray, hop: int, bank: csr_array) -> np.ndarray:
    """(bands, frames) in float32: each frame's power spectrum, weighted by a (bands, bins) `bank`. Nothing is padded.

    Banks are nearly all zeros, and a sparse product also keeps BLAS's threads out of the way of ours.

    >>> tone = np.cos(np.pi / 2 * np.arange(16))
    >>> band_power(tone, np.ones(8), 4, mean_bank([1, 3, 5], 8)).round().tolist()
    [[8.0, 8.0, 8.0], [0.0, 0.0, 0.0]]
    """
    frames, count = sliding_window_view(samples, len(window))[::hop], max(SAMPLES_AT_ONCE // len(window), 8)
    power = np.empty((bank.shape[0], len(frames)), np.float32)
    for start in range(0, len(frames), count):
        windowed = np.einsum("fs,s->fs", frames[start : start + count], window)
        # The FFT transposes at no cost. Real and imaginary parts then lie side by side, and are added in the few bands.
        parts = np.ascontiguousarray(scipy.fft.rfft(windowed.T, axis=0)).view(windowed.dtype)
        squares = bank @ np.square(parts, out=parts)
        np.add(squares[:, ::2], squares[:, 1::2], out=power[:, start : start + count])
    return power


def mean_bank(edges: Sequence[int], fft_size: int) -> csr_array:
    """For `band_power`: each band is the mean of the bins from one edge up to the next. Make it once, and keep it."""
    bank = np.zeros((len(edges) - 1, fft_size // 2 + 1), np.float32)
    for band, (start, stop) in zip(bank, pairwise(edges), strict=True):
        band[start:stop] = 1 / (stop - start)
    return csr_array(bank)


@cache
def hann(size: int) -> np.ndarray:
    """The periodic Hann window."""
    return np.hanning(size + 1)[:-1].astype(np.float32)


def sine_window(size: int) -> np.ndarray:
    """The powers of two such frames that overlap by half add up to the same, wherever a click falls."""
    return np.sin(np.pi * (np.arange(size) + 0.5) / size).astype(np.float32)


def to_decibels(power: np.ndarray) -> np.ndarray:
    """By the natural logarithm, which NumPy vectorises on more processors than `log10`."""
    levels = np.log(power)
    levels *= 10 / np.log(10).item()
    return levels


@dataclass(frozen=True)
class LogMel:
    """Power in dB of centred, Hann-windowed frames, on mel bands from 0 Hz to the Nyquist frequency.

    >>> LogMel(16_000, 1024, 512, 128, "htk", "reflect", 1e-10)(np.zeros(16_000, np.float32)).shape
    (32, 128)
    """

    rate: int
    fft_size: int
    hop: int
    bands: int
    scale: Literal["slaney", "htk"]  # Slaney's bands have equal area, as in librosa; HTK's have equal height
    padding: Literal["constant", "reflect"]
    floor: float

    def frame_count(self, audio: Audio) -> int:
        return 1 + audio.length(self.rate) // self.hop

    def of(self, audio: Audio) -> np.ndarray:
        return self(audio.read(self.rate))

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """(samples,) to (frames, bands), in float32."""
        return self.decibels(self.power(samples)).T

    def power(self, samples: np.ndarray) -> np.ndarray:
        """(bands, frames), before the logarithm."""
        padded = np.pad(samples, (self.fft_size // 2, (self.fft_size + 1) // 2), mode=self.padding)
        return band_power(padded, hann(self.fft_size), self.hop, _mel_bank(self))

    def decibels(self, power: np.ndarray) -> np.ndarray:
        return to_decibels(np.maximum(power, self.floor))


@cache
def _mel_bank(front_end: LogMel) -> csr_array:
    edges = _band_edges(front_end)[:, None]
    lower, centre, upper = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.linspace(0, front_end.rate // 2, front_end.fft_size // 2 + 1, dtype=np.float32)
    rising, falling = (hertz - lower) / (centre - lower), (upper - hertz) / (upper - centre)
    bank = np.maximum(np.minimum(rising, falling), 0)
    if front_end.scale == "slaney":
        bank *= 2 / (upper - lower)
    return csr_array(bank)


def _band_edges(front_end: LogMel) -> np.ndarray:
    """In Hz. Each step rounds to float32 where torchaudio's does, since the published systems use its bank.

    With exact edges, a band that only grazes a bin moves by up to 0.06 dB, and with it a stored model's scores.
    """
    nyquist, count = front_end.rate / 2, front_end.bands + 2
    if front_end.scale == "htk":
        mels = _even_steps(2595 * np.log10(1 + nyquist / 700), count)
        return 700 * (np.power(10, mels / 2595, dtype=float).astype(np.float32) - 1)
    mels = _even_steps(_KNEE_MEL + np.log(nyquist / _KNEE_HZ) / _LOG_STEP, count)
    above_knee = np.exp(np.float32(_LOG_STEP) * (mels - _KNEE_MEL), dtype=float).astype(np.float32)
    return np.where(mels < _KNEE_MEL, mels * (_KNEE_HZ / _KNEE_MEL), _KNEE_HZ * above_knee)


def _even_steps(last: float, count: int) -> np.ndarray:
    """From 0 to `last` in float32, with each half counted from its own end."""
    end, index = np.float32(last), np.arange(count)
    step = float(end / (count - 1))
    return np.where(index < count // 2, step * index, float(end) - step * index[::-1]).astype(np.float32)
