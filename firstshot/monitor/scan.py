"""One pass of a fitted detector over files or a stream, with its progress and its counts."""

import logging
import math
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import BinaryIO

from firstshot.common.audio.audio_files import STREAM, AudioFiles, Paths, as_paths, audio_paths, open_files
from firstshot.common.audio.clip import window_count
from firstshot.common.audio.parallel import extract
from firstshot.common.audio.reading import MAX_RATE, Audio
from firstshot.common.audio.streams import is_stream, stream_windows
from firstshot.common.errors import InputError
from firstshot.common.progress_bars import progress_bar
from firstshot.monitor.finding import Finding, Limits, Status, Window, unloaded
from firstshot.monitor.judge import Judge, LoadedWindow
from firstshot.monitor.position import Position
from firstshot.monitor.windows import batches_as_they_arrive, batches_of_files, windows_of_files, windows_of_stream

logger = logging.getLogger(__name__)

Recordings = Paths | BinaryIO

STALL_SECONDS = 30  # a pipe's buffers and a camera's segments hold less
LONGEST_BUFFER_SECONDS, FEWEST_REPEATS = 10, 2  # a file that is there twice is no hanging recorder


class RecordingScan:
    """Files are checked at once, and scored as the scan is iterated.

    Audio that cannot be read raises `InputError`. With `skips_unreadable` it is named, and the rest is scored.
    With a `position` it goes on from there, and advances it.
    """

    def __init__(
        self, judge: Judge, recordings: Recordings, skips_unreadable: bool = False, position: Position | None = None
    ) -> None:
        self.judge, self.position, self.is_continued = judge, position or Position(), position is not None
        self.files: Mapping[Path, Audio] = {}
        self.notices: list[str] = []  # how the audio differs from the training audio, and what was skipped
        self.unreadable: list[str] = []  # a message for each file
        self.names_channels = len(judge.channels) > 1
        self._skips_unreadable = skips_unreadable
        self._stream = recordings if is_stream(recordings) else None
        self.is_stream = self._stream is not None
        self._began_at, self._waiting_since = self.position.elapsed, 0.0  # the second is for a stream's samples
        if not self._stream:
            opened = self._opened(recordings)  # type: ignore[arg-type]
            self.files = opened.readable if skips_unreadable and (opened.readable or position) else opened.all()
            for fault in opened.faults:
                self._skip(InputError(fault))
            self._compare_with_training(self.files)
            self.notices += opened.notices

    def __iter__(self) -> Iterator[Finding]:
        return (each for each in self.with_stalls() if not each.window.stalled_seconds)

    def with_stalls(self) -> Iterator[Finding]:
        """Also a finding without audio for each while in which none has come."""
        if not self._stream and (overdue := self.position.overdue_seconds):
            yield self._stall(overdue, Path(max(self.position.files, default="")).parent)
        for batch in self._loaded_stream(self._stream) if self._stream else self._loaded_files():
            if self._stream and not batch and (waited := time.monotonic() - self._waiting_since) >= STALL_SECONDS:
                self._restart_wait()
                yield self._stall(waited, STREAM)
            findings = list(zip(self.judge.findings(batch), [each.signature for each in batch], strict=True))
            batch.clear()  # its samples go before the next are read
            for finding, signature in findings:
                yield self._passed(finding, signature) if finding.window.is_evidence else finding

    def with_progress(self) -> Iterable[Finding]:
        """As `with_stalls`. Only a terminal shows it."""
        total = sum(window_count(audio, self.judge.profile.window) for audio in self.files.values())
        return progress_bar("Scoring", total or None, iterable=self.with_stalls(), unit=" windows")

    def is_final(self, finding: Finding) -> bool:
        """Whether it has audio, which the next run will not score again with what has followed it."""
        window = finding.window
        return not window.stalled_seconds and (window.is_evidence or self.is_stream or not self.is_continued)

    def _opened(self, places: Paths) -> AudioFiles:
        if not self.is_continued:
            return open_files(places, min(self.judge.channels))
        has_changed = self.position.unfinished(path for place in as_paths(places) for path in audio_paths(place))
        opened = open_files(has_changed, min(self.judge.channels)) if has_changed else AudioFiles({}, [], [])
        unreadable = [path for path in has_changed if path not in opened.readable]
        if opened.faults and unreadable[-1] == list(has_changed)[-1] and has_changed[unreadable.pop()]:
            opened.notices.append(f"Left for the next run, as it may still be being written: {opened.faults.pop()}")
            logger.warning("%s", opened.notices[-1])
        for path in unreadable:  # each is named once
            self.position.advance(path, 0, is_finished=True)
        return opened

    def _passed(self, finding: Finding, signature: int) -> Finding:
        """Move the position past it, and tell whether it only repeats what came before."""
        position, window = self.position, finding.window
        position.elapsed = window.end_at.elapsed
        if whole := self.files.get(window.file):
            end = (window.audio.offset or 0) + window.audio.frames
            is_finished = end >= min(window_count(whole, self.judge.profile.window) * window.audio.frames, whole.frames)
            position.advance(window.file, whole.frames if is_finished else end, is_finished)
            position.elapsed = window.earlier_seconds + whole.seconds if is_finished else position.elapsed
        if window.new_seconds == window.audio.seconds:  # one that reaches back may share its peak with the last
            position.repeats = position.repeats + 1 if signature in position.signatures else 0
            remembered = math.ceil(LONGEST_BUFFER_SECONDS / self.judge.profile.window)
            position.signatures = [*position.signatures, signature][-remembered:]
        if position.repeats >= FEWEST_REPEATS and finding.status is not Status.NO_SIGNAL:
            return replace(finding, status=Status.NO_SIGNAL, is_repeated=True, other_channels=None)
        return finding

    def _stall(self, seconds: float, place: Path) -> Finding:
        since, earlier = datetime.now().astimezone() - timedelta(seconds=seconds), self._began_at
        instant = unloaded(STREAM, MAX_RATE, 1, self.position.elapsed - earlier, frames=1)
        window = Window(place, instant, 0, earlier, since, stalled_seconds=seconds)
        return Finding(window, 0, 0, False, Status.NO_SIGNAL, 0, Limits(0, 0))

    def _restart_wait(self) -> None:
        self._waiting_since = time.monotonic()

    def _loaded_files(self) -> Iterator[list[LoadedWindow]]:
        in_equal_parts = self.judge.detector.fitted_.threshold_rule == 1
        windows = windows_of_files(self.files, self.judge.profile.window, self.position, in_equal_parts)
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
        for path in failed:
            self.position.advance(path, 0, is_finished=True)

    def _try_to_load(self, window: Window) -> LoadedWindow | InputError:
        try:
            return self.judge.load(window)
        except InputError as error:
            return error

    def _loaded_stream(self, stream: BinaryIO) -> Iterator[list[LoadedWindow]]:
        seconds, has_begun = self.judge.profile.window, False
        self._restart_wait()
        pieces = stream_windows(stream, seconds, on_samples=self._restart_wait)
        try:
            for batch in batches_as_they_arrive(windows_of_stream(pieces, seconds, self._began_at)):
                if batch and not has_begun:
                    self._compare_with_training({STREAM: batch[0].audio.on_channel(min(self.judge.channels))})
                loaded = [self.judge.load(window) for window in batch]
                has_begun |= bool(batch)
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
        self.names_channels |= self.judge.hears_all and any(each.channels > 1 for each in files.values())
        for notice in self.notices:
            logger.warning("%s", notice)
