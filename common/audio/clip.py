"""A clip with what is known about it. Fitting may use all of that, and scoring gets the audio alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from firstshot.common.audio.reading import Audio

MIN_TRAINING_CLIPS = 4  # two to fit, and two to set the threshold

FOLDER = "folder"  # the parameter of the condition that a subfolder gives
Conditions = tuple[tuple[str, str], ...]  # (parameter, value) pairs, such as ("speed", "31V")


@dataclass(frozen=True, slots=True)
class Clip:
    audio: Audio
    name: str = ""
    machine: str = ""
    section: str = ""
    is_target: bool = False  # from the rare domain
    attributes: str = ""  # the working condition as one label
    conditions: Conditions = ()  # the same, parameter by parameter
    anomalous: bool | None = None  # known only for labelled development clips
    group: int | None = None  # clips of one group never calibrate each other; without one, a clip is its own

    @property
    def identity(self) -> tuple[object, ...]:
        """All that a fit can depend on, for the cache's keys."""
        labels = self.machine, self.section, self.is_target, self.attributes, self.conditions, self.anomalous
        return self.audio.content_key, self.group, *labels

    @property
    def labelled_condition(self) -> str:
        """`attributes` without the subfolder, which may as well be a day or a take."""
        return self.attributes.removeprefix(dict(self.conditions).get(FOLDER, ""))

    def on_channel(self, channel: int) -> Self:
        return self if channel == self.audio.channel else replace(self, audio=self.audio.on_channel(channel))


def target_mask(clips: Sequence[Clip]) -> np.ndarray:
    return np.array([each.is_target for each in clips], dtype=bool)


def groups_of(clips: Sequence[Clip]) -> np.ndarray:
    """Each clip's group, numbered from 0 in the order of first appearance."""
    numbers: dict[object, int] = {}
    keys = [("alone", row) if each.group is None else each.group for row, each in enumerate(clips)]
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=int)
