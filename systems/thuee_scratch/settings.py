"""Settings of MobileAnoNet and WSP-NFCDEE. The report gives almost none, so all are ours unless marked."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

from pydantic import Field, StringConstraints

from firstshot.common.audio.clip import Clip
from firstshot.common.dcase.dataset import Unit
from firstshot.common.dcase.editions import EDITIONS
from firstshot.common.errors import InputError, require_known
from firstshot.common.method import MORE_CLASSES, Cost, Group, SharedSettings, audio_seconds
from firstshot.common.nets.hardware import TorchMethod
from firstshot.common.nets.training_settings import ClassifierSettings, Schedule

GroupName = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, min_length=1)]

# Section 3 of the report.
REPORT_GROUPS = {
    "stationary": ("bandsaw", "shaker", "bearing", "fan", "ToyCar"),
    "non-stationary": ("ToyDrone", "ToyNscale", "ToyTank", "ToyTrain", "Vacuum"),
    "periodic": ("gearbox", "slider"),
    "impulsive": ("grinder", "valve"),
}


def conditions_of(clip: Clip) -> dict[tuple[str, str], str]:
    """By machine and parameter. Up to 2022, sections or ids differ too; in 2020 they are all that there is."""
    return {(clip.machine, name): value for name, value in (("section or id", clip.section), *clip.conditions)}


def condition_heads(clips: Sequence[Clip]) -> list[tuple[str, str]]:
    """What MobileAnoNet classifies beside the machine. A parameter with one value gets no head: its loss would be 0."""
    values = Counter(head for head, _ in {pair for clip in clips for pair in conditions_of(clip).items()})
    return sorted(head for head, count in values.items() if count > 1)


class Budget(SharedSettings):
    steps: int = Field(20_000, ge=1)
    max_epochs: int  # ends the training of a small set sooner; an epoch is one piece of each clip
    batch_size: int = Field(64, ge=2)
    validations: int = Field(10, ge=1)

    def step_count(self, clips: int) -> int:
        return min(self.steps, math.ceil(self.max_epochs * clips / self.batch_size))


class ManSettings(Budget, ClassifierSettings):
    detector_fields: ClassVar[set[str]] = {"neighbours"}

    sample_rate: int = Field(16_000, ge=8_000, le=192_000)
    fft_size: int = Field(1024, ge=64, le=16_384)
    hop: int = Field(512, ge=16)
    frames: int = Field(64, ge=16, le=1024)  # of the spectrogram, in each segment
    width: int = Field(64, ge=2, le=512)  # channels of the first convolution; MobileFaceNet's
    embedding_size: int = Field(128, ge=2, le=4096)
    centre_weight: float = Field(0.01, ge=0)  # lambda in equation 2
    max_epochs: int = Field(300, ge=1)
    learning_rate: float = Field(1e-3, gt=0)
    neighbours: int = Field(2, ge=1)  # section 4.2's

    @property
    def segment_length(self) -> int:
        return self.fft_size + (self.frames - 1) * self.hop

    def schedule(self, clips: int) -> Schedule:
        steps = self.step_count(clips)
        return Schedule(steps, warm_up_steps=steps // 20, cosine_decay=True)

    def check(self, fitted: Sequence[Clip]) -> dict[str, str]:
        if self.keeps_classes(fitted) and len({each.machine for each in fitted}) == 1 and not condition_heads(fitted):
            raise InputError(
                f"A classifier needs two classes, and all training clips are of {fitted[0].machine} in one "
                f"working condition. {MORE_CLASSES}"
            )
        return {}

    def cost(self, training: Sequence[Unit], scored: Sequence[Unit]) -> Cost:
        per_segment = 4e-7 * self.fft_size / 2 * self.frames * self.width / 64
        steps = self.step_count(sum(len(unit.train) for unit in training))
        segments = audio_seconds(scored) * self.sample_rate / self.segment_length
        return Cost(6 * per_segment * steps * self.batch_size, per_segment * segments)


class NfcdeeSettings(Budget):
    can_use_gpu: ClassVar[bool] = True

    sample_rate: int = Field(16_000, ge=8_000, le=192_000)
    fft_size: int = Field(8192, ge=64, le=65_536)  # these five are unconfirmed values for NF-CDEE
    hop: int = Field(512, ge=16)
    bands: int = Field(128, ge=8, le=512, multiple_of=4)
    frames: int = Field(192, ge=2)  # in each pooled window
    bins: int = Field(16, ge=2, le=128)
    transforms: int = Field(1, ge=1, le=32)
    width: int = Field(64, ge=1, le=4096)
    max_epochs: int = Field(100, ge=1)
    learning_rate: float = Field(4e-3, gt=0)
    recorded_steps: bool = False  # on CUDA, replay each step as one graph; not yet tried on a GPU
    grouping: Literal["report", "machine", "all"] = "report"
    groups: dict[str, GroupName] = Field(default_factory=dict)  # machine: group, to place a machine or move one

    def group_of(self, machine: str) -> str:
        if self.grouping != "report":
            return "all" if self.grouping == "all" else machine
        in_report = {member: group for group, members in REPORT_GROUPS.items() for member in members}
        return (in_report | self.groups).get(machine, machine.lower())

    def share_out(self, whole: Group) -> list[Group]:
        known = {unit.machine for unit in whole.training}
        for edition in EDITIONS.values():
            known.update(edition.dev_machines, edition.eval_machines)
        require_known("machine in thuee_nfcdee.groups", self.groups, sorted(known))
        return super().share_out(whole)

    def cost(self, training: Sequence[Unit], scored: Sequence[Unit]) -> Cost:
        per_second = 2.5e-7 * self.fft_size * 512 / self.hop
        steps = self.step_count(sum(len(unit.train) for unit in training))
        return Cost(
            0.03 * steps * self.transforms + per_second * audio_seconds(training),
            per_second * audio_seconds(scored) / 3,
        )


MAN = TorchMethod(
    name="thuee_man",
    implementation="firstshot.systems.thuee_scratch.man:ManSystem",
    systems={"thuee_man": "THUEE MobileAnoNet: a machine and condition classifier, then nearest neighbours"},
    settings=ManSettings,
    description={
        "acoustic_features": "spectrogram",
        "embeddings": "MobileFaceNet",
        "aggregation_method": "average",
        "machine_learning_method": "CNN, KNN",
        "attribute_usage": "classification",
    },
    presets={
        "paper": {"precision": "fp32"},
        "fast": {"frames": 32, "steps": 2500, "max_epochs": 75, "batch_size": 32, "validations": 5},
        "tiny": {
            "fft_size": 256,
            "frames": 16,
            "width": 8,
            "embedding_size": 32,
            "steps": 60,
            "batch_size": 16,
            "learning_rate": 1e-2,
            "validations": 1,
        },
    },
)

NFCDEE = TorchMethod(
    name="thuee_nfcdee",
    implementation="firstshot.systems.thuee_scratch.nfcdee:NfcdeeSystem",
    systems={"thuee_nfcdee": "THUEE WSP-NFCDEE: conditional spline flows on pooled log-mel"},
    settings=NfcdeeSettings,
    description={
        "acoustic_features": "log-mel energies",
        "aggregation_method": "weighted statistic pooling",
        "machine_learning_method": "normalizing flow",
    },
    presets={
        "fast": {"steps": 4000, "validations": 5},
        "tiny": {
            "fft_size": 1024,
            "bands": 32,
            "frames": 64,
            "bins": 4,
            "width": 16,
            "steps": 20,
            "learning_rate": 1e-2,
            "validations": 1,
        },
    },
    one_core=True,
)
