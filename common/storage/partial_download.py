"""What has arrived of one file, kept beside it so that a later attempt or command fetches only the rest."""

import glob
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from firstshot.common.storage.files import LOCK_NAME, locked


@dataclass(frozen=True)
class PartialDownload:
    """The part's name stands for the version of the server's file, so that two versions are never joined."""

    destination: Path

    @property
    def path(self) -> Path | None:
        return next(self.destination.parent.glob(f".{glob.escape(self.destination.name)}.*.part"), None)

    @property
    def size(self) -> int:
        return path.stat().st_size if (path := self.path) else 0

    def path_for(self, version: str) -> Path:
        tag = hashlib.sha256(version.encode()).hexdigest()[:16]
        return self.destination.with_name(f".{self.destination.name}.{tag}.part")

    def discard(self) -> None:
        while path := self.path:
            path.unlink()


@contextmanager
def downloading_into(folder: Path) -> Iterator[None]:
    """Hold `folder` against other commands, and leave no lock file among the user's data."""
    with locked(folder):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows removes it when it is released
                (folder / LOCK_NAME).unlink()
