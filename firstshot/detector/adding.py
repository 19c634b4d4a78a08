"""The clips for `Detector.add`: the earlier ones, of which a model keeps features and no audio, and the new ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

import numpy as np

from firstshot.common.audio.clip import Clip, Feature, is_short, windows_of
from firstshot.common.audio.reading import Audio
from firstshot.common.audio.tracks import Track
from firstshot.common.errors import AudioGoneError, InputError
from firstshot.common.state import Arrays, State
from firstshot.common.storage.cache import digest
from firstshot.detector.inputs import MAX_TRAINING_CLIPS, supplemental_clips
from firstshot.detector.profile import Profile

Memo = dict[tuple[Feature, Audio], np.ndarray]
_LABELS = ("machine", "section", "is_target", "attributes", "group")


@dataclass(frozen=True, kw_only=True)
class EarlierTrack(Track):
    """A clip of which only the features are left."""

    row: int
    features: Arrays = field(compare=False, repr=False)  # of all clips

    def read(self, start: int, stop: int, channels: slice) -> np.ndarray:
        raise AudioGoneError


class RecallingMemo(Memo):
    """For `Context.memo`: it knows the features of earlier clips."""

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or (isinstance(key, tuple) and isinstance(key[1].whole_track, EarlierTrack))

    def __missing__(self, key: tuple[Feature, Audio]) -> np.ndarray:
        feature, audio = key
        if not isinstance(track := audio.whole_track, EarlierTrack):
            raise KeyError(key)
        rows = track.features.get(_name(feature, audio.channel))
        return feature(audio) if rows is None else rows[track.row]


def remembered(clips: Sequence[Clip], channels: Sequence[int], memo: Memo) -> State:
    """How each clip was saved and labelled, and the features in `memo` that all of them have."""
    arrays = {}
    for feature, channel in dict.fromkeys((feature, audio.channel) for feature, audio in memo):
        keys = [(feature, each.audio.on_channel(channel)) for each in clips]
        if all(key in memo for key in keys) and np.issubdtype(memo[keys[-1]].dtype, np.number):
            arrays[_name(feature, channel)] = np.stack([memo[key] for key in keys])
    described = [
        {
            "track": {key: value for key, value in each.audio.description().items() if key != "source"},
            "fingerprints": [[channel, each.audio.on_channel(channel).fingerprint] for channel in channels],
            "labels": {name: getattr(each, name) for name in _LABELS},
            "conditions": each.conditions,
        }
        for each in clips
    ]
    return State(arrays, {"clips": described})


def without_audio(earlier: State, profile: Profile) -> list[Clip]:
    """The clips that `remembered` got. Reading one raises `AudioGoneError`."""
    if not earlier.notes:  # in a model of version 1 or 2
        raise AudioGoneError
    clips = []
    for row, (own, name, origin) in enumerate(zip(earlier.notes["clips"], profile.names, profile.origins, strict=True)):
        source = Path(origin.path) if origin else row
        track = EarlierTrack(source=source, **own["track"], row=row, features=earlier.arrays)
        audio = Audio(track, 0, track.frames, _fingerprints=dict(own["fingerprints"]))
        clips.append(Clip(audio, name, conditions=tuple(map(tuple, own["conditions"])), **own["labels"]))
    return clips


def with_audio(earlier: State, profile: Profile, system: str) -> list[Clip]:
    """The same clips, from the files that they were in."""
    clips = without_audio(earlier, profile) if earlier.notes else None
    found = []
    for row, name in enumerate(profile.names):
        if (audio := profile.training_audio(row, 0)) is None:
            raise InputError(
                f"Adding to this model of {system} needs the audio that it was fitted on, and {name} is not where "
                "it was, or has changed. Fit a new model on all the healthy audio that you have."
            )
        found.append(replace(clips[row], audio=audio) if clips else Clip(audio, name))
    return found


def new_clips(recordings: Sequence[Audio], window: float) -> list[Clip]:
    """Their windows. One that is too short would score high, and lift the threshold."""
    windows = [each for whole in recordings for each in windows_of(whole, window) if not is_short(each.seconds, window)]
    if not windows:
        raise InputError(f"The new audio is shorter than the model's window of {window:.3g} s. Give longer recordings.")
    return supplemental_clips(windows, None)


def joined(earlier: Sequence[Clip], new: Sequence[Clip]) -> tuple[Clip, ...]:
    """Of too many, a sample in which the new ones fill up to a half. The first stays: a watch knows its model by it."""
    rng = np.random.default_rng(0)
    room = min(len(new), max(MAX_TRAINING_CLIPS - len(earlier), MAX_TRAINING_CLIPS // 2))
    others = compress(earlier[1:], rng.permutation(len(earlier) - 1) < MAX_TRAINING_CLIPS - room - 1)
    return earlier[0], *others, *compress(new, rng.permutation(len(new)) < room)


def _name(feature: Feature, channel: int) -> str:
    return digest(getattr(feature, "__name__", None) or repr(feature), channel)
