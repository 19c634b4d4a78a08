"""A checked data set: machines, their units, and each unit's recordings."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from firstshot.common.audio.clip import MIN_TRAINING_CLIPS, Clip
from firstshot.common.audio.known_clips import open_clips
from firstshot.common.audio.reading import Audio
from firstshot.common.dcase import layout
from firstshot.common.dcase.attributes import conditions_of, read_attribute_tables
from firstshot.common.dcase.clip_names import NAME_EXAMPLES, ClipName, parse_name
from firstshot.common.dcase.editions import Edition, Split, identify, year_in
from firstshot.common.dcase.run_record import CONTENT_DIGEST
from firstshot.common.errors import InputError, listed
from firstshot.common.progress_bars import progress_bar
from firstshot.common.storage.cache import Cache, digest

Opener = Callable[[Sequence[Path]], list[Audio | InputError]]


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


def recording_of(clip: ClipName, machine: str, audio: Audio) -> Clip:
    """With all that the clip's name says."""
    return Clip(
        audio,
        clip.name,
        machine,
        clip.section,
        is_target=clip.domain == "target",
        attributes=clip.attributes or "",
        conditions=conditions_of(clip, {}),
        anomalous=clip.anomalous,
    )


def load_dataset(
    folders: Mapping[str, Path], split: Split, year: int | None = None, channel: int = 0, threads: int = 1
) -> Dataset:
    """Check every file of the given machine folders, and name all faults in one error."""
    faults: list[str] = []
    units: list[Unit] = []
    train_files = {machine: layout.train_files(folder) for machine, folder in folders.items()}
    test_files = {machine: layout.test_files(folder) for machine, folder in folders.items()}
    with _opening([*train_files.values(), *test_files.values()], channel, threads) as opener:
        for machine, folder in sorted(folders.items()):
            faults_before = len(faults)
            train = _training_recordings(machine, folder, train_files[machine], opener, faults)
            test = _recordings(machine, test_files[machine], opener, faults)
            if len(faults) == faults_before:
                units += _units(machine, folder, train, test, faults)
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


def load_training_units(folders: Iterable[tuple[str, Path]], channel: int = 0, threads: int = 1) -> list[Unit]:
    """Units without test clips, with each clip's conditions. Their order does not depend on that of the folders."""
    faults: list[str] = []
    units: dict[tuple[str, str], Unit] = {}
    files = {(machine, folder): layout.train_files(folder) for machine, folder in folders}
    with _opening(files.values(), channel, threads) as opener:
        opened = {place: _training_recordings(*place, own, opener, faults) for place, own in files.items()}
    for (machine, folder), recordings in opened.items():
        table = read_attribute_tables(folder)
        train = [replace(each, conditions=table.get(Path(each.name).stem) or each.conditions) for each in recordings]
        for section in {each.section for each in train}:
            own = tuple(each for each in train if each.section == section)
            if len(own) >= MIN_TRAINING_CLIPS:
                units.setdefault((machine, section), Unit(machine, section, own, ()))
    _refuse(faults)
    return [units[key] for key in sorted(units)]


@contextmanager
def _opening(files: Iterable[Sequence[Path]], channel: int, threads: int) -> Iterator[Opener]:
    """One bar for all the lists of files."""
    with progress_bar("Reading clips", sum(map(len, files))) as bar:
        yield partial(open_clips, channel=channel, cache=Cache(), threads=threads, tick=bar.update)


def _refuse(faults: Sequence[str]) -> None:
    if faults:
        raise InputError(f"The data cannot be used as it is. Repair, replace or remove these:{listed(faults)}")


def _training_recordings(
    machine: str, folder: Path, files: Sequence[Path], opener: Opener, faults: list[str]
) -> list[Clip]:
    train = _recordings(machine, files, opener, faults)
    faults += [
        f"{folder / 'train' / each.name} is labelled anomalous, and training takes normal clips only"
        for each in train
        if each.anomalous
    ]
    return train


def _recordings(machine: str, files: Sequence[Path], opener: Opener, faults: list[str]) -> list[Clip]:
    recordings = []
    for path, audio in zip(files, opener(files), strict=True):
        clip = parse_name(path.name)
        if clip is None:
            faults.append(f"{path} is not named as DCASE clips are, such as {NAME_EXAMPLES}")
        elif isinstance(audio, InputError):
            faults.append(str(audio))
        else:
            recordings.append(recording_of(clip, machine, audio))
    counts = Counter(each.name for each in recordings)
    faults += [f"{machine} has {count} clips named {name}" for name, count in counts.items() if count > 1]
    return recordings


def _units(machine: str, folder: Path, train: list[Clip], test: list[Clip], faults: list[str]) -> list[Unit]:
    if not test:
        faults.append(f"{folder} has no WAV files in test/ (an evaluation machine needs its train and its test zip)")
    units = []
    for section in sorted({each.section for each in test}):
        own_train, own_test = (tuple(each for each in part if each.section == section) for part in (train, test))
        if len(own_train) < MIN_TRAINING_CLIPS:
            faults.append(
                f"{folder / 'train'} has {len(own_train)} clips of section or id {section}, "
                f"and a detector needs at least {MIN_TRAINING_CLIPS}"
            )
        units.append(Unit(machine, section, own_train, own_test))
    return units
