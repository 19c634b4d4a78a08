"""A name in a user's Python file, such as `idea.py:embed`: loading it, and knowing when it has changed."""

import hashlib
import importlib
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import metadata
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from firstshot.common.errors import InputError, UsageError
from firstshot.common.hooks import Hook
from firstshot.common.state import State
from firstshot.common.storage.cache import Cache, digest
from firstshot.common.storage.code_identity import CodeIdentity, is_ours, version_of

# The file is imported below this name, so that it may have any name of its own, and relative imports work.
PACKAGE = "_firstshot_own"
_IMPORT = re.compile(r"\b(?:from\s+([\w.]+)\s+import\s+(\([^)]*|.*)|import\s+(.*))")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_running: list["OwnCode"] = []


@dataclass(frozen=True)
class OwnCode(Hook):
    path: Path
    attribute: str
    _modules: dict[str, ModuleType] = field(default_factory=dict, compare=False, repr=False)
    _added_path: list[str] = field(default_factory=list, compare=False, repr=False)  # what it adds to `sys.path`
    _files_read: dict[str, list[int]] = field(default_factory=dict, compare=False, repr=False)  # with their stamps

    @classmethod
    def parse(cls, text: str, folder: Path) -> Self:
        """`text` is relative to `folder`."""
        file, _, attribute = text.rpartition(":")
        if not (file.endswith(".py") and attribute.isidentifier()):
            raise UsageError(f"'{text}' must be a Python file and a name in it, such as idea.py:embed.")
        path = (folder / Path(file).expanduser()).resolve()
        if not path.is_file():
            raise UsageError(f"{path} does not exist. Paths are relative to the config file.")
        if "." in path.stem:
            raise UsageError(f"{path} cannot be imported with a dot in its name. Rename it.")
        return cls(path, attribute)

    def __reduce__(self) -> tuple[Any, ...]:
        return OwnCode, (self.path, self.attribute)  # another process imports the file itself

    def __str__(self) -> str:
        return f"{self.path.name}:{self.attribute}"

    def load(self) -> Any:
        return self._loaded

    @cached_property
    def key(self) -> str:
        return self.identity.key

    @cached_property
    def _loaded(self) -> Any:
        parts = self.path.relative_to(self._root).with_suffix("").parts
        with self.running():
            module = importlib.import_module(".".join([PACKAGE, *parts]))
        if not hasattr(module, self.attribute):
            raise InputError(f"{self.path} defines no {self.attribute}. Correct the name in the config file.")
        return getattr(module, self.attribute)

    @cached_property
    def identity(self) -> CodeIdentity:
        self.load()  # which may put the folders of further helpers on the search path
        with self.running():
            found = identify_files([self.path])
        return found._replace(key=digest(found.key, self.path.name, self.attribute))

    def inputs_key(self, cache: Cache) -> str:
        """A key that changes when a file does that the code has read, in this run or an earlier one.

        A run calls this before its work, and again after it to note the files that only the work has read.
        """
        key = digest(self.identity.key, str(self.path), str(Path.cwd()))
        with cache.reserved(key):
            known = (cache.get("inputs", key) or State(notes={"stamps": {}, "key": ""})).notes
            stamps = {name: _stamp(name) for name in known["stamps"]} | self._files_read
            is_unchanged = known["key"] and known["stamps"].items() <= stamps.items()
            notes = {"stamps": stamps, "key": known["key"] if is_unchanged else digest(key, stamps)}
            cache.put("inputs", key, State(notes=notes))
        return str(notes["key"])

    @contextmanager
    def running(self) -> Iterator[None]:
        """Inside, the file's neighbours can be imported as beside a script, and an error shows its traceback.

        Afterwards its modules leave the process, so that an edit, or another file's helper of one name, is seen.
        """
        if _running and _running[-1] is self:
            yield
            return
        spec = ModuleSpec(PACKAGE, None, is_package=True)
        spec.submodule_search_locations = [str(self._root)]
        self._modules.setdefault(PACKAGE, module_from_spec(spec))
        hidden, search_path, writes_bytecode = self._take_modules(), sys.path[:], sys.dont_write_bytecode
        sys.modules.update(self._modules)
        sys.path[:0] = self._folders
        sys.dont_write_bytecode = True  # Python takes an edit of equal length within one second for no edit
        importlib.invalidate_caches()
        _watch_files()
        _running.append(self)
        try:
            yield
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            files = {frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)}
            if str(self.path) not in files and any(str(each.path) in files for each in _running):
                raise  # for another file of the same system to tell
            raise InputError(f"{self.path} failed.\n{self._traceback(error)}") from error
        finally:
            _running.pop()
            self._added_path[:] = [os.path.realpath(each) for each in sys.path if each not in search_path]
            self._modules.update(self._take_modules())
            sys.modules.update(hidden)
            sys.path[:], sys.dont_write_bytecode = search_path, writes_bytecode

    @cached_property
    def _root(self) -> Path:
        """The file's folder, or the one above the package that the file is in."""
        return next(folder for folder in self.path.parents if not (folder / "__init__.py").is_file())

    @property
    def _folders(self) -> list[str]:
        return list(dict.fromkeys([*self._added_path, str(self.path.parent), str(self._root)]))

    def _take_modules(self) -> dict[str, ModuleType]:
        """Remove the user's modules from the process. Installed libraries stay, since many cannot be imported twice."""
        tops, folders = {PACKAGE}, self._folders
        for name, module in sys.modules.copy().items():
            if "." not in name and name not in ("firstshot", "__main__"):  # the config file may lie in the checkout
                places = _places(getattr(module, "__spec__", None))
                if any(_is_users(place) and os.path.realpath(place.parent) in folders for place in places):
                    tops.add(name)
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in tops}

    def _traceback(self, error: BaseException) -> str:
        """From the first frame in the user's files on."""
        frame = error.__traceback__
        while frame and str(Path(frame.tb_frame.f_code.co_filename).parent) not in self._folders:
            frame = frame.tb_next
        shown = frame or (None if isinstance(error, SyntaxError) else error.__traceback__)
        return "".join(traceback.format_exception(type(error), error, shown)).rstrip()


def identify_files(files: list[Path]) -> CodeIdentity:
    """Of Python files, with the user's modules and packages, the libraries and the environment variables they name."""
    libraries: dict[str, str] = {}
    sources, seen = [], {"firstshot", *sys.stdlib_module_names}
    for file in files:
        text = file.read_text(errors="replace")
        variables = {name: os.environ.get(name) for name in re.findall(r"""(?:environ|getenv)\S*?["'](\w+)""", text)}
        sources.append(digest(hashlib.sha256(file.read_bytes()).hexdigest(), variables))
        imported = " ".join(part for match in _IMPORT.findall(text) for part in match)
        for name in sorted(set(re.findall(r"(?<!\w\.)\b\w+", imported)) - seen):
            seen.add(name)
            with suppress(ValueError):  # a module without a spec
                for place in _places(find_spec(name)):
                    if _is_users(place):
                        files += _python_files(place)
                    else:
                        libraries |= library_versions(name)
    return CodeIdentity(digest(sorted(sources), libraries), dict(sorted(libraries.items())))


def identify_package(name: str) -> CodeIdentity:
    """Of an importable package, which may be installed as editable."""
    found = identify_files([file for place in _places(find_spec(name)) for file in _python_files(place)])
    return found._replace(libraries=found.libraries | library_versions(name))


@cache
def library_versions(package: str) -> dict[str, str]:
    names = [package] if version_of(package) else metadata.packages_distributions().get(package, [])
    return {name: str(version_of(name)) for name in names}


def _places(spec: ModuleSpec | None) -> list[Path]:
    """A package's folders, or a module's file."""
    names = spec and (spec.submodule_search_locations or (spec.has_location and [spec.origin or ""]))
    return list(map(Path, names or ()))


def _python_files(place: Path) -> list[Path]:
    return sorted(place.rglob("*.py")) if place.is_dir() else [place]


def _is_users(path: Path) -> bool:
    is_installed = {"site-packages", "dist-packages"} & set(path.parts)
    return not is_installed and not str(path).startswith(_STANDARD_LIBRARY)


def _stamp(name: str) -> list[int]:
    try:
        stat = Path(name).stat()
    except OSError:
        return []
    return [stat.st_size, stat.st_mtime_ns]


@cache
def _watch_files() -> None:
    sys.addaudithook(_note_file)


def _note_file(event: str, arguments: tuple[Any, ...]) -> None:
    """Note a file that a user's running code opens to read, itself or through a library, but not through the kit."""
    if event != "open" or not _running or isinstance(arguments[0], int) or arguments[2] & (os.O_WRONLY | os.O_RDWR):
        return
    path = Path(os.fsdecode(arguments[0])).absolute()
    if not _is_users(path) or path.suffix == ".pyc" or path.parts[1:2] in (("proc",), ("sys",), ("dev",)):
        return
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        module = frame.f_globals.get("__name__", "")
        if is_ours(module):
            return
        if module.startswith(PACKAGE):
            _running[-1]._files_read.setdefault(str(path), _stamp(str(path)))
            return
