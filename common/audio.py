"""The one audio reader."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import soundfile
import soxr

from firstshot.common.errors import InputError

MIN_SECONDS = 0.25
MAX_SECONDS = 600
MAX_AMPLITUDE = 2.0**31  # float files are sometimes saved at integer scale; beyond that, power overflows float32

_DECLARED_SIZE = re.compile(r"^data\s*: (\d+) \(should be \d+\)", re.MULTILINE)
_UNKNOWN_SIZE = 0x7FFF0000  # programs that write WAV to a pipe declare this much or more


@dataclass(frozen=True, slots=True)
class Audio:
    """One channel of a checked file, and all that a detector gets to see of a clip."""

    _path: Path = field(repr=False)
    channel: int
    frames: int
    native_rate: int
    fingerprint: str  # changes when the file is replaced, and not with the name of a link to it

    @property
    def seconds(self) -> float:
        return self.frames / self.native_rate

    def length(self, rate: int) -> int:
        """How many samples `read(rate)` returns."""
        return -(-self.frames * rate // self.native_rate)

    def read(self, rate: int, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Float32 samples at `rate` Hz, with full scale at 1. `start` and `stop` count samples at that rate."""
        if rate != self.native_rate:
            return resample(self.read(self.native_rate), self.native_rate, rate)[start:stop]
        count = len(range(self.frames)[start:stop])
        with _open(self._path) as file:
            if file.frames != self.frames:
                raise InputError(f"{self._path} changed during the run. Run the command again.")
            if start:
                file.seek(start)
            # libsndfile's own conversion of 16-bit samples takes four times as long.
            as_integers = file.subtype == "PCM_16"
            samples = file.read(count, dtype="int16" if as_integers else "float32", always_2d=True)[:, self.channel]
        return samples * np.float32(2**-15) if as_integers else np.ascontiguousarray(samples)


def open_audio(path: Path, channel: int = 0) -> Audio:
    """Check a file from its header, so that a bad one is named before any work starts."""
    with _open(path) as file:
        seconds = file.frames / file.samplerate
        declared = _DECLARED_SIZE.search(file.extra_info)
        if declared and int(declared[1]) < _UNKNOWN_SIZE:
            raise InputError(f"{path} is cut off: it is shorter than its header says")
        if not MIN_SECONDS <= seconds <= MAX_SECONDS:
            raise InputError(f"{path} lasts {seconds:.3g} s, and a clip must last {MIN_SECONDS} to {MAX_SECONDS} s")
        if channel >= file.channels:
            raise InputError(f"{path} has no channel {channel}: it has {file.channels}, counted from 0")
        if (
            file.subtype in ("FLOAT", "DOUBLE")
            and not abs(file.read(always_2d=True)[:, channel]).max() <= MAX_AMPLITUDE
        ):
            raise InputError(f"{path} holds samples that are NaN, infinite or far beyond full scale")
        stat = path.stat()
        fingerprint = f"{stat.st_ino}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}:{channel}"
        return Audio(path.absolute(), channel, file.frames, file.samplerate, fingerprint)


def resample(samples: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    if rate == new_rate:
        return samples
    # soxr rounds the length to the nearest sample, and `Audio.length` rounds up.
    return np.append(soxr.resample(samples, rate, new_rate), np.float32(0))[: -(-len(samples) * new_rate // rate)]


def _open(path: Path) -> soundfile.SoundFile:
    try:
        return soundfile.SoundFile(path)
    except soundfile.LibsndfileError as error:
        reason = error.error_string.rstrip(".") if os.access(path, os.R_OK) else "missing, or no permission"
        raise InputError(f"{path} cannot be read as audio ({reason})") from None
