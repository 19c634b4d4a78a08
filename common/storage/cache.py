"""Finished work, stored under a key of everything that it depends on. Deleting the cache only costs time."""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import platformdirs

from firstshot.common.errors import InputError
from firstshot.common.state import State
from firstshot.common.storage.files import load_state, save_state

logger = logging.getLogger(__name__)


def cache_folder() -> Path:
    return Path(os.environ.get("FIRSTSHOT_CACHE") or platformdirs.user_cache_dir("firstshot")).expanduser().absolute()


def digest(*parts: object) -> str:
    """A key for JSON values.

    >>> digest({"a": 1, "b": 2}) == digest({"b": 2, "a": 1})
    True
    """
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def seed_for(*parts: object) -> int:
    """A seed of its own for each use, so that no random choice depends on what else is in the run."""
    return int(digest(*parts)[:8], 16)


@dataclass(frozen=True)
class Cache:
    folder: Path = field(default_factory=cache_folder)

    def has(self, kind: str, key: str) -> bool:
        return os.path.exists(self._path(kind, key))  # noqa: PTH110 - `Path.exists` raises without permission

    def get(self, kind: str, key: str) -> State | None:
        """None for an entry that is missing or damaged."""
        try:
            return load_state(self._path(kind, key))
        except (OSError, InputError):
            return None

    def put(self, kind: str, key: str, state: State) -> None:
        try:
            save_state(state, self._path(kind, key))
        except OSError as error:
            _warn_once(self.folder, error.strerror or "is the disk full?")

    def fetch(self, kind: str, key: str | Callable[[], str], compute: Callable[[], State]) -> State:
        """A key that is costly, as that of clips is, may be a function: without a cache it is never called."""
        key = key() if callable(key) else key
        state = self.get(kind, key)
        if state is None:
            state = compute()
            self.put(kind, key, state)
        return state

    @contextmanager
    def reserved(self, key: str) -> Iterator[None]:
        """Wait while another process does the same long work, so that this one finds it done."""
        from filelock import FileLock

        with ExitStack() as stack:
            with suppress(OSError, NotImplementedError):  # a cache that cannot be written to has nothing to share
                (self.folder / "locks").mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(self.folder / "locks" / key))
            yield

    def drop(self, kind: str, key_start: str) -> None:
        with suppress(OSError):
            for path in (self.folder / kind).glob(f"{key_start}*"):
                path.unlink()

    def _path(self, kind: str, key: str) -> Path:
        return self.folder / kind / f"{key}.safetensors"


class NoCache(Cache):
    """Reads and writes nothing."""

    def has(self, kind: str, key: str) -> bool:
        return False

    @contextmanager
    def reserved(self, key: str) -> Iterator[None]:
        yield

    def fetch(self, kind: str, key: str | Callable[[], str], compute: Callable[[], State]) -> State:
        return compute()

    def get(self, kind: str, key: str) -> None:
        return None

    def put(self, kind: str, key: str, state: State) -> None:
        pass


@cache
def _warn_once(folder: Path, reason: str) -> None:
    logger.warning(
        "Cannot write to the cache in %s (%s). Going on without it; FIRSTSHOT_CACHE moves it.", folder, reason
    )
