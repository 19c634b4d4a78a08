"""The contract between a system and the code that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict

from firstshot.common.audio import Audio
from firstshot.common.cache import Cache
from firstshot.common.dataset import Recording
from firstshot.common.state import State

Scores = dict[str, np.ndarray]  # for each named system, one float per clip; higher is more anomalous


class Settings(BaseModel):
    """A method's settings. The defaults are those of the `paper` preset."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def core_seconds(self, training_audio_seconds: float) -> float:
        """A rough cost on one CPU core, for the estimate that a run prints first."""
        return training_audio_seconds / 5000


SettingsT = TypeVar("SettingsT", bound=Settings)


@dataclass(frozen=True)
class Context:
    """What a system may use beside its settings."""

    seed: int
    cache: Cache
    threads: int = 1
    device: str = "auto"
    checkpoint_key: str = ""
    report: Callable[[float], None] = lambda fraction_trained: None


@dataclass(frozen=True)
class Fit:
    """A unit's detector, with the scores that calibrate it.

    `calibration` has one score for each training clip, from a model that has not seen the clip. It may be NaN for
    clips that are not held out.
    """

    detector: State
    calibration: Scores
    parameters: int


class System(ABC, Generic[SettingsT]):
    """Two stages, each of which returns plain arrays, so that a system needs no code to save or load them."""

    def __init__(self, settings: SettingsT, context: Context) -> None:
        self.settings = settings
        self.context = context

    def train(self, recordings: Sequence[Recording]) -> State:
        """Optional first stage: a network, from normal clips that exclude the held-out ones."""
        return State()

    @abstractmethod
    def fit(self, network: State, recordings: Sequence[Recording], held_out: np.ndarray) -> Fit:
        """Second stage: a detector, from all normal clips of one unit. `held_out` marks those new to the network."""

    @abstractmethod
    def score(self, network: State, detector: State, audio: Sequence[Audio]) -> Scores:
        """Score each clip from its audio alone, whatever the other clips are."""


@dataclass(frozen=True)
class Method:
    """A `System` and the named systems that it yields, declared without importing its libraries."""

    name: str
    implementation: str  # "module:class"
    systems: Mapping[str, str]  # each name with a line about it
    settings: type[Settings]
    description: Mapping[str, str]  # for `system.description` in a submission's meta.yaml
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    one_core: bool = False  # its steps are too small to share out, so machines run side by side instead
