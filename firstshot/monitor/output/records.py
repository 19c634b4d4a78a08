"""Output for programs: one JSON object a line, told apart by `kind`, and a CSV file with a row for every window."""

import csv
import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Protocol

from firstshot.common.storage.files import atomic, require_replaceable
from firstshot.monitor.checking import Check
from firstshot.monitor.finding import ALARM, DIGITS, WARNING, Event, Finding, Status, explained, hertz
from firstshot.monitor.summary import NORMAL, Summary

Fields = dict[str, object]

FIRST_COLUMNS = ("file", "score", "decision", "start", "end", "view", "low_hz", "high_hz", "nearest_normal")
COLUMNS = (*FIRST_COLUMNS, "status", "alarm")
SIGNATURE = ",".join(FIRST_COLUMNS).encode() + rb"(?:,status,alarm(?:,channel)?(?:,time)?)?\r?\n"
STANDARD_OUTPUT = (Path("-"), Path("/dev/stdout"), Path("/dev/fd/1"), Path("/proc/self/fd/1"))
DESCRIPTOR_FOLDERS = (Path("/dev"), Path("/dev/fd"))


def event_json(event: Event, normal_names: Sequence[str], advice: str) -> str:
    end_at = event.end_at
    fields = {
        "kind": event.kind,
        "level": event.level,
        "number": event.number,
        "time": _iso(event.time),
        "elapsed": event.start_at.elapsed,
        "duration": event.duration,
        "file": str(event.file),
        "start": event.start,
        "raised": event.raised,
        "end": event.end,
        "raised_file": str(event.raised_at.file),
        "raised_in_file": event.raised_at.seconds,
        "end_file": str(end_at.file) if end_at else None,
        "end_in_file": end_at.seconds if end_at else None,
        "cleared": event.is_cleared,
        "escalated": event.is_escalated,
        "severity": event.severity,
        "channel": event.channel,
        "windows": event.windows,
        "affected": event.affected,
        "gain_db": event.gain_db,
        "explanation": event.explanation,
        "advice": advice,
        "worst": _window(event.worst, normal_names),
    }
    return json.dumps(fields)


def verdict_json(finding: Finding, normal_names: Sequence[str]) -> str:
    return json.dumps({"kind": "window"} | _window(finding, normal_names))


def summary_json(summary: Summary) -> str:
    fields = {
        "kind": "summary",
        "state": NORMAL if summary.verdict.is_over and not summary.is_undecided else summary.verdict.state,
        "system": summary.system,
        "seconds": round(summary.seconds, DIGITS),
        "windows": summary.windows,
        "flagged": summary.flagged,
        "threshold": summary.threshold,
        "statuses": {status: summary.statuses[status] for status in Status},
        "alarms": summary.counts(ALARM).total(),
        "warnings": summary.counts(WARNING).total(),
        "pending": summary.history.alarms.pending,
        "notices": summary.scan.notices,
        "unreadable": summary.scan.unreadable,
    }
    return json.dumps(fields)


def check_json(check: Check, normal_names: Sequence[str]) -> str:
    fields = vars(check) | {
        "thresholds": [each._asdict() for each in check.thresholds],
        "false_alarms": [_window(each, normal_names) for each in check.false_alarms],
        "misses": [_window(each, normal_names) for each in check.misses],
    }
    return json.dumps(fields)


def _window(finding: Finding, normal_names: Sequence[str]) -> Fields:
    fields: Fields = {
        "file": str(finding.file),
        "start": round(finding.start, DIGITS),
        "end": round(finding.end, DIGITS),
        "channel": finding.channel,
        "score": finding.score,
        "decision": int(finding.flagged),
        "status": finding.status,
        "gain_db": finding.gain_db and round(finding.gain_db, 1),
        "explanation": explained(finding, finding.gain_db),
    }
    if why := finding.explanation:
        fields |= {"view": why.view, "low_hz": hertz(why.low_hz), "high_hz": hertz(why.high_hz)}
        fields |= {"change_db": round(float(why.change_db), 1), "nearest_normal": normal_names[why.nearest]}
    return fields


def _iso(time: datetime | None) -> str | None:
    return time.isoformat(timespec="seconds") if time else None


class Writable(Protocol):
    def write(self, text: str, /) -> object: ...


class WindowTable:
    def __init__(self, file: Writable, normal_names: Sequence[str], columns: list[str], is_new: bool = True) -> None:
        self._rows = csv.DictWriter(file, columns, extrasaction="ignore", lineterminator="\n")
        self._normal_names = normal_names
        if is_new:
            self._rows.writeheader()

    def add(self, finding: Finding, is_alarmed: bool) -> None:
        row = _window(finding, self._normal_names) | {"alarm": int(is_alarmed), "time": _iso(finding.window.time)}
        row |= {key: _as_text(str(row[key])) for key in ("file", "nearest_normal") if key in row}
        self._rows.writerow(row | {"start": f"{finding.start:.3f}", "end": f"{finding.end:.3f}"})


def columns_in(path: Path) -> list[str]:
    """Of the table that is there, if any."""
    if _is_device(path) or not path.exists():
        return []
    with path.open(encoding="utf-8", errors="replace") as file:
        return next(csv.reader(file), [])


def require_table_place(path: Path) -> None:
    if path not in STANDARD_OUTPUT and not _is_device(path):
        require_replaceable(path, SIGNATURE, "--csv")


@contextmanager
def table_file(path: Path, goes_on: bool) -> Iterator[Writable]:
    """An earlier table stays until the new one is whole. That of a watch that goes on grows in place."""
    with ExitStack() as stack:
        if not _is_device(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path = path if goes_on else stack.enter_context(atomic(path.resolve()))
        yield stack.enter_context(path.open("a", 1, encoding="utf-8", errors="backslashreplace", newline=""))


def _is_device(path: Path) -> bool:
    """Such as a named pipe or /dev/stderr, which is written to and must not be replaced."""
    return path.exists() and not path.is_dir() and (not path.is_file() or path.parent in DESCRIPTOR_FOLDERS)


def _as_text(path: str) -> str:
    """The same path, in a form that no spreadsheet takes for a formula."""
    return f"./{path}" if path != "-" and path.startswith(("=", "+", "-", "@", "\t", "\r")) else path
