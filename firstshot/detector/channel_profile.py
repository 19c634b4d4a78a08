"""Recorder or machine? A window's level and clipping, beside those of the training audio on its channel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from firstshot.common.screening.sketch import dropout_level, quiet_level
from firstshot.detector.levels import SILENCE_DB, Loudness, summed_db

# These are judgements, checked on generated recorder faults only.
NO_SIGNAL_BELOW_DB = 15  # under the quietest training window
OVERDRIVEN_ABOVE_DB = 3  # over the loudest, for a model that does not know whether its training audio was clipped
NEAR_FULL_SCALE = 0.9
# The share of samples at the peak. Below full scale it takes more, since coarse steps also gather a few there.
CLIPPED_AT_FULL_SCALE, CLIPPED_BELOW_FULL_SCALE = 0.0002, 0.005
TIMES_TRAINING_CLIPPING = 4
NEIGHBOURS = 3
LEAST_GAIN_DB = 0.5
SAMPLED_CLIPS = 50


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
