"""The few values of a clip that screening needs, for any system and before any training."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from firstshot.common.audio.reading import Audio
from firstshot.common.audio.spectrogram import FINE, analysis_rate, fine_spectrogram

FULL_SCALE_POWER = 3 * 2**14  # the sum of a frame's bands, for sound whose variance is 1
CONSTANT_DB = -85  # in any band and frame: what rounding leaves of an offset. The last of 16 bits gives -65.
DIGITAL_SILENCE_DB = -86  # of full scale: the last of 16 bits
BELOW_USUAL_DB = 20  # a judgement, which spares a recording that is that quiet throughout


@dataclass(frozen=True)
class Sketch:
    """A feature in dB: each band's mean, each band's maximum, and the levels of a quiet and of the median frame."""

    rate: int

    def __call__(self, audio: Audio) -> np.ndarray:
        rate = analysis_rate(self.rate)
        power, levels = audio.derived(fine_spectrogram, rate)
        shares = np.diff(FINE.edges(rate)).astype(np.float32) / FINE.band_hz / FULL_SCALE_POWER
        moments = np.sort(10 * np.log10(np.einsum("b,bf->f", shares, power) + 1e-20))
        ends = quiet_level(moments), moments[len(moments) // 2]
        return np.concatenate([levels.mean(axis=1), levels.max(axis=1), ends], dtype=np.float32)

    def spectra(self, sketches: np.ndarray, highest_hz: float) -> np.ndarray:
        """(2, clips, bands): the mean and the loudest spectrum."""
        bands = max(FINE.bands_below(highest_hz, analysis_rate(self.rate)), 1)
        return sketches[:, :-2].reshape(len(sketches), 2, -1).swapaxes(0, 1)[:, :, :bands]


def chance_distance(seconds: float) -> float:
    """By how many dB the mean spectra of two takes differ at the least, as those of steady noise do.

    A bin's power varies by its own mean, which is 4.34 dB, and a band averages over so many independent bins.
    """
    return 4.34 * np.sqrt(2 / (seconds * FINE.band_hz))


def mostly_silent(sketches: np.ndarray) -> np.ndarray:
    """A mask of the clips that are mostly digital silence. A machine that pauses still leaves its room's sound."""
    is_constant = sketches[:, :-2].max(axis=1) < CONSTANT_DB
    if is_constant.all():
        return is_constant
    return is_constant | (sketches[:, -1] < dropout_level(sketches[~is_constant, -2]))


def quiet_level(levels: np.ndarray) -> float:
    """The level that a tenth of a clip's moments are under."""
    return float(np.sort(levels)[len(levels) // 10])


def dropout_level(quiet_levels: Sequence[float] | np.ndarray) -> float:
    """A moment under this has dropped out, given each normal clip's `quiet_level`.

    None has where most clips hold such silence, as behind a noise gate.

    >>> dropout_level([-50, -52, -200]), dropout_level([-200, -200, -50])
    (-86.0, -220.0)
    """
    return float(min(DIGITAL_SILENCE_DB, np.median(quiet_levels) - BELOW_USUAL_DB))
