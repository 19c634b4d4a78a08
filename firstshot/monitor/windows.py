"""The windows of files or of a stream, in batches, which are scored faster than single ones and in bounded memory."""

import queue
import threading
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from pathlib import Path

from firstshot.common.audio.audio_files import STREAM
from firstshot.common.audio.clip import frames_of_window, windows_of
from firstshot.common.audio.reading import Audio
from firstshot.monitor.finding import Window
from firstshot.monitor.position import Position, time_in_name

WHOLE = 0.97  # of a window: a recorder's files may be a little short
WINDOWS_AT_ONCE = 64
FILE_SAMPLES_AT_ONCE = 2**22
STREAM_SAMPLES_AT_ONCE = 2**22  # as many again wait for their turn
POLL_SECONDS = 1


def windows_of_files(
    files: Mapping[Path, Audio], seconds: float, position: Position, in_equal_parts: bool = False
) -> Iterator[Window]:
    """In order, from that position on. `in_equal_parts` is how a model of version 1 cuts, as its scores need."""
    elapsed = position.elapsed
    for number, (path, audio) in enumerate(files.items(), start=1):
        covered, begun = heard.frames if (heard := position.of(path)) else 0, time_in_name(path)
        earlier = elapsed - covered / audio.native_rate
        for window in audio.windows(seconds) if in_equal_parts else windows_of(audio, seconds):
            if (end := (window.offset or 0) + window.frames) > covered:
                new_seconds, covered = (end - covered) / audio.native_rate, end
                is_evidence = number < len(files) or end < audio.frames or new_seconds >= WHOLE * seconds
                time = begun and begun + timedelta(seconds=window.start_seconds)
                yield Window(path, window, new_seconds, earlier, time, is_evidence)
        elapsed = earlier + audio.seconds


def windows_of_stream(pieces: Iterable[Audio], seconds: float, earlier: float) -> Iterator[Window]:
    """`pieces` are whole windows, and then perhaps a shorter one. Each ends as it arrives, unless they come faster."""
    previous, end = None, datetime.now().astimezone()
    for piece in pieces:
        is_whole = piece.frames == frames_of_window(piece, seconds)
        audio = (
            piece if is_whole or previous is None else previous.cut(piece.frames, previous.frames).followed_by(piece)
        )
        end = max(datetime.now().astimezone(), end + timedelta(seconds=piece.seconds if previous else 0))
        time = end - timedelta(seconds=audio.seconds)
        yield Window(STREAM, audio, piece.seconds, earlier, time, is_evidence=piece.seconds >= WHOLE * seconds)
        previous = piece


def batches_of_files(windows: Iterable[Window], channels: int) -> Iterator[list[Window]]:
    """`channels` is how many of each window will be read."""
    batch, samples = [], 0
    for window in windows:
        batch.append(window)
        samples += channels * window.audio.frames
        if len(batch) == WINDOWS_AT_ONCE or samples >= FILE_SAMPLES_AT_ONCE:
            yield batch
            batch, samples = [], 0
    if batch:
        yield batch


def batches_as_they_arrive(windows: Iterator[Window]) -> Iterator[list[Window]]:
    """Whatever has arrived, without waiting for more, and each second an empty batch if nothing has.

    A thread keeps reading meanwhile, since a recorder drops sound when its pipe is full.
    """
    arrived: queue.Queue[Window | Exception | None] = queue.Queue(1)
    is_unwanted = threading.Event()
    threading.Thread(target=_read_into, args=(arrived, windows, is_unwanted), daemon=True).start()
    try:
        while True:
            try:
                items = [arrived.get(timeout=POLL_SECONDS) for _ in range(max(arrived.qsize(), 1))]
            except queue.Empty:
                yield []
                continue
            if batch := [each for each in items if isinstance(each, Window)]:
                yield batch
            if isinstance(items[-1], Exception):
                raise items[-1]
            if items[-1] is None:
                return
    finally:
        is_unwanted.set()
        for _ in range(arrived.qsize()):  # the thread may be waiting for room
            arrived.get()


def _read_into(
    arrived: "queue.Queue[Window | Exception | None]", windows: Iterator[Window], is_unwanted: threading.Event
) -> None:
    try:
        for window in windows:
            samples = window.audio.frames * window.audio.channels
            arrived.maxsize = min(STREAM_SAMPLES_AT_ONCE // samples + 1, WINDOWS_AT_ONCE)
            arrived.put(window)
            if is_unwanted.is_set():
                return
        arrived.put(None)
    except Exception as error:
        arrived.put(error)
