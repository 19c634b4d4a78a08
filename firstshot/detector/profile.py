"""What a fitted detector remembers of its training audio, which it does not keep."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from firstshot.common.audio.audio_files import open_recording
from firstshot.common.audio.clip import Clip, groups_of
from firstshot.common.audio.parallel import extract
from firstshot.common.audio.reading import Audio
from firstshot.common.errors import InputError
from firstshot.common.progress_bars import progress
from firstshot.common.state import Arrays, State, grouped
from firstshot.detector.cutting import windows_of
from firstshot.detector.differences import Recorder
from firstshot.detector.levels import ChannelProfile, Gain, Loudness, Quietness
from firstshot.detector.previews import USUAL_LOWEST_DB, PreviewScale, summed_db

COMPARED_SHARE = 0.9  # of a file's band. Above it, every recorder has a filter of its own.


class Origin(NamedTuple):
    """Where a training clip was."""

    path: str
    first_frame: int
    frames: int
    fingerprint: str  # on the first channel that was fitted


@dataclass
class Profile:
    window: float  # seconds: what `detect` cuts recordings into
    names: Sequence[str]  # of the clips that were fitted
    scale: PreviewScale
    channels: Mapping[int, ChannelProfile]
    # Version-1 models do not tell these.
    groups: Sequence[int] = ()  # for each clip, the recording or stretch that it belongs to
    recorders: Sequence[Recorder] = ()
    origins: Sequence[Origin | None] = ()

    @classmethod
    def of(cls, recordings: Sequence[Clip], channels: Sequence[int], threads: int) -> Self:
        audio = [each.audio.on_channel(channels[0]) for each in recordings]
        above_full_scale = max(round(Loudness.of(audio[0]).level_db), 0)  # floats are sometimes saved at integer scale
        scale = PreviewScale(max(each.native_rate for each in audio), USUAL_LOWEST_DB + above_full_scale)
        return cls(
            window=float(np.median([each.seconds for each in audio])),
            names=[each.name for each in recordings],
            scale=scale,
            channels={channel: _measured(audio, channel, scale, threads) for channel in channels},
            groups=groups_of(recordings).tolist(),
            recorders=sorted({Recorder.of(each) for each in audio}),
            origins=[_origin(each) for each in audio],
        )

    def on(self, channel: int) -> ChannelProfile:
        """A model of one channel may be told to hear another."""
        return self.channels.get(channel) or next(iter(self.channels.values()))

    def gain_of(self, audio: Audio) -> Gain:
        """Judged by the bands that both it and the training audio hold."""
        shared_bands = max(np.count_nonzero(self.scale.hertz < COMPARED_SHARE * audio.highest_hz), 1)
        return self.on(audio.channel).gain(self.scale.spectrum(self.scale.preview(audio))[:shared_bands])

    def training_audio(self, clip: int, channel: int) -> Audio | None:
        """If it is still where it was, and unchanged."""
        if not self.origins or (origin := self.origins[clip]) is None:
            return None
        with suppress(InputError):
            whole = open_recording(origin.path, self._first_channel)
            audio = whole.cut(origin.first_frame, origin.first_frame + origin.frames)
            if audio.fingerprint == origin.fingerprint:
                return audio.on_channel(channel) if channel in self.channels else audio
        return None

    def fitted_among(self, files: Mapping[Path, Audio]) -> set[Path]:
        """The training files and their copies, each known by the first of its clips that was fitted."""
        first_clips = {origin.path: origin for origin in reversed(self.origins) if origin}.values()
        fingerprints = {origin.fingerprint for origin in first_clips}
        stretches = {(origin.first_frame, origin.frames) for origin in first_clips}
        fitted = set()
        for path, audio in progress("Looking for training files", files.items(), len(files)):
            with suppress(InputError):
                heard = audio.on_channel(self._first_channel)
                clips = [
                    each
                    for each in (heard, *windows_of(heard, self.window))
                    if (each.offset or 0, each.frames) in stretches
                ]
                if any(each.fingerprint in fingerprints for each in clips):
                    fitted.add(path)
        return fitted

    @property
    def _first_channel(self) -> int:
        return next(iter(self.channels))

    def to_state(self) -> State:
        arrays: Arrays = {}
        for channel, own in self.channels.items():
            arrays |= grouped(str(channel), {"previews": own.previews, "spectra": own.spectra, "levels": own.levels})
        notes = {"window": self.window, "names": list(self.names), "scale": asdict(self.scale)}
        notes["channels"] = [[channel, own.quietness, own.clipping] for channel, own in self.channels.items()]
        return State(arrays, notes | {"groups": self.groups, "recorders": self.recorders, "origins": self.origins})

    @classmethod
    def from_state(cls, state: State) -> Self:
        notes = state.notes
        if "scale" not in notes:
            return cls._from_previews(notes["window"], notes["names"], state.arrays["previews"])
        channels = {
            channel: ChannelProfile(**state.group(str(channel)), quietness=Quietness(*quietness), clipping=clipping)
            for channel, quietness, clipping in notes["channels"]
        }
        return cls(
            notes["window"],
            notes["names"],
            PreviewScale(**notes["scale"]),
            channels,
            notes["groups"],
            [Recorder(*each) for each in notes["recorders"]],
            [each and Origin(*each) for each in notes["origins"]],
        )

    @classmethod
    def _from_previews(cls, window: float, names: Sequence[str], previews: np.ndarray) -> Self:
        """All that a version-1 model holds."""
        scale = PreviewScale()
        spectra = np.stack([scale.spectrum(each) for each in previews])
        quietness = Quietness.of([summed_db(scale.decibels(each).T) for each in previews])
        return cls(window, names, scale, {0: ChannelProfile(previews, spectra, summed_db(spectra), quietness, None)})


def _measured(audio: Sequence[Audio], channel: int, scale: PreviewScale, threads: int) -> ChannelProfile:
    def measure(clip: Audio) -> tuple[np.ndarray, np.ndarray, Loudness]:
        heard = clip.on_channel(channel)
        preview = scale.preview(heard)
        return preview, scale.spectrum(preview), Loudness.of(heard)

    measured = progress("Measuring levels", extract(measure, audio, threads), len(audio))
    previews, spectra, loudness = zip(*measured, strict=True)
    levels = np.array([each.level_db for each in loudness])
    quietness, clipping = Quietness.of([each.moments_db for each in loudness]), max(each.at_peak for each in loudness)
    return ChannelProfile(np.stack(previews), np.stack(spectra), levels, quietness, clipping)


def _origin(audio: Audio) -> Origin | None:
    if not isinstance(audio.source, Path):
        return None
    return Origin(str(audio.source), audio.offset or 0, audio.frames, audio.fingerprint)
