"""Verdicts, events and summaries for programs: one object a line, told apart by `kind`."""

import json
from collections.abc import Sequence

from firstshot.monitor.checking import Check
from firstshot.monitor.event import DIGITS, Event, explained, hertz
from firstshot.monitor.finding import Finding, Status
from firstshot.monitor.scan_summary import ScanSummary

Fields = dict[str, object]


def event_json(event: Event, normal_names: Sequence[str]) -> str:
    end_at = event.end_at
    fields = {
        "kind": event.kind,
        "number": event.number,
        "file": str(event.file),
        "start": event.start,
        "raised": event.raised,
        "end": event.end,
        "raised_file": str(event.raised_at.file),
        "raised_in_file": event.raised_at.seconds,
        "end_file": str(end_at.file) if end_at else None,
        "end_in_file": end_at.seconds if end_at else None,
        "cleared": event.is_cleared,
        "severity": event.severity,
        "channel": event.channel,
        "windows": event.windows,
        "affected": event.affected,
        "gain_db": event.gain_db,
        "explanation": event.explanation,
        "worst": _window(event.worst, normal_names),
    }
    return json.dumps(fields)


def verdict_json(finding: Finding, normal_names: Sequence[str]) -> str:
    return json.dumps({"kind": "window"} | _window(finding, normal_names))


def summary_json(summary: ScanSummary) -> str:
    fields = {
        "kind": "summary",
        "system": summary.system,
        "seconds": round(summary.seconds, DIGITS),
        "windows": summary.windows,
        "flagged": summary.flagged,
        "threshold": summary.threshold,
        "statuses": {status: summary.statuses[status] for status in Status},
        "alarms": summary.alarms.total(),
        "pending": summary.pending,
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
