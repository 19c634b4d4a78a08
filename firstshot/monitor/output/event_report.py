"""One offline page: the verdict, the events, the score over time, and pictures and sound for the gravest events."""

import heapq
import logging
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from firstshot import __version__
from firstshot.common.audio.audio_files import STREAM, name_of, printable
from firstshot.common.audio.clip_media import MAX_SECONDS, ClipMedia, media_of
from firstshot.common.errors import InputError
from firstshot.common.storage.files import require_replaceable, write_text
from firstshot.monitor.finding import ALARM, FAULT, Event, Finding, Moment, Status, rank_of
from firstshot.monitor.output import text_lines
from firstshot.monitor.output.pictures import MAKER, SideBySide, in_plain_words
from firstshot.monitor.output.trend_chart import Chart, Clock, dated, length
from firstshot.monitor.scan import RecordingScan
from firstshot.monitor.summary import Summary

logger = logging.getLogger(__name__)

SIGNATURE = rb'<!doctype html>\n.*<meta name="generator" content="' + MAKER.encode()
MOST_SHOWN = 8  # events in the short list. Each has pictures and sound, of up to about 200 kB.
MOST_NOTICES = 200
SEVERITIES = ("low", "medium", "high")


class Exhibit(NamedTuple):
    start_at: Moment
    pictures: list[str]  # data addresses: the window, the nearest normal clip, and their curves
    worst: ClipMedia
    nearest_name: str
    healthy: ClipMedia | None
    healthy_at: Moment | None  # if it is not the nearest normal clip


class EventReport:
    """A live run writes it again and again, and each window is drawn only once."""

    def __init__(self, path: Path, summary: Summary) -> None:
        from jinja2 import Environment, PackageLoader, StrictUndefined  # slow to import

        loader = PackageLoader("firstshot.monitor.output")
        templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
        templates.globals.update(maker=f"{MAKER} {__version__}", words=text_lines, played_seconds=MAX_SECONDS)
        templates.filters.update(dated=dated, lasting=length, place=_place, plain=in_plain_words, printable=printable)
        self._path, self._summary, self._template = path, summary, templates.get_template("events.html")
        folders = {file.parent for file in summary.scan.files}
        self._folder = folders.pop() if len(folders) == 1 else None  # which the page then names only once
        self._gravest: list[Event] = []  # of those that have ended, with their audio
        self._worst: Finding | None = None
        self._healthiest: dict[int, Finding] = {}  # by channel
        self._drawn: dict[tuple[Moment, int], Exhibit | None] = {}

    def add(self, finding: Finding) -> None:
        if finding.status is Status.ANOMALY:
            self._worst = max(self._worst or finding, finding, key=rank_of)
        if finding.status is Status.NORMAL:
            known = self._healthiest.setdefault(finding.channel, finding)
            self._healthiest[finding.channel] = min(known, finding, key=lambda each: each.score)

    def add_event(self, event: Event) -> None:
        """Once it has ended."""
        self._gravest = heapq.nlargest(MOST_SHOWN, [*self._gravest, event], key=_gravity)

    def write(self) -> None:
        summary = self._summary
        by_number = {event.number: event for event in (*summary.events, *self._gravest)}
        events = sorted(by_number.values(), key=_gravity, reverse=True)
        windows = {event.number: event.worst for event in events[:MOST_SHOWN]}
        is_in_doubt = summary.is_undecided or bool(summary.history.alarms.pending)
        if self._worst and is_in_doubt and not events:
            windows[0] = self._worst
        clock = Clock(summary, events)
        notices = [*summary.scan.unreadable, *summary.scan.notices]
        page = self._template.render(
            summary=summary,
            subject=_subject(summary.scan, self._folder),
            folder=self._folder,
            now=datetime.now().astimezone(),
            is_in_doubt=is_in_doubt,
            events=events,
            most_shown=MOST_SHOWN,
            windows=windows,
            exhibits=self._exhibits(windows),
            clock=clock,
            chart=Chart(summary, clock) if summary.trend.columns else None,
            notices=[printable(each) for each in notices[:MOST_NOTICES]],
            notice_count=len(notices),
        )
        write_text(self._path.resolve(), page)
        if not summary.is_running:
            logger.info("Wrote the report to %s.", self._path)

    def _exhibits(self, windows: Mapping[int, Finding]) -> dict[int, Exhibit]:
        places = {number: (each.window.start_at, each.channel) for number, each in windows.items()}
        self._drawn = {
            place: self._drawn[place] if place in self._drawn else self._exhibit(windows[number])
            for number, place in places.items()
        }
        return {number: exhibit for number, place in places.items() if (exhibit := self._drawn[place])}

    def _exhibit(self, worst: Finding) -> Exhibit | None:
        if not worst.window.has_audio:
            return None
        profile = self._summary.scan.judge.profile
        with suppress(InputError):  # a recorder may have removed the file since it was scored
            comparison = SideBySide.of(worst, profile)
            healthy, healthy_at = profile.training_audio(comparison.nearest, worst.channel), None
            if healthy is None and (stand_in := self._healthiest.get(worst.channel)):
                healthy, healthy_at = stand_in.audio, stand_in.window.start_at
            return Exhibit(
                worst.window.start_at,
                [f"data:image/webp;base64,{b64encode(each).decode()}" for each in comparison.panels()],
                media_of(worst.audio),
                printable(profile.names[comparison.nearest]),
                media_of(healthy) if healthy else None,
                healthy_at,
            )
        return None


def require_report_place(path: Path) -> None:
    require_replaceable(path, SIGNATURE, "--report")


def _gravity(event: Event) -> tuple[bool, bool, bool, int, int]:
    """What is still going on comes first, and of equally grave events the latest."""
    return event.is_open, event.level == ALARM, event.kind == FAULT, SEVERITIES.index(event.severity), event.number


def _place(moment: Moment, folder: Path | None) -> str:
    file = Path(moment.file.name) if moment.file.parent == folder else moment.file
    return "" if moment.file == STREAM else f"{name_of(file)}, second {moment.seconds:.0f}"


def _subject(scan: RecordingScan, folder: Path | None) -> str:
    if not scan.files:
        return name_of(STREAM) if scan.is_stream else "No new recording"
    first, *others = scan.files
    if others and folder:
        return f"{len(scan.files):,} recordings in {name_of(folder)}"
    return f"{name_of(first)} and {len(others):,} more" if others else name_of(first)
