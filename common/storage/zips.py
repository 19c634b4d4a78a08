"""Zip files behind guards on size and paths: unpacked, or read in place as if they were folders."""

import shutil
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from io import BytesIO, TextIOWrapper
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple, Self, cast

from tqdm import tqdm

from firstshot.common.errors import InputError

MAX_DEPTH = 10
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


class Limits(NamedTuple):
    """Set by judgement, far above what the challenge's data and real entries hold."""

    files: int
    megabytes: int  # unpacked
    remedy: str

    def require(self, path: Path, files: int = 0, size: int = 0) -> None:
        if files > self.files or size > self.megabytes * 2**20:
            raise InputError(f"{path} holds over {self.files:,} files or {self.megabytes:,} MB. {self.remedy}")


DATA_LIMITS = Limits(200_000, 50_000, "No challenge zip does, so check its source.")
SCORE_LIMITS = Limits(10_000, 500, "Zip the entry alone, without audio and models.")


def extract(path: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            members = _checked_members(path, archive, DATA_LIMITS)
            if (size := sum(member.file_size for member in members)) > shutil.disk_usage(folder).free:
                raise InputError(f"{path} needs {size / 1e9:.1f} GB in {folder.parent}. Free some space there.")
            # It drops a leading slash or drive from a name, so that this too stays inside the folder.
            archive.extractall(folder, tqdm(members, f"Unpacking {path.name}", unit="file", leave=False, disable=None))
    except _DAMAGE as error:
        raise InputError(f"{path} is not a whole, plain zip file ({error}). Download it again.") from None


@dataclass(eq=False)
class ZipPath:
    """The part of `Path` that the readers use. `zipfile.Path` would search all members for each folder it lists."""

    archive: zipfile.ZipFile
    shown: Path  # as messages name it: entry.zip/task2/...
    member: zipfile.ZipInfo | None = None  # None for a folder
    children: dict[str, "ZipPath"] | None = field(default_factory=dict)  # None if it is no folder

    def __str__(self) -> str:
        return str(self.shown)

    def __truediv__(self, name: str) -> "ZipPath":
        return (self.children or {}).get(name) or ZipPath(self.archive, self.shown / name, children=None)

    @property
    def name(self) -> str:
        return self.shown.name

    @property
    def suffix(self) -> str:
        return self.shown.suffix

    def resolve(self) -> Self:
        return self

    def is_dir(self) -> bool:
        return self.children is not None

    def is_file(self) -> bool:
        return self.member is not None

    def iterdir(self) -> Iterator["ZipPath"]:
        return iter((self.children or {}).values())

    def stat(self) -> SimpleNamespace:
        return SimpleNamespace(st_size=self.member.file_size if self.member else 0)

    def read_bytes(self) -> bytes:
        assert self.member is not None
        try:
            with self.archive.open(self.member) as file:
                return file.read(self.member.file_size + 1)  # bounded, whatever the data would inflate to
        except (*_DAMAGE, OSError) as error:
            raise InputError(f"{self} is damaged ({error}). Make the zip again.") from None

    def read_text(self, encoding: str) -> str:
        return TextIOWrapper(BytesIO(self.read_bytes()), encoding).read()


def folder_or_zip(path: Path) -> Path:
    if path.is_dir():
        return path
    if not path.is_file():
        raise InputError(f"{path}: no such folder or zip. Check the path.")
    if path.suffix.lower() != ".zip" and not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a folder or a zip. Give the folder or the zip that holds the CSV files.")
    SCORE_LIMITS.require(path, size=path.stat().st_size)
    return open_zip(path, path.read_bytes())


def open_zip(shown: Path, content: bytes) -> Path:
    """The root of the zip that `content` is, under the name `shown`."""
    # Python parses the whole index before it can count the members, so the index's stated size is checked first.
    end = content.rfind(b"PK\x05\x06")
    index_bytes = int.from_bytes(content[end + 12 : end + 16], "little") if end >= 0 else 0
    if index_bytes < len(content):
        SCORE_LIMITS.require(shown, files=index_bytes // 1000)  # far more bytes than one member's entry takes
    try:
        root = ZipPath(zipfile.ZipFile(BytesIO(content)), shown)
    except (*_DAMAGE, OSError) as error:
        raise InputError(f"{shown} is not a whole zip file ({error}). Make or fetch it again.") from None
    for member, parts in _checked_members(shown, root.archive, SCORE_LIMITS).items():
        is_encrypted = member.flag_bits & 1
        if is_encrypted or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(f"{shown} has a password or an unusual compression. Zip it again with default settings.")
        node = root
        for depth, part in enumerate(parts, start=1):
            is_file = depth == len(parts) and not member.filename.endswith(("/", "\\"))
            if node.children is None or (is_file and part in node.children):
                raise InputError(f"{node / part} is in the zip twice. Make a new zip instead of adding to the old one.")
            child = ZipPath(root.archive, node.shown / part, member if is_file else None, None if is_file else {})
            node = node.children.setdefault(part, child)
    return cast(Path, root)


def stored_names(root: Path) -> list[str]:
    """The members' names as the zip spells them. A folder has none."""
    return [member.orig_filename for member in root.archive.infolist()] if isinstance(root, ZipPath) else []


def _checked_members(shown: Path, archive: zipfile.ZipFile, limits: Limits) -> dict[zipfile.ZipInfo, list[str]]:
    """Each member with the parts of its path. Older PowerShell versions write backslashes between them."""
    limits.require(shown, len(archive.infolist()), sum(member.file_size for member in archive.infolist()))
    members = {}
    for member in archive.infolist():
        members[member] = parts = [
            part for part in member.filename.replace("\\", "/").split("/") if part not in ("", ".")
        ]
        if ".." in parts or len(parts) > MAX_DEPTH:
            name = member.filename[:200]
            raise InputError(
                f"{shown} holds {name!r}, outside its folder or over {MAX_DEPTH} folders deep. {limits.remedy}"
            )
    return members
