"""What a run must know of a system before it starts, declared without importing the system's libraries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

from firstshot.common.dataset import Recording, Unit

Precision = Literal["auto", "fp32", "bf16"]


class Cost(NamedTuple):
    """Rough seconds on one CPU core, for the estimate that a run prints first and for its progress bars."""

    training: float
    scoring: float


def audio_seconds(units: Sequence[Unit]) -> float:
    return sum(each.audio.seconds for unit in units for each in (*unit.train, *unit.test))


class Settings(BaseModel):
    """A method's settings, and what follows from them. The defaults are those of the `paper` preset."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    detector_fields: ClassVar[set[str]] = set()  # changing these keeps the trained network

    def group_of(self, machine: str) -> str:
        """Machines of one group share a network."""
        return machine

    def check(self, fitted: Sequence[Recording]) -> dict[str, str]:
        """Raise `InputError` if the method cannot train here. Return the revision of each pretrained model."""
        return {}

    def cost(self, training: Sequence[Unit], scored: Sequence[Unit]) -> Cost:
        return Cost(0, audio_seconds(scored) / 5000)

    @property
    def wants_labels(self) -> bool:
        """Whether training gets the labelled development clips."""
        return False

    @property
    def caveats(self) -> list[str]:
        """Marks for every table that shows the method."""
        return []


class SharedSettings(Settings):
    """For a network that learns from every machine of its group, whichever of them are scored."""

    training_sets: Literal["both", "own"] = "both"  # development and additional together, or only the set being run

    def group_of(self, machine: str) -> str:
        return "all"


class NetworkSettings(Settings):
    precision: Precision = "auto"  # ours: bf16 where the hardware gains from it


@dataclass(frozen=True)
class Method:
    """A `System` and the named systems that one training of it yields."""

    name: str
    implementation: str  # "module:class"
    systems: Mapping[str, str]  # each name with a line about it
    settings: type[Settings]
    description: Mapping[str, str]  # for `system.description` in a submission's meta.yaml
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    one_core: bool = False  # its steps are too small to share out, so groups run side by side instead

    def preset(self, name: str) -> Settings:
        return self.settings(**self.presets.get(name, {}))
