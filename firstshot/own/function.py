"""A feature function as a system: `embed(samples, rate)` gives (values,) or (bands, values)."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from pydantic import Field

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import Audio
from firstshot.common.errors import InputError
from firstshot.common.method import Cost, Method, Settings, audio_seconds
from firstshot.common.state import Arrays, State
from firstshot.common.system import Context, Fit, Scores, System
from firstshot.own.arrays import as_features, require_usable

FeatureFunction = Callable[[np.ndarray, int], Any]


def require_callable(function: Any, title: str) -> None:
    try:
        with suppress(ValueError):  # a compiled function may not tell its parameters
            inspect.signature(function).bind("samples", "rate")
    except TypeError:
        raise InputError(f"{title} is no function of (samples, rate). Give it those two parameters.") from None


class FunctionSettings(Settings):
    sample_rate: int = Field(default=0, ge=0, le=384_000)  # 0 takes the lowest rate of the training clips

    def cost(self, training: Sequence[Any], scored: Sequence[Any]) -> Cost:
        return Cost(0, audio_seconds(scored) / 500)


@dataclass(frozen=True)
class _Feature:
    identity: str  # keys the cache
    rate: int
    shape: tuple[int, ...] | None  # that of the first training clip
    title: str = field(repr=False)
    function: FeatureFunction = field(repr=False, compare=False)

    def __call__(self, audio: Audio) -> np.ndarray:
        origin = f"{self.title} gave"
        features = as_features(self.function(audio.read(self.rate), self.rate), origin)
        require_usable(features, origin, str(audio))
        if self.shape not in (None, features.shape):
            raise InputError(
                f"{origin} the shape {features.shape} for {audio}, and the detector is fitted on {self.shape}. "
                "Pool over time, so that every clip has one shape."
            )
        return features.copy()  # the function may use its array again


class FunctionFeatures(System[FunctionSettings]):
    """It has features only. A back end gives the scores."""

    def __init__(
        self, settings: FunctionSettings, context: Context, function: FeatureFunction, title: str, identity: str
    ) -> None:
        super().__init__(FUNCTION.name, settings, context)
        self._function, self._title, self._identity = function, title, identity

    def fit(self, network: State, recordings: Sequence[Clip], held_out: np.ndarray) -> Fit:
        rate = self.settings.sample_rate or min(each.audio.native_rate for each in recordings)
        shape = self._features(rate, None, [recordings[0].audio]).shape[1:]
        detector = State(notes={"sample_rate": rate, "shape": list(shape)})
        return Fit(detector, {self.name: np.zeros(len(recordings))}, parameters=0)

    def score(self, network: State, detector: State, audio: Sequence[Audio]) -> Scores:
        return {}

    def embed(self, network: State, detector: State, audio: Sequence[Audio]) -> Arrays:
        return {self.name: self._features(detector.notes["sample_rate"], tuple(detector.notes["shape"]), audio)}

    def checksum_for(self, audio: Audio) -> str:
        """Of the clip's features, with no detector."""
        rate = self.settings.sample_rate or audio.native_rate
        return State({"features": self._features(rate, None, [audio])}).checksum

    def _features(self, rate: int, shape: tuple[int, ...] | None, audio: Sequence[Audio]) -> np.ndarray:
        feature = _Feature(self._identity, rate, shape, self._title, self._function)
        return replace(self.context, threads=1).features(feature, audio)  # the function need not be thread-safe


FUNCTION = Method(
    name="features",
    implementation="firstshot.own.function:FunctionFeatures",
    systems={"features": "A feature function"},
    settings=FunctionSettings,
    description={},
)
