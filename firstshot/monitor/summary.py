"""A watch, and what it has found so far, in bounded memory: its verdict, its events, its trend and its counts."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from firstshot.detector import Detector
from firstshot.monitor.evidence import Alarms, OnJoin
from firstshot.monitor.finding import ALARM, FAULT, Event, Finding, Moment, Status
from firstshot.monitor.judge import Judge
from firstshot.monitor.position import Position
from firstshot.monitor.rule import Rule
from firstshot.monitor.scan import Recordings, RecordingScan

MOST_COLUMNS = 720
MOST_EVENTS = 200  # that have ended
NORMAL, UNDECIDED = "normal", "undecided"


class Column(NamedTuple):
    """The scores of consecutive windows."""

    start: Moment
    end: Moment
    lowest: float
    highest: float
    mean: float
    windows: int

    def joined(self, later: "Column") -> "Column":
        windows = self.windows + later.windows
        mean = (self.mean * self.windows + later.mean * later.windows) / windows
        lowest, highest = min(self.lowest, later.lowest), max(self.highest, later.highest)
        return Column(self.start, later.end, lowest, highest, mean, windows)


@dataclass
class Trend:
    columns: list[Column] = field(default_factory=list)
    windows_per_column: int = 1

    @property
    def is_dated(self) -> bool:
        """Whether all columns have a time, in order."""
        times = [each.start.time for each in self.columns if each.start.time]
        return 0 < len(times) == len(self.columns) and all(first <= second for first, second in pairwise(times))

    def add(self, finding: Finding) -> None:
        """The score of a dead microphone would flatten all others."""
        finding = finding.other_channels or finding
        if finding.has_trouble:
            return
        column = Column(finding.window.start_at, finding.window.end_at, finding.score, finding.score, finding.score, 1)
        if self.columns and self.columns[-1].windows < self.windows_per_column:
            column = self.columns.pop().joined(column)
        elif len(self.columns) == MOST_COLUMNS:
            self.columns = list(map(Column.joined, self.columns[::2], self.columns[1::2]))
            self.windows_per_column *= 2
        self.columns.append(column)


@dataclass
class History:
    """All that a watch carries on from window to window."""

    position: Position = field(default_factory=Position)
    alarms: Alarms = field(default_factory=Alarms)
    ended: list[Event] = field(default_factory=list)
    trend: Trend = field(default_factory=Trend)


class Verdict(NamedTuple):
    state: str  # the level of `event`, or "undecided", or "normal"
    event: Event | None  # the gravest that is open, or else the gravest that has ended
    is_over: bool  # whether no event is open


@dataclass
class Summary:
    """The counts are those of this run."""

    scan: RecordingScan
    model: Path = Path()
    history: History = field(default_factory=History)
    kept_audio: Path | None = None
    is_running: bool = True
    seconds: float = 0
    flagged: int = 0
    far_windows: int = 0
    statuses: Counter[Status] = field(default_factory=Counter)
    reported: Counter[tuple[str, str]] = field(default_factory=Counter)  # events, by level and kind

    def __post_init__(self) -> None:
        judge = self.scan.judge
        self.system, self.threshold, self.far = judge.detector.title, judge.calibration.threshold, judge.far
        self.trend, self._rule = self.history.trend, Rule.of(judge)
        self.total_seconds = self.scan.position.elapsed

    def add(self, finding: Finding, on_join: OnJoin | None = None) -> list[Event]:
        """The events that this window ends, and those that it raises, which have no end yet."""
        events = self.history.alarms.add(finding, self._rule, on_join) if finding.window.is_evidence else []
        ended = [each for each in events if each.end_at]
        self.history.ended = [*self.history.ended, *(each.without_audio() for each in ended)][-MOST_EVENTS:]
        self.reported.update((each.level, each.kind) for each in ended)
        if self.scan.is_final(finding):
            self.trend.add(finding)
        if not finding.window.stalled_seconds:
            self.far_windows += finding.is_far
            self.seconds += finding.window.new_seconds
            self.total_seconds = finding.window.end_at.elapsed
            self.flagged += finding.flagged
            self.statuses[finding.status] += 1
        return events

    @property
    def windows(self) -> int:
        return self.statuses.total()

    @property
    def names_channels(self) -> bool:
        return self.scan.names_channels

    @property
    def events(self) -> list[Event]:
        return sorted([*self.history.ended, *self.history.alarms.open], key=lambda each: each.number)

    def counts(self, level: str) -> Counter[str]:
        """By kind: the events of that level that are open, or have ended in this run."""
        ended = Counter({kind: count for (own, kind), count in self.reported.items() if own == level})
        return ended + Counter(each.kind for each in self.history.alarms.open if each.level == level)

    @property
    def is_alarmed(self) -> bool:
        return any(each.level == ALARM for each in self.history.alarms.open)

    @property
    def is_undecided(self) -> bool:
        """Whether most of the audio is far outside, and there has been too little of it for an alarm."""
        return 2 * self.far_windows > self.windows and not self.counts(ALARM)

    @property
    def verdict(self) -> Verdict:
        still_open = self.history.alarms.open
        event = max(
            still_open or self.history.ended,
            key=lambda each: (each.level == ALARM, each.kind == FAULT, each.number),
            default=None,
        )
        return Verdict(UNDECIDED if self.is_undecided else event.level if event else NORMAL, event, not still_open)


def watch(
    model: Detector,
    recordings: Recordings,
    *,
    false_alarm_rate: float | None = None,
    channel: int | None = None,
    device: str = "auto",
) -> Iterator[Event]:
    """Check all files now, and yield each warning and alarm once it has ended.

    An open binary file is a stream. Its events are also yielded when they are raised, with no `end`.
    """
    scan = RecordingScan(Judge(model, false_alarm_rate, channel, device), recordings)
    summary = Summary(scan)

    def events() -> Iterator[Event]:
        for finding in scan.with_stalls():
            yield from (event for event in summary.add(finding) if event.end_at or scan.is_stream)
        yield from summary.history.alarms.open

    return events()
