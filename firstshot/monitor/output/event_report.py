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
from firstshot.monitor.finding import FAULT, Event, Finding, Status, rank_of
from firstshot.monitor.output import text_lines
from firstshot.monitor.output.pictures import MAKER, SideBySide, headline, skipped_if_gone
from firstshot.monitor.output.text_lines import clock
from firstshot.monitor.summary import Summary, Trend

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


def chart_of(trend: Trend, threshold: float, seconds: float) -> Chart:
    from matplotlib.ticker import MaxNLocator

    low = min([threshold, *(each.lowest for each in trend.columns)])
    high = max([threshold, *(each.highest for each in trend.columns)])
    margin = MARGIN * (high - low) or 1
    bottom, top = low - margin, high + margin

    def height(score: float) -> float:
        return round(float(100 * (top - score) / (top - bottom)), 1)

    ranges, means, reached = [], [], -1.0
    for column in trend.columns:
        left, right = (f"{100 * each.elapsed / seconds:.2f}" for each in (column.start, column.end))
        ranges.append(f"M{left} {height(column.lowest)}H{right}V{height(column.highest)}H{left}Z")
        means.append(f"{'L' if column.start.elapsed <= reached else 'M'}{left} {height(column.mean)}H{right}")
        reached = column.end.elapsed
    ticks = [(height(each), f"{each:g}") for each in MaxNLocator(5).tick_values(bottom, top) if bottom <= each <= top]
    return Chart(
        "".join(ranges), "".join(means), height(threshold), ticks, _time_ticks(seconds), trend.windows_per_column
    )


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
    def __init__(self, path: Path, summary: Summary) -> None:
        self._path, self._summary = path, summary
        self._entries: dict[int, ListedEvent] = {}
        self._gravest: list[Event] = []
        self._anomalies: list[Finding] = []
        self._healthiest: dict[int, Finding] = {}  # by channel

    def add(self, finding: Finding) -> None:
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
            counts=summary.counts("alarm") + summary.counts("warning"),
            lines=list(text_lines.summary_lines(summary)),
            notices=[printable(each) for each in (*summary.scan.notices, *summary.scan.unreadable[:MOST_LISTED])],
            chart=chart_of(summary.trend, summary.threshold, summary.total_seconds) if summary.windows else None,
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


def _subject(summary: Summary) -> str:
    first, *others = summary.scan.files or [STREAM]
    return f"{name_of(first)} and {len(others):,} more" if others else name_of(first)
