"""Finding and checking audio files under any names, in any subfolders."""

import logging
import mimetypes
import os
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from firstshot.common.audio.compressed import holds_audio
from firstshot.common.audio.file_tracks import OnCutOff
from firstshot.common.audio.reading import Audio, open_audio
from firstshot.common.errors import InputError, listed
from firstshot.common.progress_bars import progress
from firstshot.common.storage.files import as_path, visible

logger = logging.getLogger(__name__)

# A file with one of these has to be readable. Any other is used if it turns out to hold audio.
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
    notices: list[str]  # of files that were skipped, or are cut off. They have been logged.

    def all(self) -> dict[Path, Audio]:
        if self.faults:
            raise InputError(
                f"The recordings cannot be used as they are. Repair, replace or remove these:{listed(self.faults)}"
            )
        return self.readable


def open_files(given: Paths, channel: int = 0) -> AudioFiles:
    """The given files, and those in the given folders, each once and with `take 2` before `take 10`."""
    paths, notices = _find(as_paths(given))
    files = AudioFiles({}, [], notices)
    cut_off: dict[Path, str] = {}
    for path in progress("Checking files", paths, len(paths)):
        try:
            files.readable[path] = open_recording(path, channel, partial(cut_off.setdefault, path))
        except InputError as error:
            files.faults.append(str(error))
    if messages := [printable(message) for path, message in cut_off.items() if path in files.readable]:
        more = f" The same goes for {len(messages) - 1:,} more." if len(messages) > 1 else ""
        notices.append(f"{messages[0]} What is left of it is used.{more}")
        logger.warning("%s", notices[-1])
    return files


def open_recording(path: Place, channel: int = 0, on_cut_off: OnCutOff = lambda message: None) -> Audio:
    """Unlike a clip, it may last for days, and have been cut off when its recorder stopped."""
    return open_audio(path, channel, MAX_RECORDING_SECONDS, on_cut_off)


def as_paths(given: Paths) -> list[Path]:
    places = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(place, str | os.PathLike) for place in places):
        raise InputError("Give a file, a folder or a list of them. `Detector` takes arrays too.")
    paths = [as_path(place, "a recording") for place in places]
    if not paths:
        raise InputError("No recordings were given. Give a file, a folder or a list of them.")
    return paths


def audio_paths(place: Path) -> list[Path]:
    """The file itself, or the audio files in a folder."""
    return _find([place])[0]


def printable(name: str) -> str:
    """Without control characters, and without the bytes of a name that is not UTF-8."""
    return re.sub("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "?", name)


def name_of(file: Path) -> str:
    """For a line of text."""
    return "The stream" if file == STREAM else printable(str(file))


def _find(places: list[Path]) -> tuple[list[Path], list[str]]:
    """The audio files, and a notice if others were skipped.

    A file is known by its real folder and its own name. So links with names of their own all count, as people use
    them to put files in order.
    """
    found: dict[tuple[Path, str], Path] = {}
    skipped: dict[tuple[Path, str], Path] = {}
    real_folder = cache(Path.resolve)
    for place in places:
        if not place.exists():
            raise InputError(f"{place} does not exist. Check the path.")
        is_audio = {path: _is_audio(path) for path in _files_in(place, set())} if place.is_dir() else {place: True}
        if not any(is_audio.values()):
            raise InputError(
                f"{place} holds no audio files, such as WAV, FLAC or MP3. Give the folder of the recordings."
            )
        for path, is_used in is_audio.items():
            (found if is_used else skipped).setdefault((real_folder(path.parent), path.name), path)
    notices = []
    if others := [name_of(path) for key, path in skipped.items() if key not in found]:
        more = ", ..." if len(others) > 1 else ""
        notices.append(f"Files skipped as not audio: {len(others):,} ({others[0]}{more}).")
        logger.warning("%s", notices[0])
    return list(found.values()), notices


def _is_audio(path: Path) -> bool:
    if path.suffix.lower() in AUDIO_SUFFIXES:
        return True
    is_leftover = Path(path.stem).suffix.lower() in AUDIO_SUFFIXES or path.name.endswith("~")  # such as a.wav.bak
    if is_leftover or path.suffix.lower() in _other_suffixes():
        return False
    return path.is_file() and holds_audio(path)


@cache
def _other_suffixes() -> set[str]:
    """Of documents, pictures and archives, in which ffmpeg would find an MP3. Not by the system's table: it has .ts."""
    types = mimetypes.MimeTypes().types_map[True]
    return {suffix for suffix, kind in types.items() if not re.match("audio/|video/|.*/octet-stream", kind)}


def _files_in(folder: Path, visited: set[Path], depth: int = 0) -> Iterator[Path]:
    if depth > MAX_DEPTH:
        raise InputError(f"{folder} is more than {MAX_DEPTH} folders deep. Give a folder nearer to the recordings.")
    visited.add(folder.resolve())
    for path in _in_order(visible(folder)):
        if not path.is_dir():
            yield path
        elif path.resolve() not in visited:  # a link back up would never end
            yield from _files_in(path, visited, depth + 1)


def _in_order(paths: list[Path]) -> list[Path]:
    """By name, with numbers by their value. Names that differ only in a hexadecimal field of one width go by that.

    >>> [each.name for each in _in_order([Path(name) for name in ("take 10", "take 2", "5E90A494", "5E90A48A")])]
    ['5E90A48A', '5E90A494', 'take 2', 'take 10']
    """

    def by_numbers(path: Path) -> list[list[str | int]]:
        parts = (re.split("([0-9]+)", part) for part in (path.stem, path.suffix))  # 2027.1.10 has the suffix .10
        return [[int(piece) if index % 2 else piece for index, piece in enumerate(part)] for part in parts]

    def pattern(path: Path) -> str:
        return re.sub("[0-9A-Fa-f]{4,}", lambda field: "/" * len(field[0]), path.name)

    alike: dict[str, deque[Path]] = defaultdict(deque)
    for path in sorted(paths, key=lambda each: each.name):
        alike[pattern(path)].append(path)
    return [alike[pattern(path)].popleft() for path in sorted(paths, key=by_numbers)]
