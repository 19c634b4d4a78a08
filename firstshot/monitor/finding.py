"""What monitoring finds: in one window, and as an event, which is a stretch of time in which something was wrong."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, Self

from firstshot.common.audio.reading import Audio
from firstshot.common.system import Explanation

FAULT = "fault"
DIGITS = 3  # of seconds
LOWEST_SOUND_HZ = 20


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


class Moment(NamedTuple):
    file: Path
    seconds: float  # into that file
    elapsed: float  # since the start of all input

    @classmethod
    def in_file_of(cls, finding: Finding, seconds: float) -> Self:
        return cls(finding.file, round(seconds, DIGITS), round(finding.window.earlier_seconds + seconds, DIGITS))


@dataclass(frozen=True)
class Event:
    """`start`, `raised` and `end` are seconds from the start of `file`, and run on through the files after it."""

    number: int  # from 1, in the order of raising
    kind: str  # "fault", "level_change", "no_signal" or "clipped"
    start_at: Moment  # the estimated onset
    raised_at: Moment  # when there was enough evidence
    end_at: Moment | None  # None on a stream, until it has ended
    is_cleared: bool  # whether enough healthy sound has followed
    severity: str  # "low", "medium" or "high"
    windows: int  # from its start to its end, or to its raising
    affected: int  # those of them that are of its kind
    gain_db: float | None  # the median change of level, if most of them have one
    worst: Finding

    @property
    def file(self) -> Path:
        return self.start_at.file

    @property
    def start(self) -> float:
        return self.start_at.seconds

    @property
    def raised(self) -> float:
        return self._from_start_of_file(self.raised_at)

    @property
    def end(self) -> float | None:
        return self._from_start_of_file(self.end_at) if self.end_at else None

    @property
    def channel(self) -> int:
        return self.worst.channel

    @property
    def explanation(self) -> str:
        return explained(self.worst, self.gain_db)

    def _from_start_of_file(self, moment: Moment) -> float:
        return round(self.start + moment.elapsed - self.start_at.elapsed, DIGITS)


def explained(finding: Finding, gain_db: float | None) -> str:
    """What stands out in a window, in words."""
    match finding.status:
        case Status.NORMAL:
            return ""
        case Status.NO_SIGNAL if finding.is_interrupted:
            return "the signal drops out for a part of the window: a loose cable, or a recorder that loses samples"
        case Status.NO_SIGNAL:
            return "silent, or far quieter than in training: a dead microphone, or a stopped machine"
        case Status.CLIPPED:
            return "overdriven: too much gain, or a much louder sound"
        case Status.LEVEL_CHANGE:
            return f"the usual sound at {gain_db:+.1f} dB: another gain or microphone position, or the machine itself"
    what = str(finding.explanation or "unlike the training audio")
    return what if gain_db is None else f"{what}; the level has also changed by {gain_db:+.1f} dB"


def hertz(frequency: float) -> float:
    """Rounded for output. A rhythm is slower than any sound, and keeps a decimal.

    >>> hertz(437.5), hertz(1.26)
    (438, 1.3)
    """
    return round(frequency, 1) if 0 < frequency < LOWEST_SOUND_HZ else round(frequency)
