"""The recipes whose code or values are the user's."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

from firstshot.common.audio.clip import Clip
from firstshot.common.backends.backend import Backend
from firstshot.common.dcase.dataset import Unit
from firstshot.common.dcase.editions import Edition
from firstshot.common.errors import InputError, UsageError
from firstshot.common.method import Method, Settings
from firstshot.common.state import State
from firstshot.common.storage.cache import Cache, digest
from firstshot.common.system import Context, System
from firstshot.config.features import FeatureFunction, FunctionFeature, FunctionSettings, FunctionSystem
from firstshot.config.own_code import OwnCode
from firstshot.config.recipe import Recipe
from firstshot.config.stored import Lookup, StoredEmbeddings, StoredScores, stored_embeddings, stored_scores

FUNCTION = Method("features", FunctionSystem, {"features": "A feature function"}, FunctionSettings)
STORED = Method("stored", StoredScores, {"stored": "Values from files"}, Settings)


@dataclass(frozen=True, kw_only=True)
class MethodRecipe(Recipe):
    """A `Method` in a user's file."""

    source: OwnCode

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


def _loaded_again(values: dict[str, Any]) -> MethodRecipe:
    method = load_method(values["source"])
    settings = method.settings(**values.pop("settings"))
    return MethodRecipe(method=method, settings=settings, **values)


@dataclass(frozen=True, kw_only=True)
class FunctionRecipe(Recipe):
    """A feature function, in a file as its `source`, or handed in from Python."""

    counts_parameters = False
    must_run = True

    settings: FunctionSettings
    backend: Backend
    function: FeatureFunction | None = None

    def bound_to(self, units: Sequence[Unit], edition: Edition, cache: Cache) -> Self:
        """Its result for one clip also shows weights that a library reads without Python's `open`."""
        with self.running():
            sample = State(
                {"features": replace(self._feature(), rate=self.settings.sample_rate)(units[0].train[0].audio)}
            )
        return replace(self, inputs=digest(super().bound_to(units, edition, cache).inputs, sample.checksum))

    def system(self, context: Context) -> System:
        return FunctionSystem(self.output, self.settings, context, self._feature(), self.backend)

    @property
    def title(self) -> str:
        return super().title if self.source else getattr(self.function, "__name__", "The feature function")

    def _feature(self) -> FunctionFeature:
        function: Any = self.source.load() if self.source else self.function
        return FunctionFeature(digest(self.code.key, repr(self.function)), self.title, function)

    def _part_with(self, key: str) -> Settings | Backend:
        return self.settings if key in FunctionSettings.model_fields else self.backend


@dataclass(frozen=True, kw_only=True)
class StoredRecipe(Recipe):
    """A folder of embeddings, or without a back end, of scores."""

    counts_parameters = False
    must_run = True
    reads_audio = False

    folder: Path
    lookup: Lookup = field(default_factory=Lookup, compare=False, repr=False)

    def bound_to(self, units: Sequence[Unit], edition: Edition, cache: Cache) -> Self:
        if not self.folder.is_dir():  # asked only now, since another command may need this config to write it
            kind = "a folder" if self.backend is None else "a folder of embeddings, nor is it a system"
            raise InputError(f"{self.folder} is not {kind}. Paths are relative to the config file.")
        lookup = stored_embeddings(self.folder, units) if self.backend else stored_scores(self.folder, units, edition)
        return replace(self, lookup=lookup, inputs=lookup.checksum())

    def system(self, context: Context) -> System:
        if self.backend is None:
            return StoredScores(self.output, context, self.lookup)
        return StoredEmbeddings(self.output, context, self.lookup, self.backend)

    @property
    def caveats(self) -> list[str]:
        return self.lookup.origin.caveats

    def models(self, fitted: Sequence[Clip]) -> dict[str, str]:
        return self.lookup.origin.models

    def with_backend(self, backend: Backend, name: str) -> Self:
        if self.backend is None:
            raise UsageError(f"{name} has scores alone, and no features for a back end.")
        return super().with_backend(backend, name)

    @property
    def work(self) -> str:
        return digest(super().work, str(self.folder))
