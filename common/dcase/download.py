"""The challenge's zips: their names, fetching them from Zenodo or a mirror, and unpacking each whole or not at all."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from firstshot.common.dcase.editions import DEFAULT_YEAR, Edition, Release, Split, Wanted, edition_of, year_in
from firstshot.common.dcase.layout import CLIP_FOLDERS, DEFAULT_DATA, raw_folder
from firstshot.common.errors import DownloadError, InputError, UnreachableError, UsageError, require_known
from firstshot.common.storage.files import locked, visible
from firstshot.common.storage.zips import extract

ZENODO = "https://zenodo.org"
_DOWNLOADS = ".downloads"  # in the edition's folder
_STAGING = ".unpacking-"

# Browsers add ` (1)` to a second download.
_ZIP_NAME = re.compile(
    r"(?:(?P<dev>dev_(?:data_)?)|eval_data_(?:train_|test_)?)(?P<machine>.+?)(?:_train|_test)?(?:_r\d)?(?: ?\(\d+\))?"
)


class Archive(NamedTuple):
    name: str
    source: str  # a Zenodo record, or the address of a folder
    split: Split
    machine: str
    folders: tuple[str, ...]  # what it brings to the machine's folder

    def is_missing(self, edition_folder: Path) -> bool:
        return not all((raw_folder(edition_folder, self.split) / self.machine / each).is_dir() for each in self.folders)


def archives_of(edition: Edition, split: Split, machine: str) -> list[Archive]:
    """Those that have been released."""
    tests = edition.test_folders
    contents: dict[Release, tuple[str, ...]] = {"dev": ("train", *tests), "train": ("train",), "test": tests}
    archives = []
    for release, folders in contents.items():
        stem = edition.zip_names[release].format(machine=machine).removesuffix(".zip")
        name = f"{stem}_r2.zip" if stem in edition.revised_zips else f"{stem}.zip"
        if release in edition.downloads and (release == "dev") == (split == "dev"):
            archives.append(Archive(name, edition.downloads[release], split, machine, folders))
    return archives


def zips_in(path: Path, split: Split) -> dict[str, list[Path]]:
    """The split's zips in a folder, or the one that `path` is, by machine. Revised ones come first, and so win."""
    zips: dict[str, list[Path]] = {}
    candidates = visible(path) if path.is_dir() else [path]
    for file in sorted(candidates, key=lambda file: "_r2" not in file.stem):
        match = _ZIP_NAME.fullmatch(file.stem)
        if match is None or file.suffix.lower() != ".zip" or not file.is_file():
            continue
        if split == ("dev" if match["dev"] else "eval"):
            zips.setdefault(match["machine"], []).append(file)
    return zips


def unpack(zip_path: Path, machine_folder: Path) -> None:
    """Add what a machine's zip holds to its folder. Each of `train/` and `test/` appears whole; nothing is replaced."""
    machine_folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_STAGING, dir=machine_folder.parent) as temporary:
        staging = Path(temporary)
        extract(zip_path, staging)
        folders = (path.parent for path in staging.rglob("[!.]*.*"))
        clip_folder = next((folder for folder in folders if folder.name in CLIP_FOLDERS), None)
        if clip_folder is None:
            raise InputError(f"{zip_path} holds no folder of audio files, such as fan/train/. Download it again.")
        machine_folder.mkdir(exist_ok=True)
        # Files first: the clip folders are the sign that a zip has been unpacked.
        for entry in sorted(visible(clip_folder.parent), key=Path.is_dir):
            if not (machine_folder / entry.name).exists():
                entry.rename(machine_folder / entry.name)


def download_splits(
    asked: Wanted,
    splits: Sequence[Split],
    folder: Path | None = None,
    machines: Sequence[str] = (),
    mirror: str | None = None,
    verify: bool = True,
    training_only: bool = False,
) -> Path:
    """Make `folder`, by default `data/dcase<year>t2`, hold the splits. The user's zips in it come before any download.

    Raises `UnreachableError` only if the server was never reached, and `DownloadError` for any other failure.
    """
    edition = edition_of(asked or year_in([folder.name] if folder else []) or DEFAULT_YEAR)
    folder = folder or DEFAULT_DATA / edition.folder
    if not any(archives_of(edition, split, "") for split in splits):
        raise InputError(
            f"No downloads are known for the {' or '.join(splits)} set of {edition.title}. Put its data into {folder}, "
            "or give --edition a file with `downloads`."
        )
    require_known("machine", machines, [machine for split in splits for machine in edition.machines(split)])
    if mirror is not None and not mirror.startswith(("http://", "https://")):
        raise UsageError(f"The mirror '{mirror}' must start with http:// or https://. Zips on disk go into {folder}.")
    wanted = [
        archive
        for split in splits
        for machine in edition.machines(split)
        if not machines or machine in machines
        for archive in archives_of(edition, split, machine)
        if archive.is_missing(folder) and ("train" in archive.folders or not training_only)
    ]
    if not wanted:
        return folder
    with locked(folder, tidy=True):
        try:
            for archive in wanted:
                _unpack_own_zips(archive, folder)
            for number, archive in enumerate(each for each in wanted if each.is_missing(folder)):
                _fetch(archive, edition, folder, mirror, verify, is_first=number == 0)
        finally:
            with suppress(OSError):  # it is absent, or holds what a later command can resume
                (folder / _DOWNLOADS).rmdir()
    return folder


def _unpack_own_zips(archive: Archive, folder: Path) -> None:
    raw = raw_folder(folder, archive.split)
    for staging in raw.glob(f"{_STAGING}*"):  # of a command that was killed
        shutil.rmtree(staging)
    for place in (folder, raw.parent, raw):
        for zip_path in [*zips_in(place, archive.split).get(archive.machine, []), place / archive.name]:
            if archive.is_missing(folder) and zip_path.is_file():
                unpack(zip_path, raw / archive.machine)
    if not archive.is_missing(folder):
        for leftover in (folder / _DOWNLOADS).glob(f"*{archive.name}*"):  # of a download that is no longer needed
            leftover.unlink()


def _fetch(archive: Archive, edition: Edition, folder: Path, mirror: str | None, verify: bool, is_first: bool) -> None:
    from firstshot.common.storage.transfer import Remedies, retrieve  # requests is slow to import

    is_on_zenodo = archive.source.isdigit()
    home = f"{ZENODO}/records/{archive.source}" if is_on_zenodo else archive.source
    server = (mirror or (ZENODO if is_on_zenodo else home)).rstrip("/")
    addresses = [f"{server}/records/{archive.source}/files/{archive.name}"] if is_on_zenodo else []
    if mirror or not is_on_zenodo:
        addresses.append(f"{server}/{archive.name}")
    remedies = Remedies(
        unreachable=(
            f"{edition.title} is not complete in {folder}, and {server} cannot be reached.\n"
            "If this computer is offline, you can:\n"
            "  give a data folder with --data DIR,\n"
            f"  put the zips ({archive.name} and the others, from {home}) into {folder},\n"
            "  or try generated machines, offline, with `bash run_all.sh demo` or `firstshot demo`."
        ),
        refused=f"Try again later, use `firstshot download --mirror`, or put the zip into {folder}.",
        wrong_sum="Try again; if you trust the server, add --no-checksums to `firstshot download`.",
    )
    md5 = edition.checksums.get(archive.name.removesuffix(".zip")) if verify else None
    try:
        zip_path = retrieve(addresses, folder / _DOWNLOADS / archive.name, md5, remedies)
    except UnreachableError:
        if is_first:
            raise
        raise DownloadError(
            f"{server} can no longer be reached, and {archive.name} is still missing. "
            "Run the same command again: what has arrived is kept."
        ) from None
    try:
        unpack(zip_path, raw_folder(folder, archive.split) / archive.machine)
    except InputError as error:
        zip_path.unlink()
        raise DownloadError(str(error)) from None
    zip_path.unlink()  # after an interruption it stays, for the next command
