"""The ways to pool a clip over time. Each gives a few values in dB, and none depends on a clip's length.

The shares and limits were chosen on the four real sets of docs/results.md. Stored models depend on all of them.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import scipy.fft

from firstshot.common.audio.reading import Audio
from firstshot.common.audio.spectrogram import FINE, QUICK, Spectrogram, audible_samples, decibels, fine_spectrogram

RISE_FRAMES = 3  # 24 ms
# Strokes are found in the level of all bands up to one of these. The lower serves files of 8 kHz.
STROKE_LIMITS_HZ = (3500, 7000)

FRAMES_PER_SECOND = 125  # of the quick spectrogram
RATES_PER_OCTAVE = 4
RATES = 0.4 * 2 ** (np.arange(22) / RATES_PER_OCTAVE)  # strokes a second, up to 15
LAGS = 4 * FRAMES_PER_SECOND  # the same for every clip, so that a longer one does not give sharper peaks
BEDROCK = 0.3  # of the mean, under all rates. Without it, the gaps between peaks would count most.


@dataclass(frozen=True)
class Views:
    """A feature: every view of a clip, side by side, over all that `rate` can hold."""

    rate: int

    def __call__(self, audio: Audio) -> np.ndarray:
        audio = audio.sharing()
        views = _fine_views(audio.derived(fine_spectrogram, self.rate)[1])
        views |= _quick_views(QUICK.power(audio.derived(audible_samples, self.rate), self.rate))
        return np.concatenate([views[name].ravel() for name in self._shapes], dtype=np.float32)

    def pick(self, features: np.ndarray, view: str, highest_hz: float) -> np.ndarray:
        """(clips, values): one view, in which nothing above `highest_hz` counts."""
        sizes = [limits * values for limits, values in self._shapes.values()]
        place = list(self._shapes).index(view)
        own = features[:, sum(sizes[:place]) : sum(sizes[: place + 1])].reshape(-1, *self._shapes[view])
        values = own[:, -1 if highest_hz >= STROKE_LIMITS_HZ[-1] else 0]
        return values if view == "rhythm" else values[:, : spectrogram_of(view).bands_below(highest_hz, self.rate)]

    @cached_property
    def _shapes(self) -> dict[str, tuple[int, int]]:
        """For how many stroke limits each view is there, and with how many values."""
        fine, quick = len(FINE.edges(self.rate)) - 1, len(QUICK.edges(self.rate)) - 1
        return {
            "spectrum": (1, fine),
            "quiet": (1, fine),
            "loud": (1, fine),
            "flutter": (1, fine),
            "transients": (1, quick),
            "onsets": (len(STROKE_LIMITS_HZ), quick),
            "rhythm": (len(STROKE_LIMITS_HZ), len(RATES)),
        }


def spectrogram_of(view: str) -> Spectrogram:
    return QUICK if view in ("transients", "onsets") else FINE


def _fine_views(levels: np.ndarray) -> dict[str, np.ndarray]:
    frames, ranked = levels.shape[1], np.sort(levels)
    return {
        "spectrum": levels.mean(axis=1),
        "quiet": ranked[:, : _count(1 / 2, frames)].mean(axis=1),
        "loud": ranked[:, -_count(1 / 32, frames) :].mean(axis=1),
        "flutter": decibels(abs(np.diff(levels)).mean(axis=1)),  # a tone holds a band still, and noise does not
    }


def _quick_views(power: np.ndarray) -> dict[str, np.ndarray]:
    pairs = power[:, 1:] + power[:, :-1]
    pairs.sort()
    transients = decibels(pairs[:, -_count(1 / 600, pairs.shape[1]) :]).mean(axis=1)
    levels = decibels(power)
    overall = np.stack([levels[: round(limit / QUICK.band_hz)].mean(axis=0) for limit in STROKE_LIMITS_HZ])
    rises = overall[:, RISE_FRAMES:] - overall[:, :-RISE_FRAMES]
    count = _count(1 / 100, rises.shape[1])
    steepest = RISE_FRAMES + np.argpartition(rises, -count)[:, -count:]
    return {"transients": transients, "onsets": levels[:, steepest].mean(axis=2).T, "rhythm": rhythm(rises)}


def _count(share: float, frames: int) -> int:
    """A share rather than a number of frames, so that a clip's length does not move their mean."""
    return max(round(share * frames), 1)


def rhythm(rises: np.ndarray) -> np.ndarray:
    """(..., frames) of rises in dB to (..., rates) in dB about their mean, so that the strokes' force does not count.

    >>> once_a_second = np.arange(1250) % 125 == 0
    >>> RATES[rhythm(10.0 * once_a_second).argmax()].round(1)
    np.float64(1.0)
    """
    strokes = np.square(np.maximum(rises, 0))
    strokes -= strokes.mean(axis=-1, keepdims=True)
    frames = strokes.shape[-1]
    size = scipy.fft.next_fast_len(frames + LAGS, real=True)
    products = scipy.fft.irfft(np.square(abs(scipy.fft.rfft(strokes, size))), size)[..., :LAGS]
    pairs = np.maximum(frames - np.arange(LAGS, dtype=np.float32), frames / 4)  # very few would give a wild mean
    power = np.maximum(np.einsum("...l,rl->...r", products / pairs, _rates_by_lag()), 0)
    mean = power.mean(axis=-1, keepdims=True)
    return decibels(power / np.where(mean > 0, mean, 1) + BEDROCK)


@cache
def _rates_by_lag() -> np.ndarray:
    """(rates, lags): from an autocorrelation to its spectrum (Blackman and Tukey), in triangular bands."""
    hertz, lags = np.arange(1, 801) / 40, np.arange(LAGS)
    bands = np.maximum(1 - abs(np.log2(hertz / RATES[:, None])) * RATES_PER_OCTAVE, 0)
    cosines = np.cos(2 * np.pi * hertz[:, None] * lags / FRAMES_PER_SECOND)
    taper = np.cos(np.pi / 2 * lags / LAGS) ** 2
    taper[0] /= 2  # every other lag also stands for its negative
    return (np.einsum("rf,fl->rl", bands / bands.sum(axis=1, keepdims=True), cosines) * taper).astype(np.float32)
