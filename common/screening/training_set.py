"""One channel's training clips after screening, for every system: what is left out, and what users are told."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from statistics import median_high
from typing import Self

import numpy as np

from firstshot.common.audio.clip import MIN_TRAINING_CLIPS, Clip, Feature
from firstshot.common.audio.parallel import one_blas_thread
from firstshot.common.audio.reading import Audio
from firstshot.common.screening.copies import Opening, originals
from firstshot.common.screening.groups import find_groups, numbered
from firstshot.common.screening.sketch import Sketch, chance_distance, mostly_silent
from firstshot.common.state import State
from firstshot.common.storage.cache import digest
from firstshot.common.storage.code_identity import code_digest
from firstshot.common.system import Context

COMPARED_SHARE = 15 / 16  # of the spectrum. Above it, every recorder and resampler has a filter of its own.
NAMED = 5  # clips in a notice


@dataclass(frozen=True)
class TrainingSet:
    """The arrays have one entry for each given clip."""

    given: Sequence[Clip]
    silent: np.ndarray  # throughout, or for the most part where the recorder dropped out
    original: np.ndarray  # the row of the clip that this is a copy of, or its own
    groups: np.ndarray
    rare: np.ndarray  # in a way of running that only a few clips share
    set_aside: np.ndarray  # as likely faults

    @cached_property
    def usable(self) -> np.ndarray:
        return ~self.silent & (self.original == np.arange(len(self.given))) & ~self.set_aside

    @property
    def has_enough(self) -> bool:
        return bool(self.usable.sum() >= MIN_TRAINING_CLIPS)

    @property
    def kept(self) -> np.ndarray:
        """An entry needs scores for every machine, so one with hardly any sound keeps all that it has."""
        return self.usable if self.has_enough else np.ones(len(self.given), dtype=bool)

    @cached_property
    def clips(self) -> list[Clip]:
        """The kept clips, each in the group that the caller gave it, or else the one that was found."""
        kept = compress(zip(self.given, self.groups.tolist(), strict=True), self.kept)
        return [replace(clip, group=group) if clip.group is None else clip for clip, group in kept]

    def without(self, outliers: np.ndarray) -> Self:
        """`outliers` is a mask of the kept clips."""
        set_aside = self.set_aside.copy()
        set_aside[self.kept] = outliers
        return replace(self, set_aside=set_aside)

    def notices(self) -> list[str]:
        if not self.has_enough:
            return ["Nearly all training clips are silent or copies, so the scores mean nothing. Check the channel."]
        notices = []
        if self.silent.any():
            notices.append(f"Left out as wholly or mostly silent: {named(self.given, self.silent)}.")
        if (copies := self.original != np.arange(len(self.given))).any():
            first = int(copies.argmax())
            example = f"{self.given[first].name} is {self.given[self.original[first]].name} again"
            notices.append(f"Copies count once, which leaves out {copies.sum():,} of the clips: {example}.")
        if self.set_aside.any():
            notices.append(
                "Set aside, since no other recording sounds like them and a fault among the normal clips would hide "
                f"others: {named(self.given, self.set_aside)}. If they are healthy, record more like them, or use "
                "--keep-outliers (in Python, keep_outliers=True)."
            )
        if (rare := self.rare & self.usable).any():
            notices.append(f"Kept as a rare way of running; check that it is healthy: {named(self.given, rare)}.")
        return notices


def named(clips: Sequence[Clip], mask: np.ndarray) -> str:
    names = [each.name for each in compress(clips, mask)]
    return ", ".join(names[:NAMED]) + (f" and {len(names) - NAMED:,} more" if len(names) > NAMED else "")


def usual_rate(audio: Sequence[Audio]) -> int:
    return median_high(each.native_rate for each in audio)


def screening_features(rate: int) -> list[Feature]:
    return [Sketch(rate), Opening()]


def screen(clips: Sequence[Clip], context: Context) -> TrainingSet:
    """Screen normal clips, given in the order of their recording."""
    files = numbered(each.audio.source for each in clips)
    conditions = numbered((each.is_target, each.labelled_condition) for each in clips)

    def key() -> str:
        content = [each.audio.content_key for each in clips]
        return digest(code_digest(__name__), content, files.tolist(), conditions.tolist())

    with one_blas_thread():
        found = context.cache.fetch("screenings", key, lambda: _screened(clips, files, conditions, context))
    return TrainingSet(clips, **found.arrays, set_aside=np.zeros(len(clips), dtype=bool))


def _screened(clips: Sequence[Clip], files: np.ndarray, conditions: np.ndarray, context: Context) -> State:
    audio, rows = [each.audio for each in clips], np.arange(len(clips))
    rate = usual_rate(audio)
    context.prefetch(screening_features(rate), audio)
    sketches, openings = (context.features(each, audio) for each in screening_features(rate))

    silent, original = mostly_silent(sketches), rows.copy()
    original[~silent] = rows[~silent][originals(list(compress(audio, ~silent)), openings[~silent])]
    usable = ~silent & (original == rows)
    groups, rare = rows.copy(), np.zeros(len(clips), dtype=bool)
    if usable.sum() >= MIN_TRAINING_CLIPS:
        audio = list(compress(audio, usable))
        spectra = Sketch(rate).spectra(sketches[usable], COMPARED_SHARE * min(each.highest_hz for each in audio))
        chance_db = chance_distance(max(each.seconds for each in audio))
        groups[usable], rare[usable] = find_groups(spectra, files[usable], conditions[usable], chance_db)
    return State({"silent": silent, "original": original, "groups": groups, "rare": rare})
