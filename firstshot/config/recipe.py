"""A recipe is all that defines one named system: its method, its settings, and what replaces parts of them."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, TypeAdapter, ValidationError

from firstshot.common.audio.clip import Clip
from firstshot.common.backends.backend import Backend
from firstshot.common.backends.density_knn import DensityKnn
from firstshot.common.backends.gaussian import Gaussian
from firstshot.common.backends.knn import Knn
from firstshot.common.backends.whitened_knn import WhitenedKnn
from firstshot.common.dcase.dataset import Unit
from firstshot.common.dcase.editions import Edition
from firstshot.common.errors import CAN_INSTALL, InputError, MissingLibraryError, UsageError, require_known
from firstshot.common.method import Method, Settings
from firstshot.common.storage.cache import Cache, digest
from firstshot.common.storage.code_identity import CodeIdentity, identify_code, is_ours
from firstshot.common.storage.yaml_files import describe
from firstshot.common.system import Context, System, WithBackend
from firstshot.config.own_code import PACKAGE, OwnCode, identify_package

CHANNEL, BACKEND = "channel", "backend"
BACKENDS: dict[str, type[Backend]] = {
    "knn": Knn,
    "density_knn": DensityKnn,
    "whitened_knn": WhitenedKnn,
    "gaussian": Gaussian,
}
DEFAULT_BACKEND = "density_knn"
_CHANNEL = TypeAdapter(Annotated[int, Field(ge=0)])


@dataclass(frozen=True, kw_only=True)
class Recipe:
    origin: ClassVar[str] = "kit"  # which includes installed packages; or "method", "function" or "stored"

    family: str  # the name of its settings, which the systems from one training share
    method: Method
    settings: Settings
    output: str  # which of the method's systems it is
    summary: str
    channel: int | None = None  # in place of the one that the run or the detector uses
    backend: Backend | None = None  # in place of the method's own
    swept: Mapping[str, str] = field(default_factory=dict)
    source: OwnCode | None = None  # the user's file that holds its code
    inputs: str = ""  # a key of what it reads besides the clips

    @property
    def is_own(self) -> bool:
        """Whether its code or its values are the user's, or an installed package's."""
        return bool(self.source) or not self.method.module.startswith(("firstshot.systems.", "firstshot.detector."))

    @property
    def is_whole_system(self) -> bool:
        """If not, the kit cannot count its parameters, and only a fault in the user's files can stop it."""
        return self.origin in ("kit", "method")

    def system(self, context: Context) -> System:
        try:
            own = self.method.system(self.settings, context)
        except ModuleNotFoundError:
            if self.is_own:
                raise
            raise MissingLibraryError from None
        return own if self.backend is None else WithBackend(own, self.output, self.backend)

    def running(self) -> AbstractContextManager[None]:
        """Around every call of the system."""
        return self.source.running() if self.source else nullcontext()

    def bound_to(self, units: Sequence[Unit], edition: Edition, cache: Cache) -> Self:
        """With whatever it must read for these units."""
        return replace(self, inputs=self.source.inputs_key(cache)) if self.source else self

    def models(self, fitted: Sequence[Clip]) -> dict[str, str]:
        """The revision of each pretrained model. Raises `InputError` if it cannot train here."""
        with self.running():
            return self.settings.check(fitted)

    def require_libraries(self) -> None:
        """run_all.sh offers to install only while the networks' libraries are missing or too old."""
        if self.is_own:
            return
        can_be_brought_up_to_date = os.environ.get(CAN_INSTALL) and "torch" in self.code.libraries
        if self.code.lacks_libraries or can_be_brought_up_to_date:
            raise MissingLibraryError

    @property
    def title(self) -> str:
        """For messages about its code."""
        return f"{self.source.path}:{self.source.attribute}" if self.source else self.family

    @property
    def caveats(self) -> list[str]:
        return self.settings.caveats

    @property
    def description(self) -> dict[str, str]:
        """For a submission's meta.yaml."""
        own = dict(self.method.description)
        if self.backend:
            methods = [own.get("machine_learning_method"), f"{backend_name(self.backend)} back end"]
            own["machine_learning_method"] = ", ".join(filter(None, methods))
        return own

    @property
    def outputs(self) -> list[str]:
        """The names that its system gives scores under."""
        return list(self.method.systems) if self.backend is None else [self.output]

    @cached_property
    def code(self) -> CodeIdentity:
        module = self.method.module
        parts = [identify_code(module if is_ours(module) else System.__module__)]
        if self.source:
            parts.append(self.source.identity)
        if not is_ours(module) and not module.startswith(PACKAGE):
            with self.running():
                parts.append(identify_package(module.partition(".")[0]))
        libraries = {name: version for each in parts for name, version in each.libraries.items()}
        return CodeIdentity(digest([each.key for each in parts], self.inputs), libraries, parts[0].lacks_libraries)

    @property
    def network_identity(self) -> list[Any]:
        """All that the first stage depends on, apart from its clips."""
        settings = self.settings.model_dump(mode="json", exclude=self.settings.detector_fields)
        return [self.method.name, self.code.key, settings]

    @property
    def detector_identity(self) -> list[Any]:
        """What the second stage depends on besides."""
        backend = self.backend and [self.output, backend_name(self.backend), self.backend.model_dump()]
        return [self._values, backend]

    @property
    def work(self) -> str:
        """Equal for the systems that one fit serves."""
        return digest(self.method.name, self.method.module, repr(self.source), self.detector_identity, self.channel)

    def described(self) -> dict[str, Any]:
        """Its settings, for a run's record."""
        values = self._values
        if self.source:  # so that results from before and after an edit do not pass for those of one system
            values["code"] = f"{self.source} ({self.source.identity.key[:8]})"
        if self.backend:
            values["backend"] = {"name": backend_name(self.backend), **self.backend.model_dump()}
        return values

    def changes(self, preset: str) -> list[str]:
        """The settings that differ from the preset, as `--set` takes them."""
        usual = self.method.preset(preset).model_dump(mode="json")
        owner = self.family if self.backend is None or self.is_own else self.method.name
        changed = {(owner, key): value for key, value in self._values.items() if value != usual[key]}
        own: dict[str, Any] = {}
        if self.backend:
            if backend_name(self.backend) != DEFAULT_BACKEND:
                own[BACKEND] = backend_name(self.backend)
            own |= self.backend.model_dump(exclude_defaults=True)
        if self.channel is not None:
            own[CHANNEL] = self.channel
        changed |= {(self.family, key): value for key, value in own.items()}
        return [f"{name}.{key}={value}" for (name, key), value in changed.items()]

    def changed(self, name: str, key: str, value: Any) -> Self:
        """With one setting changed. `name` is what the user called the system."""
        part = self._part_with(key)
        # A kit system keeps its own back end under its own name, so only a variant can have another.
        general = [CHANNEL, BACKEND] if self.backend or self.swept else [CHANNEL]
        require_known(f"{name} setting", [key], [*type(part).model_fields, *general])
        if key == BACKEND and key not in type(part).model_fields:
            return self.with_backend(backend_named(value, like=self.backend), name)
        values = part.model_dump()
        if isinstance(values.get(key), dict) and isinstance(value, Mapping):
            value = values[key] | dict(value)
        elif isinstance(value, Mapping) or (isinstance(value, list) and not isinstance(values.get(key), list | tuple)):
            raise UsageError(f"{name}.{key} takes a single value.")
        try:
            if key == CHANNEL:
                return replace(self, channel=_CHANNEL.validate_python(value))
            new: Any = type(part).model_validate(values | {key: value})
        except ValidationError as error:
            place = f"{name}.{CHANNEL}: " if key == CHANNEL else f"{name}."  # a model's error names the key itself
            raise UsageError(f"{place}{describe(error)}.") from None
        return replace(self, backend=new) if part is self.backend else replace(self, settings=new)

    def with_backend(self, backend: Backend, name: str) -> Self:
        """Its features, scored by `backend`. `name` is what the user called the system."""
        return replace(self, backend=backend, summary=f"{backend_name(backend)} on the features of {name}")

    @property
    def _values(self) -> dict[str, Any]:
        """Its settings as JSON values, since a user's may hold paths or sets."""
        return self.settings.model_dump(mode="json")

    def _part_with(self, key: str) -> Settings | Backend:
        """With another back end, the features' settings stay those of their own system."""
        return self.backend or self.settings


def backend_name(backend: Backend) -> str:
    return next(name for name, kind in BACKENDS.items() if type(backend) is kind)


def backend_named(name: object, like: Backend | None = None) -> Backend:
    """With those of the settings given to `like` that it has too."""
    name = str(name or DEFAULT_BACKEND)
    require_known("back end", [name], BACKENDS)
    kind = BACKENDS[name]
    return kind(**like.model_dump(exclude_defaults=True, include=set(kind.model_fields))) if like else kind()


def recipes_of(method: Method, preset: str, kind: type[Recipe] = Recipe, **given: Any) -> dict[str, Recipe]:
    """One for each of the method's systems."""
    settings = method.preset(preset)
    return {
        name: kind(family=method.name, method=method, settings=settings, output=name, summary=summary, **given)
        for name, summary in method.systems.items()
    }


@dataclass(frozen=True, kw_only=True)
class MethodRecipe(Recipe):
    """A `Method` in a user's file."""

    origin = "method"

    def __reduce__(self) -> tuple[Any, ...]:
        """The method and the class of its settings cannot be imported by name, so another process loads the file."""
        plain = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "method"}
        return _loaded_again, (plain | {"settings": self._values},)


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
    method = as_method(values["source"].load(), "")
    return MethodRecipe(method=method, settings=method.settings(**values.pop("settings")), **values)
