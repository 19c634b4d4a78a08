"""What a clip's format has done to it: up to which frequency it can be trusted, and what lossy coding changes.

The constants are judgements from clips that were resampled, or saved as MP3, AAC, Vorbis and Opus.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from firstshot.common.audio.clip import MIN_TRAINING_CLIPS
from firstshot.common.audio.reading import Audio
from firstshot.common.audio.spectrogram import EVEN_UP_TO_HZ, FINE, QUICK, analysis_rate
from firstshot.common.backends.backend import NormalFeatures
from firstshot.systems.multiview.experts import ExpertSettings

# Shares of a band. At its top, every recorder and resampler has a filter of its own.
TRUSTED_SHARE = 15 / 16
TRUSTED_SHARE_OF_NARROW = 7 / 8  # sound at a lower rate than the rest, or than 16 kHz, has often been resampled
STARVED_SHARE = 0.65  # an encoder that cut the band for lack of bits also leaves holes in the upper third of the rest
MIN_HZ = 1000
USUAL_RATES = (8000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000, 96_000)
# Sound that was once saved at a lower rate ends in a cliff, with nothing but rounding noise beyond it.
BELOW_CLIFF, ABOVE_CLIFF = (0.75, 0.9), 1.2  # in Nyquist frequencies of that rate
CLIFF_DB, BOTTOMLESS_CLIFF_DB = 12, 50
ROUNDING_NOISE_DB = -68  # of 16-bit samples at 16 kHz with dither, and a little more

# An encoder drops quiet bands from some frames, which sounds like a fault to these experts.
FOOLED_BY_CODING = ("quiet", "flutter")
GAIN_DB, COLOUR_DB = 0.5, 0.4  # by how much encoders move the whole level, and a single band
FAMILIAR_SHARE = 0.25  # of the training clips


def trusted_hz(audio: Sequence[Audio], spectra: np.ndarray, rate: int) -> np.ndarray:
    """For each clip, the edge of the last band that its format and its mean spectrum hold, when heard at `rate`."""
    edges, full = QUICK.edges(analysis_rate(rate)), min(rate, analysis_rate(rate)) / 2
    nyquists = np.minimum([each.native_rate / 2 for each in audio], full)
    cliffs = np.empty(len(audio))
    for nyquist in np.unique(nyquists):
        cliffs[nyquists == nyquist] = _cliffs(spectra[nyquists == nyquist], FINE.edges(analysis_rate(rate)), nyquist)
    formats = np.minimum([each.highest_hz for each in audio], full)
    is_starved = np.array([each.is_lossy for each in audio]) & (cliffs < formats)
    held = np.where(is_starved, STARVED_SHARE * cliffs, np.minimum(cliffs, formats))
    is_narrow = (held < EVEN_UP_TO_HZ) | ((held == formats) & (formats < full))
    trusted = held * np.where(is_narrow, TRUSTED_SHARE_OF_NARROW, TRUSTED_SHARE)
    return edges[np.searchsorted(edges, np.maximum(trusted, MIN_HZ), side="right") - 1]


def _cliffs(spectra: np.ndarray, edges: np.ndarray, nyquist: float) -> np.ndarray:
    """For each clip, the lowest usual Nyquist frequency at which its sound ends, or else `nyquist`."""
    centres, cliffs = (edges[1:] + edges[:-1]) / 2, np.full(len(spectra), nyquist)
    for lower in np.array(USUAL_RATES[::-1]) / 2:
        below = (centres > BELOW_CLIFF[0] * lower) & (centres < BELOW_CLIFF[1] * lower)
        above = (centres > ABOVE_CLIFF * lower) & (centres < TRUSTED_SHARE * nyquist)
        if above.any():
            cliffs[_is_cliff(spectra[:, below], spectra[:, above])] = lower
    return cliffs


def _is_cliff(below: np.ndarray, above: np.ndarray) -> np.ndarray:
    """Faint noise beyond a steep slope is still sound, and a fault could be heard there."""
    drop = np.median(below, axis=1) - np.quantile(above, 0.9, axis=1)
    is_empty = np.median(above, axis=1) < ROUNDING_NOISE_DB
    return drop > np.where(is_empty, CLIFF_DB, BOTTOMLESS_CLIFF_DB)


def shared_hz(trusted: np.ndarray, groups: np.ndarray) -> float:
    """The widest band that half of the training clips hold, so that a few narrow ones do not deafen the model.

    >>> shared_hz(np.array([3500.0, 7500, 7500, 7500, 7500, 22_000]), np.arange(6))
    7500.0
    """
    for hertz in np.unique(trusted)[::-1]:
        holding = groups[trusted >= hertz]
        can_calibrate = len(holding) - np.bincount(holding).max() >= MIN_TRAINING_CLIPS - 1
        if 2 * len(holding) >= len(trusted) and can_calibrate:
            return float(hertz)
    return float(trusted.min())


def differs_in_coding(audio: Audio, lossy_share: float) -> bool:
    """Whether too few of the training clips were saved as this one was, with loss or without."""
    return (lossy_share if audio.is_lossy else 1 - lossy_share) < FAMILIAR_SHARE


def allowing_for_coding(settings: ExpertSettings, normal: NormalFeatures) -> tuple[ExpertSettings, NormalFeatures]:
    """The experts that coding does not fool, and training clips that vary at least as much as it makes them.

    A very steady machine would otherwise be flagged for a fraction of a dB. On any other, the blur changes little.
    """
    experts = [name for name in settings.experts if name not in FOOLED_BY_CODING] or settings.experts
    rng = np.random.default_rng(0)
    blur = rng.normal(0, COLOUR_DB, normal.values.shape) + rng.normal(0, GAIN_DB, (len(normal.values), 1))
    return replace(settings, experts=experts), replace(normal, values=(normal.values + blur).astype(np.float32))
