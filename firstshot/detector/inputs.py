"""From what a caller has, such as arrays, paths and labels, to `Audio` and `Clip`s."""

import os
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from io import IOBase
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from firstshot.common.audio.audio_files import audio_paths, printable
from firstshot.common.audio.clip import FOLDER, MIN_TRAINING_CLIPS, Clip
from firstshot.common.audio.reading import MAX_CHANNELS, Audio, audio_from, open_audio
from firstshot.common.dcase.clip_names import parse_name
from firstshot.common.dcase.dataset import clip_of
from firstshot.common.errors import InputError, listed
from firstshot.common.storage.files import as_path
from firstshot.detector.profile import Profile

MAX_TRAINING_CLIPS = 20_000
USUAL_MOST_CHANNELS = 8
INTEGER_SCALE_DB = 12  # over full scale, which floats from -1 to 1 never reach
_DOMAINS = {"source": False, "target": True, False: False, True: True}


def open_given(clips: Any, sample_rate: int | None) -> list[Audio]:
    """One array or path, or a list of them. A folder stands for the audio files in it."""
    given, faults = [], []
    for number, item in enumerate(_items(clips)):
        if isinstance(item, Audio):
            given.append(item)
        elif isinstance(item, str | os.PathLike):
            for path in audio_paths(as_path(item, "a recording")):
                try:
                    given.append(open_audio(path))
                except InputError as error:
                    faults.append(str(error))
        elif sample_rate is None:
            raise InputError(
                f"Clip {number} is no path. Give an array with its rate, as in sample_rate=16_000. In a Pipeline, "
                "put the step's name in front: fit(X, detector__sample_rate=16_000)."
            )
        else:
            try:
                given.append(audio_from(item, sample_rate, copy=False))  # none is kept once the call has returned
            except InputError as error:
                faults.append(f"clip {number}: {error}")
    if faults:
        raise InputError(f"The clips cannot be used as they are. Repair, replace or remove these:{listed(faults)}")
    return given


def audio_to_score(clips: Any, sample_rate: int | None, highest_channel: int, profile: Profile | None) -> list[Audio]:
    """An array says neither which axis is which nor where full scale is, so one that cannot be meant is refused."""
    given = open_given(clips, sample_rate)
    fitted_channels = [each.channels for each in profile.recorders] if profile else [MAX_CHANNELS]
    for number, audio in enumerate(given):
        if audio.format != "array":
            continue
        if not highest_channel < audio.channels <= max([USUAL_MOST_CHANNELS, *fitted_channels]):
            raise InputError(
                f"Clip {number} has {audio.channels} channels, and the detector uses channel {highest_channel}. Give "
                "each clip as (samples,) or (samples, channels), and several as a list or as the rows of an array."
            )
        if profile:
            _require_same_scale(number, audio, profile)
    return given


def _require_same_scale(number: int, audio: Audio, profile: Profile) -> None:
    samples, usual_db = audio.read(audio.native_rate), np.nanmedian(profile.on(audio.channel).levels)
    peak = max(samples.max(), -samples.min())
    is_too_large = usual_db < 0 and peak > 10 ** (2 * INTEGER_SCALE_DB / 20)
    if is_too_large or (usual_db > INTEGER_SCALE_DB and 0 < peak < 1):
        raise InputError(
            f"Clip {number} peaks at {peak:g}, and the training audio had a level of {10 ** (usual_db / 20):.3g}. Give "
            "integers in their own type, such as int16, or divide them by their full scale, such as 32768, in both."
        )


def _items(clips: Any) -> list[Any]:
    if isinstance(clips, str | os.PathLike | Audio):
        return [clips]
    if isinstance(clips, Mapping | bytes | IOBase) or not isinstance(clips, Iterable) or getattr(clips, "ndim", 1) == 0:
        raise InputError(f"Give an array, a path, or a list of either, and not {type(clips).__name__}.")
    shape: Sequence[int] = getattr(clips, "shape", ())
    if len(shape) == 2 and 0 < shape[1] <= MAX_CHANNELS:
        return [clips]  # (samples, channels), as soundfile gives it
    first = next(iter(clips), None) if shape or isinstance(clips, Sequence) else None
    is_one_clip = isinstance(first, int | float | np.number) or getattr(first, "ndim", None) == 0
    return [clips] if is_one_clip and not isinstance(first, str) else list(clips)


def training_clips(
    clips: Any, sample_rate: int | None, y: Any, groups: Any, domains: Any, conditions: Any
) -> tuple[list[Clip], np.ndarray]:
    """The normal clips, and their mask among all. A run's clips come with their labels."""
    is_labelled = isinstance(clips, tuple) and all(isinstance(each, Clip) for each in clips)
    recordings = list(clips) if is_labelled else _labelled(open_given(clips, sample_rate), groups, domains, conditions)
    marks = [0] * len(recordings) if y is None else [mark for _, mark in _one_for_each("y", y, recordings)]
    if not all(mark in (0, 1) for mark in marks):
        raise InputError("`y` must be 0 for a normal clip and 1 for an anomaly. Leave it out if all are normal.")
    is_normal = ~np.array(marks, dtype=bool)
    recordings = list(compress(recordings, is_normal))
    if faulty := [str(each.audio.source) for each in recordings if each.anomalous]:
        raise InputError(
            f"Fitting takes normal recordings only. Move these, named as anomalies:{listed(sorted(set(faulty)))}"
        )
    if not MIN_TRAINING_CLIPS <= len(recordings) <= MAX_TRAINING_CLIPS:
        raise InputError(
            f"A detector takes {MIN_TRAINING_CLIPS} to {MAX_TRAINING_CLIPS:,} clips, not {len(recordings):,}. "
            "`firstshot.detector.fit` cuts long recordings into clips."
        )
    return recordings, is_normal


def supplemental_clips(clips: Any, sample_rate: int | None) -> list[Clip]:
    return _labelled(open_given(clips, sample_rate), None, None, None)


def _labelled(given: Sequence[Audio], groups: Any, domains: Any, conditions: Any) -> list[Clip]:
    """What is not given is read from DCASE's file names and from subfolders, as far as they tell it."""
    parents = {each.source.parent for each in given if isinstance(each.source, Path)}
    root = Path(os.path.commonpath(parents)) if parents else Path()
    recordings = [_from_name(each, number, root) for number, each in enumerate(given)]
    if groups is not None:
        numbers: dict[str, int] = {}
        labels = _one_for_each("groups", groups, recordings)
        recordings = [replace(each, group=numbers.setdefault(str(label), len(numbers))) for each, label in labels]
    if domains is not None:
        labels = _one_for_each("domains", domains, recordings)
        recordings = [replace(each, is_target=_is_target(label)) for each, label in labels]
    if conditions is not None:
        recordings = [_in_condition(*pair) for pair in _one_for_each("conditions", conditions, recordings)]
    return recordings


def _from_name(audio: Audio, number: int, root: Path) -> Clip:
    if not isinstance(path := audio.source, Path):
        return Clip(audio, f"clip {number}")
    relative = path.relative_to(root)
    name = printable(relative.as_posix()) + ("" if audio.offset is None else f" at {audio.start_seconds:.0f} s")
    if clip := parse_name(path.stem):
        machine = root.parent.name if root.name == "train" else ""
        recording = replace(clip_of(clip, machine, audio), name=name)
    else:
        recording = Clip(audio, name)
    if subfolder := "-".join(relative.parent.parts):
        attributes = "_".join(filter(None, [subfolder, recording.attributes]))
        recording = replace(recording, attributes=attributes, conditions=((FOLDER, subfolder), *recording.conditions))
    return recording


def _one_for_each(keyword: str, labels: Any, recordings: Sequence[Clip]) -> list[tuple[Clip, Any]]:
    is_list = (
        isinstance(labels, Iterable) and not isinstance(labels, str | Mapping | Set) and getattr(labels, "ndim", 1) > 0
    )
    values = list(labels) if is_list else []
    if len(values) != len(recordings):
        raise InputError(f"`{keyword}` must be a list with one entry for each of the {len(recordings)} clips.")
    return list(zip(recordings, values, strict=True))


def _is_target(label: Any) -> bool:
    if not isinstance(label, str | int | np.generic) or label not in _DOMAINS:
        raise InputError(f"`domains` holds {label!r}. Give each clip 'source' or 'target'.")
    return _DOMAINS[label]


def _in_condition(recording: Clip, label: Any) -> Clip:
    """`label` is one value, or a mapping from parameters to values."""
    items = label.items() if isinstance(label, Mapping) else [("condition", label)]
    pairs = tuple(sorted((str(parameter), str(value)) for parameter, value in items))
    return replace(recording, conditions=pairs, attributes="_".join(word for pair in pairs for word in pair))
