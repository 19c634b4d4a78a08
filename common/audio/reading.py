"""`Audio`, from a file or from an array."""

import os
import uuid
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from firstshot.common.audio.file_tracks import FILE_TRACKS, OnCutOff, file_track, refuse_cut_off
from firstshot.common.audio.tracks import (
    ArrayTrack,
    FileTrack,
    ResampledTrack,
    Track,
    full_scale,
    require_finite,
    resampled_length,
)
from firstshot.common.errors import InputError

MIN_SECONDS, MAX_SECONDS = 0.25, 600
MIN_RATE, MAX_RATE = 100, 10_000_000
MAX_CHANNELS = 64  # of an array
Derived = TypeVar("Derived")

HASHED_AT_ONCE = 2**20  # frames
SHAPES = "(samples,), (samples, channels) or (channels, samples)"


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
    # By channel. `replace` shares them with the copy, so a copy with other samples is made by the constructor.
    _fingerprints: dict[int, str] = field(default_factory=dict, compare=False, repr=False)
    _derived: dict[Hashable, Any] | None = field(default=None, compare=False, repr=False)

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
        """A hash of the channel's samples and their rate, whatever holds them. The first use reads them all."""
        known = self.whole_track and self.whole_track.fingerprint()
        return known or self._fingerprints_of(range(self.channel, self.channel + 1))[0]

    @property
    def whole_track(self) -> Track | None:
        """Where its samples come from, unless it is only a piece of that."""
        return self._track if self.frames == self._track.frames else None

    @property
    def content_key(self) -> str:
        """For the cache: the channel, and the fingerprints of all channels, since a system may read any of them."""
        if self.channels == 1:
            return self.fingerprint
        return "-".join([str(self.channel), *self._fingerprints_of(range(self.channels))])

    def __str__(self) -> str:
        """For messages."""
        return self._track.name if self.offset is None else f"{self._track.name} at {self.start_seconds:.0f} s"

    def length(self, rate: int) -> int:
        """How many samples `read(rate)` returns."""
        return resampled_length(self.frames, self.native_rate, rate)

    def read(self, rate: int, start: int = 0, stop: int | None = None) -> np.ndarray:
        """A new array of float32 samples at `rate` Hz, with full scale at 1. `start` and `stop` count at that rate."""
        return self.read_channels(rate, start, stop, slice(self.channel, self.channel + 1))[0]

    def read_channels(
        self, rate: int, start: int = 0, stop: int | None = None, channels: slice = slice(None)
    ) -> np.ndarray:
        """As `read`, for all channels of the recording at once: (channels, samples)."""
        if rate != self.native_rate:
            return self._at_rate(int(rate)).read_channels(int(rate), start, stop, channels)
        wanted = range(self._first, self._first + self.frames)[start:stop]
        if not wanted:
            return np.zeros((self.channels, 0), np.float32)[channels]
        return full_scale(self._track.read(wanted.start, wanted.stop, channels))

    def loaded(self) -> Self:
        """The same audio with all its channels in memory, so that several uses read the file once.

        Fingerprints that either of the two computes are known to both.
        """
        if isinstance(self._track, ArrayTrack):
            return self
        samples = np.ascontiguousarray(self._track.read(self._first, self._first + self.frames, slice(None)))
        return replace(self, _track=ArrayTrack(**self.description(), samples=samples), _first=0)

    def sharing(self) -> Self:
        """The same audio, which keeps what `derived` computes for as long as it lives."""
        return replace(self, _derived={}) if self._derived is None else self

    def derived(self, function: Callable[..., Derived], *arguments: Hashable) -> Derived:
        """`function(self, *arguments)`. Through this, several features of a clip can share a step."""
        if self._derived is None:
            return function(self, *arguments)
        if (key := (function, self.channel, *arguments)) not in self._derived:
            self._derived[key] = function(self, *arguments)
        return self._derived[key]

    def with_samples(self, samples: np.ndarray) -> Self:
        """Other samples, as (channels, frames) at the native rate, from the same source and starting time."""
        channels, frames = samples.shape
        description = self.description(channels=channels, frames=frames)
        track = ArrayTrack(**description, samples=samples, edit=uuid.uuid4())
        return type(self)(track, min(self.channel, channels - 1), frames)

    def followed_by(self, later: "Audio") -> Self:
        """This audio and a piece with as many channels, joined in memory."""
        return self.with_samples(np.hstack([each.read_channels(self.native_rate) for each in (self, later)]))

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
        frames, first = int(stop_frame - start_frame), self._first + int(start_frame)
        return self if frames == self.frames else type(self)(self._track, self.channel, frames, first)

    def on_channel(self, channel: int) -> Self:
        """The same stretch, from another microphone."""
        if not isinstance(channel, Integral) or not 0 <= channel < self.channels:
            raise InputError(f"{self._track.name} has no channel {channel!r}: it has {self.channels}, counted from 0")
        return self if channel == self.channel else replace(self, channel=int(channel))

    def limited_to(self, rate: int) -> Self:
        """The audio as if it had been saved at a lower rate, or itself if its own is no higher."""
        return self._at_rate(int(rate)) if rate < self.native_rate else self

    def header(self) -> dict[str, Any]:
        """What `open_audio` found out about a file, with the fingerprints of all channels, as values for JSON."""
        if not isinstance(self._track, FileTrack) or self.offset is not None:
            raise ValueError("Only a whole file has a header. Ask the audio that `open_audio` returned.")
        values = {name: value for name, value in vars(self._track).items() if name != "source"}
        fingerprints = self._fingerprints_of(range(self.channels))
        return {"kind": type(self._track).__name__, "track": values, "fingerprints": fingerprints}

    @classmethod
    def from_header(cls, path: Path, header: dict[str, Any], channel: int = 0) -> Self:
        """The audio that gave `header`, without touching the file. The caller knows that it has not changed."""
        track = FILE_TRACKS[header["kind"]](source=path.absolute(), **header["track"])
        return cls(track, 0, track.frames, _fingerprints=dict(enumerate(header["fingerprints"]))).on_channel(channel)

    def description(self, **changes: Any) -> dict[str, Any]:
        """The fields of a track that holds just this stretch."""
        shared = {name: getattr(self._track, name) for name in Track.__dataclass_fields__}
        start_seconds = None if self.offset is None else self.start_seconds
        return shared | {"frames": self.frames, "start_seconds": start_seconds} | changes

    def _at_rate(self, rate: int) -> Self:
        bandwidth = min(self.highest_hz / (rate / 2), 1)
        description = self.description(rate=rate, frames=self.length(rate), bandwidth=bandwidth)
        track = ResampledTrack(
            **description, original=self._track, stretch=range(self._first, self._first + self.frames)
        )
        return type(self)(track, self.channel, track.frames)

    def _fingerprints_of(self, channels: range) -> list[str]:
        if not all(channel in self._fingerprints for channel in channels):
            hashes = [xxhash.xxh3_128(seed=self.native_rate) for _ in channels]
            for start in range(0, self.frames, HASHED_AT_ONCE):
                wanted = slice(channels.start, channels.stop)
                samples = self.read_channels(self.native_rate, start, start + HASHED_AT_ONCE, wanted)
                samples += 0  # turns -0.0, which an integer file cannot hold, into 0.0
                for hashed, row in zip(hashes, samples, strict=True):
                    hashed.update(row.data)
            self._fingerprints.update(zip(channels, (each.hexdigest() for each in hashes), strict=True))
        return [self._fingerprints[channel] for channel in channels]


def open_audio(
    path: str | os.PathLike[str],
    channel: int = 0,
    max_seconds: float = MAX_SECONDS,
    on_cut_off: OnCutOff = refuse_cut_off,
) -> Audio:
    """Check a file, so that a bad one is named before any work starts. Its samples are read when they are used.

    `on_cut_off` gets a message if a WAV file is shorter than its header says. If it returns, what is left is used.
    """
    return _whole_audio(file_track(Path(path), max_seconds, on_cut_off), channel, max_seconds)


def audio_from(
    samples: ArrayLike, rate: int, channel: int = 0, max_seconds: float = MAX_SECONDS, copy: bool = True
) -> Audio:
    """From (samples,), (samples, channels) or (channels, samples). Integers are scaled as in a WAV file.

    Without `copy`, the caller must leave the array as it is for as long as the audio is used.

    >>> audio_from(np.full((8000, 2), 16384, np.int16), 16_000, channel=1).read(16_000, 0, 2)
    array([0.5, 0.5], dtype=float32)
    """
    if not isinstance(rate, Real) or not MIN_RATE <= float(rate) <= MAX_RATE or rate % 1:
        raise InputError(f"The sample rate is a whole number of Hz from {MIN_RATE} to {MAX_RATE:,}, not {rate!r}.")
    array = _by_channel(samples)
    require_finite(array, "The array")
    if copy:
        array = full_scale(array) if array.dtype.kind == "f" else array.copy(order="C")  # 16 bits stay half the size
    channels, frames = array.shape
    track = ArrayTrack(
        source=uuid.uuid4(), rate=int(rate), frames=frames, channels=channels, format="array", samples=array
    )
    return _whole_audio(track, channel, max_seconds)


def _whole_audio(track: Track, channel: int, max_seconds: float) -> Audio:
    seconds = track.frames / track.rate
    if not track.frames:
        raise InputError(f"{track.name} holds no samples")
    if not MIN_SECONDS <= seconds <= max_seconds:
        raise InputError(f"{track.name} lasts {seconds:.3g} s, and a clip must last {MIN_SECONDS} to {max_seconds} s")
    return Audio(track, 0, track.frames).on_channel(channel)


def _by_channel(samples: ArrayLike) -> np.ndarray:
    """A caller's samples as (channels, frames). The longer axis is time."""
    try:
        array = np.asarray(samples)
    except (TypeError, ValueError, RuntimeError) as error:  # the last is torch's, for a tensor with a gradient
        raise InputError(f"The samples do not make an array of shape {SHAPES}: {error}") from None
    if array.dtype.kind not in "fiu":
        given = array.dtype.name if array.ndim else type(samples).__name__
        raise InputError(f"Samples are an array of floats or integers, not {given}.")
    if array.ndim not in (1, 2):
        raise InputError(f"The samples have the shape {array.shape}, and a clip has {SHAPES}.")
    if array.dtype.kind != "f" and array.itemsize > 4 and array.any():
        raise InputError(
            "Samples as 64-bit or Python integers do not say where full scale is. "
            "Give them in the recorder's type, such as int16, or as floats from -1 to 1."
        )
    if array.ndim == 1:
        return array[None]
    if min(array.shape) > MAX_CHANNELS:
        raise InputError(
            f"The samples have the shape {array.shape}, and a clip has at most {MAX_CHANNELS} channels. "
            "Give several clips as a list."
        )
    return array.T if array.shape[0] > array.shape[1] else array
