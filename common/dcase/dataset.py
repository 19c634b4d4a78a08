"""A checked data set: machines, their units, and each unit's clips with their working conditions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import cast

from firstshot.common.audio.clip import MIN_TRAINING_CLIPS, Clip, Conditions, Feature
from firstshot.common.audio.reading import Audio
from firstshot.common.dcase import layout
from firstshot.common.dcase.attributes import conditions_of, read_attribute_tables
from firstshot.common.dcase.clip_names import DCASE_NAMES, ClipName, Patterns, examples_of, parse_name
from firstshot.common.dcase.data_sources import machines_in
from firstshot.common.dcase.editions import (
    DEFAULT_YEAR,
    NEWEST,
    Edition,
    Split,
    Wanted,
    edition_of,
    identify,
    plain_benchmark,
    year_in,
)
from firstshot.common.dcase.known_clips import open_clips
from firstshot.common.dcase.run_record import CONTENT_DIGEST
from firstshot.common.errors import InputError, listed, printable
from firstshot.common.storage.cache import digest

FeaturesOn = Callable[[Edition, Path, Audio], Sequence[Feature]]  # that the first read of a clip computes
_OTHER_NAMES = "For other names, use test/normal/ and test/anomaly/ without --year, or give --edition their pattern."


@dataclass(frozen=True)
class Unit:
    """What one detector serves: a machine's section, or its id in 2020."""

    machine: str
    section: str
    train: tuple[Clip, ...]
    test: tuple[Clip, ...]
    supplemental: tuple[Clip, ...] = ()  # as in 2025. Their `attributes` are "noise" or "machine".
    names: Patterns = DCASE_NAMES

    @property
    def key(self) -> tuple[str, str]:
        return self.machine, self.section

    @cached_property
    def train_clips(self) -> list[ClipName]:
        return [clip for each in self.train if (clip := parse_name(each.name, self.names))]

    @cached_property
    def test_clips(self) -> list[ClipName]:
        return [clip for each in self.test if (clip := parse_name(each.name, self.names))]

    @cached_property
    def train_digest(self) -> str:
        return digest([each.identity for each in self.train])

    @cached_property
    def supplemental_digest(self) -> str:
        return digest([each.identity for each in self.supplemental])

    @cached_property
    def test_digest(self) -> str:
        return digest([each.identity for each in self.test])


@dataclass(frozen=True)
class Dataset:
    edition: Edition
    split: Split
    units: tuple[Unit, ...]
    generated: bool

    @property
    def machines(self) -> list[str]:
        return list(dict.fromkeys(unit.machine for unit in self.units))

    @cached_property
    def digest(self) -> str:
        """Of the clips' names and content, wherever the files are."""
        clips = [[(each.name, each.audio.fingerprint) for each in (*unit.train, *unit.test)] for unit in self.units]
        return CONTENT_DIGEST + digest([unit.machine for unit in self.units], clips)

    def unit(self, key: tuple[str, str]) -> Unit:
        return next(unit for unit in self.units if unit.key == key)


def clip_of(name: ClipName, machine: str, audio: Audio, given: Conditions = (), is_partial: bool = False) -> Clip:
    """With all that its name says. The conditions that are `given` for it in a table outrank the name's."""
    label = "_".join(word for pair in given for word in pair)
    return Clip(
        audio,
        name.name,
        machine,
        name.section,
        is_target=name.domain == "target",
        attributes=label if label and not is_partial else name.attributes or label,
        conditions=given or conditions_of(name, {}),
        anomalous=name.anomalous,
    )


def load_dataset(
    folders: Mapping[str, Path],
    split: Split,
    wanted: Wanted = None,
    channel: int = 0,
    cores: int = 1,
    features_for: FeaturesOn | None = None,
    data: Path | None = None,
) -> Dataset:
    """Check every file of the given machine folders, and name all faults in one error. They were found in `data`."""
    machines, first = sorted(folders.items()), next(iter(folders.values()))
    root = layout.data_root(first.absolute().parent)
    is_below = data is None or root.is_relative_to(layout.data_root(data))
    data = data or root
    title = printable((root if is_below else layout.data_root(data)).name) or "data"
    if wanted is None and any(map(layout.is_plain, folders.values())):
        wanted = plain_benchmark(title)
    hint = year_in(reversed(first.absolute().parts))
    reading = edition_of(wanted or hint or DEFAULT_YEAR)  # the years that are found unasked share their clips' names
    units = _units(machines, (layout.train_files, layout.test_files), reading, channel, cores, features_for)
    faults = [
        f"{folder} has no WAV files in test/ (an evaluation machine needs its train and its test zip)"
        for machine, folder in machines
        if not any(unit.test for unit in units if unit.machine == machine)
    ]
    units = [unit for unit in units if unit.test]
    faults += [
        f"{folders[unit.machine] / 'train'} has {len(unit.train)} clips for {reading.unit_name(*unit.key)}, "
        f"and a detector needs at least {MIN_TRAINING_CLIPS}"
        for unit in units
        if len(unit.train) < MIN_TRAINING_CLIPS
    ]
    _refuse(faults)

    held = folders.keys() | machines_in(data, split, wanted)
    generated = any((folder / layout.GENERATED_MARKER).exists() for folder in folders.values())
    edition = identify(
        [unit.test_clips[0] for unit in units],
        held,
        split_by_domain=(first / "source_test").is_dir(),
        wanted=wanted,
        hint=hint,
        own_title=None if generated or year_in([root.name]) else title,
    ).holding(split, {unit.key: len(unit.test) for unit in units}, held)
    if edition.far_microphone and any(each.audio.channels == 1 for unit in units for each in unit.train + unit.test):
        edition = replace(edition, far_microphone=False)
    return Dataset(edition, split, tuple(units), generated)


def load_training_units(
    folders: Sequence[tuple[str, Path]],
    channel: int = 0,
    cores: int = 1,
    features_for: FeaturesOn | None = None,
    edition: Edition = NEWEST,
) -> list[Unit]:
    """Units without test clips. Their order does not depend on that of the folders."""
    units: dict[tuple[str, str], Unit] = {}
    for unit in _units(list(dict.fromkeys(folders)), [layout.train_files], edition, channel, cores, features_for):
        if len(unit.train) >= MIN_TRAINING_CLIPS:
            units.setdefault(unit.key, unit)
    return [units[key] for key in sorted(units)]


def _units(
    folders: Sequence[tuple[str, Path]],
    parts: Sequence[Callable[[Path, Edition], Mapping[str, Path]]],
    edition: Edition,
    channel: int,
    cores: int,
    features_for: FeaturesOn | None,
) -> list[Unit]:
    """Each section of each folder. `parts` lists its training clips, and then perhaps its test clips."""
    faults: list[str] = []
    sections: dict[tuple[int, str, int], dict[Path, ClipName]] = {}  # by folder, section and part
    for (number, (_, folder)), (part, files) in product(enumerate(folders), enumerate(parts)):
        for text, path in files(folder, edition).items():
            if (name := parse_name(text, edition.names)) is None:
                faults.append(f"{path} is not named like {examples_of(edition.names)}")
                continue
            if name.anomalous and part == 0:
                faults.append(f"{path} is labelled anomalous, and training takes normal clips only")
            sections.setdefault((number, name.section, part), {})[path] = name

    extra = [layout.wav_files([folder / "supplemental"]) for _, folder in folders]
    features = partial(features_for, edition) if features_for else None
    audio = open_clips([list(each) for each in sections.values()], channel, cores, features)
    audio |= open_clips([paths for paths in extra if paths], channel, cores)
    _refuse(faults + [each for each in audio.values() if isinstance(each, str)])
    opened = cast(dict[Path, Audio], audio)
    tables = [read_attribute_tables(folder, edition.names) for _, folder in folders]
    units = []
    for number, section in sorted({key[:2] for key in sections}):
        machine, table = folders[number][0], tables[number]
        train, test = (
            tuple(
                clip_of(name, machine, opened[path], table.get(name.stem, ()), machine in edition.partial_attributes)
                for path, name in sections.get((number, section, part), {}).items()
            )
            for part in (0, 1)
        )
        supplemental = tuple(
            Clip(opened[path], path.name, machine, section, attributes="noise" if "noise" in path.name else "machine")
            for path in extra[number]
            if f"section_{section}" in path.name or "section_" not in path.name
        )
        units.append(Unit(machine, section, train, test, supplemental, edition.names))
    return units


def _refuse(faults: Sequence[str]) -> None:
    if faults:
        advice = (
            f"\n{_OTHER_NAMES}" if any(" named like section" in each or " no WAV " in each for each in faults) else ""
        )
        raise InputError(f"The data cannot be used as it is. Repair, replace or remove these:{listed(faults)}{advice}")
