"""Recorder or machine? A window's loudness and small spectrogram, beside those of the training audio."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from firstshot.common.audio.reading import Audio
from firstshot.common.audio.spectral import band_power, hann, mean_bank
from firstshot.common.screening.sketch import dropout_level, quiet_level

SILENCE_DB = -200
AT_THE_PEAK = 0.999
UNCLIPPED_PEAK_SAMPLES = 8  # that a smooth peak may hold
SIGNATURE_SAMPLES = 256  # no microphone gives so many twice
MOMENTS = 100  # in a window
COLUMNS = 96
BINS_PER_BAND = 2
STEPS_PER_DB = 1.5
USUAL_RATE, USUAL_BANDS, USUAL_LOWEST_DB = 16_000, 64, -100

# These are judgements, checked on generated recorder faults only.
NO_SIGNAL_BELOW_DB = 15  # under the quietest training window
OVERDRIVEN_ABOVE_DB = 3  # over the loudest, for a model that does not know whether its training audio was clipped
NEAR_FULL_SCALE = 0.9
# The share of samples at the peak. Below full scale it takes more, since coarse steps also gather a few there.
CLIPPED_AT_FULL_SCALE, CLIPPED_BELOW_FULL_SCALE = 0.0002, 0.005
TIMES_TRAINING_CLIPPING = 4
RESTING_BELOW_DB, LOUDEST_SHARE = 10, 0.02  # under the loudest training windows
NEIGHBOURS = 3
LEAST_GAIN_DB = 0.5
SAMPLED_CLIPS = 50


class Loudness(NamedTuple):
    """Of one channel of a window.

    >>> from firstshot.common.audio.reading import audio_from
    >>> overdriven = Loudness.of(audio_from(np.clip(2 * np.sin(np.arange(16_000)), -1, 1), 16_000))
    >>> round(overdriven.level_db), round(overdriven.at_peak, 1)
    (-1, 0.7)
    """

    level_db: float  # of full scale, without any offset
    moments_db: np.ndarray  # the same for each moment
    peak: float
    at_peak: float  # the share of the samples that pile up there
    signature: int  # of the samples from the peak on, which a repeated buffer gives again wherever it is cut

    @classmethod
    def of(cls, audio: Audio) -> Self:
        samples = audio.read(audio.native_rate)
        sizes = np.abs(samples)
        peak = float(sizes.max())
        rail = min(peak, 1) if audio.is_lossy else peak  # a lossy codec overshoots flat tops
        piled_up = max(int(np.count_nonzero(sizes >= AT_THE_PEAK * rail)) - UNCLIPPED_PEAK_SAMPLES, 0)
        first = int(sizes[: max(len(sizes) - SIGNATURE_SAMPLES, 1)].argmax())
        signature = zlib.crc32(samples[first : first + SIGNATURE_SAMPLES].tobytes())
        samples -= samples[0]  # so that a constant has a deviation of exactly 0
        count = max(min(MOMENTS, len(samples) // 2), 1)
        moments = samples[: len(samples) // count * count].reshape(count, -1)
        level_db = float(_decibels(samples.std()))
        return cls(level_db, _decibels(moments.std(axis=1)), peak, piled_up / len(samples), signature)


@dataclass(frozen=True)
class PreviewScale:
    """What a preview's rows and bytes stand for. The defaults are those of a version-1 model.

    >>> PreviewScale(48_000).hertz[[0, -1]].round()
    array([   94., 23906.])
    """

    rate: int = USUAL_RATE
    lowest_db: int = USUAL_LOWEST_DB

    @property
    def bands(self) -> int:
        return USUAL_BANDS if self.rate <= USUAL_RATE else 2 * USUAL_BANDS

    @property
    def fft_size(self) -> int:
        return 2 * BINS_PER_BAND * self.bands

    @property
    def hertz(self) -> np.ndarray:
        """The middle of each band."""
        return (np.arange(self.bands) + 0.5) * self.rate / 2 / self.bands

    def __call__(self, audio: Audio) -> np.ndarray:
        """(bands, columns) of bytes, from 0 Hz to half of the rate."""
        samples, hop = audio.read(self.rate), self.fft_size // 2
        samples = np.pad(samples - samples.mean(), (0, max(self.fft_size - len(samples), 0)))
        power = band_power(samples, hann(self.fft_size), hop, _bank(self.fft_size))
        starts = np.arange(COLUMNS) * power.shape[1] // COLUMNS
        counts = np.maximum(np.diff(starts, append=power.shape[1]), 1)
        bands = np.add.reduceat(power, starts, axis=1) / counts
        levels = 10 * np.log10(bands + 10 ** (self.lowest_db / 10))
        return (STEPS_PER_DB * (levels - self.lowest_db)).round().clip(0, 255).astype(np.uint8)

    def decibels(self, preview: np.ndarray) -> np.ndarray:
        """Each band's share of the level, in dB of full scale."""
        window_gain = self.fft_size * np.square(hann(self.fft_size)).sum() / (2 * BINS_PER_BAND)
        return preview / STEPS_PER_DB + self.lowest_db - 10 * np.log10(window_gain)

    def spectrum(self, preview: np.ndarray) -> np.ndarray:
        """(bands,): the mean power over time, in dB."""
        return (summed_db(self.decibels(preview)) - 10 * np.log10(COLUMNS)).astype(np.float32)


def summed_db(levels: np.ndarray) -> np.ndarray:
    """The level of all that lies along the last axis together.

    >>> summed_db(np.array([-20.0, -20.0])).round(1)
    np.float64(-17.0)
    """
    return 10 * np.log10(np.exp(levels * (np.log(10) / 10)).sum(axis=-1))


@cache
def _bank(fft_size: int) -> csr_array:
    return mean_bank(range(1, fft_size // 2 + 2, BINS_PER_BAND), fft_size)


def _decibels(deviations: np.ndarray | np.floating) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.maximum(20 * np.log10(deviations, dtype=float), SILENCE_DB)


class Quietness(NamedTuple):
    """How quiet the training audio gets within a window."""

    quietest_db: float  # of any moment
    dropout_db: float  # under which a moment has dropped out
    most_dropped: float  # the largest share of such moments in a window

    @classmethod
    def of(cls, windows: Sequence[np.ndarray]) -> Self:
        """From the levels of each window's moments."""
        dropout_db = dropout_level([quiet_level(each) for each in windows])
        most_dropped = max(float(np.mean(each < dropout_db)) for each in windows)
        return cls(min(float(each.min()) for each in windows), dropout_db, most_dropped)

    def is_interrupted(self, window: Loudness) -> bool:
        """Whether a part of it has no signal, as when the machine stops or starts."""
        return bool(window.moments_db.min() < self.quietest_db - NO_SIGNAL_BELOW_DB)

    def drops_out(self, window: Loudness, least_share: float = 0) -> bool:
        """Whether it holds more digital silence than that, and than any training window."""
        return bool(np.mean(window.moments_db < self.dropout_db) > max(least_share, self.most_dropped))


class Gain(NamedTuple):
    decibels: float  # from the training windows that are most like a window in shape
    is_flat: bool  # whether most bands have moved that way, and not only a loud one
    nearest: int  # the most alike of those windows


@dataclass(frozen=True)
class ChannelProfile:
    """The training audio on one channel. A clip that was fitted on other channels only has NaN levels."""

    previews: np.ndarray  # a small spectrogram of each clip, so that pictures need none of the files
    spectra: np.ndarray  # (clips, bands) in dB
    levels: np.ndarray  # of each clip
    quietness: Quietness
    clipping: float | None  # the largest `at_peak`. Version-1 models do not tell it.

    def has_no_signal(self, window: Loudness) -> bool:
        is_far_quieter = window.level_db <= max(np.nanmin(self.levels) - NO_SIGNAL_BELOW_DB, SILENCE_DB)
        return is_far_quieter or self.quietness.drops_out(window, least_share=0.5)

    def is_clipped(self, window: Loudness) -> bool:
        if self.clipping is None and window.level_db < np.nanmax(self.levels) + OVERDRIVEN_ABOVE_DB:
            return False
        least = CLIPPED_AT_FULL_SCALE if window.peak >= NEAR_FULL_SCALE else CLIPPED_BELOW_FULL_SCALE
        return window.at_peak > max(least, TIMES_TRAINING_CLIPPING * (self.clipping or 0))

    def gain(self, spectrum: np.ndarray) -> Gain:
        """`spectrum` may lack the highest bands."""
        return _gain(spectrum, self.spectra[:, : len(spectrum)])

    @cached_property
    def resting_db(self) -> float:
        """The level under which a machine that has rests is in one."""
        return float(np.nanquantile(self.levels, 1 - LOUDEST_SHARE)) - RESTING_BELOW_DB

    @cached_property
    def least_gain_db(self) -> float:
        """Nine in ten training windows are nearer than this to the level of their like."""
        fitted = np.flatnonzero(np.isfinite(self.levels))
        rows = fitted[:: -(-len(fitted) // SAMPLED_CLIPS)]
        gains = [_gain(self.spectra[row], np.delete(self.spectra, row, axis=0)).decibels for row in rows]
        return max(float(np.quantile(np.abs(gains), 0.9)), LEAST_GAIN_DB)


def _gain(spectrum: np.ndarray, normal: np.ndarray) -> Gain:
    changes = spectrum - normal
    unlikeness = np.abs(changes - changes.mean(axis=1, keepdims=True)).mean(axis=1)
    alike = np.argsort(unlikeness)[:NEIGHBOURS]
    decibels = float(np.median(summed_db(spectrum) - summed_db(normal[alike])))
    of_most_bands = float(np.median(changes[alike]))
    return Gain(decibels, of_most_bands * np.sign(decibels) >= abs(decibels) / 2, int(alike[0]))
