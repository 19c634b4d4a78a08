"""The recipes whose code or values are the user's."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

from firstshot.common.audio.clip import Clip
from firstshot.common.backends.backend import Backend
from firstshot.common.dcase.dataset import Dataset, Unit
from firstshot.common.errors import InputError, UsageError
from firstshot.common.method import Method, Settings
from firstshot.common.storage.cache import NoCache, digest
from firstshot.common.storage.code_identity import CodeIdentity, identify_code
from firstshot.common.system import Context, System
from firstshot.config.recipe import Recipe
from firstshot.own.code import OwnCode
from firstshot.own.function import FeatureFunction, FunctionFeatures, FunctionSettings, require_callable
from firstshot.own.stored import Lookup, StoredValues, stored_embeddings, stored_scores


@dataclass(frozen=True, kw_only=True)
class PluginRecipe(Recipe):
    """A `Method` of an installed package."""

    is_own = True


@dataclass(frozen=True, kw_only=True)
class MethodRecipe(Recipe):
    """A `Method` in a user's file."""

    is_own = True
    source: OwnCode

    def running(self) -> AbstractContextManager[None]:
        return self.source.running()

    @property
    def title(self) -> str:
        return f"{self.source.path}:{self.source.attribute}"

    @property
    def code(self) -> CodeIdentity:
        with self.running():
            implementation = identify_code(self.method.module)
        declaration = self.source.identity
        key = digest(declaration.key, implementation.key)
        return CodeIdentity(key, declaration.libraries | implementation.libraries, [])

    def described(self) -> dict[str, Any]:
        return super().described() | _described_code(self.source, self.code)

    @property
    def _origin(self) -> str:
        return repr(self.source)

    def __reduce__(self) -> tuple[Any, ...]:
        """The method and the class of its settings cannot be imported by name, so another process loads the file."""
        plain = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "method"}
        return _loaded_again, (plain | {"settings": self._values},)


def load_method(source: OwnCode) -> Method:
    return as_method(source.load(), f"{source.attribute} in {source.path}")


def as_method(found: object, title: str) -> Method:
    """From a `Method`, or a `System` class alone, which then has no settings."""
    if isinstance(found, type) and issubclass(found, System):
        name = found.__name__.lower()
        return Method(name, found, {name: f"The system {found.__name__}"}, Settings)
    if not isinstance(found, Method):
        raise InputError(f"{title} is neither a Method nor a System class. Name one.")
    if required := [key for key, setting in found.settings.model_fields.items() if setting.is_required()]:
        raise InputError(f"The setting `{required[0]}` of {title} needs a default. Add one.")
    return found


def _described_code(source: OwnCode, code: CodeIdentity) -> dict[str, str]:
    """So that results from before and after an edit do not pass for those of one system."""
    return {"code": f"{source} ({code.key[:8]})"}


def _loaded_again(values: dict[str, Any]) -> MethodRecipe:
    method = load_method(values["source"])
    settings = method.settings(**values.pop("settings"))
    return MethodRecipe(method=method, settings=settings, **values)


@dataclass(frozen=True, kw_only=True)
class FunctionRecipe(Recipe):
    """A feature function, in a file or handed in from Python."""

    counts_parameters = False
    is_own = True
    must_run = True
    settings: FunctionSettings
    source: OwnCode | FeatureFunction
    sample: str = ""  # a checksum of what it gives for one training clip
    _samples: dict[str, str] = field(default_factory=dict, compare=False, repr=False)  # shared with its variants

    def bound_to(self, units: Sequence[Unit], dataset: Dataset) -> Self:
        """Its source does not show the weights or settings that the function reads, but its result does."""
        audio = units[0].train[0].audio
        key = digest(audio.fingerprint, self._values)
        if key not in self._samples:
            system = self._own_system(Context(0, NoCache(), memo={}))
            self._samples[key] = system.checksum_for(audio)
        return replace(self, sample=self._samples[key])

    @property
    def title(self) -> str:
        if isinstance(self.source, OwnCode):
            return f"{self.source.path}:{self.source.attribute}"
        return getattr(self.source, "__name__", "The feature function")

    def described(self) -> dict[str, Any]:
        code = _described_code(self.source, self.source.identity) if isinstance(self.source, OwnCode) else {}
        return super().described() | code

    def running(self) -> AbstractContextManager[None]:
        return self.source.running() if isinstance(self.source, OwnCode) else nullcontext()

    @property
    def code(self) -> CodeIdentity:
        ours = super().code
        if not isinstance(self.source, OwnCode):
            return ours
        theirs = self.source.identity
        return CodeIdentity(digest(ours.key, theirs.key, self.sample), ours.libraries | theirs.libraries, [])

    def _own_system(self, context: Context) -> FunctionFeatures:
        if isinstance(self.source, OwnCode):
            function, identity = self.source.load(), self.code.key
        else:
            function, identity = self.source, self._origin
        require_callable(function, self.title)
        return FunctionFeatures(self.settings, context, function, self.title, identity)

    def _part_with(self, key: str) -> Settings | Backend:
        return self.settings if key in FunctionSettings.model_fields else super()._part_with(key)

    @property
    def _origin(self) -> str:
        return repr(self.source)


@dataclass(frozen=True, kw_only=True)
class StoredRecipe(Recipe):
    """A folder of embeddings, or without a back end, of scores."""

    counts_parameters = False
    hears_audio = False
    is_own = True
    must_run = True
    folder: Path
    lookup: Lookup = field(default_factory=Lookup, compare=False, repr=False)

    def bound_to(self, units: Sequence[Unit], dataset: Dataset) -> Self:
        if not self.folder.is_dir():  # asked only now, since another command may need this config to write it
            kind = "a folder" if self.backend is None else "a folder of embeddings, nor is it a system"
            raise InputError(f"{self.folder} is not {kind}. Paths are relative to the config file.")
        if self.backend is None:
            return replace(self, lookup=stored_scores(self.folder, units, dataset))
        return replace(self, lookup=stored_embeddings(self.folder, units))

    @property
    def detector_identity(self) -> list[Any]:
        return [*super().detector_identity, self.lookup.checksum()]

    @property
    def caveats(self) -> list[str]:
        return self.lookup.origin.caveats

    def models(self, fitted: Sequence[Clip]) -> dict[str, str]:
        return self.lookup.origin.models

    def with_backend(self, backend: Backend, name: str) -> Self:
        if self.backend is None:
            raise UsageError(f"{name} has scores alone, and no features for a back end.")
        return super().with_backend(backend, name)

    def _own_system(self, context: Context) -> System:
        return StoredValues(context, self.lookup)

    @property
    def _origin(self) -> str:
        return str(self.folder)
