"""A clip with what is known about it, and the windows that cut a recording into clips.

A feature is a function from a clip's audio to an array of fixed size, and a frozen dataclass whose fields key it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from firstshot.common.audio.front_ends import Through
from firstshot.common.audio.reading import MIN_SECONDS, Audio
from firstshot.common.storage.cache import digest
from firstshot.common.storage.code_identity import code_digest, is_ours

MIN_TRAINING_CLIPS = 4  # two to fit, and two to set the threshold
SHORT_SHARE = 0.9  # of a window
NEGLIGIBLE_SHARE = 0.1  # of a window. A rest under this and under `MIN_SECONDS`, such as an encoder adds, gets none.

FOLDER = "folder"  # the parameter of the condition that a subfolder gives
Feature = Callable[[Audio], np.ndarray]
Conditions = tuple[tuple[str, str], ...]  # (parameter, value) pairs, such as ("speed", "31V")


@dataclass(frozen=True, slots=True)
class Clip:
    """Fitting may use all of this, and scoring gets the audio alone."""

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


def features_key(feature: Feature, audio: Sequence[Audio], system_key: str = "") -> str:
    """Of a feature that is not the kit's, the system's key covers the code."""
    module = (feature.feature if isinstance(feature, Through) else feature).__module__
    code = code_digest(module) if is_ours(module) else system_key
    return digest(repr(feature), code, [each.content_key for each in audio])


def frames_of_window(audio: Audio, seconds: float) -> int:
    return max(round(seconds * audio.native_rate), 1)


def window_count(audio: Audio, seconds: float) -> int:
    size = frames_of_window(audio, seconds)
    whole, rest = divmod(audio.frames, size)
    is_negligible = rest < min(NEGLIGIBLE_SHARE * size, MIN_SECONDS * audio.native_rate)
    return max(whole if is_negligible else whole + 1, 1)


def windows_of(audio: Audio, seconds: float) -> Iterator[Audio]:
    """Windows of one length, since a frame more or less moves the scores of some systems.

    What is left at the end gets a whole window that reaches back. A shorter recording stays as it is.

    >>> from firstshot.common.audio.reading import audio_from
    >>> [[each.start_seconds for each in windows_of(audio_from(np.zeros(frames), 100), 1)] for frames in (205, 230)]
    [[0.0, 1.0], [0.0, 1.0, 1.3]]
    """
    size = min(frames_of_window(audio, seconds), audio.frames)
    for number in range(window_count(audio, seconds)):
        start = min(number * size, audio.frames - size)
        yield audio.cut(start, start + size)


def is_short(seconds: float, window: float) -> bool:
    """Whether a recording is too short to be judged as a whole window is."""
    return seconds < SHORT_SHARE * window
