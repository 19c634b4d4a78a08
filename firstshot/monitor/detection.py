"""One run of `firstshot detect`: it feeds the findings to the alarms and to every output, as they come."""

import os
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

from firstshot.common.audio.clip import window_count
from firstshot.common.errors import UsageError
from firstshot.common.storage.files import require_writable
from firstshot.monitor.finding import Event, Finding
from firstshot.monitor.output import records, text_lines
from firstshot.monitor.output.event_report import EventReport, require_report_place
from firstshot.monitor.output.kept_audio import KeptAudio
from firstshot.monitor.output.pictures import Gallery
from firstshot.monitor.output.records import STANDARD_OUTPUT, WindowTable, require_table_place, table_file
from firstshot.monitor.rule import FEWEST_WINDOWS
from firstshot.monitor.state_file import save_history
from firstshot.monitor.summary import Summary

MOST_SEPARATE_CLIPS = 20
SAVED_EVERY_SECONDS = 60  # while nothing happens, which spares a small computer's memory card
UNREADABLE, RAISED, UNDECIDED, INTERRUPTED, PIPE_CLOSED = 1, 3, 4, 130, 141  # exit statuses


class Terminal:
    def __init__(self, file: TextIO) -> None:
        self._file = file
        self.is_closed = False

    def print(self, line: str) -> None:
        self.write(f"{line}\n")

    def write(self, text: str) -> None:
        try:
            tqdm.write(text, self._file, end="")  # above any progress bar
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
    state: Path | None = None
    kept_audio: Path | None = None
    as_json: bool = False
    fails_on: tuple[str, ...] = ()  # levels

    def require_places(self, recordings: list[Path]) -> None:
        """Before any work."""
        if self.as_json and self.csv in STANDARD_OUTPUT:
            raise UsageError("--json and --csv cannot both go to the standard output. Give --csv a file.")
        given = self.csv, self.pictures, self.report, self.state, self.kept_audio
        places = [each.absolute() for each in given if each]
        if len(set(places)) < len(places):
            raise UsageError("Give --csv, --pictures, --report, --state and --keep-audio a place each.")
        if self.csv:
            require_table_place(self.csv)
        if self.report:
            require_report_place(self.report)
        if self.pictures:
            require_writable(self.pictures, "--pictures")
        if self.kept_audio:
            require_writable(self.kept_audio, "--keep-audio")
            if any(self.kept_audio.resolve().is_relative_to(each.resolve()) for each in recordings):
                raise UsageError("Give --keep-audio a folder outside the recordings, or its audio is heard again.")

    @property
    def outlast_the_reader(self) -> bool:
        """Whether there is still something to do once nobody reads the standard output."""
        has_table = self.csv is not None and self.csv not in STANDARD_OUTPUT
        return has_table or bool(self.pictures or self.report or self.state or self.kept_audio or self.fails_on)


class Detection:
    def __init__(self, summary: Summary, outputs: Outputs) -> None:
        self._summary, self._scan, self._outputs = summary, summary.scan, outputs
        self._profile = self._scan.judge.profile
        self._stdout = Terminal(sys.stdout)
        self._lines = Terminal(sys.stderr) if outputs.csv in STANDARD_OUTPUT else self._stdout
        self._report = EventReport(outputs.report, summary) if outputs.report else None
        gallery = Gallery(outputs.pictures, summary) if outputs.pictures else None
        self._writers = [each for each in (gallery, self._report) if each]
        self._keep = KeptAudio(outputs.kept_audio).add if outputs.kept_audio else None
        self._saved_at = time.monotonic()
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
        if self._outputs.fails_on and self._summary.is_undecided and not self._outputs.state:
            return UNDECIDED
        return stopped_by or (UNREADABLE if self._scan.unreadable else 0)

    def _table(self, stack: ExitStack) -> WindowTable | None:
        if (path := self._outputs.csv) is None:
            return None
        goes_on, columns = self._scan.is_stream or self._scan.is_continued, list(records.COLUMNS)
        columns += ["channel"] * (self._scan.names_channels or (goes_on and self._scan.judge.hears_all))
        columns += ["time"] * goes_on
        if path in STANDARD_OUTPUT:
            return WindowTable(self._stdout, self._profile.names, columns)
        earlier = records.columns_in(path) if goes_on else []
        file = stack.enter_context(table_file(path, goes_on))
        return WindowTable(file, self._profile.names, earlier or columns, is_new=not earlier)

    def _follow(self, table: WindowTable | None) -> int:
        """Return 0 once all audio has been heard."""
        if self._gives_verdicts and not self._outputs.as_json:
            self._lines.print(text_lines.HEADING)
        if self._report and self._scan.is_stream:
            self._report.write()
        for finding in self._scan.with_progress():
            events = self._summary.add(finding, self._keep)
            if not finding.window.stalled_seconds:
                self._add(finding, table)
            for event in events:
                self._add_event(event)
            self._save_if_due(finding, has_news=bool(events))
            if self._stdout.is_closed and (self._scan.is_stream or not self._outputs.outlast_the_reader):
                return PIPE_CLOSED
        return 0

    def _save_if_due(self, finding: Finding, has_news: bool) -> None:
        """After a kill, files can be scored again and a stream cannot. So its evidence is saved at once."""
        is_due = time.monotonic() - self._saved_at >= SAVED_EVERY_SECONDS
        is_live = self._scan.is_stream
        is_building = finding.is_far and not self._summary.is_alarmed
        if self._outputs.state and (is_due or (is_live and (has_news or is_building))):
            save_history(self._summary.history, self._outputs.state, self._scan.judge)
        if self._report and is_live and (is_due or has_news):
            self._report.write()
        if is_due:
            self._saved_at = time.monotonic()

    def _add(self, finding: Finding, table: WindowTable | None) -> None:
        for writer in self._writers:
            writer.add(finding)
        if table and self._scan.is_final(finding):
            table.add(finding, self._summary.is_alarmed)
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
            self._lines.print(records.event_json(event, self._profile.names, text_lines.advice(event, self._summary)))
        else:
            self._lines.print(text_lines.event_line(event, self._summary))

    def _finish(self) -> None:
        self._summary.is_running = False
        for event in self._summary.history.alarms.open:
            self._add_event(event)
        if self._outputs.as_json:
            self._lines.print(records.summary_json(self._summary))
        else:
            self._lines.print("\n".join(text_lines.summary_lines(self._summary)))
        if self._outputs.state:  # once its events are told, so that a kill may repeat one and never loses it
            save_history(self._summary.history, self._outputs.state, self._scan.judge)
        for writer in self._writers:
            writer.write()
