"""How long a training is, and the settings that every classifier has. Planning a run reads these without torch."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from pydantic import Field

from firstshot.common.audio.clip import Clip
from firstshot.common.method import NetworkSettings, SharedSettings, require_two_classes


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
    weight_decay: ClassVar[float] = 0.0  # AdamW's; with none it is Adam
    in_epochs: ClassVar[bool] = False  # every clip once before any comes again; otherwise each is drawn anew

    batch_size: int
    learning_rate: float
    validations: int
    mixup: float = Field(0.0, ge=0, le=1)  # the share of segments that are blended with another of their batch

    @abstractmethod
    def schedule(self, clips: int) -> Schedule:
        """For so many training clips."""

    def check(self, fitted: Sequence[Clip]) -> dict[str, str]:
        require_two_classes(fitted)
        return {}


class AngularSettings(ClassifierSettings):
    """For a loss on the angles between embeddings and the centres of classes."""

    loss: Literal["arcface", "adacos"] = "arcface"
    arcface_scale: float = Field(30.0, gt=0)  # this and the margin are from THUEE's 2025 report
    arcface_margin: float = Field(0.2, ge=0, lt=1.5)
    subclusters: int = Field(16, ge=2, le=256)  # AdaCos' centres for each class, as in ASDKit
