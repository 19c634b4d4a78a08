"""Finding machine folders and their clips under the path that a user gives."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from firstshot.common.dcase.clip_names import compiled
from firstshot.common.dcase.editions import NEWEST, Edition, Split, Wanted, edition_of, year_in
from firstshot.common.errors import InputError, listed
from firstshot.common.storage.files import visible

DEFAULT_DATA = Path("data")
GENERATED_MARKER = "GENERATED.txt"
# In order of preference: the later ones are copies of the same clips, which the official baseline's scripts make.
_TEST_FOLDERS = (("source_test", "target_test"), ("test",), ("test_rename",))
CLIP_FOLDERS = ("train", *(name for names in _TEST_FOLDERS for name in names))


def raw_folder(edition_folder: Path, split: Split) -> Path:
    return edition_folder / f"{split}_data" / "raw"


def machine_folders(path: Path, split: Split, wanted: Wanted = None) -> dict[str, Path]:
    """The machine folders that `path` stands for, by name. It may be a level or two too high or too low."""
    if not path.is_dir():
        return {}
    if path.name in CLIP_FOLDERS and (wav_files([path]) or is_plain(path.absolute().parent)):
        path = path.absolute().parent
    if _is_machine(path):
        return {path.resolve().name if path.name in ("", "..") else path.name: path}
    for parent in (raw_folder(path, split), path / f"{split}_data", path / "raw", path):
        if parent.is_dir() and (found := {child.name: child for child in visible(parent) if _is_machine(child)}):
            return found
    year = None if wanted is None else edition_of(wanted).year
    editions = [
        child
        for child in visible(path)
        if (child / f"{split}_data").is_dir() and (year is None or year_in([child.name]) in (year, None))
    ]
    if len(editions) > 1:
        names = ", ".join(child.name for child in editions)
        raise InputError(f"{path} holds several data sets ({names}). Give one of them to --data.")
    return machine_folders(editions[0], split) if editions else {}


def data_root(path: Path) -> Path:
    """The nearest folder that has a name of the user's, and not one of the layout."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 - `resolve` would lose the name of a link
    return next(each for each in (path, *path.parents) if each.name not in ("raw", "dev_data", "eval_data", "train"))


def is_plain(machine: Path) -> bool:
    return any((machine / "test" / label).is_dir() for label in ("normal", "anomaly"))


def train_files(machine: Path, edition: Edition = NEWEST) -> dict[str, Path]:
    return _clip_files(machine, ["train"], edition)


def test_files(machine: Path, edition: Edition = NEWEST) -> dict[str, Path]:
    return next((files for names in _TEST_FOLDERS if (files := _clip_files(machine, names, edition))), {})


def wav_files(folders: Iterable[Path], suffixes: Collection[str] = (".wav",)) -> list[Path]:
    return [
        path for folder in folders if folder.is_dir() for path in visible(folder) if path.suffix.lower() in suffixes
    ]


def _clip_files(machine: Path, folders: Iterable[str], edition: Edition) -> dict[str, Path]:
    """By the name that score files give each."""
    places = [machine / name for name in folders if (machine / name).is_dir()]
    if edition.is_plain:
        from firstshot.common.audio.audio_files import audio_paths, printable  # the audio libraries are slow to import

        paths = [path for place in places for path in audio_paths(place)]
        names = [printable("/".join(path.parts[len(machine.parts) :])).replace("\\", "/") for path in paths]
    else:
        paths = wav_files(places, [compiled(pattern)[1] for pattern in edition.names])
        names = [path.stem + path.suffix.lower() for path in paths]
    files = dict(zip(names, paths, strict=True))
    if twins := [f"{path} and {files[name]}" for name, path in zip(names, paths, strict=True) if files[name] != path]:
        raise InputError(f"These clips would have the same name in a score file. Rename one of each:{listed(twins)}")
    return files


def _is_machine(folder: Path) -> bool:
    return any((folder / name).is_dir() for name in CLIP_FOLDERS)
