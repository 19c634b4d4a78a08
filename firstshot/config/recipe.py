"""A recipe is all that defines one named system: its method, its settings, and what replaces parts of them."""

import os
import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.front_ends import FAR_SUBTRACTED, KEPT_BYTES, far_of
from firstshot.common.audio.reading import Audio
from firstshot.common.backends.backend import Backend
from firstshot.common.backends.density_knn import DensityKnn
from firstshot.common.backends.gaussian import Gaussian
from firstshot.common.backends.knn import Knn
from firstshot.common.backends.own_backend import OwnBackend
from firstshot.common.backends.varmin_knn import VarminKnn
from firstshot.common.backends.whitened_knn import WhitenedKnn
from firstshot.common.dcase.dataset import Unit
from firstshot.common.dcase.editions import Edition
from firstshot.common.errors import CAN_INSTALL, InputError, MissingLibraryError, UsageError, require_known
from firstshot.common.hooks import Hook, hooks_in, takes_hook
from firstshot.common.method import Method, Settings, SharedSettings
from firstshot.common.state import State
from firstshot.common.storage.cache import Cache, digest
from firstshot.common.storage.code_identity import CodeIdentity, identify_code, is_ours
from firstshot.common.storage.yaml_files import describe
from firstshot.common.system import Context, System, WithBackend
from firstshot.config.own_code import PACKAGE, OwnCode, identify_package
from firstshot.config.own_settings import as_hook, as_keyword, keywords_of, noise_clip, own_front_end
from firstshot.config.seeds import SeedMean

CHANNEL, BACKEND, FRONT_END, SEEDS = "channel", "backend", "front_end", "seeds"
BACKENDS: dict[str, type[Backend]] = {
    "knn": Knn,
    "density_knn": DensityKnn,
    "whitened_knn": WhitenedKnn,
    "varmin_knn": VarminKnn,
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
    hook_inputs: Mapping[str, str] = field(default_factory=dict)  # likewise for each of its `hooks`
    far_microphone: bool = False  # whether it runs on an edition with one

    @property
    def is_own(self) -> bool:
        """Whether its code or its values are the user's, or an installed package's."""
        return bool(self.source) or not self.method.module.startswith(("firstshot.systems.", "firstshot.detector."))

    @property
    def is_whole_system(self) -> bool:
        """If not, the kit cannot count its parameters, and only a fault in the user's files can stop it."""
        return self.origin in ("kit", "method")

    @property
    def hooks(self) -> dict[str, Hook]:
        """The settings that are a user's code."""
        return hooks_in(self.settings) | (hooks_in(self.backend) if self.backend else {})

    @property
    def grouping(self) -> Settings:
        """The settings that share machines out among networks. A user's `train` gets all, unless they say otherwise."""
        given, kind = self.method.implementation, type(self.settings)
        if not self.is_own or kind.group_of is not Settings.group_of or kind.share_out is not Settings.share_out:
            return self.settings
        with self.running():
            trains = (pkgutil.resolve_name(given) if isinstance(given, str) else given).train is not System.train
        return SharedSettings(training_sets="own") if trains and not self.settings.wants_labels else self.settings

    def system(self, context: Context) -> System:
        count = self.settings.seeds
        return self.single_system(context) if count == 1 else SeedMean(self.single_system, count, context)

    def single_system(self, context: Context) -> System:
        """That of one seed."""
        try:
            own = self.method.system(self.settings, context)
        except ModuleNotFoundError:
            if self.is_own:
                raise
            raise MissingLibraryError from None
        return own if self.backend is None else WithBackend(own, self.output, self.backend)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around every call of the system."""
        with ExitStack() as stack:
            for code in (*self.hooks.values(), self.source):
                if isinstance(code, OwnCode):
                    code.load()  # now, since the system may first want it on a thread
                    stack.enter_context(code.running())
            yield

    def require_channels(self, audio: Audio) -> None:
        if self.settings.front_end in ("far_subtracted", "both"):
            far_of(audio)

    def sounds(self, audio: Sequence[Audio], kept_bytes: int = KEPT_BYTES) -> Sequence[Audio]:
        """What its front end makes of the clips. Call this, and read them, inside `running`."""
        if isinstance(chosen := self.settings.front_end, Hook):
            return own_front_end(chosen, self._hook_keys[FRONT_END])(audio, kept_bytes)
        return FAR_SUBTRACTED(audio, kept_bytes) if chosen == "far_subtracted" else audio

    def front_end_probe(self, rate: int, channels: int) -> np.ndarray:
        """What a user's front end makes of a test noise. It is empty for one that fails on that, and for the kit's."""
        if FRONT_END in self.hooks:
            with suppress(Exception), self.running():
                return self.sounds([noise_clip(rate, 1, channels)])[0].read(rate)
        return np.empty(0, np.float32)

    def on_edition(self, far_microphone: bool) -> Self:
        return replace(self, settings=self.settings.on_edition(far_microphone), far_microphone=far_microphone)

    def with_inputs(self, cache: Cache) -> Self:
        """With keys of the files that a user's code has read. After the work, this notes what only that has read."""
        hooks = {key: hook.inputs_key(cache) for key, hook in self.hooks.items() if isinstance(hook, OwnCode)}
        return replace(self, inputs=self.source.inputs_key(cache) if self.source else self.inputs, hook_inputs=hooks)

    def bound_to(self, units: Sequence[Unit], edition: Edition, cache: Cache) -> Self:
        """With whatever it must read for these units."""
        bound, first = self.with_inputs(cache), units[0].train[0].audio
        if FRONT_END not in bound.hook_inputs:
            return bound
        # This also shows weights that a library reads without Python's `open`.
        probe = State({"probe": self.front_end_probe(first.native_rate, first.channels)}).checksum
        return replace(bound, hook_inputs={**bound.hook_inputs, FRONT_END: bound.hook_inputs[FRONT_END] + probe})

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
        own = {**self.method.description, **self.settings.description}
        if not self.settings.uses_one_channel:
            known = {"far_subtracted": "far microphone subtracted", "both": "near and far microphones"}
            own[FRONT_END] = known.get(str(self.settings.front_end), "own front end")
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
        later = (self.settings.detector_fields | {SEEDS}) - {FRONT_END}
        values = {key: value for key, value in self._values.items() if key not in later}
        hooks = {key: value for key, value in self._hook_keys.items() if key in values}
        return [self.method.name, self.code.key, values, hooks]

    @property
    def detector_identity(self) -> list[Any]:
        """What the second stage depends on besides."""
        backend = self.backend and [self.output, backend_name(self.backend), self.backend.model_dump()]
        return [self._values, backend, self._hook_keys]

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
            values["backend"] = {"name": backend_name(self.backend), **self.backend.model_dump(exclude={BACKEND})}
        if edits := {key: hook.key[:8] for key, hook in self.hooks.items() if isinstance(hook, OwnCode)}:
            values["own_code"] = edits
        return values

    def changes(self, preset: str) -> list[str]:
        """The settings that differ from the preset, as `--set` takes them."""
        usual = self.method.preset(preset).on_edition(self.far_microphone).model_dump(mode="json")
        values = self.settings.model_dump(mode="json")
        owner = self.family if self.backend is None or self.is_own else self.method.name
        changed = {(owner, key): value for key, value in values.items() if value != usual.get(key, ...)}
        own: dict[str, Any] = {}
        if self.backend:
            if backend_name(self.backend) != DEFAULT_BACKEND:
                own[BACKEND] = backend_name(self.backend)
            own |= self.backend.model_dump(exclude_defaults=True)
        if self.channel is not None:
            own[CHANNEL] = self.channel
        changed |= {(self.family, key): value for key, value in own.items()}
        return [f"{name}.{key}={value}" for (name, key), value in changed.items()]

    def changed(self, name: str, key: str, value: Any, folder: Path = Path()) -> Self:
        """With one setting changed. `name` is what the user called the system. Their files are relative to `folder`."""
        parts = self._parts()
        # A kit system keeps its own back end under its own name, so only a variant can have another.
        general = [CHANNEL, BACKEND] if self.backend or self.swept else [CHANNEL]
        keywords = {} if key in (*parts, *general) else self._keywords()  # which loads the user's code
        require_known(f"{name} setting", [key], [*parts, *keywords, *general])
        if key == BACKEND and (self.backend or key not in parts):
            return self.with_backend(backend_named(value, folder, like=self.backend), name)
        part = keywords[key][0] if keywords else parts.get(key, self.settings)
        values: dict[str, Any] = part.model_dump() | hooks_in(part)
        if keywords:
            value = as_keyword(value, keywords[key][1], f"{name}.{key}")
        elif takes_hook(part, key):
            value = as_hook(value, folder)
        elif isinstance(values.get(key), dict) and isinstance(value, Mapping):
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
        """Its settings as JSON values, since a user's may hold paths or sets. One microphone and one seed go unsaid."""
        unsaid = {FRONT_END: self.settings.uses_one_channel, SEEDS: self.settings.seeds == 1}
        return {key: value for key, value in self.settings.model_dump(mode="json").items() if not unsaid.get(key)}

    @property
    def _hook_keys(self) -> dict[str, str]:
        return {key: self.hook_inputs.get(key) or hook.key for key, hook in self.hooks.items()}

    def _parts(self) -> dict[str, Settings | Backend]:
        """What holds each setting. With another back end, the features' settings stay those of their own system."""
        own = self.backend or self.settings
        return dict.fromkeys(type(own).model_fields, own) | dict.fromkeys(Settings.model_fields, self.settings)

    def _keywords(self) -> dict[str, tuple[Settings | Backend, Parameter]]:
        """Those of the user's code, each with what holds it."""
        if not isinstance(self.backend, OwnBackend):
            return {}
        return {key: (self.backend, each) for key, each in keywords_of(self.hooks[BACKEND].load()).items()}


def backend_name(backend: Backend) -> str:
    if isinstance(backend, OwnBackend):
        return str(backend.backend)
    return next(name for name, kind in BACKENDS.items() if type(backend) is kind)


def backend_named(name: object, folder: Path, like: Backend | None = None) -> Backend:
    """With those of the settings given to `like` that it has too."""
    if isinstance(hook := as_hook(name, folder), Hook):
        return OwnBackend(backend=hook)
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
        return _loaded_again, (plain | {"settings": self._values | hooks_in(self.settings)},)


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
