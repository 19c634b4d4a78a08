"""Opening the clips of a data set. A new clip is read once, for its check, its fingerprint and its features."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from firstshot.common.audio.clip import Feature, features_key
from firstshot.common.audio.parallel import extract, one_blas_thread, side_by_side
from firstshot.common.audio.reading import Audio, open_audio
from firstshot.common.errors import InputError
from firstshot.common.progress_bars import progress_bar
from firstshot.common.state import State
from firstshot.common.storage.cache import Cache, digest
from firstshot.common.storage.code_identity import code_digest

MIN_CLIPS_FOR_PROCESSES = 2000  # fewer are read on threads before the processes would have started

Entry = dict[str, Any]  # of one file: its `stat`, and its `header` or what is wrong with it as its `fault`
FeaturesFor = Callable[[Path, Audio], Sequence[Feature]]  # that will be wanted of a file's section


def open_clips(
    sections: Sequence[Sequence[Path]], channel: int, cores: int, features_for: FeaturesFor | None = None
) -> dict[Path, Audio | str]:
    """For each path, its audio or what is wrong with the file.

    A file is read only if its inode, size or times have changed since the cache last saw it. The features of a
    section that is all new go into the cache, where `Context.features` finds them.
    """
    cache, known, keys = Cache(), [], []
    for paths in sections:
        keys.append(digest(str(paths[0]), str(paths[0].absolute()), channel, code_digest(Audio.__module__)))
        stored = (cache.get("clips", keys[-1]) or State()).notes
        known.append({str(each): entry for each in paths if (entry := stored.get(str(each))) and _fits(entry, each)})

    new = [[path for path in paths if str(path) not in entries] for paths, entries in zip(sections, known, strict=True)]
    order = sorted((row for row, paths in enumerate(new) if paths), key=lambda row: -len(new[row]))
    processes = min(cores, len(order)) if order and sum(map(len, new)) >= MIN_CLIPS_FOR_PROCESSES else 1
    read = partial(_read_section, channel=channel, threads=cores // processes, features_for=features_for, cache=cache)
    with progress_bar("Reading clips", sum(map(len, new))) as bar:
        for row, entries in zip(order, side_by_side(read, [new[row] for row in order], processes), strict=True):
            known[row] |= entries
            cache.put("clips", keys[row], State(notes=known[row]))
            bar.update(len(entries))

    entries_by_path = {path: own[str(path)] for paths, own in zip(sections, known, strict=True) for path in paths}
    return {
        path: each.get("fault") or Audio.from_header(path, each["header"], channel)
        for path, each in entries_by_path.items()
    }


def _fits(entry: Entry, path: Path) -> bool:
    return "header" in entry and entry["stat"] == _stat(path)


def _stat(path: Path) -> list[int]:
    try:
        stat = path.stat()
    except OSError:  # opening the file will say why
        return []
    return [stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]


def _read_section(
    paths: Sequence[Path], channel: int, threads: int, features_for: FeaturesFor | None, cache: Cache
) -> dict[str, Entry]:
    def read(path: Path) -> tuple[Entry, dict[Feature, np.ndarray]]:
        stat = _stat(path)
        try:
            audio = open_audio(path, channel)
            loaded = audio.loaded().sharing()
            _ = loaded.content_key  # which the header then has
            features = features_for(path, audio) if features_for else ()
            return {"stat": stat, "header": audio.header()}, {feature: feature(loaded) for feature in features}
        except InputError as error:
            return {"fault": str(error)}, {}

    with one_blas_thread():
        entries, values = zip(*extract(read, paths, threads), strict=True)
    for feature in values[0]:
        if all(feature in each for each in values):
            audio = [
                Audio.from_header(path, entry["header"], channel) for path, entry in zip(paths, entries, strict=True)
            ]
            cache.put(
                "features",
                features_key(feature, audio),
                State({"features": np.stack([each[feature] for each in values])}),
            )
    return {str(path): entry for path, entry in zip(paths, entries, strict=True)}
