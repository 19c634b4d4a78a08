"""One pass of a fitted detector over files or a stream, with its progress and its counts."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from firstshot.common.audio.audio_files import STREAM, Paths, open_files
from firstshot.common.audio.parallel import extract
from firstshot.common.audio.reading import Audio
from firstshot.common.audio.streams import is_stream, stream_windows
from firstshot.common.errors import InputError
from firstshot.common.progress_bars import progress_bar
from firstshot.monitor.finding import Finding, Window
from firstshot.monitor.judge import Judge, LoadedWindow
from firstshot.monitor.windows import batches_as_they_arrive, batches_of_files, windows_of_files, windows_of_stream

logger = logging.getLogger(__name__)

Recordings = Paths | BinaryIO

OF_FILES = "Scoring: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
OF_STREAM = "Listening: {n:,.0f} s heard"


class RecordingScan:
    """Files are checked at once, and scored as the scan is iterated.

    Audio that cannot be read raises `InputError`. With `skips_unreadable` it is named, and the rest is scored.
    """

    def __init__(self, judge: Judge, recordings: Recordings, skips_unreadable: bool = False) -> None:
        self.judge = judge
        self.files: Mapping[Path, Audio] = {}
        self.notices: list[str] = []  # how the audio differs from the training audio, and what was skipped
        self.unreadable: list[str] = []  # a message for each file
        self._skips_unreadable = skips_unreadable
        self._stream = recordings if is_stream(recordings) else None
        if not self._stream:
            opened = open_files(recordings, min(judge.channels))  # type: ignore[arg-type]
            self.files = opened.readable if skips_unreadable and opened.readable else opened.all()
            for fault in opened.faults:
                self._skip(InputError(fault))
            self._compare_with_training(self.files)
            self.notices += opened.notices

    @property
    def is_stream(self) -> bool:
        return self._stream is not None

    @property
    def seconds(self) -> float | None:
        """Of all the files."""
        return None if self.is_stream else sum(audio.seconds for audio in self.files.values())

    def __iter__(self) -> Iterator[Finding]:
        for batch in self._loaded_stream(self._stream) if self._stream else self._loaded_files():
            findings = self.judge.findings(batch)
            batch.clear()  # its samples go before the next are read
            yield from findings

    def _loaded_files(self) -> Iterator[list[LoadedWindow]]:
        windows = windows_of_files(
            self.files, self.judge.profile.window, self.judge.detector.fitted_.threshold_rule == 1
        )
        failed: set[Path] = set()
        for batch in batches_of_files(windows, len(self.judge.channels)):
            loaded = []
            # A compressed file has one decoder, and each thread that used it would only grow a heap of its own.
            is_one_lossy_file = batch[0].audio.is_lossy and batch[0].file == batch[-1].file
            threads = 1 if is_one_lossy_file else self.judge.threads
            attempts = extract(self._try_to_load, batch, threads, clips_per_batch=1)
            for window, attempt in zip(batch, attempts, strict=True):
                if isinstance(attempt, LoadedWindow):
                    loaded.append(attempt)
                elif window.file not in failed:
                    failed.add(window.file)
                    self._skip(attempt)
            yield loaded

    def _try_to_load(self, window: Window) -> LoadedWindow | InputError:
        try:
            return self.judge.load(window)
        except InputError as error:
            return error

    def _loaded_stream(self, stream: BinaryIO) -> Iterator[list[LoadedWindow]]:
        seconds, has_begun = self.judge.profile.window, False
        try:
            for batch in batches_as_they_arrive(windows_of_stream(stream_windows(stream, seconds), seconds)):
                if not has_begun:
                    self._compare_with_training({STREAM: batch[0].audio.on_channel(min(self.judge.channels))})
                loaded = [self.judge.load(window) for window in batch]
                has_begun = True
                yield loaded
        except InputError as error:
            if not has_begun:
                raise
            self._skip(error)

    def _skip(self, error: InputError) -> None:
        if not self._skips_unreadable:
            raise error
        logger.warning("Not scored: %s", error)
        self.unreadable.append(str(error))

    def _compare_with_training(self, files: Mapping[Path, Audio]) -> None:
        self.notices = list(self.judge.profile.differences(list(files.values()), self.judge.channels).values())
        for notice in self.notices:
            logger.warning("%s", notice)


def with_progress(scan: RecordingScan) -> Iterator[Finding]:
    """Only a terminal shows it."""
    layout = OF_STREAM if scan.is_stream else OF_FILES
    with progress_bar("", scan.seconds, bar_format=layout, miniters=0) as bar:
        heard = 0.0
        for finding in scan:
            reached = min(finding.window.earlier_seconds + finding.end, bar.total or float("inf"))
            bar.update(reached - heard)
            heard = reached
            yield finding
