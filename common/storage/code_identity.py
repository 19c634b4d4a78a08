"""The code that a cached result of the kit depends on: a few named folders, and the versions of their libraries."""

import re
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import firstshot
from firstshot.common.storage.cache import digest

KIT = Path(firstshot.__file__).parent
SHARED_CODE = ("audio/*.py", "backends/*.py", "system.py", "method.py")  # in common/
NETWORK_CODE = ("nets/**/*.py",)
WITHOUT_EFFECT = re.compile(r"hardware|hub|parallel|clip_media|audio_files")  # no score depends on these
CORE_LIBRARIES = ("imbalanced-learn", "numpy", "scikit-learn", "scipy", "soxr")
NETWORK_LIBRARIES = ("diffusers", "panns-inference", "peft", "torch", "torchaudio", "transformers", "zuko")
_COMMENT = re.compile(r"^\s*# .*\n|  # .*$", re.MULTILINE)


class CodeIdentity(NamedTuple):
    key: str
    libraries: dict[str, str]  # the versions of those that are installed, by the name that pip knows
    lacks_libraries: bool = False


def is_ours(module: str) -> bool:
    return module.startswith("firstshot.")


def code_digest(module: str) -> str:
    return identify_code(module).key


@cache
def identify_code(module: str) -> CodeIdentity:
    """For a module of the kit: its own folder and the shared ones, without their comments. Nothing is imported."""
    path = KIT.joinpath(*module.split(".")[1:]).with_suffix(".py")
    uses_networks = re.search(r"\btorch\b|common\.nets", _code_in(path))
    patterns = SHARED_CODE + (NETWORK_CODE if uses_networks else ())
    files = {*path.parent.glob("*.py"), *(file for each in patterns for file in (KIT / "common").glob(each))}
    sources = [_code_in(file) for file in sorted(files) if file == path or not WITHOUT_EFFECT.match(file.stem)]
    names = CORE_LIBRARIES + (NETWORK_LIBRARIES if uses_networks else ())
    libraries = {name: version for name in sorted(names) if (version := version_of(name))}
    return CodeIdentity(digest(sources, libraries), libraries, len(libraries) < len(names))


@cache
def version_of(library: str) -> str | None:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None


@cache
def _code_in(path: Path) -> str:
    return _COMMENT.sub("", path.read_text(encoding="utf-8"))
