"""One run of `firstshot detect`: it feeds the findings to the alarms and to every output, as they come."""

import os
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

from firstshot.common.audio.clip import window_count
from firstshot.common.errors import UsageError
from firstshot.common.storage.files import require_writable
from firstshot.monitor.finding import ALARM, Event, Finding
from firstshot.monitor.output import records, text_lines
from firstshot.monitor.output.event_report import EventReport, require_report_place
from firstshot.monitor.output.pictures import Gallery
from firstshot.monitor.output.records import STANDARD_OUTPUT, WindowTable, require_table_place, table_file
from firstshot.monitor.rule import FEWEST_WINDOWS
from firstshot.monitor.scan import with_progress
from firstshot.monitor.summary import Summary

MOST_SEPARATE_CLIPS = 20
UNREADABLE, RAISED, UNDECIDED, INTERRUPTED, PIPE_CLOSED = 1, 3, 4, 130, 141  # exit statuses


class Terminal:
    def __init__(self, file: TextIO) -> None:
        self._file = file
        self.is_closed = False

    def print(self, line: str) -> None:
        self.write(f"{line}\n")

    def write(self, text: str) -> None:
        try:
            if self._file.isatty():
                tqdm.write(text, self._file, end="")  # above any progress bar
            else:
                self._file.write(text)
            self._file.flush()
        except BrokenPipeError:
            self.is_closed = True
            # Python flushes again when it exits, and would complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._file.fileno())


@dataclass(frozen=True)
class Outputs:
    csv: Path | None = None
    pictures: Path | None = None
    report: Path | None = None
    as_json: bool = False
    fails_on: tuple[str, ...] = ()  # levels

    def require_places(self) -> None:
        """Before any work."""
        if self.as_json and self.csv in STANDARD_OUTPUT:
            raise UsageError("--json and --csv cannot both go to the standard output. Give --csv a file.")
        places = [each.absolute() for each in (self.csv, self.pictures, self.report) if each]
        if len(set(places)) < len(places):
            raise UsageError("Give --csv, --pictures and --report a place each.")
        if self.csv:
            require_table_place(self.csv)
        if self.report:
            require_report_place(self.report)
        if self.pictures:
            require_writable(self.pictures, "--pictures")

    @property
    def outlast_the_reader(self) -> bool:
        """Whether there is still something to do once nobody reads the standard output."""
        has_table = self.csv is not None and self.csv not in STANDARD_OUTPUT
        return has_table or bool(self.pictures or self.report or self.fails_on)


class Detection:
    def __init__(self, summary: Summary, outputs: Outputs) -> None:
        self._summary, self._scan, self._outputs = summary, summary.scan, outputs
        self._profile = self._scan.judge.profile
        self._alarms = summary.history.alarms
        self._stdout = Terminal(sys.stdout)
        self._lines = Terminal(sys.stderr) if outputs.csv in STANDARD_OUTPUT else self._stdout
        self._writers: list[Gallery | EventReport] = [Gallery(outputs.pictures, summary)] if outputs.pictures else []
        self._writers += [EventReport(outputs.report, summary)] if outputs.report else []
        counts = [window_count(audio, self._profile.window) for audio in self._scan.files.values()]
        self._gives_verdicts = 0 < len(counts) <= MOST_SEPARATE_CLIPS and max(counts) < FEWEST_WINDOWS

    def run(self) -> int:
        """Return the exit status. Ctrl-C is how a live stream ends, so all that was heard is still written."""
        with ExitStack() as stack:
            table = self._table(stack)
            try:
                stopped_by = self._follow(table)
            except KeyboardInterrupt:
                if not self._scan.is_stream:
                    raise
                stopped_by = INTERRUPTED
        if stopped_by != PIPE_CLOSED or self._outputs.outlast_the_reader:
            self._finish()
        if any(map(self._summary.counts, self._outputs.fails_on)):
            return RAISED
        if self._outputs.fails_on and self._summary.is_undecided:
            return UNDECIDED
        return stopped_by or (UNREADABLE if self._scan.unreadable else 0)

    def _table(self, stack: ExitStack) -> WindowTable | None:
        if (path := self._outputs.csv) is None:
            return None
        file = self._stdout if path in STANDARD_OUTPUT else stack.enter_context(table_file(path, self._scan.is_stream))
        return WindowTable(file, self._profile.names, self._summary.names_channels)

    def _follow(self, table: WindowTable | None) -> int:
        """Return 0 once all audio has been heard."""
        if self._gives_verdicts and not self._outputs.as_json:
            self._lines.print(text_lines.HEADING)
        for finding in with_progress(self._scan):
            events = self._summary.add(finding)
            self._add(finding, table)
            for event in events:
                self._add_event(event)
            if self._stdout.is_closed and (self._scan.is_stream or not self._outputs.outlast_the_reader):
                return PIPE_CLOSED
        return 0

    def _add(self, finding: Finding, table: WindowTable | None) -> None:
        for writer in self._writers:
            writer.add(finding)
        if table:
            table.add(finding, any(each.level == ALARM for each in self._alarms.open))
        if self._gives_verdicts and self._outputs.as_json:
            self._lines.print(records.verdict_json(finding, self._profile.names))
        elif self._gives_verdicts:
            self._lines.print(text_lines.verdict(finding, self._summary.names_channels))

    def _add_event(self, event: Event) -> None:
        if event.end_at:
            for writer in self._writers:
                writer.add_event(event)
        elif not self._scan.is_stream:
            return
        if self._outputs.as_json:
            self._lines.print(records.event_json(event, self._profile.names))
        else:
            self._lines.print(text_lines.event_line(event, self._summary.names_channels))

    def _finish(self) -> None:
        self._summary.is_running = False
        for event in self._alarms.open:
            self._add_event(event)
        if self._outputs.as_json:
            self._lines.print(records.summary_json(self._summary))
        else:
            self._lines.print("\n".join(text_lines.summary_lines(self._summary)))
        for writer in self._writers:
            writer.write()
