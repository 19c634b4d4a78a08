"""The one audio reader."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np
import soundfile
import soxr

from firstshot.common.errors import InputError

MIN_SECONDS = 0.25
MAX_SECONDS = 600
MAX_AMPLITUDE = 2.0**31  # float files are sometimes saved at integer scale; beyond that, power overflows float32
MP3_LEAD_IN = 16 * 1152  # a frame borrows bits from those before it, and decodes as silence without them

_DECLARED_SIZE = re.compile(r"^data\s*: (\d+) \(should be \d+\)", re.MULTILINE)
_UNKNOWN_SIZE = 0x7FFF0000  # programs that write WAV to a pipe declare this much or more


@dataclass(frozen=True, slots=True)
class Audio:
    """One channel of a checked file or of a window of it, and all that a detector gets to see of a clip."""

    _path: Path = field(repr=False)
    channel: int
    frames: int
    native_rate: int
    fingerprint: str  # changes when the file is replaced, and not with the name of a link to it
    file_frames: int
    offset: int = 0

    @property
    def seconds(self) -> float:
        return self.frames / self.native_rate

    def length(self, rate: int) -> int:
        """How many samples `read(rate)` returns."""
        return -(-self.frames * rate // self.native_rate)

    def windows(self, seconds: float) -> list[Self]:
        """Equal pieces that cover the audio, each as near to `seconds` as that allows."""
        edges = np.linspace(0, self.frames, max(round(self.seconds / seconds), 1) + 1).round().astype(int).tolist()
        return [
            replace(self, frames=stop - start, offset=start, fingerprint=f"{self.fingerprint}:{start}:{stop}")
            for start, stop in pairwise(edges)
        ]

    def read(self, rate: int, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Float32 samples at `rate` Hz, with full scale at 1. `start` and `stop` count samples at that rate."""
        if rate != self.native_rate:
            return resample(self.read(self.native_rate), self.native_rate, rate)[start:stop]
        first, count = self.offset + start, len(range(self.frames)[start:stop])
        with self._file() as file:
            if file.frames != self.file_frames:
                raise InputError(f"{self._path} changed during the run. Run the command again.")
            lead_in = min(first, MP3_LEAD_IN) if file.format == "MP3" else 0
            if first - lead_in != file.tell():
                file.seek(first - lead_in)
            # libsndfile's own conversion of 16-bit samples takes four times as long.
            as_integers = file.subtype == "PCM_16"
            block = file.read(lead_in + count, dtype="int16" if as_integers else "float32", always_2d=True)
        samples = block[lead_in:, self.channel]
        if len(samples) < count:
            raise InputError(f"{self._path} ends before its header says. Save it again, best as WAV or FLAC.")
        return samples * np.float32(2**-15) if as_integers else np.ascontiguousarray(samples)

    @contextmanager
    def _file(self) -> Iterator[soundfile.SoundFile]:
        with _readable(self._path):
            if self.frames < self.file_frames and self._path.suffix.lower() == ".mp3":
                file, lock = _kept_open(self._path, self.fingerprint.rsplit(":", 2)[0])
                with lock:
                    yield file
            else:
                with soundfile.SoundFile(self._path) as file:
                    yield file


@lru_cache(maxsize=2)
def _kept_open(path: Path, fingerprint: str) -> tuple[soundfile.SoundFile, threading.Lock]:
    """A newly opened MP3 file finds a place by reading all that comes before it."""
    return soundfile.SoundFile(path), threading.Lock()


def open_audio(path: Path, channel: int = 0, max_seconds: float = MAX_SECONDS) -> Audio:
    """Check a file from its header, so that a bad one is named before any work starts."""
    with _readable(path), soundfile.SoundFile(path) as file:
        seconds = file.frames / file.samplerate
        declared = _DECLARED_SIZE.search(file.extra_info)
        if declared and int(declared[1]) < _UNKNOWN_SIZE:
            raise InputError(f"{path} is cut off: it is shorter than its header says")
        if not MIN_SECONDS <= seconds <= max_seconds:
            raise InputError(f"{path} lasts {seconds:.3g} s, and a clip must last {MIN_SECONDS} to {max_seconds} s")
        if channel >= file.channels:
            raise InputError(f"{path} has no channel {channel}: it has {file.channels}, counted from 0")
        if file.subtype in ("FLOAT", "DOUBLE") and not all(
            abs(block[:, channel]).max() <= MAX_AMPLITUDE for block in file.blocks(2**18, always_2d=True)
        ):
            raise InputError(f"{path} holds samples that are NaN, infinite or far beyond full scale")
        stat = path.stat()
        fingerprint = f"{stat.st_ino}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}:{channel}"
        return Audio(path.absolute(), channel, file.frames, file.samplerate, fingerprint, file.frames)


def resample(samples: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    if rate == new_rate:
        return samples
    # soxr rounds the length to the nearest sample, and `Audio.length` rounds up.
    return np.append(soxr.resample(samples, rate, new_rate), np.float32(0))[: -(-len(samples) * new_rate // rate)]


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except soundfile.LibsndfileError as error:
        reason = error.error_string.rstrip(".") if os.access(path, os.R_OK) else "missing, or no permission"
        raise InputError(f"{path} cannot be read as audio ({reason})") from None
