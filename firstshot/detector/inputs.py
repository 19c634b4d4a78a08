"""From what a caller has, such as arrays, paths and labels, to `Audio` and `Clip`s."""

import os
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from io import IOBase
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from firstshot.common.audio.audio_files import audio_paths, printable
from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import MAX_CHANNELS, Audio, audio_from, open_audio
from firstshot.common.dcase.clip_names import parse_name
from firstshot.common.dcase.dataset import recording_of
from firstshot.common.errors import InputError, listed
from firstshot.common.storage.files import as_path

_DOMAINS = {"source": False, "target": True, False: False, True: True}


class Given(NamedTuple):
    audio: Audio
    path: Path | None


def open_given(clips: Any, sample_rate: int | None) -> list[Given]:
    """One array or path, or a list of them. A folder stands for the audio files in it."""
    given, faults = [], []
    for number, item in enumerate(_items(clips)):
        if isinstance(item, Audio):
            given.append(Given(item, item.source if isinstance(item.source, Path) else None))
        elif isinstance(item, str | os.PathLike):
            for path in audio_paths(as_path(item, "a recording")):
                try:
                    given.append(Given(open_audio(path), path))
                except InputError as error:
                    faults.append(str(error))
        elif sample_rate is None:
            raise InputError(f"Clip {number} is no path. Give an array with its rate, as in sample_rate=16_000.")
        else:
            try:
                audio = audio_from(item, sample_rate, copy=False)  # none is kept once the call has returned
                given.append(Given(audio, None))
            except InputError as error:
                faults.append(f"clip {number}: {error}")
    if faults:
        raise InputError(f"The clips cannot be used as they are. Repair, replace or remove these:{listed(faults)}")
    return given


def audio_to_score(clips: Any, sample_rate: int | None, highest_channel: int) -> list[Audio]:
    given = open_given(clips, sample_rate)
    for number, (audio, path) in enumerate(given):
        if path is None and audio.channels <= highest_channel:
            raise InputError(
                f"Clip {number} has no channel {highest_channel}, which the detector hears. Give a clip as "
                "(samples, channels), or in a list: the rows of any other 2-D array are clips of one channel each."
            )
    return [each.audio for each in given]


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


def training_recordings(
    given: Sequence[Given], groups: Any = None, domains: Any = None, conditions: Any = None
) -> list[Clip]:
    """What is not given is read from DCASE's file names and from subfolders, as far as they tell it."""
    parents = {each.path.absolute().parent for each in given if each.path}
    root = Path(os.path.commonpath(parents)) if parents else Path()
    recordings = [_from_name(each, number, root) for number, each in enumerate(given)]
    faulty = {str(each.path) for each, own in zip(given, recordings, strict=True) if own.anomalous}
    if faulty:
        raise InputError(
            f"Fitting takes normal recordings only. Move these, named as anomalies:{listed(sorted(faulty))}"
        )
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


def _from_name(given: Given, number: int, root: Path) -> Clip:
    audio, path = given
    if path is None:
        return Clip(audio, f"clip {number}")
    relative = path.absolute().relative_to(root)
    name = printable(relative.as_posix()) + ("" if audio.offset is None else f" at {audio.start_seconds:.0f} s")
    if clip := parse_name(path.stem):
        # The machine's name seeds random draws, which then are those of a run.
        machine = root.parent.name if root.name == "train" else ""
        recording = replace(recording_of(clip, machine, audio), name=name)
    else:
        recording = Clip(audio, name)
    if subfolder := "-".join(relative.parent.parts):
        attributes = "_".join(filter(None, [subfolder, recording.attributes]))
        recording = replace(recording, attributes=attributes, conditions=(("folder", subfolder), *recording.conditions))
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
