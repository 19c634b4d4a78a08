"""What a classifier learns: its labels, its last layer and its loss."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import nn
from torch.nn.functional import cross_entropy, normalize, one_hot

from firstshot.common.audio.clip import Clip
from firstshot.common.method import attribute_class
from firstshot.common.nets.classifier_settings import AngularSettings

UNKNOWN = -1  # the class of a held-out clip that no training clip shares


class Objective(nn.Module, ABC):
    """Its `forward(embeddings, labels)` gives each clip's loss."""

    @abstractmethod
    def labels(self, recordings: Sequence[Clip]) -> torch.Tensor:
        """One row for each clip."""

    @abstractmethod
    def accuracies(self, embeddings: torch.Tensor, labels: torch.Tensor) -> dict[str, float]:
        """Figures to watch, for held-out clips."""


class AttributeClasses:
    """Numbers the classes of the training clips."""

    def __init__(self, fitted: Sequence[Clip], class_of: Callable[[Clip], tuple] = attribute_class) -> None:
        self._class_of = class_of
        self._numbers = {name: number for number, name in enumerate(sorted(set(map(class_of, fitted))))}

    def __len__(self) -> int:
        return len(self._numbers)

    def number_of(self, recording: Clip) -> int:
        return self._numbers.get(self._class_of(recording), UNKNOWN)


class AttributeObjective(Objective):
    """Cross-entropy over one class for each clip."""

    def __init__(self, classes: AttributeClasses) -> None:
        super().__init__()
        self.classes = classes

    @abstractmethod
    def logits(self, embeddings: torch.Tensor) -> torch.Tensor:
        """(clips, size) to (clips, classes)."""

    def forward(self, embeddings: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return cross_entropy(self.logits(embeddings), labels, reduction="none")

    def labels(self, recordings: Sequence[Clip]) -> torch.Tensor:
        return torch.tensor([self.classes.number_of(each) for each in recordings], dtype=torch.long)

    def accuracies(self, embeddings: torch.Tensor, labels: torch.Tensor) -> dict[str, float]:
        hits = self.logits(embeddings).argmax(dim=1) == labels
        return {"attribute_accuracy": float(hits.float().mean())}


class ArcFace(AttributeObjective):
    """Cross-entropy of s * cos(theta), with the margin m added to the angle of the true class."""

    def __init__(self, classes: AttributeClasses, size: int, scale: float, margin: float) -> None:
        super().__init__(classes)
        self.centres = nn.Parameter(torch.randn(len(classes), size) / math.sqrt(size))
        self.scale, self.margin = scale, margin

    def logits(self, embeddings: torch.Tensor) -> torch.Tensor:
        """The cosines."""
        return normalize(embeddings) @ normalize(self.centres).T

    def forward(self, embeddings: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        angles = self.logits(embeddings).clamp(-1 + 1e-6, 1 - 1e-6).acos()
        # Past pi the cosine would rise again, and reward a larger angle.
        widened = (angles + self.margin * one_hot(labels, len(self.centres))).clamp_max(math.pi)
        return cross_entropy(self.scale * widened.cos(), labels, reduction="none")


class SubClusterAdaCos(AttributeObjective):
    """A softmax over s * cos(theta) to all centres, in which a class has the summed probability of its own.

    Wilkinghoff, "Sub-cluster AdaCos" (IJCNN 2021), with trainable centres and the fixed s = sqrt(2) ln(centres - 1).
    """

    def __init__(self, classes: AttributeClasses, size: int, subclusters: int) -> None:
        super().__init__(classes)
        self.centres = nn.Parameter(nn.init.xavier_uniform_(torch.empty(len(classes) * subclusters, size)))
        self.scale = math.sqrt(2) * math.log(len(self.centres) - 1)

    def logits(self, embeddings: torch.Tensor) -> torch.Tensor:
        cosines = normalize(embeddings) @ normalize(self.centres).T
        return (self.scale * cosines).unflatten(1, (len(self.classes), -1)).logsumexp(dim=2)


def angular_objective(classes: AttributeClasses, size: int, settings: AngularSettings) -> AttributeObjective:
    """The loss that `settings` name, for embeddings of `size`."""
    if settings.loss == "adacos":
        return SubClusterAdaCos(classes, size, settings.subclusters)
    return ArcFace(classes, size, settings.arcface_scale, settings.arcface_margin)
