"""Where samples come from: an array, a file, or another track at another rate."""

import math
import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile
import soxr

from firstshot.common.errors import InputError

MAX_AMPLITUDE = 2.0**31  # float files are sometimes saved at integer scale; beyond that, power overflows float32
TOLERATED_SECONDS = 0.2  # a judgement: headers are off by less with nothing lost, since encoders pad and delay
TAIL_BYTES = 4096
RESAMPLED_SECONDS = 20  # at once, so that a DCASE clip is one block. Stored scores depend on this and on the margin.
RESAMPLING_MARGIN = 1024  # samples at the lower rate, several times the reach of soxr's filter


@dataclass(frozen=True, kw_only=True)
class Track(ABC):
    """All channels of a recording, or of a stretch of one. Tracks are compared without reading them."""

    source: Hashable  # the recording
    rate: int
    frames: int
    channels: int
    format: str
    is_lossy: bool = False
    bandwidth: float = 1.0  # the share of the spectrum that the format holds
    start_seconds: float | None = None  # of a stretch

    @property
    def name(self) -> str:
        """For messages."""
        return str(self.source) if isinstance(self.source, Path) else "The audio"

    @abstractmethod
    def read(self, start: int, stop: int, channels: slice) -> np.ndarray:
        """(channels, frames), for 0 <= start < stop <= frames. Integers or floats, which others may share."""

    def fingerprint(self) -> str | None:
        """What stands for the hash of samples that would first have to be computed."""
        return None


@dataclass(frozen=True, kw_only=True)
class ArrayTrack(Track):
    samples: np.ndarray = field(compare=False, repr=False)  # (channels, frames)
    edit: Hashable = None  # tells samples that were processed from the recording's own

    def read(self, start: int, stop: int, channels: slice) -> np.ndarray:
        return self.samples[channels, start:stop]


@dataclass(frozen=True, kw_only=True)
class FileTrack(Track):
    """Its fields are plain values that JSON can hold, apart from the path. It keeps no file open."""

    source: Path
    size: int  # of the file, when it was measured
    modified_ns: int
    tail_checksum: int

    @contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        """The file may have grown, since a recorder may still be writing it, but not changed otherwise."""
        with readable(self.source), self.source.open("rb") as file:
            now = os.fstat(file.fileno())
            is_same = (now.st_size, now.st_mtime_ns) == (self.size, self.modified_ns)
            if not is_same and (now.st_size <= self.size or tail_checksum(file, self.size) != self.tail_checksum):
                raise InputError(f"{self.source} changed during the run. Run the command again.")
            yield file


@dataclass(frozen=True, kw_only=True)
class ResampledTrack(Track):
    """A stretch of another track, as if it had been cut out and saved at another rate.

    soxr's rounding depends on where it starts. So it always works on the same blocks, whatever piece is asked for.
    """

    original: Track
    stretch: range  # frames of the original

    def read(self, start: int, stop: int, channels: slice) -> np.ndarray:
        size = RESAMPLED_SECONDS * self.rate
        firsts = range(start - start % size, stop, size)
        pieces = [self._block(first // size, channels)[:, max(start - first, 0) : stop - first] for first in firsts]
        return pieces[0] if len(pieces) == 1 else np.hstack(pieces)

    def _block(self, number: int, channels: slice) -> np.ndarray:
        rate = self.original.rate
        period = rate // math.gcd(rate, self.rate)  # after so many frames, samples of both rates coincide
        margin = period * math.ceil(RESAMPLING_MARGIN * max(rate / self.rate, 1) / period)
        start, stop = number * RESAMPLED_SECONDS * rate, (number + 1) * RESAMPLED_SECONDS * rate
        lead_in = min(margin, start)
        wanted = self.stretch[start - lead_in : stop + margin]
        original = self.original.read(wanted.start, wanted.stop, channels)
        samples = np.stack([resample(full_scale(each), rate, self.rate) for each in original])
        return samples[:, lead_in * self.rate // rate :][:, : RESAMPLED_SECONDS * self.rate]


def resample(samples: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    """One channel's samples at another rate.

    >>> len(resample(np.zeros(100, np.float32), 48_000, 16_000))
    34
    """
    if rate == new_rate:
        return samples
    padded = np.append(soxr.resample(samples, rate, new_rate), np.float32(0))  # soxr rounds to the nearest length
    return padded[: resampled_length(len(samples), rate, new_rate)]


def resampled_length(frames: int, rate: int, new_rate: int) -> int:
    """Rounded up, so that no audio is lost."""
    return -(-frames * new_rate // rate)


def full_scale(samples: np.ndarray) -> np.ndarray:
    """A float32 copy, with integers scaled as in a WAV file.

    >>> full_scale(np.array([-32768, 16384], np.int16)), full_scale(np.array([0, 192], np.uint8))
    (array([-1. ,  0.5], dtype=float32), array([-1. ,  0.5], dtype=float32))
    """
    scaled = samples.astype(np.float32, order="C")
    if samples.dtype.kind in "iu":
        scaled *= np.float32(2.0 ** (1 - 8 * samples.itemsize))
    if samples.dtype.kind == "u":
        scaled -= 1
    return scaled


def require_finite(samples: np.ndarray, name: object) -> None:
    """Refuse floats that no recorder gives."""
    has_floats = samples.dtype.kind == "f" and samples.size
    if has_floats and not -MAX_AMPLITUDE <= float(samples.min()) <= float(samples.max()) <= MAX_AMPLITUDE:
        raise InputError(f"{name} holds samples that are NaN, infinite or far beyond full scale")


def tail_checksum(file: BinaryIO, size: int) -> int:
    """Of the bytes just before `size`."""
    file.seek(max(size - TAIL_BYTES, 0))
    return zlib.crc32(file.read(min(size, TAIL_BYTES)))


def unreadable(name: object, reason: str) -> InputError:
    return InputError(f"{name} cannot be read as audio ({reason.rstrip('.')})")


@contextmanager
def readable(name: object) -> Iterator[None]:
    """Name the file in the errors of libsndfile and of the operating system."""
    try:
        yield
    except soundfile.LibsndfileError as error:
        raise unreadable(name, error.error_string) from None
    except OSError as error:
        raise unreadable(name, error.strerror or str(error)) from None
