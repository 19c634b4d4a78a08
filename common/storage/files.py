"""Reading users' text files, and writing safely: whole or not at all, over our own files only, one writer at a time."""

import json
import logging
import os
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from firstshot.common.errors import InputError
from firstshot.common.state import State

logger = logging.getLogger(__name__)

MAX_TEXT_BYTES = 64 * 2**20  # a judgement, far above any file that firstshot reads as text
LOCK_NAME = ".firstshot.lock"
SIGNATURE_BYTES = 4096  # read from each end of a file, to tell whose it is


def as_path(given: object, meaning: str) -> Path:
    """A path that a caller has given, with `~` expanded as a shell would."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"Give the path of {meaning}, not {type(given).__name__}.")
    return Path(os.path.expanduser(given))  # noqa: PTH111 - `Path.expanduser` raises for a file such as ~draft.wav


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")
    if path.stat().st_size > max_bytes:
        raise InputError(
            f"{path} is larger than the limit of {max_bytes // 2**20} MB. Check that it is the right file."
        )
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it with the UTF-8 encoding.") from None


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` once the block has finished."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as partial:
        try:
            partial.write_bytes(content)
        except OSError as error:  # that of a full disk names no file
            raise OSError(error.errno, error.strerror, str(path)) from None


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def visible(folder: Path) -> list[Path]:
    """A folder's entries in order, without hidden files and what macOS adds to archives."""
    names = sorted(path.name for path in folder.iterdir())
    return [folder / name for name in names if not name.startswith(".") and name != "__MACOSX"]


def save_state(state: State, path: Path) -> None:
    """As a safetensors file, with a checksum."""
    arrays = {name: np.require(array, requirements="C") for name, array in state.arrays.items()}
    with atomic(path) as partial:
        partial.touch()
        usual_mode = partial.stat().st_mode
        try:
            save_file(arrays, partial, {"notes": json.dumps(state.notes), "checksum": state.checksum})
        except SafetensorError as error:
            raise OSError(f"{path}: {error}") from error
        partial.chmod(usual_mode)  # safetensors leaves it readable by its owner alone


def load_state(path: Path) -> State:
    with suppress(SafetensorError, ValueError), safe_open(path, "numpy") as file:
        metadata, names = file.metadata() or {}, file.keys()
        state = State({name: file.get_tensor(name) for name in names}, json.loads(metadata.get("notes", "")))
        if state.checksum == metadata.get("checksum"):
            return state
    raise InputError(f"{path} is damaged. Make it again.")


def require_writable(folder: Path, option: str) -> None:
    """Refuse, before any work, a folder that cannot be made or written to. Nothing is created."""
    nearest = next(place for place in (folder.absolute(), *folder.absolute().parents) if place.exists())
    try:
        with tempfile.TemporaryFile(dir=nearest):
            pass
    except OSError as error:
        raise InputError(f"{folder} cannot be written to ({error.strerror}). Give {option} another place.") from None


def require_replaceable(path: Path, signature: bytes, option: str) -> None:
    """Refuse to replace a file unless it is empty, or is like ours: `signature` is a pattern for both its ends."""
    require_writable(path.parent, option)
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(SIGNATURE_BYTES)
            file.seek(max(len(start), path.stat().st_size - SIGNATURE_BYTES))
            if not start or re.match(signature, start + file.read(), re.DOTALL):
                return
    raise InputError(f"{path} was not written by firstshot, and is kept. Move it, or give {option} another place.")


@contextmanager
def locked(folder: Path, tidy: bool = False) -> Iterator[None]:
    """Wait until no other process writes to `folder`. The lock ends with its process, however that ends.

    With `tidy`, no lock file is left, as suits a folder of the user's data.
    """
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK_NAME)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        logger.warning("Another firstshot is writing to %s. Waiting until it has finished.", folder)
        lock.acquire()
    try:
        yield
    finally:
        if tidy:
            with suppress(OSError):  # Windows removes it when it is released
                (folder / LOCK_NAME).unlink()
        lock.release()
