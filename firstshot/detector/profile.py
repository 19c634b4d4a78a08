"""What a fitted detector remembers of its training audio, which it does not keep."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import compress
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from firstshot.common.audio.audio_files import open_recording, printable
from firstshot.common.audio.clip import Clip, Feature, groups_of, is_short, windows_of
from firstshot.common.audio.reading import Audio
from firstshot.common.errors import InputError
from firstshot.common.progress_bars import progress
from firstshot.common.screening.groups import numbered
from firstshot.common.screening.training_set import TrainingSet
from firstshot.common.state import Arrays, State, grouped
from firstshot.common.system import Context
from firstshot.detector.levels import MOMENTS, USUAL_LOWEST_DB, ChannelProfile, Gain, Loudness, PreviewScale, Quietness

COMPARED_SHARE = 0.9  # of a file's band. Above it, every recorder has a filter of its own.


class Recorder(NamedTuple):
    """How a file was saved."""

    format: str
    is_lossy: bool
    rate: int
    channels: int
    highest_hz: float

    @classmethod
    def of(cls, audio: Audio) -> Self:
        return cls(audio.format, audio.is_lossy, audio.native_rate, audio.channels, float(audio.highest_hz))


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
    def of(cls, sets: Mapping[int, TrainingSet], kept: np.ndarray, context: Context) -> Self:
        """From each channel's training set, for the clips that any channel has `kept`."""
        first = next(iter(sets.values()))
        scale, _, fingerprint = profile_features(first.given, list(sets))
        audio = [each.audio for each in compress(first.given, kept)]
        groups = np.arange(len(kept)) + len(kept)
        for training in reversed(list(sets.values())):
            groups[training.kept] = groups_of(training.clips)
        fingerprints = context.features(fingerprint, audio).tolist()
        return cls(
            window=float(np.median([each.seconds for each in audio])),
            names=[each.name for each in compress(first.given, kept)],
            scale=scale,
            channels={channel: _measured(training, kept, scale, context) for channel, training in sets.items()},
            groups=numbered(groups[kept].tolist()).tolist(),
            recorders=sorted({Recorder.of(each) for each in audio}),
            origins=[
                Origin(str(each.source), each.offset or 0, each.frames, own) if isinstance(each.source, Path) else None
                for each, own in zip(audio, fingerprints, strict=True)
            ],
        )

    def differences(self, audio: Sequence[Audio], channels: Sequence[int]) -> dict[str, str]:
        """For each way in which any of the new audio differs, in format, rate, channels or length: a notice."""
        affected: dict[str, list[Audio]] = {}
        for each in audio:
            for difference in (
                *_in_recorder(Recorder.of(each), self.recorders),
                *_in_extent(each, channels, self.window),
            ):
                affected.setdefault(difference, []).append(each)
        notices = {}
        for difference, (first, *others) in affected.items():
            unnamed = "An array" if first.format == "array" else "The stream"
            name = printable(str(first.source)) if isinstance(first.source, Path) else unnamed
            notices[difference] = f"{name}{f' and {len(others):,} more' if others else ''}: {difference}"
        return notices

    def on(self, channel: int) -> ChannelProfile:
        """A model of one channel may be told to hear another."""
        return self.channels.get(channel) or next(iter(self.channels.values()))

    def gain_of(self, audio: Audio) -> Gain:
        """Judged by the bands that both it and the training audio hold."""
        shared_bands = max(np.count_nonzero(self.scale.hertz < COMPARED_SHARE * audio.highest_hz), 1)
        return self.on(audio.channel).gain(self.scale.spectrum(self.scale(audio))[:shared_bands])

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
                first = audio.on_channel(self._first_channel)
                clips = [
                    each
                    for each in (first, *windows_of(first, self.window))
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


def profile_features(clips: Sequence[Clip], channels: Sequence[int]) -> tuple[PreviewScale, Feature, Feature]:
    """What a profile measures of each clip."""
    # Of the last clip, since earlier ones may be known only by their features.
    level_db = Loudness.of(clips[-1].audio.on_channel(channels[0])).level_db
    above_full_scale = max(round(level_db), 0)  # floats are sometimes saved at integer scale
    scale = PreviewScale(max(each.audio.native_rate for each in clips), USUAL_LOWEST_DB + above_full_scale)
    return scale, _levels, _fingerprint


def _levels(audio: Audio) -> np.ndarray:
    loudness = Loudness.of(audio)
    return np.hstack([loudness.level_db, loudness.at_peak, np.resize(loudness.moments_db, MOMENTS)])


def _fingerprint(audio: Audio) -> np.ndarray:
    return np.array(audio.fingerprint)


def _measured(training: TrainingSet, kept: np.ndarray, scale: PreviewScale, context: Context) -> ChannelProfile:
    audio, is_fitted = [each.audio for each in compress(training.given, kept)], training.kept[kept]
    previews, measured = context.features(scale, audio), context.features(_levels, audio)
    spectra, levels = np.stack([scale.spectrum(each) for each in previews]), measured[:, 0].copy()
    spectra[~is_fitted] = levels[~is_fitted] = np.nan
    clipping = float(measured[is_fitted, 1].max())
    return ChannelProfile(previews, spectra, levels, Quietness.of(list(measured[is_fitted, 2:])), clipping)


def _in_recorder(new: Recorder, training: Sequence[Recorder]) -> Iterator[str]:
    if not training:
        return
    formats = sorted({each.format for each in training})
    if not any(_is_same_format(new, each) for each in training):
        is_harmless = not new.is_lossy and not any(each.is_lossy for each in training)
        consequence = (
            "Both are lossless, so the scores are not affected."
            if is_harmless
            else "Lossy coding can hide faults and flag healthy windows. Fit and detect on one format."
        )
        own = f"lossy {new.format}" if new.is_lossy and new.format in formats else new.format
        yield f"the format ({own}) differs from training ({', '.join(formats)}). {consequence}"
    highest = max(each.highest_hz for each in training)
    rates = sorted({each.rate for each in training})
    if new.rate not in rates:
        unused = f" Sound above {highest:g} Hz is not heard." if new.highest_hz > highest else ""
        yield f"the rate ({new.rate} Hz) differs from training ({', '.join(map(str, rates))} Hz).{unused}"
    if new.highest_hz < COMPARED_SHARE * highest:
        yield (
            f"the band is narrower than in training, up to {new.highest_hz:.0f} Hz instead of {highest:.0f} Hz. "
            "A fault above it is missed, and healthy windows may be flagged. Record as for training, or fit again."
        )
    counts = sorted({each.channels for each in training})
    if new.channels not in counts:
        yield f"the number of channels ({new.channels}) differs from training ({', '.join(map(str, counts))})."


def _is_same_format(new: Recorder, known: Recorder) -> bool:
    return new.is_lossy == known.is_lossy and (known.format == new.format or "array" in (known.format, new.format))


def _in_extent(audio: Audio, channels: Sequence[int], window: float) -> Iterator[str]:
    if missing := [str(channel) for channel in channels if channel >= audio.channels]:
        yield f"there is no channel {', '.join(missing)}, so only the model's other channels are heard."
    if is_short(audio.seconds, window):
        yield (
            f"shorter than the {window:.3g} s that the model knows, which raises the score. "
            "If that is usual, fit with a shorter --window."
        )
