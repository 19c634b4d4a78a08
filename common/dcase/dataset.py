"""A checked data set: machines, their units, and each unit's clips with their working conditions."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import cast

from firstshot.common.audio.clip import MIN_TRAINING_CLIPS, Clip, Conditions
from firstshot.common.audio.reading import Audio
from firstshot.common.dcase import layout
from firstshot.common.dcase.clip_csv import read_rows
from firstshot.common.dcase.clip_names import NAME_EXAMPLES, ClipName, parse_name, parse_path
from firstshot.common.dcase.editions import Edition, Split, identify, year_in
from firstshot.common.dcase.known_clips import FeaturesFor, open_clips
from firstshot.common.dcase.run_record import CONTENT_DIGEST
from firstshot.common.errors import InputError, listed
from firstshot.common.storage.cache import digest

_COLUMN = re.compile(r"d(\d+)[pv]", re.IGNORECASE)  # a parameter's name, or its value


@dataclass(frozen=True)
class Unit:
    """What one detector serves: a machine's section, or its id in 2020."""

    machine: str
    section: str
    train: tuple[Clip, ...]
    test: tuple[Clip, ...]

    @property
    def key(self) -> tuple[str, str]:
        return self.machine, self.section

    @cached_property
    def train_clips(self) -> list[ClipName]:
        return [clip for each in self.train if (clip := parse_name(each.name))]

    @cached_property
    def test_clips(self) -> list[ClipName]:
        return [clip for each in self.test if (clip := parse_name(each.name))]

    @cached_property
    def train_digest(self) -> str:
        return digest([each.identity for each in self.train])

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


def clip_of(name: ClipName, machine: str, audio: Audio) -> Clip:
    """With all that its name says."""
    return Clip(
        audio,
        name.name,
        machine,
        name.section,
        is_target=name.domain == "target",
        attributes=name.attributes or "",
        conditions=conditions_of(name, {}),
        anomalous=name.anomalous,
    )


def load_dataset(
    folders: Mapping[str, Path],
    split: Split,
    year: int | None = None,
    channel: int = 0,
    cores: int = 1,
    features_for: FeaturesFor | None = None,
) -> Dataset:
    """Check every file of the given machine folders, and name all faults in one error."""
    machines = sorted(folders.items())
    parts = [
        (machine, files(folder)) for machine, folder in machines for files in (layout.train_files, layout.test_files)
    ]
    clips = _opened(parts, channel, cores, features_for)
    faults: list[str] = []
    units: list[Unit] = []
    for (machine, folder), train, test in zip(machines, clips[::2], clips[1::2], strict=True):
        if not test:
            faults.append(
                f"{folder} has no WAV files in test/ (an evaluation machine needs its train and its test zip)"
            )
        for section, own in sorted(test.items()):
            units.append(Unit(machine, section, train.get(section, ()), own))
            if len(units[-1].train) < MIN_TRAINING_CLIPS:
                faults.append(
                    f"{folder / 'train'} has {len(units[-1].train)} clips of section or id {section}, "
                    f"and a detector needs at least {MIN_TRAINING_CLIPS}"
                )
    _refuse(faults)

    first = next(iter(folders.values()))
    edition = identify(
        [unit.test_clips[0] for unit in units],
        folders.keys(),
        split_by_domain=(first / "source_test").is_dir(),
        year=year,
        hint=year_in(reversed(first.absolute().parts)),
    )
    generated = any((folder / layout.GENERATED_MARKER).exists() for folder in folders.values())
    return Dataset(edition, split, tuple(units), generated)


def load_training_units(
    folders: Sequence[tuple[str, Path]], channel: int = 0, cores: int = 1, features_for: FeaturesFor | None = None
) -> list[Unit]:
    """Units without test clips, with each clip's conditions. Their order does not depend on that of the folders."""
    clips = _opened(
        [(machine, layout.train_files(folder)) for machine, folder in folders], channel, cores, features_for
    )
    units: dict[tuple[str, str], Unit] = {}
    for (machine, folder), sections in zip(folders, clips, strict=True):
        table = read_attribute_tables(folder)
        for section, own in sections.items():
            train = tuple(replace(each, conditions=table.get(Path(each.name).stem) or each.conditions) for each in own)
            if len(train) >= MIN_TRAINING_CLIPS:
                units.setdefault((machine, section), Unit(machine, section, train, ()))
    return [units[key] for key in sorted(units)]


def _opened(
    parts: Sequence[tuple[str, Sequence[Path]]], channel: int, cores: int, features_for: FeaturesFor | None
) -> list[dict[str, tuple[Clip, ...]]]:
    """For each list of a machine's files, its clips by section."""
    faults: list[str] = []
    sections: dict[tuple[int, str], dict[Path, ClipName]] = {}
    for number, (machine, paths) in enumerate(parts):
        counts: Counter[str] = Counter()
        for path in paths:
            if (name := parse_name(path.name)) is None:
                faults.append(f"{path} is not named as DCASE clips are, such as {NAME_EXAMPLES}")
                continue
            if name.anomalous and path.parent.name == "train":
                faults.append(f"{path} is labelled anomalous, and training takes normal clips only")
            counts[name.name] += 1
            sections.setdefault((number, name.section), {})[path] = name
        faults += [f"{machine} has {count} clips named {name}" for name, count in counts.items() if count > 1]

    audio = open_clips([list(each) for each in sections.values()], channel, cores, features_for)
    _refuse(faults + [each for each in audio.values() if isinstance(each, str)])
    clips: list[dict[str, tuple[Clip, ...]]] = [{} for _ in parts]
    for (number, section), names in sections.items():
        machine = parts[number][0]
        clips[number][section] = tuple(clip_of(name, machine, cast(Audio, audio[path])) for path, name in names.items())
    return clips


def _refuse(faults: Sequence[str]) -> None:
    if faults:
        raise InputError(f"The data cannot be used as it is. Repair, replace or remove these:{listed(faults)}")


def read_attribute_tables(machine_folder: Path) -> dict[str, Conditions]:
    """The rows of `attributes_<SS>.csv` by clip stem, since some files give paths and others bare stems."""
    paths = sorted(machine_folder.glob("attributes_[0-9][0-9].csv"))
    return {stem: conditions for path in paths for stem, conditions in _read_table(path).items()}


def _read_table(path: Path) -> dict[str, Conditions]:
    rows = [row.columns for row in read_rows(path)]
    heading_rows = [row for row in rows if any(_COLUMN.fullmatch(cell) for cell in row)]
    header = [cell.lower() for cell in heading_rows[0]] if heading_rows else []
    numbers = sorted({match[1] for cell in header if (match := _COLUMN.fullmatch(cell))})
    if any(f"d{number}{kind}" not in header for number in numbers for kind in "pv"):
        raise InputError(f"{path} must have its columns in pairs, as in `file_name,d1p,d1v`. Repair or remove it.")
    table = {}
    for row in rows:
        clips = [clip for cell in row if (clip := parse_path(cell))]
        if not clips:
            continue
        has_values = len([cell for cell in row if cell]) > 1
        if has_values and not header:
            raise InputError(f"{path} has no heading row such as `file_name,d1p,d1v`. Add one, or remove the file.")
        cells = dict(zip(header, row, strict=False))
        pairs = [(cells.get(f"d{number}p", ""), cells.get(f"d{number}v", "")) for number in numbers]
        table[clips[0].stem] = tuple(pair for pair in pairs if all(pair) and "noAttribute" not in pair)
    return table


def conditions_of(clip: ClipName, table: Mapping[str, Conditions]) -> Conditions:
    """From the table, else from a name that splits cleanly into pairs, else the whole string as one condition."""
    if listed := table.get(clip.stem):
        return listed
    if clip.attributes is None:
        return ()
    words = clip.attributes.rstrip("_").split("_")
    parameters, values = words[::2], words[1::2]
    # A digit in a parameter, as in `spd1000_BckgC`, means that each word is a value.
    is_clean = len(set(parameters)) == len(values) == len(parameters) and all(words)
    if is_clean and not any(character.isdigit() for character in "".join(parameters)):
        return tuple(zip(parameters, values, strict=True))
    return (("attributes", clip.attributes),)
