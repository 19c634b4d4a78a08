"""Opening a file: a plain WAV by its bytes, another with libsndfile where that is exact, and the rest with PyAV.

A recorder that loses power, or writes to a pipe, never puts the true length into the header, and its file may go on
for hours past the stated end. Only what follows that end tells more sound from a tag.
"""

import io
import os
import re
import stat
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import soundfile

from firstshot.common.audio.compressed import CompressedTrack, compressed_track
from firstshot.common.audio.tracks import (
    TOLERATED_SECONDS,
    FileTrack,
    readable,
    require_finite,
    tail_checksum,
    unreadable,
)
from firstshot.common.errors import InputError

OnCutOff = Callable[[str], object]

BYTES_AT_ONCE = 2**18
MAX_HEADER_BYTES = 2**24
# A file's first 12 bytes. Led by a literal, the pattern is searched twenty times as fast.
WAV_START = re.compile(rb"WAVE(?<=(?:RIFF|RF64|BW64)....WAVE)", re.DOTALL)
FLAC_START = re.compile(rb"fLaC[\0\x80]\0\0\x22")
# After a byte of padding: a tag, or a chunk's name with a size under 16 MB in either byte order.
METADATA = re.compile(rb"\0?(?:ID3|TAG|APETAGEX|[A-Za-z_(][\w )]{3}(?:...)?\0)", re.DOTALL)
# libsndfile misplaces seeks in Ogg files, and its MP3 decoder prints to the terminal. These begin with:
LOSSY_STARTS = (b"OggS", b"ID3", b"\xff")
# libsndfile's names for the encodings in which each frame stands by itself, by WAV's format tag and bits.
PLAIN_SUBTYPES = {(1, 8): "PCM_U8", (1, 16): "PCM_16", (1, 24): "PCM_24", (1, 32): "PCM_32"}
PLAIN_SUBTYPES |= {(3, 32): "FLOAT", (3, 64): "DOUBLE", (6, 8): "ALAW", (7, 8): "ULAW"}
# 8 bits, which arecord writes unless told otherwise, bury quiet sound in their noise.
LOSSLESS_SUBTYPES = ("PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ALAC_16", "ALAC_20", "ALAC_24", "ALAC_32")


class WavHeader(NamedTuple):
    raw: bytes  # all that precedes the samples
    stated_bytes: int  # of samples
    rate: int
    channels: int
    frame_bytes: int
    bytes_per_second: int
    subtype: str | None  # None unless it is plain

    def description(self) -> dict[str, Any]:
        """The fields of a `Track` that follow from a plain encoding."""
        is_lossy = self.subtype not in LOSSLESS_SUBTYPES
        return {"rate": self.rate, "channels": self.channels, "format": "WAV", "is_lossy": is_lossy}

    def is_cut_off(self, present_bytes: int) -> bool:
        """Some programs count the header as samples, and those that write to a pipe state about 2 or 4 GB."""
        is_placeholder = any(abs(self.stated_bytes - each) <= 2**16 for each in (2**31, 2**32))
        missing_bytes = self.stated_bytes - len(self.raw) - present_bytes
        return not is_placeholder and missing_bytes > TOLERATED_SECONDS * self.bytes_per_second


@dataclass(frozen=True, kw_only=True)
class WavTrack(FileTrack):
    first_byte: int
    frame_bytes: int
    subtype: str

    def read(self, start: int, stop: int, channels: slice) -> np.ndarray:
        with self.opened() as file:
            file.seek(self.first_byte + start * self.frame_bytes)
            content = file.read((stop - start) * self.frame_bytes)
        return plain_samples(content, self.subtype, self.channels, self.source)[channels]


@dataclass(frozen=True, kw_only=True)
class SoundfileTrack(FileTrack):
    """A file with a true header, in which libsndfile finds any sample at once."""

    def read(self, start: int, stop: int, channels: slice) -> np.ndarray:
        with self.opened(), _open_sound(self.source) as file:
            if start:
                file.seek(start)
            # libsndfile's conversion of 16 bits to floats takes four times as long as ours.
            samples = file.read(stop - start, "int16" if file.subtype == "PCM_16" else "float32", always_2d=True)
        if len(samples) < stop - start:
            raise unreadable(self.source, "it is damaged")
        require_finite(samples, self.source)
        return samples.T[channels]


FILE_TRACKS = {kind.__name__: kind for kind in (WavTrack, SoundfileTrack, CompressedTrack)}


def file_track(path: Path, max_seconds: float, on_cut_off: OnCutOff) -> FileTrack:
    """All the audio that a file holds, whatever its header says."""
    with readable(path):
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for its writer
            raise unreadable(path, "it is no regular file")
        if not status.st_size:
            raise unreadable(path, "it is empty")
        if path.suffix.lower() == ".raw":
            raise InputError(f"{path} has no header to give its rate: convert it to WAV or FLAC")
        with path.open("rb") as file:
            start = file.read(12)
            header = read_wav_header(start, file.read)
            identity: dict[str, Any] = {"source": path.absolute(), "modified_ns": status.st_mtime_ns}
            identity |= {"size": status.st_size, "tail_checksum": tail_checksum(file, status.st_size)}
            if header:
                sample_bytes = _sample_bytes(path, file, header, status.st_size - len(header.raw), on_cut_off)
                if header.subtype:
                    return WavTrack(
                        frames=sample_bytes // header.frame_bytes,
                        first_byte=len(header.raw),
                        frame_bytes=header.frame_bytes,
                        subtype=header.subtype,
                        **identity,
                        **header.description(),
                    )
                if sample_bytes > header.stated_bytes:
                    return compressed_track(identity, max_seconds, ignores_length=True)
            is_lossy = start.startswith(LOSSY_STARTS) or (path.suffix.lower() == ".mp3" and not header)
            track = None if is_lossy else _soundfile_track(path, file, identity)
        return track or compressed_track(identity, max_seconds)


def refuse_cut_off(message: str) -> None:
    raise InputError(f"{message} Copy it again, or save what is left with ffmpeg.")


def read_wav_header(start: bytes, read: Callable[[int], bytes]) -> WavHeader | None:
    """Go on from a file's first 12 bytes to its first sample. None if it is no WAV file, or has no whole header."""
    if not WAV_START.search(start):
        return None
    raw, chunks = bytearray(start), {}
    while len(head := read(8)) == 8 and head[:4] != b"data" and len(raw) + _number(head[4:]) <= MAX_HEADER_BYTES:
        size = _number(head[4:])
        chunks[head[:4]] = read(size + size % 2)
        raw += head + chunks[head[:4]]
    if len(head) < 8 or head[:4] != b"data":
        return None
    stated_bytes = _number(chunks[b"ds64"][8:16] if b"ds64" in chunks else head[4:])
    fmt = chunks.get(b"fmt ", b"")
    fields = [_number(fmt[at:end]) for at, end in ((0, 2), (2, 4), (4, 8), (8, 12), (12, 14), (14, 16), (24, 26))]
    tag, channels, rate, bytes_per_second, frame_bytes, bits, extensible_tag = fields
    is_regular = rate > 0 and 8 * frame_bytes == channels * bits > 0
    subtype = PLAIN_SUBTYPES.get((extensible_tag if tag == 0xFFFE else tag, bits)) if is_regular else None
    return WavHeader(bytes(raw + head), stated_bytes, rate, channels, frame_bytes, bytes_per_second, subtype)


def plain_samples(content: bytes, subtype: str, channels: int, name: object) -> np.ndarray:
    """(channels, frames), from whole frames of a WAV file or stream."""
    if dtype := {"PCM_16": "<i2", "PCM_32": "<i4", "FLOAT": "<f4"}.get(subtype):
        samples = np.frombuffer(content, dtype)
    elif subtype == "PCM_24":  # each sample with the byte before it, which is then cleared
        samples = np.ndarray(len(content) // 3, "<i4", b"\0" + content, strides=(3,)) & ~0xFF
    else:
        layout = {"format": "RAW", "subtype": subtype, "endian": "LITTLE", "channels": channels, "samplerate": 1}
        samples, _ = soundfile.read(io.BytesIO(content), dtype="float32", **layout)
    require_finite(samples, name)
    return samples.reshape(-1, channels).T


def _sample_bytes(path: Path, file: BinaryIO, header: WavHeader, present_bytes: int, on_cut_off: OnCutOff) -> int:
    """How many of the bytes after a WAV header are sound."""
    spare_bytes, tolerated = present_bytes - header.stated_bytes, TOLERATED_SECONDS * header.bytes_per_second
    if abs(spare_bytes) <= tolerated:
        return min(present_bytes, header.stated_bytes)
    stated_end = len(header.raw) + header.stated_bytes
    if _holds(file, WAV_START, stated_end if spare_bytes > 0 else len(header.raw)):
        raise InputError(f"{path} is several WAV files joined. Split it, or pipe it into `firstshot detect -`.")
    if header.is_cut_off(present_bytes):
        on_cut_off(f"{path} is cut off: it is shorter than its header says.")
    return present_bytes if spare_bytes < 0 or _sound_follows(file, stated_end) else header.stated_bytes


def _soundfile_track(path: Path, file: BinaryIO, identity: dict[str, Any]) -> SoundfileTrack | None:
    """None unless libsndfile can reach every sample."""
    try:
        with _open_sound(path) as sound:
            if not sound.frames or not sound.seekable() or sound.subtype.startswith("MPEG"):
                return None
            kind, subtype = sound.format, sound.subtype
            track = SoundfileTrack(
                rate=sound.samplerate,
                frames=sound.frames,
                channels=sound.channels,
                format="WAV" if kind in ("WAVEX", "RF64") else kind,
                is_lossy=subtype not in LOSSLESS_SUBTYPES,
                **identity,
            )
        if kind == "FLAC" and _holds(file, FLAC_START, 1):  # libsndfile would read only the first
            raise InputError(f"{path} is several FLAC files joined. Give the separate files.")
        if kind not in ("AU", "FLAC", "AIFF", "CAF") or subtype.startswith("ALAC"):
            return track
        file.seek(0)
        with soundfile.SoundFile(file) as sound:
            sound.seek(1)  # fails in a FLAC file whose stated length or numbering of frames is off
            sound.seek(sound.frames - 1)
            sound.read(1)
            end = file.tell()
    except soundfile.LibsndfileError:
        return None
    if track.size - end < TOLERATED_SECONDS * track.rate * track.channels or not _sound_follows(file, end):
        return track
    if kind in ("AIFF", "CAF"):  # ffmpeg reads the other two to their end
        raise InputError(f"{path} holds more sound than its header says. Import it as raw audio in an editor.")
    return None


def _sound_follows(file: BinaryIO, position: int) -> bool:
    """And not metadata, or room that a recorder reserved and left blank."""
    file.seek(position)
    if METADATA.match(file.read(16)):
        return False
    return any(piece.strip(b"\0\xff") for piece in iter(partial(file.read, BYTES_AT_ONCE), b""))


def _holds(file: BinaryIO, signature: re.Pattern[bytes], position: int) -> bool:
    """Whether a signature of up to 16 bytes comes at or after `position`."""
    file.seek(position)
    content = b""
    while piece := file.read(BYTES_AT_ONCE):
        content = content[-16:] + piece
        if signature.search(content):
            return True
    return False


def _open_sound(path: Path) -> soundfile.SoundFile:
    return soundfile.SoundFile(os.fsencode(path) if os.name == "posix" else path)  # a name need not be UTF-8


def _number(little_endian: bytes) -> int:
    return int.from_bytes(little_endian, "little")
