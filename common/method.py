"""What a run must know of a system before it starts, declared without importing the system's libraries."""

import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator

from firstshot.common.audio.clip import Clip, Feature
from firstshot.common.audio.front_ends import FAR_SUBTRACTED, Through
from firstshot.common.dcase.dataset import Unit
from firstshot.common.errors import InputError
from firstshot.common.hooks import Hook, OwnOr

if TYPE_CHECKING:
    from firstshot.common.system import Context, System

Precision = Literal["auto", "fp32", "bf16"]
MORE_CLASSES = "Give --data more machines or clips with attributes, or give `fit` a subfolder for each condition."
UNTRAINED = "untrained:"  # before an architecture's name, in place of a model's: that network with random weights


class Cost(NamedTuple):
    """Rough seconds on one CPU core, for the estimate that a run prints first and for its progress bars."""

    training: float
    scoring: float


def audio_seconds(units: Sequence[Unit]) -> float:
    return sum(each.audio.seconds for unit in units for each in (*unit.train, *unit.test))


class Group(NamedTuple):
    """The units of one network."""

    training: tuple[Unit, ...]  # what it learns from
    scored: tuple[Unit, ...]
    labelled: tuple[Unit, ...]  # development units whose test labels it may see


class Settings(BaseModel):
    """A method's settings, and what follows from them. The defaults are those of the `paper` preset."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    detector_fields: ClassVar[set[str]] = set()  # changing these keeps the trained network
    training_only: ClassVar[set[str]] = set()  # a saved model scores without a user's code for these
    can_use_gpu: ClassVar[bool] = False
    # What "auto" means on an edition with a far microphone. With "both", a system gets all channels as they are.
    with_far_microphone: ClassVar[str] = "near"

    front_end: Annotated[str | Hook, OwnOr("auto", "near", "far_subtracted", "both")] = "auto"
    seeds: int = Field(default=1, ge=1, le=100)  # trainings to average

    @field_validator("front_end")
    @classmethod
    def _can_use(cls, front_end: str | Hook) -> str | Hook:
        if front_end == "both" and cls.with_far_microphone != "both":
            raise ValueError("this system takes one sound, so give far_subtracted for a near and a far microphone")
        return front_end

    def on_edition(self, far_microphone: bool) -> Self:
        is_open = far_microphone and self.front_end == "auto"
        return self.model_copy(update={"front_end": self.with_far_microphone}) if is_open else self

    @property
    def uses_one_channel(self) -> bool:
        return self.front_end in ("auto", "near")

    def first_features(self, rate: int, channels: int) -> list[Feature]:
        """`features` behind the front end, for clips with so many channels. A user's front end runs only later."""
        if self.front_end == "far_subtracted" and channels > 1:
            return [Through(FAR_SUBTRACTED, each) for each in self.features(rate)]
        return self.features(rate) if self.uses_one_channel or (self.front_end == "both" and channels > 1) else []

    def group_of(self, machine: str) -> str:
        """Machines of one group share a network."""
        return machine

    def share_out(self, whole: Group) -> list[Group]:
        """Share a run's units out among networks. Raise `InputError` if that cannot be done."""

        def members(units: Sequence[Unit], name: str) -> tuple[Unit, ...]:
            return tuple(unit for unit in units if self.group_of(unit.machine) == name)

        names = dict.fromkeys(self.group_of(unit.machine) for unit in whole.scored)
        return [Group(members(whole.training, name), members(whole.scored, name), whole.labelled) for name in names]

    def check(self, fitted: Sequence[Clip]) -> dict[str, str]:
        """Raise `InputError` if the method cannot train here. Return the revision of each pretrained model."""
        return {}

    def features(self, rate: int) -> list[Feature]:
        """What the system will ask `Context.features` for, so that it is computed while a clip is read anyway."""
        return []

    def cost(self, training: Sequence[Unit], scored: Sequence[Unit]) -> Cost:
        return Cost(0, audio_seconds(scored) / 5000)

    @property
    def wants_labels(self) -> bool:
        """Whether training gets the labelled development clips."""
        return False

    @property
    def needs_gpu(self) -> bool:
        """Whether it is so slow on a CPU that it runs there only when named."""
        return False

    @property
    def caveats(self) -> list[str]:
        """Marks for every table that shows the method."""
        return []

    @property
    def description(self) -> dict[str, str]:
        """What these settings change in `Method.description`."""
        return {}


class SharedSettings(Settings):
    """For a network that learns from every machine of its group, whichever of them are scored."""

    training_sets: Literal["both", "own"] = "both"  # development and additional together, or only the set being run

    def group_of(self, machine: str) -> str:
        return "all"


class NetworkSettings(Settings):
    can_use_gpu: ClassVar[bool] = True

    precision: Precision = "auto"  # ours: bf16 where the hardware gains from it


class PretrainedSettings(NetworkSettings):
    model: str = Field(min_length=1)  # a name to download, or a path

    @property
    def is_pretrained(self) -> bool:
        return not self.model.startswith(UNTRAINED)

    @property
    def caveats(self) -> list[str]:
        return [] if self.is_pretrained else ["not pretrained"]


def attribute_class(recording: Clip) -> tuple[str, str, str]:
    """Each combination of machine, section and attributes is a class: 167 in 2023."""
    return recording.machine, recording.section, recording.attributes


def require_two_classes(fitted: Sequence[Clip]) -> None:
    if len(set(map(attribute_class, fitted))) == 1:
        raise InputError(
            f"A classifier needs two classes, and all training clips are of {fitted[0].machine} with the same "
            f"attributes. {MORE_CLASSES}"
        )


@dataclass(frozen=True)
class Method:
    """A `System` and the named systems that one training of it yields."""

    name: str
    implementation: "str | type[System]"  # the class, or "module:class", which is imported when it is needed
    systems: Mapping[str, str]  # each name with a line about it
    settings: type[Settings]
    description: Mapping[str, str] = field(default_factory=dict)  # for `system.description` in a submission's meta.yaml
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    one_core: bool = False  # its steps are too small to share out, so groups run side by side instead
    is_light: bool = False  # it takes little memory and gives the same scores on any threads, so groups may do that too

    @property
    def module(self) -> str:
        """Where its system is."""
        is_name = isinstance(self.implementation, str)
        return str(self.implementation).partition(":")[0] if is_name else self.implementation.__module__

    @property
    def classifies(self) -> bool:
        """Whether its network learns by telling machines and their attributes apart."""
        return self.description.get("attribute_usage") == "classification"

    def preset(self, name: str) -> Settings:
        return self.settings(**self.presets.get(name, {}))

    def system(self, settings: Settings, context: "Context") -> "System":
        given = self.implementation
        kind = pkgutil.resolve_name(given) if isinstance(given, str) else given
        return kind(self.name, settings, context)
