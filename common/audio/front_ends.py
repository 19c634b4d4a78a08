"""Front ends: from all channels of a clip to the one sound that a system gets."""

import weakref
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from firstshot.common.audio.reading import Audio
from firstshot.common.audio.spectral import hann
from firstshot.common.audio.tracks import Track
from firstshot.common.errors import InputError
from firstshot.common.storage.cache import digest

# As published in kasahart/asd-experiments: frames of 1,024 samples at 16 kHz, and the channels' joint peak at 0.9.
HOP_SECONDS, PEAK, EPSILON = 0.032, 0.9, 1e-12
# A clip's last samples lie in one frame alone, and dividing by the tail of its window would make a click of them.
# Clips of whole seconds at 16 kHz end before the squared window falls to this, and so get the published result.
MIN_OVERLAP = 0.02
COPY_SHARE = 1e-4  # of the near power: less is left only by a copy of that channel, at any gain. No room cancels 40 dB.
HUM_HZ = 90  # below it, two microphones may share an offset or a hum that dwarfs all else
KEPT_BYTES = 2**26  # of the latest results, for a system that reads a clip piece by piece

Share = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from each bin's near and far power, how much of H F to take


def subtract_far(
    near: np.ndarray, far: np.ndarray, rate: int, hop_seconds: float = HOP_SECONDS, share: Share | None = None
) -> np.ndarray:
    """`near` without what a filter of `far` explains. The filter is fitted to this clip alone, by least squares.

    With STFTs N and F, each bin has H = sum(N conj F) / sum |F|^2 over the frames, and the result is N - H F.
    A silent `far`, or a copy of `near`, leaves `near` as it is.

    >>> machine, noise = np.random.default_rng(0).normal(0, 0.1, (2, 160_000)).astype(np.float32)
    >>> print(np.std(subtract_far(machine + 3 * noise, noise, 16_000) - machine).round(2))
    0.01
    """
    hop = scipy.fft.next_fast_len(round(hop_seconds * rate), real=True)
    peak = max(near.max(), -near.min(), far.max(), -far.min())
    window, scale = hann(2 * hop), np.float32(peak / PEAK if peak > EPSILON else 1)

    def stft(samples: np.ndarray) -> np.ndarray:
        frames = sliding_window_view(np.pad(samples, hop, "reflect"), 2 * hop)[::hop]
        return scipy.fft.rfft(frames * (window / scale), overwrite_x=True)

    near_bins, far_bins = stft(near), stft(far)
    near_power, far_power = _power(near_bins), _power(far_bins)
    near_bins *= far_bins.conj()
    transfer = near_bins.sum(axis=0) / (far_power + np.float32(EPSILON))
    explained, lowest = np.square(abs(transfer)) * far_power, round(HUM_HZ * 2 * hop_seconds)
    if explained[lowest:].sum() >= (1 - COPY_SHARE) * near_power[lowest:].sum():
        return near

    far_bins *= transfer if share is None else transfer * share(near_power, far_power)
    frames = scipy.fft.irfft(far_bins, overwrite_x=True)
    frames *= window
    noise = frames[:, hop:].copy()
    noise[:-1] += frames[1:, :hop]
    noise[:-1] *= scale / (window[:hop] ** 2 + window[hop:] ** 2)
    noise[-1] *= scale / np.maximum(window[hop:] ** 2, MIN_OVERLAP)
    return near - noise.ravel()[: len(near)]


def _power(bins: np.ndarray) -> np.ndarray:
    """Of each bin, over all frames."""
    parts = bins.view(bins.real.dtype)
    return np.einsum("fb,fb->b", parts, parts).reshape(-1, 2).sum(axis=1)


def far_of(audio: Audio) -> Audio:
    """The far microphone: the first channel that is not the audio's own."""
    if audio.channels < 2:
        raise InputError(
            f"{audio} has one channel, and this front end needs a near and a far microphone. "
            "Give recordings with both, or fit with front_end=near."
        )
    return audio.on_channel(int(audio.channel == 0))


@dataclass(frozen=True)
class FrontEnd:
    key: str  # for the cache
    sound: Callable[[Audio], np.ndarray] = field(repr=False, compare=False)  # float32, as long as the audio

    def __call__(self, audio: Sequence[Audio], kept_bytes: int = KEPT_BYTES) -> list[Audio]:
        """The same clips, with one channel. Each is computed when it is read, and the latest stay in memory."""
        longest = max((each.frames for each in audio), default=1)
        kept: deque[np.ndarray] = deque(maxlen=max(kept_bytes // (4 * longest), 1))
        tracks = [
            ProcessedTrack(**each.description(channels=1), original=each, front_end=self, kept=kept) for each in audio
        ]
        return [Audio(track, 0, track.frames) for track in tracks]


def _far_subtracted(audio: Audio) -> np.ndarray:
    far, samples = far_of(audio).channel, audio.read_channels(audio.native_rate)
    return subtract_far(samples[audio.channel], samples[far], audio.native_rate)


FAR_SUBTRACTED = FrontEnd("far_subtracted", _far_subtracted)


@dataclass(frozen=True, kw_only=True)
class ProcessedTrack(Track):
    original: Audio
    front_end: FrontEnd
    kept: deque[np.ndarray] = field(compare=False, repr=False)  # shared with the other clips of one call
    _result: list[weakref.ref[np.ndarray]] = field(default_factory=list, compare=False, repr=False)

    def read(self, start: int, stop: int, channels: slice) -> np.ndarray:
        samples = self._result[0]() if self._result else None
        if samples is None:
            samples = self.front_end.sound(self.original)
            self.kept.append(samples)
            self._result[:] = [weakref.ref(samples)]
        return samples[None, start:stop][channels]

    def fingerprint(self) -> str:
        return digest(self.front_end.key, self.original.content_key)


@dataclass(frozen=True)
class Through:
    """A feature of the sound that a front end makes, as a feature of the clip, whose file is then read once for all."""

    front_end: FrontEnd
    feature: Callable[[Audio], np.ndarray]

    def __call__(self, audio: Audio) -> np.ndarray:
        return self.feature(audio.derived(_shared_sound, self.front_end))


def _shared_sound(audio: Audio, front_end: FrontEnd) -> Audio:
    return front_end([audio])[0].sharing()


def unprocessed(audio: Sequence[Audio]) -> tuple[FrontEnd, list[Audio]] | None:
    """The front end and the clips that it got, if all of this audio has come from one."""
    tracks = [track for each in audio if isinstance(track := each.whole_track, ProcessedTrack)]
    if len(tracks) < len(audio) or len({each.front_end for each in tracks}) != 1:
        return None
    return tracks[0].front_end, [each.original for each in tracks]
