"""A window of a new recording, and what was found in it."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from firstshot.common.audio.reading import Audio
from firstshot.common.explanation import Explanation


class Status(StrEnum):
    NORMAL = "normal"
    ANOMALY = "anomaly"
    LEVEL_CHANGE = "level_change"  # over the threshold, and under it once a flat gain is undone
    NO_SIGNAL = "no_signal"  # silent, far below anything in training, or flagged with a dropout
    CLIPPED = "clipped"  # overdriven where training was not


@dataclass(frozen=True)
class Window:
    file: Path  # "-" for a stream
    audio: Audio
    earlier_seconds: float = 0  # of all the files before this one
    is_evidence: bool = True  # for or against an alarm


@dataclass(frozen=True)
class Finding:
    """One window of a recording."""

    window: Window
    channel: int  # the one that scored highest, or that has no signal or is clipped
    score: float
    flagged: bool
    status: Status
    score_without_gain: float  # with a change of level undone, where that lowers it
    gain_db: float | None = None  # that change, if the whole spectrum has moved
    gain_ratio: float = 0  # for a `level_change`: how many times as far as nine in ten healthy windows move
    explanation: Explanation | None = None  # for a flagged window, if the system can give one
    is_interrupted: bool = False  # a part of it has no signal, as when the machine stops or starts
    other_channels: "Finding | None" = None  # what those hear while `channel` has no signal or is clipped

    @property
    def file(self) -> Path:
        return self.window.file

    @property
    def audio(self) -> Audio:
        return self.window.audio.on_channel(self.channel)

    @property
    def start(self) -> float:
        """In seconds from the start of the file."""
        return self.window.audio.start_seconds

    @property
    def end(self) -> float:
        return self.start + self.window.audio.seconds

    @property
    def has_trouble(self) -> bool:
        """Whether the score says more about the recorder than about the machine."""
        return self.status in (Status.NO_SIGNAL, Status.CLIPPED)
