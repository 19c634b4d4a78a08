"""Windows of audio that arrives through a pipe."""

import io
import os
import re
import uuid
from collections.abc import Callable, Generator, Iterator
from functools import partial
from itertools import groupby
from typing import Any, BinaryIO, TypeGuard

import numpy as np

from firstshot.common.audio.compressed import changes_format, piped_samples
from firstshot.common.audio.file_tracks import (
    BYTES_AT_ONCE,
    METADATA,
    WAV_START,
    plain_samples,
    read_wav_header,
)
from firstshot.common.audio.reading import MAX_SECONDS, MIN_SECONDS, Audio
from firstshot.common.audio.tracks import ArrayTrack, full_scale, readable, unreadable
from firstshot.common.errors import InputError

NAME = "The stream"
PARTIAL_WAV_START = re.compile(rb"R(?:I|IF|F|F6|(?:IFF|F64).{0,7})?\Z", re.DOTALL)

Piece = tuple[dict[str, Any], np.ndarray]  # the fields of a `Track` that describe the format, and (channels, frames)


def is_stream(given: object) -> TypeGuard[BinaryIO]:
    """Whether it is an open file of any class, and not a path or audio."""
    return hasattr(given, "read") and not isinstance(given, os.PathLike | Audio)


def stream_windows(file: BinaryIO, seconds: float, on_samples: Callable[[], object] = object) -> Iterator[Audio]:
    """Consecutive windows of a stream of any length, each as soon as it has arrived, on channel 0.

    The last is shorter unless the stream ends with a window. It is left out if it is too short to be a clip.
    `on_samples` is called whenever any arrive, which headers alone do not do.

    >>> import soundfile
    >>> soundfile.write(wav := io.BytesIO(), np.zeros(40_000), 16_000, format="WAV")
    >>> [(each.start_seconds, each.seconds) for each in stream_windows(io.BytesIO(wav.getvalue()), 1)]
    [(0.0, 1.0), (1.0, 1.0), (2.0, 0.5)]
    """
    if not MIN_SECONDS <= seconds <= MAX_SECONDS:
        raise InputError(f"A window must last {MIN_SECONDS} to {MAX_SECONDS} s, not {seconds}.")
    if isinstance(file, io.TextIOBase):
        raise InputError(f'{NAME} is open as text. Open it with "rb", or give sys.stdin.buffer.')
    source, first_frame = uuid.uuid4(), 0
    for description, samples in _gathered(_pieces(file), seconds, on_samples):
        frames, start_seconds = samples.shape[1], first_frame / description["rate"]
        track = ArrayTrack(source=source, frames=frames, start_seconds=start_seconds, samples=samples, **description)
        yield Audio(track, 0, frames)
        first_frame += frames
    if not first_frame:
        raise InputError(f"{NAME} ended with less than {MIN_SECONDS} s of audio. Check the program that writes it.")


def _gathered(pieces: Iterator[Piece], seconds: float, on_samples: Callable[[], object]) -> Iterator[Piece]:
    """Pieces of any size as windows. What arrived before an error is given first."""
    description: dict[str, Any] = {}
    waiting, frames, failure = [], 0, None
    try:
        for own, samples in pieces:
            description = description or own
            if own != description:
                raise changes_format(NAME)
            on_samples()
            waiting.append(samples)
            frames += samples.shape[1]
            while frames >= (size := max(round(seconds * own["rate"]), 1)):
                joined = np.hstack(waiting) if len(waiting) > 1 else waiting[0]
                waiting, frames = [joined[:, size:]], frames - size
                yield description, joined[:, :size].copy()
    except InputError as error:
        failure = error
    if frames and frames >= MIN_SECONDS * description["rate"]:
        yield description, np.hstack(waiting)
    if failure:
        raise failure


class Pipe:
    """Bytes that can only be read in order, beginning with any that were already taken."""

    def __init__(self, read_some: Callable[[int], bytes], taken: bytes = b"") -> None:
        self._read_some, self._unread = read_some, taken

    def read(self, count: int) -> bytes:
        """What has arrived, up to `count` bytes. Nothing only at the end."""
        content = self._unread or self._read_some(count)
        self._unread = content[count:]
        return content[:count]

    def read_fully(self, count: int) -> bytes:
        """Fewer bytes only at the end."""
        content = bytearray()
        while len(content) < count and (more := self.read(count - len(content))):
            content += more
        return bytes(content)


def _pieces(file: BinaryIO) -> Iterator[Piece]:
    read_some = getattr(file, "read1", file.read)  # a buffered file's `read` waits until it has all
    with readable(NAME):
        start = Pipe(read_some).read_fully(12)
        pipe, is_cut_off = Pipe(read_some, start), False
        if WAV_START.search(start):
            for _, chunks in groupby(_numbered_chunks(pipe), key=lambda each: each[0]):
                is_cut_off = yield from _wav_pieces(content for _, content in chunks if content)
        elif start:
            yield from piped_samples(pipe.read, NAME)
    if is_cut_off:
        raise InputError(f"{NAME} is cut off: it is shorter than its header says. Check the program that writes it.")


def _numbered_chunks(pipe: Pipe) -> Iterator[tuple[int, bytes]]:
    """The bytes as they arrive, each with the number of the WAV file that they belong to.

    arecord begins another after each 2 GB, and a recorder that reconnects may do so at any byte.
    """
    number, held = 0, b""
    while arrived := pipe.read(BYTES_AT_ONCE):
        content, start = held + arrived, 0
        for header in WAV_START.finditer(content):
            yield number, content[start : header.end() - 12]
            number, start = number + 1, header.end() - 12
        unsure = PARTIAL_WAV_START.search(content, max(len(content) - 11, start))
        end = unsure.start() if unsure else len(content)
        yield number, content[start:end]
        held = content[end:]
    yield number, held


def _wav_pieces(chunks: Iterator[bytes]) -> Generator[Piece, None, bool]:
    """The samples of one WAV file, which may go on past its stated end. Returns whether it was cut off."""
    pipe = Pipe(lambda _: next(chunks, b""))
    header = read_wav_header(pipe.read_fully(12), pipe.read_fully)
    if header is None:
        if pipe.read(1):
            raise unreadable(NAME, "its WAV header is damaged")
        return False
    if header.subtype is None:
        yield from piped_samples(Pipe(pipe.read, header.raw).read, NAME, ignores_length=True)
        return False
    bytes_read, content = 0, b""
    for arrived in _sample_chunks(pipe, header.stated_bytes):
        bytes_read, content = bytes_read + len(arrived), content + arrived
        whole = len(content) - len(content) % header.frame_bytes
        if whole:
            yield (
                header.description(),
                full_scale(plain_samples(content[:whole], header.subtype, header.channels, NAME)),
            )
        content = content[whole:]
    return header.is_cut_off(bytes_read)


def _sample_chunks(pipe: Pipe, stated_bytes: int) -> Iterator[bytes]:
    while stated_bytes and (arrived := pipe.read(min(stated_bytes, BYTES_AT_ONCE))):
        stated_bytes -= len(arrived)
        yield arrived
    following = pipe.read_fully(16)
    if len(following) == 16 and not METADATA.match(following):
        yield following
        yield from iter(partial(pipe.read, BYTES_AT_ONCE), b"")
