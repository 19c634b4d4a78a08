"""Spectrograms whose frames last as long, and whose bands are as wide, at any rate, without infrasound."""

from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
import scipy.fft
from scipy.linalg import cho_solve_banded, cholesky_banded
from scipy.sparse import csr_array

from firstshot.common.audio.reading import Audio
from firstshot.common.audio.spectral import band_power, hann, mean_bank, sine_window, to_decibels

RATE_STEP, MAX_RATE = 8000, 192_000
EVEN_UP_TO_HZ = 8000  # above this, each octave has a quarter as many bands as there are below
BINS_PER_BAND = 4
FLOOR = 1e-10  # of power: far below the rounding noise of 16-bit samples
# Of the curve that takes the infrasound out:
STEPS_PER_SECOND = 250
CUTOFF_HZ = 36
ORDER = 6  # takes 59 dB off at 20 Hz, and 0.2 dB at 50 Hz
MARGIN = 2  # steps beyond each end, into which the smoother continues the drift
SAMPLES_AT_ONCE = 2**18


def analysis_rate(rate: int) -> int:
    """The next rate at which the bands fall on whole bins of a fast FFT.

    >>> [analysis_rate(rate) for rate in (8000, 22_050, 44_100, 96_000, 384_000)]
    [8000, 24000, 48000, 96000, 192000]
    """
    return min(scipy.fft.next_fast_len(-(-rate // RATE_STEP), real=True) * RATE_STEP, MAX_RATE)


@dataclass(frozen=True)
class Spectrogram:
    """Mean power in bands, of frames that overlap by half.

    >>> QUICK.power(np.zeros(16_000, np.float32), 16_000).shape
    (32, 124)
    """

    band_hz: float  # up to 8 kHz
    is_sine_window: bool  # if not Hann's

    def edges(self, rate: int) -> np.ndarray:
        """Of the bands, in Hz."""
        return _first_bands(self, rate) * self.band_hz

    def bands_below(self, hertz: float, rate: int) -> int:
        return int(np.searchsorted(self.edges(rate), hertz, side="right")) - 1

    def power(self, samples: np.ndarray, rate: int) -> np.ndarray:
        """(bands, frames), without the bin at 0 Hz."""
        window, bank = _window_and_bank(self, rate)
        return band_power(samples, window, len(window) // 2, bank)


FINE = Spectrogram(62.5, is_sine_window=False)  # frames of 64 ms
QUICK = Spectrogram(250, is_sine_window=True)  # frames of 16 ms


def audible_samples(audio: Audio, rate: int) -> np.ndarray:
    """For `Audio.derived`, as is the next."""
    return without_infrasound(audio.read(rate), rate)


def fine_spectrogram(audio: Audio, rate: int) -> tuple[np.ndarray, np.ndarray]:
    """(bands, frames) as power and in dB: what screening and multiview both start from."""
    power = FINE.power(audio.derived(audible_samples, rate), rate)
    return power, decibels(power)


def decibels(power: np.ndarray) -> np.ndarray:
    return to_decibels(power + np.float32(FLOOR))


@cache
def _window_and_bank(spectrogram: Spectrogram, rate: int) -> tuple[np.ndarray, csr_array]:
    """The window is scaled so that a sound has the same mean power in a band at any rate."""
    size = round(BINS_PER_BAND * rate / spectrogram.band_hz)
    window = sine_window(size) if spectrogram.is_sine_window else hann(size)
    bank = mean_bank((1 + BINS_PER_BAND * _first_bands(spectrogram, rate)).tolist(), size)
    return window * np.float32(2 * EVEN_UP_TO_HZ / rate), bank


@cache
def _first_bands(spectrogram: Spectrogram, rate: int) -> np.ndarray:
    """The edges, counted in bands of the narrowest kind."""
    even = round(EVEN_UP_TO_HZ / spectrogram.band_hz)
    edges = list(range(even + 1))
    while edges[-1] * spectrogram.band_hz < rate / 2:
        octave = edges[-1]
        edges += range(octave + 4 * octave // even, 2 * octave + 1, 4 * octave // even)
    return np.array([edge for edge in edges if edge * spectrogram.band_hz <= rate / 2])


def without_infrasound(samples: np.ndarray, rate: int) -> np.ndarray:
    """Subtract a smooth curve through the means of 4 ms steps, in place. `rate` is a multiple of 250.

    Leaving out the lowest bins is not enough, since a recorder's offset or its settling leaks into their neighbours.
    A recursive filter would take longer than the spectra themselves, and would ring at the start of a clip.
    The first and the last step are dropped: there a resampler turns an offset into a click.

    >>> settling = np.exp(-np.arange(16_000, dtype=np.float32) / 1600)
    >>> bool(abs(without_infrasound(settling, 16_000)).max() < 1e-4)
    True
    """
    size = rate // STEPS_PER_SECOND
    steps = samples[size : (len(samples) // size - 1) * size].reshape(-1, size)
    means = np.pad(np.einsum("ts->t", steps) / size, MARGIN)
    drift = cho_solve_banded((_smoother(len(steps)), False), means, check_finite=False)
    # Both the means and the spline flatten a curve a little, and this sharpens it by as much.
    knots = (drift[1:-1] - np.diff(drift, 2) / 6).astype(np.float32)
    around = np.column_stack([knots[:-2], knots[1:-1], knots[2:]])
    count = SAMPLES_AT_ONCE // size
    for start in range(0, len(steps), count):
        steps[start : start + count] -= around[start : start + count] @ _spline(size)
    return steps.ravel()


@lru_cache(maxsize=8)
def _smoother(steps: int) -> np.ndarray:
    """The banded Cholesky factor of Whittaker's smoother, which follows a drift right up to a clip's ends."""
    stiffness = (2 * np.sin(np.pi * CUTOFF_HZ / STEPS_PER_SECOND)) ** (-2 * ORDER)
    difference = np.diff(np.eye(ORDER + 1), ORDER)[:, 0]
    length = steps + 2 * MARGIN
    diagonals = np.zeros((ORDER + 1, length))
    for offset in range(ORDER + 1):
        products = difference[offset:] * difference[: ORDER + 1 - offset]
        diagonals[ORDER - offset, offset:] = stiffness * np.convolve(np.ones(length - ORDER), products)
    diagonals[ORDER, MARGIN:-MARGIN] += 1
    return cholesky_banded(diagonals)


@cache
def _spline(size: int) -> np.ndarray:
    """(3, size): the weights of the previous, own and next knot in a quadratic B-spline."""
    place = (np.arange(size, dtype=np.float32) + 0.5) / size
    return np.stack([(1 - place) ** 2 / 2, 0.5 + place * (1 - place), place**2 / 2])
