"""Features that a back end of the user's choice scores: a function's, or those of another system."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from pydantic import Field

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import Audio
from firstshot.common.backends.backend import Backend
from firstshot.common.errors import InputError
from firstshot.common.method import Cost, Settings, audio_seconds
from firstshot.common.state import Arrays, State
from firstshot.common.system import Context, FeatureSystem, System, TrainingData

FeatureFunction = Callable[[np.ndarray, int], Any]  # from samples and their rate to (values,) or (bands, values)

MAX_VALUES = 2**18  # for one clip
SHAPES = "(values,) or (bands, values)"


class WithBackend(FeatureSystem):
    """Any system's features, scored by another back end."""

    def __init__(self, source: System, output: str, backend: Backend) -> None:
        super().__init__(output, source.settings, source.context)
        self._system, self._backend, self._parameters = source, backend, 0

    @property
    def _source(self) -> System:
        self._system.context = self.context
        return self._system

    def backends(self) -> dict[str, Backend]:
        return {"": self._backend}

    def train(self, data: TrainingData) -> State:
        return self._source.train(data)

    def fit_features(self, network: State, clips: Sequence[Clip], held_out: np.ndarray) -> tuple[State, np.ndarray]:
        own = self._source.fit(network, clips, held_out)
        self._parameters = own.parameters if isinstance(own.parameters, int) else own.parameters[self.name]
        return own.detector, np.isfinite(own.calibration[self.name])

    def parameters(self, network: State) -> int:
        return self._parameters

    def embed(self, network: State, detector: State, audio: Sequence[Audio]) -> Arrays:
        given = self._source.embed(network, State(detector.group("source"), detector.notes), audio)
        return {self.name: embedded(given, self.name, audio)}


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


def as_features(given: Any, origin: str) -> np.ndarray:
    """Floats of at least 32 bits, from anything like an array. `origin` starts the message, as in "x.npz holds"."""
    if hasattr(given, "detach"):  # a torch tensor
        given = given.detach().cpu().float()
    try:
        array = np.asarray(given)
    except ValueError:
        raise InputError(f"{origin} rows of different lengths. Give each clip {SHAPES}.") from None
    if array.dtype.kind not in "fiub":
        raise InputError(f"{origin} {str(given)[:60]}, and no array of real numbers. Give each clip {SHAPES}.")
    return array.astype(np.result_type(array.dtype, np.float32), copy=False)


def require_usable(features: np.ndarray, origin: str, clip: object) -> None:
    """For the features of one clip."""
    if features.ndim not in (1, 2) or not 0 < features.size <= MAX_VALUES:
        raise InputError(
            f"{origin} the shape {features.shape} for {clip}. Give each clip {SHAPES}, pooled over time, "
            f"with up to {MAX_VALUES:,} values."
        )
    if not np.isfinite(features).all():
        raise InputError(f"{origin} NaN or infinity for {clip}. Give finite numbers.")


def embedded(given: Any, output: str, audio: Sequence[Audio]) -> np.ndarray:
    """The features of one output, from what a system's `embed` has returned."""
    if not (isinstance(given, Mapping) and output in given):
        raise InputError(f"It has no features. Give its System an `embed` method that returns {{'{output}': array}}.")
    origin = f"`embed` of {output} gave"
    features = as_features(given[output], origin)
    if features.shape[:1] != (len(audio),):
        raise InputError(f"{origin} the shape {features.shape} for {len(audio)} clips. Give each one row.")
    for clip, row in zip(audio, features, strict=True):
        require_usable(row, origin, clip)
    return features
