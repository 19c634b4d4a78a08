"""A user's feature function as a system, with a back end of their choice."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from pydantic import Field

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import Audio
from firstshot.common.backends.backend import Backend
from firstshot.common.dcase.dataset import Unit
from firstshot.common.dcase.editions import Edition
from firstshot.common.errors import InputError
from firstshot.common.method import Cost, Method, Settings, audio_seconds
from firstshot.common.state import Arrays, State
from firstshot.common.storage.cache import Cache, digest
from firstshot.common.system import Context, FeatureSystem, System, as_features, require_usable
from firstshot.config.own_code import OwnCode
from firstshot.config.recipe import Recipe, backend_name, recipes_of

FeatureFunction = Callable[[np.ndarray, int], Any]  # from samples and their rate to (values,) or (bands, values)


class FunctionSettings(Settings):
    sample_rate: int = Field(default=0, ge=0, le=384_000)  # 0 takes the lowest rate of the training clips

    def cost(self, training: Sequence[Any], scored: Sequence[Any]) -> Cost:
        return Cost(0, audio_seconds(scored) / 500)


@dataclass(frozen=True)
class FunctionFeature:
    identity: str  # keys the cache
    title: str = field(repr=False)
    function: FeatureFunction = field(repr=False, compare=False)
    rate: int = 0  # 0 is the clip's own
    shape: tuple[int, ...] | None = None  # that of the first training clip

    def __post_init__(self) -> None:
        try:
            with suppress(ValueError):  # a compiled function may not tell its parameters
                inspect.signature(self.function).bind("samples", "rate")
        except TypeError:
            raise InputError(f"{self.title} is no function of (samples, rate). Give it those two parameters.") from None

    def __call__(self, audio: Audio) -> np.ndarray:
        origin, rate = f"{self.title} gave", self.rate or audio.native_rate
        features = as_features(self.function(audio.read(rate), rate), origin)
        require_usable(features, origin, str(audio))
        if self.shape not in (None, features.shape):
            raise InputError(
                f"{origin} the shape {features.shape} for {audio}, and the detector is fitted on {self.shape}. "
                "Pool over time, so that every clip has one shape."
            )
        return features.copy()  # the function may use its array again


class FunctionSystem(FeatureSystem[FunctionSettings]):
    def __init__(
        self, name: str, settings: FunctionSettings, context: Context, feature: FunctionFeature, backend: Backend
    ) -> None:
        super().__init__(name, settings, context)
        self._feature, self._backend = feature, backend

    def backends(self) -> dict[str, Backend]:
        return {"": self._backend}

    def fit_features(self, network: State, clips: Sequence[Clip], held_out: np.ndarray) -> tuple[State, np.ndarray]:
        rate = self.settings.sample_rate or min(each.audio.native_rate for each in clips)
        shape = replace(self._feature, rate=rate)(clips[0].audio).shape
        return State(notes={"sample_rate": rate, "shape": list(shape)}), np.ones(len(clips), dtype=bool)

    def embed(self, network: State, detector: State, audio: Sequence[Audio]) -> Arrays:
        feature = replace(self._feature, rate=detector.notes["sample_rate"], shape=tuple(detector.notes["shape"]))
        return {self.name: replace(self.context, threads=1).features(feature, audio)}  # it need not be thread-safe


FUNCTION = Method("features", FunctionSystem, {"features": "A feature function"}, FunctionSettings)


@dataclass(frozen=True, kw_only=True)
class FunctionRecipe(Recipe):
    """A feature function, in a file as its `source`, or handed in from Python."""

    origin = "function"

    settings: FunctionSettings
    backend: Backend
    function: FeatureFunction | None = None

    def bound_to(self, units: Sequence[Unit], edition: Edition, cache: Cache) -> Self:
        """Its result for one clip also shows weights that a library reads without Python's `open`."""
        with self.running():
            sample = replace(self._feature(), rate=self.settings.sample_rate)(units[0].train[0].audio)
        return replace(self, inputs=digest(super().bound_to(units, edition, cache).inputs, sample.tolist()))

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


def function_recipe(source: OwnCode | FeatureFunction, backend: Backend) -> Recipe:
    given = {"source": source} if isinstance(source, OwnCode) else {"function": source}
    (recipe,) = recipes_of(FUNCTION, "", FunctionRecipe, backend=backend, **given).values()
    return replace(recipe, summary=f"{backend_name(backend)} on {recipe.source or 'a feature function'}")
