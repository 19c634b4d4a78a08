"""Arrays with notes: the one form in which features, networks, detectors and scores are saved. No pickle."""

import json
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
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

    @cached_property
    def checksum(self) -> str:
        checksum = zlib.crc32(json.dumps(self.notes).encode())
        for name in sorted(self.arrays):
            checksum = zlib.crc32(
                np.require(self.arrays[name], requirements="C").data, zlib.crc32(name.encode(), checksum)
            )
        return str(checksum)

    def save(self, path: Path) -> None:
        arrays = {name: np.require(array, requirements="C") for name, array in self.arrays.items()}
        with atomic(path) as partial:
            partial.touch()
            usual_mode = partial.stat().st_mode
            try:
                save_file(arrays, partial, {"notes": json.dumps(self.notes), "checksum": self.checksum})
            except SafetensorError as error:
                raise OSError(f"{path}: {error}") from error
            partial.chmod(usual_mode)  # safetensors leaves it readable by its owner alone

    @classmethod
    def load(cls, path: Path) -> Self:
        with suppress(SafetensorError, ValueError), safe_open(path, "numpy") as file:
            metadata, names = file.metadata() or {}, file.keys()
            state = cls({name: file.get_tensor(name) for name in names}, json.loads(metadata.get("notes", "")))
            if state.checksum == metadata.get("checksum"):
                return state
        raise InputError(f"{path} is damaged. Make it again.")


def grouped(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}
