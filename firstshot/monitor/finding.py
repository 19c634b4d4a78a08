"""What monitoring finds: in one window, and as an event, which is a stretch of time in which something was wrong."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from firstshot.common.audio.audio_files import STREAM, open_recording
from firstshot.common.audio.reading import Audio
from firstshot.common.audio.tracks import Track
from firstshot.common.errors import InputError
from firstshot.common.system import Explanation

FAULT = "fault"
WARNING, ALARM = "warning", "alarm"
DIGITS = 3  # of seconds
LOWEST_SOUND_HZ = 20


class Status(StrEnum):
    NORMAL = "normal"
    ANOMALY = "anomaly"
    LEVEL_CHANGE = "level_change"  # over the threshold, and under it once a flat gain is undone
    NO_SIGNAL = "no_signal"  # silent, far below anything in training, or flagged with a dropout
    CLIPPED = "clipped"  # overdriven where training was not


class Moment(NamedTuple):
    file: Path
    seconds: float  # into that file
    elapsed: float  # of audio, since the watch began
    time: datetime | None = None


class Limits(NamedTuple):
    """The scores above which a window counts towards an alarm, and above which it counts most."""

    far: float
    gross: float


@dataclass(frozen=True, kw_only=True)
class UnloadedTrack(Track):
    """A stretch whose samples are no longer in memory. Those of a file are read again, and a stream's are gone."""

    source: Path

    def read(self, start: int, stop: int, channels: slice) -> np.ndarray:
        if self.source == STREAM:
            raise InputError("The stream's audio was not kept.")
        first = round((self.start_seconds or 0) * self.rate)
        return open_recording(self.source).cut(first + start, first + stop).read_channels(self.rate, channels=channels)


@dataclass(frozen=True)
class Window:
    file: Path  # "-" for a stream
    audio: Audio
    new_seconds: float  # without what it shares with the window before
    earlier_seconds: float = 0  # of all the audio before this file
    time: datetime | None = None  # at its start
    is_evidence: bool = True  # not the part of a window at the end of all input, which may yet go on
    stalled_seconds: float = 0  # it then only stands for that time, in which no audio has come

    @property
    def start_at(self) -> Moment:
        return self._moment(0, 0)

    @property
    def end_at(self) -> Moment:
        return self._moment(self.audio.seconds, self.stalled_seconds)

    @property
    def has_audio(self) -> bool:
        return not self.stalled_seconds and (self.file != STREAM or self.audio.format != "")

    def without_audio(self) -> Self:
        audio = self.audio
        return replace(
            self, audio=unloaded(self.file, audio.native_rate, audio.channels, audio.start_seconds, audio.frames)
        )

    def _moment(self, offset: float, waited: float) -> Moment:
        seconds = self.audio.start_seconds + offset
        time = self.time and self.time + timedelta(seconds=offset + waited)
        return Moment(self.file, round(seconds, DIGITS), round(self.earlier_seconds + seconds, DIGITS), time)


def unloaded(file: Path, rate: int, channels: int, start: float, frames: int) -> Audio:
    track = UnloadedTrack(source=file, rate=rate, frames=frames, channels=channels, format="", start_seconds=start)
    return Audio(track, 0, frames)


@dataclass(frozen=True)
class Finding:
    """One window of a recording."""

    window: Window
    channel: int  # the one that scored highest, or that has no signal or is clipped
    score: float
    flagged: bool
    status: Status
    score_without_gain: float  # with a change of level undone, where that lowers it
    limits: Limits
    gain_db: float | None = None  # that change, if the whole spectrum has moved
    explanation: Explanation | None = None  # for a flagged window, if the system can give one
    is_interrupted: bool = False  # a part of it has no signal, as when the machine stops or starts
    is_repeated: bool = False  # its samples are those of the windows before
    is_resting: bool = False  # far quieter than the machine at its loudest
    microphones: int = 1  # that were judged alone, each with the full chance of a flag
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
    def is_far(self) -> bool:
        return self.score > self.limits.far

    @property
    def has_trouble(self) -> bool:
        """Whether the score says more about the recorder than about the machine."""
        return self.status in (Status.NO_SIGNAL, Status.CLIPPED)


def rank_of(finding: Finding) -> tuple[bool, float]:
    """The highest shows an event best. A stop of the machine, or a change of level, does not make an anomaly worse."""
    return not finding.is_interrupted, finding.score_without_gain if finding.status is Status.ANOMALY else finding.score


@dataclass(frozen=True)
class Event:
    """`start`, `raised` and `end` are seconds from the start of `file`, and run on through the files after it."""

    number: int  # from 1, in the order of raising
    kind: str  # "fault", "level_change", "no_signal" or "clipped"
    level: str  # "warning" or "alarm"
    start_at: Moment  # the estimated onset
    raised_at: Moment  # when there was enough evidence
    end_at: Moment | None  # when it was last heard; None in the news that it is raised
    worst: Finding
    windows: int = 0  # from its start to its end, or to its raising
    affected: int = 0  # those of them that speak for it
    gross: int = 0  # those of these that are gross
    is_cleared: bool = False  # whether enough healthy sound has followed
    is_escalated: bool = False  # whether a graver event has taken its place

    @property
    def is_open(self) -> bool:
        return not (self.is_cleared or self.is_escalated)

    @property
    def severity(self) -> str:
        return "low" if self.level == WARNING else "high" if 2 * self.gross > self.affected else "medium"

    @property
    def time(self) -> datetime | None:
        return self.start_at.time

    @property
    def duration(self) -> float:
        """In seconds: by the time of day where that is known, and else of audio."""
        start, end = self.start_at, self.end_at or self.raised_at
        by_clock = (end.time - start.time).total_seconds() if start.time and end.time else 0
        return round(max(by_clock, end.elapsed - start.elapsed), DIGITS)

    @property
    def gain_db(self) -> float | None:
        return self.worst.gain_db and round(self.worst.gain_db, 1)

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

    def without_audio(self) -> Self:
        return replace(self, worst=replace(self.worst, window=self.worst.window.without_audio(), other_channels=None))

    def _from_start_of_file(self, moment: Moment) -> float:
        return round(self.start + moment.elapsed - self.start_at.elapsed, DIGITS)


def explained(finding: Finding, gain_db: float | None) -> str:
    """What stands out in a window, in words."""
    match finding.status:
        case Status.NORMAL:
            return ""
        case Status.NO_SIGNAL if finding.window.stalled_seconds:
            return "no audio arrives: a stopped recorder, or a broken connection"
        case Status.NO_SIGNAL if finding.is_repeated:
            return "the same samples come again and again: a recorder or a driver that hangs"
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
