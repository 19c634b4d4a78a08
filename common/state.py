"""Arrays with notes: the one form in which features, networks, detectors and scores are saved. No pickle."""

import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from firstshot.common.errors import InputError
from firstshot.common.files import atomic

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class State:
    arrays: Arrays = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)  # JSON values

    def group(self, prefix: str) -> Arrays:
        """The arrays that `grouped(prefix, ...)` put in."""
        start = f"{prefix}/"
        return {name.removeprefix(start): array for name, array in self.arrays.items() if name.startswith(start)}

    def save(self, path: Path) -> None:
        arrays = {name: np.require(array, requirements="C") for name, array in self.arrays.items()}
        notes = json.dumps(self.notes)
        with atomic(path) as partial:
            try:
                save_file(arrays, partial, {"notes": notes, "checksum": _checksum(arrays, notes)})
            except SafetensorError as error:
                raise OSError(f"{path}: {error}") from error

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with safe_open(path, "numpy") as file:
                metadata, names = file.metadata() or {}, file.keys()
                arrays = {name: file.get_tensor(name) for name in names}
            if metadata.get("checksum") == _checksum(arrays, metadata.get("notes", "")):
                return cls(arrays, json.loads(metadata["notes"]))
        except SafetensorError:
            pass
        raise InputError(f"{path} is damaged. Make it again.")


def grouped(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def _checksum(arrays: Arrays, notes: str) -> str:
    checksum = zlib.crc32(notes.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].data, zlib.crc32(name.encode(), checksum))
    return str(checksum)
