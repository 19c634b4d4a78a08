"""A window's samples, read once for all that is done with them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from firstshot.common.audio.reading import Audio
from firstshot.common.audio.tracks import Track


@dataclass(frozen=True, kw_only=True)
class LoadedTrack(Track):
    samples: Mapping[int, np.ndarray] = field(compare=False, repr=False)  # by channel
    gains_db: tuple[tuple[int, float], ...] = ()  # likewise

    @classmethod
    def of(cls, audio: Audio, channels: Iterable[int]) -> Self:
        """Those of the channels that the audio has."""
        present = [channel for channel in channels if channel < audio.channels]
        return cls(
            source=audio.source,
            rate=audio.native_rate,
            frames=audio.frames,
            channels=audio.channels,
            format=audio.format,
            is_lossy=audio.is_lossy,
            bandwidth=audio.highest_hz / (audio.native_rate / 2),
            start_seconds=None if audio.offset is None else audio.start_seconds,
            samples={channel: audio.on_channel(channel).read(audio.native_rate) for channel in present},
        )

    def audio(self, channel: int = 0) -> Audio:
        return Audio(self, channel, self.frames)

    def without(self, gains_db: Mapping[int, float]) -> Self:
        """With each channel's gain undone."""
        return replace(self, gains_db=tuple((channel, -gain) for channel, gain in gains_db.items()))

    def read(self, start: int, stop: int, channels: slice) -> np.ndarray:
        gains, wanted = dict(self.gains_db), range(self.channels)[channels]
        return np.stack(
            [self.samples[each][start:stop] * np.float32(10 ** (gains.get(each, 0) / 20)) for each in wanted]
        )
