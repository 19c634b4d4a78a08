"""The training clips after screening, the same for every system: what is left out, and what users are told."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from firstshot.common.audio.clip import MIN_TRAINING_CLIPS, Clip, groups_of, target_mask
from firstshot.common.audio.screening import Screening, screen
from firstshot.common.errors import InputError
from firstshot.common.nets.hardware import usable_cores
from firstshot.common.progress_bars import progress_bar

logger = logging.getLogger(__name__)

NAMED = 5  # clips in a notice
NAMED_MODES = 2  # that get a notice each
# On multiview's scale, where the threshold is about 1. A few in a thousand healthy clips of real machines reach it.
FAR_OFF_SCORE = 3.5
CLIPS_PER_FAR_OFF = 50  # with fewer clips for each that is so far off, such sounds belong to the machine or its hall


@dataclass(frozen=True)
class TrainingSet:
    given: Sequence[Clip]
    screening: Screening
    keeps_outliers: bool

    @classmethod
    def of(cls, given: Sequence[Clip], screenings: Sequence[Screening], keeps_outliers: bool) -> Self:
        """With one screening for each channel. All channels' detectors are fitted on the same clips."""
        first, *others = screenings
        for other in others:
            first = Screening(
                silent=first.silent | other.silent,
                copy_of=np.where(other.copy_of >= 0, first.copy_of, -1),
                alone=first.alone | other.alone,
                rare_mode=first.rare_mode,
                groups=min(first.groups, other.groups, key=np.max),
            )
        return cls(given, first, keeps_outliers)

    @property
    def kept(self) -> np.ndarray:
        """A mask of the given clips."""
        usable = ~self.screening.silent & (self.screening.copy_of < 0)
        return usable if self.keeps_outliers else usable & ~self.outliers

    @property
    def outliers(self) -> np.ndarray:
        """A mask of the clips that stand alone, without those of the target domain, which is rare by design."""
        return self.screening.alone & ~target_mask(self.given)

    @property
    def lone_target_clips(self) -> int:
        return int(np.count_nonzero(self.screening.alone & target_mask(self.given)))

    @property
    def recordings(self) -> list[Clip]:
        """The kept clips, each in the group that the caller gave it, or else the one that the screening found."""
        groups = self.screening.groups.tolist()
        kept = [(self.given[row], groups[row]) for row in np.flatnonzero(self.kept).tolist()]
        return [replace(each, group=group) if each.group is None else each for each, group in kept]

    def after_hearing(self, scores: np.ndarray) -> Self:
        """With the few clips that multiview finds far off as further outliers. `scores` are those of the kept clips.

        It hears finer than the screening, and one fault that it has fitted can hide a third of those like it.
        """
        far_off = np.zeros(len(self.given), dtype=bool)
        far_off[self.kept] = scores > FAR_OFF_SCORE
        far_off &= ~target_mask(self.given)
        if len(scores) < CLIPS_PER_FAR_OFF or far_off.sum() > len(scores) // CLIPS_PER_FAR_OFF + 1:
            return self
        return replace(self, screening=self.screening._replace(alone=self.screening.alone | far_off))

    def log_notices(self) -> None:
        for notice in self.notices("--keep-outliers (in Python, keep_outliers=True)"):
            logger.warning("%s", notice)
        if self.lone_target_clips:
            logger.info("%s", lone_target_notice(self.lone_target_clips))

    def notices(self, way_to_keep: str = "") -> list[str]:
        silent, copy_of, alone = self.screening.silent, self.screening.copy_of, self.outliers
        rare_mode = np.where(target_mask(self.given) | alone, -1, self.screening.rare_mode)
        notices = []
        if silent.any():
            notices.append(f"Left out as wholly or mostly silent: {self._names(silent)}.")
        if (copies := (copy_of >= 0) & ~silent).any():
            first = int(copies.argmax())
            example = f"{self.given[first].name} is {self.given[copy_of[first]].name} again"
            notices.append(f"Copies count once, which leaves out {copies.sum():,} of the clips: {example}.")
        if alone.any() and self.keeps_outliers:
            notices.append(f"Unlike all other training clips, and kept: {self._names(alone)}.")
        elif alone.any():
            notices.append(
                f"Set aside, since no other recording sounds like them and a fault among the normal clips would hide "
                f"others: {self._names(alone)}. If they are healthy, record more like them, or use {way_to_keep}."
            )
        modes = np.unique(rare_mode[rare_mode >= 0])
        for mode in modes[:NAMED_MODES]:
            names = self._names(rare_mode == mode)
            notices.append(f"Kept as a rare way of running; check that it is healthy: {names}.")
        if len(modes) > NAMED_MODES:
            names = self._names(rare_mode >= modes[NAMED_MODES])
            notices.append(f"Kept as further rare ways of running: {names}.")
        return notices

    def _names(self, mask: np.ndarray) -> str:
        names = [self.given[row].name for row in np.flatnonzero(mask).tolist()]
        rest = f" and {len(names) - NAMED:,} more" if len(names) > NAMED else ""
        return ", ".join(names[:NAMED]) + rest


def lone_target_notice(clips: int) -> str:
    return f"Target-domain training clips that sound like no others, and are kept: {clips:,}."


def screened_for_fit(recordings: Sequence[Clip], channels: Sequence[int], keeps_outliers: bool) -> TrainingSet:
    """Refuses a rest that can make no detector."""
    screenings = []
    with progress_bar("Screening clips", len(channels) * len(recordings)) as bar:
        for channel in channels:
            audio = [each.audio.on_channel(channel) for each in recordings]
            screenings.append(screen(audio, usable_cores(), bar.update))
    training = TrainingSet.of(recordings, screenings, keeps_outliers)
    kept = training.kept.sum()
    if kept < MIN_TRAINING_CLIPS:
        raise InputError(
            f"Of the {len(recordings)} clips, {kept} are neither silent nor a copy, and a detector "
            f"needs {MIN_TRAINING_CLIPS}. Add recordings, shorten the window, or try another channel."
        )
    largest_group = np.bincount(groups_of(training.recordings)).max()
    if kept - largest_group < MIN_TRAINING_CLIPS - 1:
        raise InputError("One group has nearly all clips, so none could set its threshold. Give smaller `groups`.")
    return training
