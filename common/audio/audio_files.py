"""Finding and checking audio files under any names, in any subfolders."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from firstshot.common.audio.reading import Audio, open_audio
from firstshot.common.errors import InputError, listed
from firstshot.common.progress_bars import progress
from firstshot.common.storage.files import as_path, visible

AUDIO_SUFFIXES = (
    *(".wav", ".wave", ".bwf", ".rf64", ".w64", ".aif", ".aiff", ".aifc", ".au", ".caf", ".flac", ".wv", ".ape"),
    *(".mp3", ".mp2", ".ogg", ".oga", ".opus", ".m4a", ".aac", ".wma", ".amr", ".ac3", ".mka", ".weba"),
    *(".mp4", ".m4v", ".mov", ".3gp", ".webm", ".mkv", ".avi", ".wmv", ".asf", ".flv", ".mpg", ".mts", ".m2ts"),
)
MAX_RECORDING_SECONDS = 7 * 24 * 3600
MAX_DEPTH = 32
STREAM = Path("-")  # in place of a file

Place = str | os.PathLike[str]
Paths = Place | Iterable[Place]


class AudioFiles(NamedTuple):
    readable: dict[Path, Audio]
    faults: list[str]  # one message for each file that is not

    def all(self) -> dict[Path, Audio]:
        if self.faults:
            raise InputError(
                f"The recordings cannot be used as they are. Repair, replace or remove these:{listed(self.faults)}"
            )
        return self.readable


def open_files(given: Paths, channel: int = 0) -> AudioFiles:
    """The given files, and those in the given folders, with `take 2` before `take 10`."""
    files = AudioFiles({}, [])
    paths = dict.fromkeys(path for place in as_paths(given) for path in audio_paths(place))
    for path in progress("Checking files", paths, len(paths)):
        try:
            files.readable[path] = open_audio(path, channel, MAX_RECORDING_SECONDS)
        except InputError as error:
            files.faults.append(str(error))
    return files


def as_paths(given: Paths) -> list[Path]:
    places = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(place, str | os.PathLike) for place in places):
        raise InputError("Give a file, a folder or a list of them. `Detector` takes arrays too.")
    paths = [as_path(place, "a recording") for place in places]
    if not paths:
        raise InputError("No recordings were given. Give a file, a folder or a list of them.")
    return paths


def audio_paths(place: Path) -> list[Path]:
    if not place.exists():
        raise InputError(f"{place} does not exist. Check the path.")
    paths = list(_files_in(place, ())) if place.is_dir() else [place]
    if not paths:
        raise InputError(f"{place} holds no audio files, such as WAV, FLAC or MP3. Give the folder of the recordings.")
    return paths


def printable(name: str) -> str:
    """Without control characters, and without the bytes of a name that is not UTF-8."""
    return re.sub("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "?", name)


def name_of(file: Path) -> str:
    """For a line of text."""
    return "The stream" if file == STREAM else printable(str(file))


def _files_in(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    if len(above) > MAX_DEPTH:
        raise InputError(f"{folder} is more than {MAX_DEPTH} folders deep. Give a folder nearer to the recordings.")
    above = (*above, folder.resolve())
    for path in sorted(visible(folder), key=_natural_order):
        if not path.is_dir():
            if path.suffix.lower() in AUDIO_SUFFIXES:
                yield path
        elif path.resolve() not in above:  # a link back up would never end
            yield from _files_in(path, above)


def _natural_order(path: Path) -> list[str | int]:
    pieces = re.split("([0-9]+)", path.stem)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]
