"""Opening the clips of a data set, without reading again those that the cache knows."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from firstshot.common.audio.parallel import extract
from firstshot.common.audio.reading import Audio, open_audio
from firstshot.common.errors import InputError
from firstshot.common.progress_bars import Tick, uncounted
from firstshot.common.state import State
from firstshot.common.storage.cache import Cache, digest
from firstshot.common.storage.code_identity import code_digest

Entry = dict[str, Any]  # what is remembered of one file


def open_clips(
    paths: Sequence[Path], channel: int, cache: Cache, threads: int = 1, tick: Tick = uncounted
) -> list[Audio | InputError]:
    """For each path, its audio with the fingerprint at hand, or what is wrong with the file.

    A file is read only if its inode, size or times have changed since the cache last saw it.
    """
    folders: dict[str, list[Path]] = {}
    for path in paths:
        folders.setdefault(os.path.dirname(path), []).append(path)  # noqa: PTH120 - `Path.parent` is far slower
    opened: dict[Path, Audio | InputError] = {}
    for folder, members in folders.items():
        opened |= _open_folder(members, channel, cache, _key(Path(folder), channel), threads, tick)
    return [opened[path] for path in paths]


def is_known(folder: Path, channel: int, cache: Cache) -> bool:
    """Whether clips of this folder have been opened before."""
    return cache.has("clips", _key(folder, channel))


def _key(folder: Path, channel: int) -> str:
    return digest(str(folder.absolute()), channel, code_digest(__name__))


def _open_folder(
    paths: Sequence[Path], channel: int, cache: Cache, key: str, threads: int, tick: Tick
) -> dict[Path, Audio | InputError]:
    state = cache.get("clips", key)
    entries: dict[str, Entry] = state.notes if state else {}
    opened: dict[Path, Audio | InputError] = {}
    unknown: dict[Path, list[int]] = {}
    for path in paths:
        stat, entry = _stat(path), entries.get(path.name)
        if entry and entry["stat"] == stat:
            opened[path] = Audio.from_header(path, entry["header"], channel)
            tick()
        else:
            unknown[path] = stat
    outcomes = extract(lambda path: _hashed(path, channel), list(unknown), threads)
    for (path, stat), outcome in zip(unknown.items(), outcomes, strict=True):
        opened[path] = outcome
        tick()
        if isinstance(outcome, Audio):
            entries[path.name] = {"stat": stat, "header": outcome.header()}
    if unknown:
        cache.put("clips", key, State(notes=entries))
    return opened


def _stat(path: Path) -> list[int]:
    try:
        stat = path.stat()
    except OSError:  # opening the file will say why
        return []
    return [stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]


def _hashed(path: Path, channel: int) -> Audio | InputError:
    try:
        audio = open_audio(path, channel)
        _ = audio.content_key
    except InputError as error:
        return error
    return audio
