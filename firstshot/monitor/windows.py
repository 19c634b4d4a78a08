"""The windows of files or of a stream, in batches, which are scored faster than single ones and in bounded memory."""

import queue
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from firstshot.common.audio.audio_files import STREAM
from firstshot.common.audio.clip import frames_of_window, windows_of
from firstshot.common.audio.reading import Audio
from firstshot.monitor.finding import Window

WHOLE = 0.97  # of a window: a recorder's files may be a little short
WINDOWS_AT_ONCE = 64
FILE_SAMPLES_AT_ONCE = 2**22
STREAM_SAMPLES_AT_ONCE = 2**22  # as many again wait for their turn


def windows_of_files(files: Mapping[Path, Audio], seconds: float, in_equal_parts: bool = False) -> Iterator[Window]:
    """In order. `in_equal_parts` is how a model of version 1 cuts, on which its scores depend."""
    earlier = 0.0
    for number, (path, audio) in enumerate(files.items(), start=1):
        covered = 0
        for window in audio.windows(seconds) if in_equal_parts else windows_of(audio, seconds):
            end = (window.offset or 0) + window.frames
            new_seconds = (end - covered) / audio.native_rate
            is_evidence = number < len(files) or end < audio.frames or new_seconds >= WHOLE * seconds
            yield Window(path, window, new_seconds, earlier, is_evidence=is_evidence)
            covered = end
        earlier += audio.seconds


def windows_of_stream(pieces: Iterable[Audio], seconds: float) -> Iterator[Window]:
    """`pieces` are whole windows, and then perhaps a shorter one."""
    previous = None
    for piece in pieces:
        is_whole = piece.frames == frames_of_window(piece, seconds)
        audio = (
            piece if is_whole or previous is None else previous.cut(piece.frames, previous.frames).followed_by(piece)
        )
        yield Window(STREAM, audio, piece.seconds, is_evidence=piece.seconds >= WHOLE * seconds)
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
    """Whatever has arrived, without waiting for more.

    A thread keeps reading meanwhile, since a recorder drops sound when its pipe is full.
    """
    first = next(windows, None)
    if first is None:
        return
    room = min(STREAM_SAMPLES_AT_ONCE // (first.audio.frames * first.audio.channels) + 1, WINDOWS_AT_ONCE)
    arrived: queue.Queue[Window | Exception | None] = queue.Queue(room)
    arrived.put(first)
    is_unwanted = threading.Event()
    threading.Thread(target=_read_into, args=(arrived, windows, is_unwanted), daemon=True).start()
    try:
        while True:
            items = [arrived.get() for _ in range(max(arrived.qsize(), 1))]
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
            arrived.put(window)
            if is_unwanted.is_set():
                return
        arrived.put(None)
    except Exception as error:
        arrived.put(error)
