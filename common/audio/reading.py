"""The one audio reader."""

import os
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from numbers import Integral
from pathlib import Path
from typing import Self

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from firstshot.common.audio.formats import AUDIO_SUFFIXES, file_track
from firstshot.common.audio.in_memory import ArrayTrack, array_track
from firstshot.common.audio.resampling import ResampledTrack, resample, resampled_length
from firstshot.common.audio.tracks import Track
from firstshot.common.errors import InputError

__all__ = ["AUDIO_SUFFIXES", "MAX_SECONDS", "MIN_SECONDS", "Audio", "audio_from", "open_audio", "resample"]

MIN_SECONDS = 0.25
MAX_SECONDS = 600
HASHED_AT_ONCE = 2**20  # frames


@dataclass(frozen=True, slots=True)
class Audio:
    """One channel of a file, of a window, or of samples in memory: all that a detector gets to see of a clip.

    Two are equal when they are the same channel of the same stretch of one source. `fingerprint` compares content.

    >>> audio = audio_from(np.zeros(64_000), 16_000)
    >>> [window.start_seconds for window in audio.windows(2)[1].windows(1)]
    [2.0, 3.0]
    """

    _track: Track = field(repr=False)
    channel: int
    frames: int
    _first: int = 0  # frame of the track
    _decibels: float = 0.0
    _fingerprint: str | None = field(default=None, init=False, compare=False, repr=False)

    @property
    def source(self) -> Hashable:
        """Equal for all windows and channels of one recording."""
        return self._track.source

    @property
    def native_rate(self) -> int:
        return self._track.rate

    @property
    def channels(self) -> int:
        """How many the recording has."""
        return self._track.channels

    @property
    def format(self) -> str:
        """Such as "WAV", "FLAC", "MP3", "AAC" or "array"."""
        return self._track.format

    @property
    def is_lossy(self) -> bool:
        return self._track.is_lossy

    @property
    def highest_hz(self) -> float:
        """What the format can hold."""
        return self.native_rate / 2 * self._track.bandwidth

    @property
    def seconds(self) -> float:
        return self.frames / self.native_rate

    @property
    def start_seconds(self) -> float:
        return (self._track.start_seconds or 0) + self._first / self.native_rate

    @property
    def offset(self) -> int | None:
        """A window's first frame in its recording, and None for a whole recording."""
        if self._track.start_seconds is None and self.frames == self._track.frames:
            return None
        return round(self.start_seconds * self.native_rate)

    @property
    def fingerprint(self) -> str:
        """A hash of the samples and their rate, whatever holds them. The first use reads them all."""
        fingerprint = self._fingerprint or self._hash_samples()
        object.__setattr__(self, "_fingerprint", fingerprint)
        return fingerprint

    @property
    def content_key(self) -> str:
        """For the cache: the channel, and the fingerprints of all channels, since a system may read any of them."""
        if self.channels == 1:
            return self.fingerprint
        return "-".join([str(self.channel), *(self.on_channel(each).fingerprint for each in range(self.channels))])

    def loaded(self) -> Self:
        """The same audio with all its channels in memory, so that several uses read the file once."""
        if isinstance(self._track, ArrayTrack):
            return self
        track = ArrayTrack(
            source=self.source,
            rate=self.native_rate,
            frames=self.frames,
            channels=self.channels,
            format=self.format,
            is_lossy=self.is_lossy,
            bandwidth=self._track.bandwidth,
            start_seconds=None if self.offset is None else self.start_seconds,
            samples=np.stack([self.on_channel(each).read(self.native_rate) for each in range(self.channels)]),
        )
        return type(self)(track, self.channel, self.frames)

    def __str__(self) -> str:
        """For messages."""
        return self._track.name if self.offset is None else f"{self._track.name} at {self.start_seconds:.0f} s"

    def length(self, rate: int) -> int:
        """How many samples `read(rate)` returns."""
        return resampled_length(self.frames, self.native_rate, rate)

    def read(self, rate: int, start: int = 0, stop: int | None = None) -> np.ndarray:
        """A new array of float32 samples at `rate` Hz, with full scale at 1. `start` and `stop` count at that rate."""
        if rate != self.native_rate:
            return self._at_rate(int(rate)).read(int(rate), start, stop)
        wanted = range(self._first, self._first + self.frames)[start:stop]
        if not wanted:
            return np.zeros(0, np.float32)
        samples = self._track.read(self.channel, wanted.start, wanted.stop)
        if self._decibels:
            samples *= np.float32(10 ** (self._decibels / 20))
        return samples

    def windows(self, seconds: float) -> list[Self]:
        """Equal pieces that cover the audio, each as near to `seconds` as that allows."""
        if not seconds * self.native_rate >= 1:
            raise InputError(f"A window of {seconds} s holds no sample. Give its length in seconds.")
        count = max(round(self.seconds / seconds), 1)
        edges = np.linspace(0, self.frames, count + 1).round().astype(int).tolist()
        return [self.cut(start, stop) for start, stop in pairwise(edges)]

    def cut(self, start_frame: int, stop_frame: int) -> Self:
        """A piece, in frames counted from the start of this audio."""
        if not 0 <= start_frame < stop_frame <= self.frames:
            raise InputError(f"Frames {start_frame} to {stop_frame} are no piece of audio with {self.frames} frames.")
        if stop_frame - start_frame == self.frames:
            return self
        return replace(self, frames=int(stop_frame - start_frame), _first=self._first + int(start_frame))

    def on_channel(self, channel: int) -> Self:
        """The same stretch, as another microphone heard it."""
        _require_channel(self._track, channel)
        return self if channel == self.channel else replace(self, channel=int(channel))

    def limited_to(self, rate: int) -> Self:
        """The audio as if it had been saved at a lower rate, or itself if its own is no higher."""
        return self._at_rate(int(rate)) if rate < self.native_rate else self

    def with_gain(self, decibels: float) -> Self:
        """The audio louder or, for a negative gain, quieter. Nothing clips."""
        return replace(self, _decibels=self._decibels + float(decibels)) if decibels else self

    def _at_rate(self, rate: int) -> Self:
        track = ResampledTrack(
            source=self.source,
            rate=rate,
            frames=self.length(rate),
            channels=self.channels,
            format=self.format,
            is_lossy=self.is_lossy,
            bandwidth=min(self.highest_hz / (rate / 2), 1),
            start_seconds=None if self.offset is None else self.start_seconds,
            original=self._track,
            stretch=range(self._first, self._first + self.frames),
        )
        return replace(self, _track=track, frames=track.frames, _first=0)

    def _hash_samples(self) -> str:
        hashed = xxhash.xxh3_128(seed=self.native_rate)
        for start in range(0, self.frames, HASHED_AT_ONCE):
            samples = self.read(self.native_rate, start, start + HASHED_AT_ONCE)
            samples += 0  # turns -0.0, which an integer file cannot hold, into 0.0
            hashed.update(samples.data)
        return hashed.hexdigest()


def open_audio(path: str | os.PathLike[str], channel: int = 0, max_seconds: float = MAX_SECONDS) -> Audio:
    """Check a file, so that a bad one is named before any work starts. Its samples are read when they are used."""
    return whole_audio(file_track(Path(path), channel, max_seconds), channel, max_seconds)


def audio_from(samples: ArrayLike, rate: int, channel: int = 0, max_seconds: float = MAX_SECONDS) -> Audio:
    """A copy of (samples,), (samples, channels) or (channels, samples). Integers are scaled as in a WAV file.

    >>> audio_from(np.full((8000, 2), 16384, np.int16), 16_000, channel=1).read(16_000, 0, 2)
    array([0.5, 0.5], dtype=float32)
    """
    return whole_audio(array_track(samples, rate), channel, max_seconds)


def whole_audio(track: Track, channel: int, max_seconds: float, fingerprint: str | None = None) -> Audio:
    """One channel of a track of a usable length, with its fingerprint where that is known."""
    seconds = track.frames / track.rate
    if not track.frames:
        raise InputError(f"{track.name} holds no samples")
    if not MIN_SECONDS <= seconds <= max_seconds:
        raise InputError(f"{track.name} lasts {seconds:.3g} s, and a clip must last {MIN_SECONDS} to {max_seconds} s")
    _require_channel(track, channel)
    audio = Audio(track, int(channel), track.frames)
    object.__setattr__(audio, "_fingerprint", fingerprint)
    return audio


def _require_channel(track: Track, channel: object) -> None:
    if not isinstance(channel, Integral) or not 0 <= int(channel) < track.channels:
        raise InputError(f"{track.name} has no channel {channel!r}: it has {track.channels}, counted from 0")
