"""How long a training is, and the settings that every classifier has. Planning a run reads these without torch."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

from pydantic import Field

from firstshot.common.audio.clip import Clip
from firstshot.common.hooks import Hook, OwnOr
from firstshot.common.method import NetworkSettings, SharedSettings, attribute_class, require_two_classes

# `auto` is the attributes, with clusters for a machine that has none.
Labels = Annotated[str | Hook, OwnOr("attributes", "auto")]
Loss = Annotated[str | Hook, OwnOr("arcface", "adacos")]


@dataclass(frozen=True)
class Schedule:
    """
    >>> [Schedule(4, warm_up_steps=2, cosine_decay=True).rate_factor(step) for step in range(4)]
    [0.5, 1.0, 1.0, 0.5]
    """

    steps: int
    accumulation: int = 1  # batches in each step
    warm_up_steps: int = 0
    cosine_decay: bool = False
    max_gradient_norm: float | None = None

    def rate_factor(self, step: int) -> float:
        """The share of the full learning rate at a step, counted from 0."""
        if step < self.warm_up_steps:
            return (step + 1) / self.warm_up_steps
        elapsed = (step - self.warm_up_steps) / (self.steps - self.warm_up_steps)
        return (1 + math.cos(math.pi * elapsed)) / 2 if self.cosine_decay else 1.0


class ClassifierSettings(SharedSettings, NetworkSettings):
    training_only: ClassVar[set[str]] = {"loss", "augment", "labels"}
    weight_decay: ClassVar[float] = 0.0  # AdamW's; with none it is Adam
    in_epochs: ClassVar[bool] = False  # every clip once before any comes again; otherwise each is drawn anew

    batch_size: int
    learning_rate: float
    validations: int
    mixup: float = Field(0.0, ge=0, le=1)  # the share of segments that are blended with another of their batch
    augment: Annotated[str | Hook, OwnOr("none", "specaugment")] = "none"  # before the mixup
    labels: Labels = "attributes"
    clusters: int = Field(7, ge=2, le=1000)  # at most, for a machine; the 2026 recipe has 7 for its 990 source clips

    @abstractmethod
    def schedule(self, clips: int) -> Schedule:
        """For so many training clips."""

    def check(self, fitted: Sequence[Clip]) -> dict[str, str]:
        if self.keeps_classes(fitted):
            require_two_classes(fitted)
        return {}

    def keeps_classes(self, fitted: Sequence[Clip]) -> bool:
        """Whether the clips' attributes are all that it learns."""
        return not (isinstance(self.labels, Hook) or self.clustered_machines(fitted))

    def clustered_machines(self, fitted: Sequence[Clip]) -> list[str]:
        """Those whose clips are one class and have no label. Sections, ids and subfolders are classes too."""
        if self.labels != "auto":
            return []
        classes = Counter(machine for machine, _, _ in set(map(attribute_class, fitted)))
        labelled = {each.machine for each in fitted if each.labelled_condition}
        return sorted(machine for machine, count in classes.items() if count == 1 and machine not in labelled)


class AngularSettings(ClassifierSettings):
    """For a loss on the angles between embeddings and the centres of classes."""

    loss: Loss = "arcface"
    arcface_scale: float = Field(30.0, gt=0)  # this and the margin are from THUEE's 2025 report
    arcface_margin: float = Field(0.2, ge=0, lt=1.5)
    subclusters: int = Field(16, ge=2, le=256)  # AdaCos' centres for each class, as in ASDKit
