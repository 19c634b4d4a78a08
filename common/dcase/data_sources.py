"""From `--data` and `--machines` to machine folders: found, unpacked from zips, or downloaded."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

from firstshot.common.dcase.download import archives_of, download_splits, unpack, zips_in
from firstshot.common.dcase.editions import DEFAULT_YEAR, Edition, Split, Wanted, edition_of, year_in
from firstshot.common.dcase.layout import DEFAULT_DATA, machine_folders, raw_folder, test_files, train_files
from firstshot.common.errors import InputError, UnreachableError, require_known
from firstshot.common.storage.cache import cache_folder, digest
from firstshot.common.storage.files import locked, write_text

logger = logging.getLogger(__name__)


def find_machines(data: Path | None, split: Split, wanted: Wanted, machines: Sequence[str]) -> dict[str, Path]:
    if data is None:
        edition = edition_of(wanted or DEFAULT_YEAR)
        data = DEFAULT_DATA / edition.folder
        if archives_of(edition, split, "") or not data.exists():
            return _official(split, edition, machines)
    if not data.exists():
        raise InputError(f"{data} does not exist. Check the path given to --data.")
    folders, zips = machine_folders(data, split, wanted), zips_in(data, split)
    available = sorted(folders.keys() | zips.keys())
    other: Split = "eval" if split == "dev" else "dev"
    is_inside_other = any(f"{other}_data" in folder.absolute().parts[-3:-1] for folder in folders.values())
    holds_other = (data / f"{other}_data").is_dir() or zips_in(data, other)
    if is_inside_other or (holds_other and not available):
        raise InputError(f"{data} holds {other} data only. Run `{other}`, or give the {split} data.")
    if not available:
        raise InputError(
            f"{data} holds no machines. Give --data a folder such as data/dcase2023t2, a folder of machine folders "
            "that each have train/ and test/, or the challenge's zips under their own names, such as dev_fan.zip."
        )
    require_known("machine", machines, available)
    return {name: folders.get(name) or _unpacked(name, zips[name]) for name in machines or available}


def machines_in(data: Path, split: Split, wanted: Wanted) -> set[str]:
    return machine_folders(data, split, wanted).keys() | (zips_in(data, split).keys() if data.exists() else set())


def training_folders(data: Path | None, splits: Sequence[Split], wanted: Edition | int) -> list[tuple[str, Path]]:
    """Every machine that there is in the training sets of `splits`, in that order."""
    if data is None:
        edition = edition_of(wanted)
        data = DEFAULT_DATA / edition.folder
        try:
            if edition.downloads:
                download_splits(edition, splits, training_only=True)
        except UnreachableError:
            logger.warning("Shared networks train on what is in %s: the server cannot be reached (offline).", data)
    found = []
    for each in splits:
        folders, zips = machine_folders(data, each, wanted), zips_in(data, each)
        found += [(name, folders.get(name) or _unpacked(name, zips[name])) for name in folders.keys() | zips.keys()]
    return found


def _official(split: Split, edition: Edition, machines: Sequence[str]) -> dict[str, Path]:
    folder = DEFAULT_DATA / edition.folder
    wanted = {name: raw_folder(folder, split) / name for name in machines or edition.machines(split)}
    try:
        download_splits(edition, [split], folder, machines)
    except UnreachableError:
        present = {
            name: path for name, path in wanted.items() if train_files(path, edition) and test_files(path, edition)
        }
        if machines or not present:
            raise
        absent = ", ".join(name for name in wanted if name not in present)
        logger.warning(
            "Left out, since they are not in %s and the server cannot be reached (offline): %s.", folder, absent
        )
        return present
    return wanted


def _unpacked(machine: str, zips: Sequence[Path]) -> Path:
    """Unpack into the cache, since the user's folder may be read-only."""

    def key(paths: Sequence[Path]) -> str:
        return digest([(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in paths])

    # The test zips come out weeks later, and must leave the training clips, and so the trained networks, as they are.
    training_key = key([path for path in zips if "_test" not in path.stem])
    year = year_in(reversed(zips[0].absolute().parts))
    name = f"dcase{year}t2-{training_key}" if year else training_key
    folder = cache_folder() / "unpacked" / name / machine
    record = folder / ".unpacked"
    with locked(folder.parent):
        if not record.exists() or record.read_text() != key(zips):
            record.unlink(missing_ok=True)
            for tests in folder.glob("*test"):
                shutil.rmtree(tests)
            for path in zips:
                unpack(path, folder)
            write_text(record, key(zips))
    return folder
