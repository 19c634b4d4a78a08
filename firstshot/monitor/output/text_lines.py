"""Verdicts, events and summaries, in words."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from firstshot.common.audio.audio_files import STREAM, name_of, printable
from firstshot.monitor.checking import Check
from firstshot.monitor.finding import ALARM, FAULT, WARNING, Event, Finding, Moment, Status, explained
from firstshot.monitor.judge import Judge
from firstshot.monitor.output.kept_audio import folder_name
from firstshot.monitor.rule import Rule
from firstshot.monitor.summary import Summary

ENOUGH_WINDOWS = 60  # that set a threshold. Fewer may well have missed a way of running.
HEADING = f"{'Score':>7}  {'Status':12}  {'Time':15}  File, and what stands out"
TITLES = {FAULT: "Fault", "level_change": "Level change", "no_signal": "No signal", "clipped": "Clipped"}


def clock(seconds: float) -> str:
    """In whole seconds.

    >>> clock(3725.4)
    '1:02:05'
    """
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{rest:02d}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def threshold_lines(judge: Judge) -> Iterator[str]:
    """What `fit` says of its threshold."""
    threshold, rate = judge.calibration.threshold, judge.false_alarm_rate
    yield (
        f"Scores above {threshold:.3g} will be flagged, as {100 * rate:g}% of the training windows would be. "
        f"Alarms build on scores above {judge.far:.3g}."
    )
    if (known := max(round(np.isfinite(judge.healthy_scores).sum() / Rule.of(judge).as_one), 1)) < ENOUGH_WINDOWS:
        few = counted(known, "independent window")
        yield f"Only {few} set that threshold, which makes it unsure. Add recordings until there are {ENOUGH_WINDOWS}."


def verdict(finding: Finding, names_channels: bool) -> str:
    status = finding.status if finding.status is Status.NORMAL else finding.status.upper()
    why = explained(finding, finding.gain_db)
    if why and names_channels:
        why = f"channel {finding.channel}: {why}"
    times = f"{clock(finding.start)}-{clock(finding.end)}"
    return f"{finding.score:7.2f}  {status:12}  {times:15}  {name_of(finding.file)}" + (f"  ({why})" if why else "")


def title_of(event: Event, names_channels: bool) -> str:
    title = "Changed sound" if (event.kind, event.level) == (FAULT, WARNING) else TITLES[event.kind]
    return title + (f" on channel {event.channel}" if names_channels else "")


def times_of(event: Event) -> str:
    """A file is named where it is not the one before."""
    start = clock(event.start) if event.file == STREAM else f"{clock(event.start)} in {name_of(event.file)}"
    start = f"{event.time:%Y-%m-%d %H:%M:%S} ({start})" if event.time else start
    times = f"From {start}, raised at {_after(event.start_at, event.raised_at)}"
    if event.worst.window.stalled_seconds:  # the audio's clock stands still
        return f"From {start}, for {clock(event.duration)}" + (" so far" if event.is_open else "")
    if event.end_at is None:
        return times
    end = _after(event.raised_at, event.end_at)
    if event.is_escalated:
        return f"{times}, last heard at {end} and then an alarm"
    return f"{times}, ended at {end}" if event.is_cleared else f"{times}, last heard at {end} and not cleared"


def details_of(event: Event) -> str:
    if event.worst.window.stalled_seconds:
        return event.explanation.capitalize()
    return f"{event.affected:,} of {event.windows:,} windows: {event.explanation}"


def event_line(event: Event, summary: Summary) -> str:
    is_live = summary.scan.is_stream  # it has then been printed before
    word = "CLEARED" if is_live and event.is_cleared else "ENDED" if is_live and event.is_escalated else event.level
    title = f"{word.upper()} {event.number}: {title_of(event, summary.names_channels)}, {event.severity} severity"
    line = f"{title}. {times_of(event)}. {details_of(event)}"
    return f"{line}. {words}" if word == ALARM and (words := advice(event, summary)) else line


def advice(event: Event, summary: Summary) -> str:
    """The two commands that find the audio of a false alarm, and add it to the model."""
    if event.worst.has_trouble:
        return ""

    def command(name: str, audio: object, *options: object) -> str:
        place = f"./{audio}" if str(audio).startswith("-") and audio != STREAM else audio
        return f"`{printable(shlex.join(map(str, ['firstshot', name, place, '--model', summary.model, *options])))}`"

    if summary.kept_audio:
        folder = summary.kept_audio / folder_name(event)
        first = f"hear it with {command('detect', folder, '--report', 'event.html')}"
    elif STREAM in (event.file, last := (event.end_at or event.raised_at).file):
        folder, first = Path("kept"), f"keep such audio with {command('detect', STREAM, '--keep-audio', 'kept')}"
    else:
        files = os.path.relpath(os.path.commonpath([event.file.absolute(), last.absolute()]))
        folder = Path("kept", folder_name(event))
        first = f"cut it out with {command('detect', files, '--keep-audio', 'kept')}"
    return f"If the machine is healthy, {first}, and add it with {command('fit', folder, '--add')}."


def summary_lines(summary: Summary) -> Iterator[str]:
    if summary.scan.is_continued and not summary.windows:
        yield f"No new audio, after {clock(summary.total_seconds)} in earlier runs."
    yield (
        f"{summary.system} flagged {summary.flagged:,} of {summary.windows:,} windows "
        f"({summary.flagged / max(summary.windows, 1):.0%}), at scores above {summary.threshold:.3g}."
    )
    if summary.statuses.keys() - {Status.NORMAL, Status.ANOMALY}:
        yield f"By status: {', '.join(f'{count:,} {status}' for status, count in summary.statuses.most_common())}."
    heard, alarms, warnings = f"{clock(summary.seconds)} of audio", summary.counts(ALARM), summary.counts(WARNING)
    and_warnings = f" {counted(warnings.total(), WARNING)} that the sound has changed." if warnings else ""
    if alarms:
        kinds = ", ".join(f"{count:,} {TITLES[kind].lower()}" for kind, count in alarms.items())
        yield f"{counted(alarms.total(), ALARM)} in {heard}: {kinds}.{and_warnings}"
    elif summary.is_undecided:
        yield f"UNDECIDED: most of the {heard} is far from normal, but it is too little for an alarm.{and_warnings}"
    else:
        yield f"No alarm in {heard}.{and_warnings}"
    for kind, evidence in summary.history.alarms.pending.items():
        yield (
            f"When the audio ended, there was {evidence:.0%} of the evidence for an alarm: {TITLES[kind].lower()}. "
            + ("The next run goes on from there." if summary.scan.is_continued else "--state would carry it on.")
        )
    if summary.scan.unreadable:
        yield f"{counted(len(summary.scan.unreadable), 'recording')} could not be scored in full."


def check_lines(check: Check, own_rate: float, names_channels: bool) -> Iterator[str]:
    yield (
        f"AUC {100 * check.auc:.1f}% on {check.healthy_windows:,} healthy and {check.faulty_windows:,} faulty windows "
        f"(chance is 50%). Up to 10% false alarms, the partial AUC is {100 * check.partial_auc:.1f}%."
    )
    yield "\n--false-alarm-rate  Threshold  Healthy flagged  Faulty flagged"
    for row in check.thresholds:
        rates = f"{row.false_alarm_rate:15.1%}  {row.hit_rate:14.1%}"
        yield f"{row.nominal_rate:18g}  {row.score:9.3g}  {rates}" + (
            "  (the model's)" * (row.nominal_rate == own_rate)
        )
    for title, mistakes in {"false alarms": check.false_alarms, "misses": check.misses}.items():
        yield f"\nThe worst {title}:\n{HEADING}" if mistakes else f"\nNo {title}."
        yield from (verdict(each, names_channels) for each in mistakes)


def _after(earlier: Moment, moment: Moment) -> str:
    return clock(moment.seconds) + ("" if moment.file == earlier.file else f" in {name_of(moment.file)}")
