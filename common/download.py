"""Fetching an edition from Zenodo or a mirror."""

import logging
import time
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path

import pooch
import requests
from tqdm import tqdm

from firstshot.common.archives import Archive, archives_of, unpack, zips_in
from firstshot.common.editions import DEFAULT_YEAR, Edition, Split, edition_of, year_in
from firstshot.common.errors import InputError, UsageError, require_known
from firstshot.common.layout import DEFAULT_DATA, raw_folder

logger = logging.getLogger(__name__)

ZENODO = "https://zenodo.org"
CONNECT_SECONDS, READ_SECONDS = 2, 60  # the first applies to each of the host's addresses in turn
RETRY_PAUSES = (2, 10, 30)


class UnreachableError(InputError):
    """The server cannot be reached at all."""


def download_splits(
    year: int | None,
    splits: Sequence[Split],
    folder: Path | None = None,
    machines: Sequence[str] = (),
    mirror: str | None = None,
    verify: bool = True,
) -> Path:
    """Download each of `machines` from those of the splits that have it, and return the edition's folder."""
    edition = edition_of(year or year_in([folder.name] if folder else []) or DEFAULT_YEAR)
    folder = folder or DEFAULT_DATA / edition.folder
    require_known("machine", machines, [machine for split in splits for machine in edition.machines(split)])
    for split in splits:
        if wanted := [machine for machine in edition.machines(split) if not machines or machine in machines]:
            download(edition, split, folder, wanted, mirror, verify)
    return folder


def download(
    edition: Edition,
    split: Split,
    folder: Path,
    machines: Sequence[str] = (),
    mirror: str | None = None,
    verify: bool = True,
    training_only: bool = False,
) -> None:
    """Make `folder`, such as `data/dcase2023t2`, hold the split. The user's zips in it come before any download."""
    require_known("machine", machines, edition.machines(split))
    if mirror is not None and not mirror.startswith(("http://", "https://")):
        raise UsageError(f"The mirror '{mirror}' must start with http:// or https://. Zips on disk go into {folder}.")
    raw = raw_folder(folder, split)
    archives = [
        each for machine in machines or edition.machines(split) for each in archives_of(edition, split, machine)
    ]

    if training_only:
        archives = [archive for archive in archives if "train" in archive.folders]

    def missing() -> list[Archive]:
        return [archive for archive in archives if not archive.is_unpacked(raw)]

    for place in (folder, raw.parent, raw):
        for machine, zips in zips_in(place, split).items():
            if any(archive.machine == machine for archive in missing()):
                for zip_path in zips:
                    unpack(zip_path, raw / machine)
    for archive in missing():
        zip_path = _fetch(archive, edition, folder, mirror, verify)
        try:
            unpack(zip_path, raw / archive.machine)
        finally:
            zip_path.unlink()


def _fetch(archive: Archive, edition: Edition, folder: Path, mirror: str | None, verify: bool) -> Path:
    server = (mirror or ZENODO).rstrip("/")
    addresses = [f"{server}/records/{archive.record}/files/{archive.name}"]
    if mirror:
        addresses.append(f"{server}/{archive.name}")
    pauses = list(RETRY_PAUSES)
    logger.info("Downloading %s from %s", archive.name, server)
    while True:
        try:
            return _retrieve(addresses[0], archive, folder, verify)
        except requests.RequestException as error:
            status = error.response.status_code if error.response is not None else None
            # An error in the middle of the body, such as a stall, is the only kind without its request.
            in_body = error.request is None and not isinstance(error, ValueError)
            if status is None and not in_body:
                raise UnreachableError(_ways_forward(server, archive, edition, folder)) from None
            if status == HTTPStatus.NOT_FOUND and len(addresses) > 1:
                addresses.pop(0)
            elif pauses and (status is None or status == HTTPStatus.TOO_MANY_REQUESTS or status >= 500):
                logger.info("%s; trying again in %d s", _reason(status).capitalize(), pauses[0])
                time.sleep(pauses.pop(0))
            else:
                raise InputError(
                    f"{addresses[0]}: {_reason(status)}. Try later, use --mirror, or put the zip into {folder}."
                ) from None
        except ValueError:
            raise InputError(
                f"{addresses[0]} does not have the MD5 of the {edition.year} release ({archive.md5}), and was "
                "discarded. Try again; if you trust the server, add --no-checksums to `firstshot download`."
            ) from None


def _retrieve(address: str, archive: Archive, folder: Path, verify: bool) -> Path:
    pooch.get_logger().setLevel(logging.WARNING)
    with tqdm(desc=archive.name, total=1, unit="B", unit_scale=True, leave=False, disable=None) as bar:
        downloader = pooch.HTTPDownloader(
            progressbar=False if bar.disable else bar, chunk_size=2**18, timeout=(CONNECT_SECONDS, READ_SECONDS)
        )
        checksum = f"md5:{archive.md5}" if verify and archive.md5 else None
        return Path(pooch.retrieve(address, checksum, archive.name, folder / ".downloads", downloader=downloader))


def _reason(status: int | None) -> str:
    return "the download was cut off" if status is None else f"the server answered {status}"


def _ways_forward(server: str, archive: Archive, edition: Edition, folder: Path) -> str:
    return (
        f"DCASE {edition.year} is not complete in {folder}, and {server} cannot be reached. You can:\n"
        "  give a data folder with --data DIR,\n"
        f"  put the zips ({archive.name} and the others, from {ZENODO}/records/{archive.record}) into {folder},\n"
        "  or try generated machines, offline, with `bash run_all.sh demo` or `firstshot demo`."
    )
