"""A user's feature function as a system, with a back end of their choice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import Parameter
from typing import Any, Self

import numpy as np
from pydantic import ConfigDict, Field

from firstshot.common.audio.clip import Clip, features_key
from firstshot.common.audio.reading import Audio
from firstshot.common.backends.backend import Backend
from firstshot.common.dcase.dataset import Unit
from firstshot.common.dcase.editions import Edition
from firstshot.common.errors import InputError
from firstshot.common.hooks import Hook, ObjectHook
from firstshot.common.method import Cost, Method, Settings, audio_seconds
from firstshot.common.progress_bars import progress
from firstshot.common.state import Arrays, State
from firstshot.common.storage.cache import Cache, digest
from firstshot.common.system import Context, FeatureSystem, System, as_features, checked_rows
from firstshot.config.own_code import OwnCode
from firstshot.config.own_settings import keywords_of, require_call
from firstshot.config.recipe import Recipe, backend_name, recipes_of

FeatureFunction = Callable[[np.ndarray, int], Any]  # from samples and their rate to (values,) or (bands, values)


class FunctionSettings(Settings):
    """Any further ones are keywords for the function."""

    model_config = ConfigDict(extra="allow")

    sample_rate: int = Field(default=0, ge=0, le=384_000)  # 0 takes the lowest rate of the training clips
    batch_size: int = Field(default=0, ge=0, le=4096)  # from 1 on, the function gets (clips, samples) of one length

    def cost(self, training: Sequence[Any], scored: Sequence[Any]) -> Cost:
        return Cost(0, audio_seconds(scored) / 500)


@dataclass(frozen=True)
class FunctionFeature:
    identity: str  # keys the cache
    title: str = field(repr=False)
    function: FeatureFunction = field(repr=False, compare=False)
    rate: int = 0  # 0 is the clip's own
    shape: tuple[int, ...] | None = None  # that of the first training clip
    batch_size: int = 0

    def __call__(self, audio: Audio) -> np.ndarray:
        return self._rows([audio])[0]

    def in_batches(self, audio: Sequence[Audio]) -> np.ndarray:
        """Only clips of one length share a batch, since padding would make one clip's features depend on the others."""
        lengths, size = np.array([each.length(self.rate) for each in audio]), self.batch_size
        alike = [np.flatnonzero(lengths == length).tolist() for length in np.unique(lengths)]
        batches = [rows[start : start + size] for rows in alike for start in range(0, len(rows), size)]
        features: dict[int, np.ndarray] = {}
        for rows in progress("Reading clips", batches, len(batches)):
            features |= zip(rows, self._rows([audio[row] for row in rows]), strict=True)
        return np.stack([features[row] for row in range(len(audio))])

    def _rows(self, audio: Sequence[Audio]) -> np.ndarray:
        origin, rate = f"{self.title} gave", self.rate or audio[0].native_rate
        samples = np.stack([each.read(rate) for each in audio])
        given = as_features(self.function(samples if self.batch_size else samples[0], rate), origin)
        rows = checked_rows(given if self.batch_size else given[None], origin, audio)
        if self.shape not in (None, rows.shape[1:]):
            raise InputError(
                f"{origin} the shape {rows.shape[1:]} for {audio[0]}, and the detector is fitted on {self.shape}. "
                "Pool over time, so that every clip has one shape."
            )
        return rows.copy()  # the function may use its array again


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
        if feature.batch_size:
            key = partial(features_key, feature, audio, self.context.checkpoint_key)
            state = self.context.cache.fetch("features", key, lambda: State({"features": feature.in_batches(audio)}))
            return {self.name: state.arrays["features"]}
        return {self.name: replace(self.context, threads=1).features(feature, audio)}  # it need not be thread-safe


FUNCTION = Method("features", FunctionSystem, {"features": "A feature function"}, FunctionSettings)


@dataclass(frozen=True, kw_only=True)
class FunctionRecipe(Recipe):
    """A feature function, in a file as its `source`, or handed in from Python."""

    origin = "function"

    settings: FunctionSettings
    backend: Backend
    function: Hook

    def bound_to(self, units: Sequence[Unit], edition: Edition, cache: Cache) -> Self:
        """Its result for one clip also shows weights that a library reads without Python's `open`."""
        with self.running():
            sample = replace(self._feature(), rate=self.settings.sample_rate)(units[0].train[0].audio)
        bound = super().bound_to(units, edition, cache)
        return replace(bound, inputs=digest(bound.inputs, sample.tolist()))

    def single_system(self, context: Context) -> System:
        return FunctionSystem(self.output, self.settings, context, self._feature(), self.backend)

    @property
    def title(self) -> str:
        return super().title if self.source else str(self.function)

    def _feature(self) -> FunctionFeature:
        function, keywords = self.function.load(), self.settings.model_extra or {}
        require_call(function, self.title, **keywords)
        identity, size = digest(self.code.key, self.function.key, keywords), self.settings.batch_size
        return FunctionFeature(identity, self.title, partial(function, **keywords), batch_size=size)

    def _parts(self) -> dict[str, Settings | Backend]:
        return super()._parts() | dict.fromkeys(FunctionSettings.model_fields, self.settings)

    def _keywords(self) -> dict[str, tuple[Settings | Backend, Parameter]]:
        own = keywords_of(self.function.load(), positional=2)
        return super()._keywords() | {key: (self.settings, each) for key, each in own.items()}


def function_recipe(source: OwnCode | FeatureFunction, backend: Backend) -> Recipe:
    given = {"source": source, "function": source} if isinstance(source, OwnCode) else {"function": ObjectHook(source)}
    (recipe,) = recipes_of(FUNCTION, "", FunctionRecipe, backend=backend, **given).values()
    return replace(recipe, summary=f"{backend_name(backend)} on {recipe.source or 'a feature function'}")
