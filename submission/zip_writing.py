"""Writing a zip whose bytes depend on its members alone, and only in place of another such zip."""

import zipfile
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path

from firstshot.common.storage.files import require_replaceable, write_bytes
from firstshot.submission.rules import TASK_FOLDER

_DATE = (1980, 1, 1, 0, 0, 0)
_UNIX = 3
_PLAIN_FILE = 0o100644 << 16
_ANY_ZIP, _NO_FILE = rb"PK", rb"(?!)"


def zipped(members: Mapping[str, bytes]) -> bytes:
    content = BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in sorted(members):
            member = zipfile.ZipInfo(f"{TASK_FOLDER}/{name}", _DATE)
            member.create_system, member.external_attr = _UNIX, _PLAIN_FILE
            archive.writestr(member, members[name], zipfile.ZIP_DEFLATED)
    return content.getvalue()


def write_zip(path: Path, content: bytes) -> None:
    """A zip that a user made under the same name, or added to, is kept."""
    require_replaceable(path, _ANY_ZIP if _is_own(path) else _NO_FILE, "--out")
    write_bytes(path, content)


def _is_own(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except (OSError, zipfile.BadZipFile, ValueError, NotImplementedError):
        return False
    marks = {(member.date_time, member.external_attr, member.filename.partition("/")[0]) for member in members}
    return marks == {(_DATE, _PLAIN_FILE, TASK_FOLDER)}
