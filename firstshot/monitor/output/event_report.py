"""One offline page: the score over time, the events, and a picture and two players for each."""

import heapq
import logging
from base64 import b64encode
from pathlib import Path
from typing import NamedTuple

import numpy as np

from firstshot import __version__
from firstshot.common.audio.audio_files import STREAM, name_of, printable
from firstshot.common.audio.clip_media import MAX_SECONDS, ClipMedia, media_of
from firstshot.common.progress_bars import progress
from firstshot.common.storage.files import require_replaceable, write_text
from firstshot.monitor.evidence import rank_of
from firstshot.monitor.finding import FAULT, Event, Finding, Status
from firstshot.monitor.output import text_lines
from firstshot.monitor.output.pictures import MAKER, SideBySide, headline, skipped_if_gone
from firstshot.monitor.output.text_lines import clock
from firstshot.monitor.scan import ScanSummary

COLUMNS = 720
TIME_STEPS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400)
MOST_TIME_TICKS = 5
MARGIN = 0.08  # of the scores' range, above and below

logger = logging.getLogger(__name__)

SIGNATURE = rb'<!doctype html>\n.*<meta name="generator" content="' + MAKER.encode()
MOST_LISTED, MOST_SHOWN = 1000, 30  # events: in words, and with pictures and sound
MOST_LONE = 3  # flagged windows that are shown if there is no event
MOST_MEDIA_BYTES = 16_000_000
SEVERITIES = ("low", "medium", "high")


class Chart(NamedTuple):
    """Places are percentages, from the top left."""

    ranges: str  # SVG paths: from the lowest to the highest score of each column
    means: str
    threshold: float
    score_ticks: list[tuple[float, str]]
    time_ticks: list[tuple[float, str]]
    windows_per_column: int


class Timeline:
    def __init__(self, window: float) -> None:
        self._window = self._column_seconds = window
        self._lowest, self._highest = np.full(COLUMNS, np.inf), np.full(COLUMNS, -np.inf)
        self._sums, self._counts = np.zeros(COLUMNS), np.zeros(COLUMNS)

    def add(self, finding: Finding) -> None:
        """The score of a dead microphone would flatten all others."""
        finding = finding.other_channels or finding
        if finding.has_trouble:
            return
        start, end = (finding.window.earlier_seconds + each for each in (finding.start, finding.end))
        while end > COLUMNS * self._column_seconds:
            self._join_neighbours()
        inset = (end - start) / 100  # so that rounding does not reach into the next column
        columns = slice(int((start + inset) / self._column_seconds), int((end - inset) / self._column_seconds) + 1)
        self._lowest[columns] = np.minimum(self._lowest[columns], finding.score)
        self._highest[columns] = np.maximum(self._highest[columns], finding.score)
        self._sums[columns] += finding.score
        self._counts[columns] += 1

    def chart(self, threshold: float, seconds: float) -> Chart:
        from matplotlib.ticker import MaxNLocator

        low, high = min(self._lowest.min(), threshold), max(self._highest.max(), threshold)
        margin = MARGIN * (high - low) or 1
        bottom, top = low - margin, high + margin

        def height(score: float) -> float:
            return round(float(100 * (top - score) / (top - bottom)), 1)

        ranges, means, width = [], [], 100 * self._column_seconds / seconds
        for column in np.flatnonzero(self._counts).tolist():
            left, right = f"{column * width:.2f}", f"{min((column + 1) * width, 100):.2f}"
            ranges.append(f"M{left} {height(self._lowest[column])}H{right}V{height(self._highest[column])}H{left}Z")
            pen = "L" if column and self._counts[column - 1] else "M"
            means.append(f"{pen}{left} {height(self._sums[column] / self._counts[column])}H{right}")
        scores = [each for each in MaxNLocator(5).tick_values(bottom, top) if bottom <= each <= top]
        score_ticks = [(height(each), f"{each:g}") for each in scores]
        per_column = round(self._column_seconds / self._window)
        return Chart("".join(ranges), "".join(means), height(threshold), score_ticks, _time_ticks(seconds), per_column)

    def _join_neighbours(self) -> None:
        def joined(values: np.ndarray, join: np.ufunc, empty: float) -> np.ndarray:
            return np.append(join(values[::2], values[1::2]), np.full(COLUMNS // 2, empty))

        self._lowest, self._highest = joined(self._lowest, np.fmin, np.inf), joined(self._highest, np.fmax, -np.inf)
        self._sums, self._counts = joined(self._sums, np.add, 0), joined(self._counts, np.add, 0)
        self._column_seconds *= 2


def _time_ticks(seconds: float) -> list[tuple[float, str]]:
    least = seconds / MOST_TIME_TICKS
    step = next((each for each in TIME_STEPS if each >= least), TIME_STEPS[-1] * np.ceil(least / TIME_STEPS[-1]))
    return [(round(100 * float(each) / seconds, 2), clock(each)) for each in np.arange(0, seconds + 1e-3, step)]


class Exhibit(NamedTuple):
    pictures: list[str]  # data addresses: the worst window, the nearest normal clip, and their curves
    worst: ClipMedia
    worst_name: str
    nearest_name: str
    healthy: ClipMedia | None
    healthy_name: str | None  # if it is not the nearest normal clip

    @property
    def size(self) -> int:
        return sum(map(len, self.pictures)) + len(self.worst.sound) + (len(self.healthy.sound) if self.healthy else 0)


class ListedEvent(NamedTuple):
    """An event in words, which hold no audio."""

    number: int
    kind: str
    title: str
    severity: str
    times: str
    details: str
    elapsed: tuple[float, float]  # its start and end


class EventReport:
    def __init__(self, path: Path, summary: ScanSummary) -> None:
        self._path, self._summary = path, summary
        self._timeline = Timeline(summary.scan.judge.profile.window)
        self._entries: dict[int, ListedEvent] = {}
        self._gravest: list[Event] = []
        self._anomalies: list[Finding] = []
        self._healthiest: dict[int, Finding] = {}  # by channel

    def add(self, finding: Finding) -> None:
        self._timeline.add(finding)
        if finding.status is Status.ANOMALY:
            self._anomalies = heapq.nlargest(MOST_LONE, [*self._anomalies, finding], key=rank_of)
        if finding.status is Status.NORMAL:
            known = self._healthiest.setdefault(finding.channel, finding)
            self._healthiest[finding.channel] = min(known, finding, key=lambda each: each.score)

    def add_event(self, event: Event) -> None:
        """Once it has ended."""
        self._gravest = heapq.nlargest(MOST_SHOWN, [*self._gravest, event], key=_gravity)
        if len(self._entries) < MOST_LISTED:
            self._entries[event.number] = self._entry(event)

    def write(self) -> None:
        from jinja2 import Environment, PackageLoader, StrictUndefined

        summary = self._summary
        entries = self._entries | {event.number: self._entry(event) for event in self._gravest}
        environment = Environment(
            loader=PackageLoader("firstshot.monitor.output"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
        )
        page = environment.get_template("events.html").render(
            maker=f"{MAKER} {__version__}",
            subject=_subject(summary),
            summary=summary,
            lines=list(text_lines.summary_lines(summary)),
            notices=[printable(each) for each in (*summary.scan.notices, *summary.scan.unreadable[:MOST_LISTED])],
            chart=self._timeline.chart(summary.threshold, summary.seconds) if summary.windows else None,
            entries=[entries[number] for number in sorted(entries)],
            titles=text_lines.TITLES,
            media=self._media(),
            lone=[] if entries else self._lone(),
            played_seconds=MAX_SECONDS,
        )
        write_text(self._path.resolve(), page)
        logger.info("Wrote the report to %s.", self._path)

    def _entry(self, event: Event) -> ListedEvent:
        title = text_lines.title_of(event, self._summary.names_channels)
        times, details = text_lines.times_of(event), text_lines.details_of(event)
        elapsed = event.start_at.elapsed, (event.end_at or event.raised_at).elapsed
        return ListedEvent(event.number, event.kind, title, event.severity, times, details, elapsed)

    def _media(self) -> dict[int, Exhibit]:
        """By the event's number: for the gravest, as far as there is room."""
        media: dict[int, Exhibit] = {}
        room = MOST_MEDIA_BYTES
        for event in progress("Drawing the report", self._gravest, len(self._gravest)):
            with skipped_if_gone():
                exhibit = self._exhibit(event.worst)
                room -= exhibit.size
                if room < 0:
                    break
                media[event.number] = exhibit
        return media

    def _lone(self) -> list[tuple[str, Exhibit]]:
        shown = []
        for finding in self._anomalies:
            with skipped_if_gone():
                shown.append((headline(finding, self._summary.names_channels), self._exhibit(finding)))
        return shown

    def _exhibit(self, worst: Finding) -> Exhibit:
        profile = self._summary.scan.judge.profile
        comparison = SideBySide.of(worst, profile)
        healthy, healthy_name = profile.training_audio(comparison.nearest, worst.channel), None
        if healthy is None and (stand_in := self._healthiest.get(worst.channel)):
            healthy, healthy_name = stand_in.audio, _place(stand_in)
        return Exhibit(
            [f"data:image/webp;base64,{b64encode(each).decode()}" for each in comparison.panels()],
            media_of(worst.audio),
            _place(worst),
            printable(profile.names[comparison.nearest]),
            media_of(healthy) if healthy else None,
            healthy_name,
        )


def require_report_place(path: Path) -> None:
    require_replaceable(path, SIGNATURE, "--report")


def _gravity(event: Event) -> tuple[bool, int, int]:
    return event.kind == FAULT, SEVERITIES.index(event.severity), event.affected


def _place(finding: Finding) -> str:
    return f"{name_of(finding.file)} at {text_lines.clock(finding.start)}"


def _subject(summary: ScanSummary) -> str:
    first, *others = summary.scan.files or [STREAM]
    return f"{name_of(first)} and {len(others):,} more" if others else name_of(first)
