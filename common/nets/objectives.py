"""What a classifier learns: its labels, its last layer and its loss."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import nn
from torch.nn.functional import cross_entropy, normalize, one_hot

from firstshot.common.audio.clip import Clip, target_mask
from firstshot.common.audio.reading import Audio
from firstshot.common.errors import InputError
from firstshot.common.hooks import Hook
from firstshot.common.method import attribute_class
from firstshot.common.nets.own_parts import own_label, own_loss, refuse, shown
from firstshot.common.nets.training_settings import AngularSettings, ClassifierSettings
from firstshot.common.system import TrainingData

UNKNOWN = -1  # the label of a clip that has no class, or one that no training clip shares
MIN_CLUSTER_CLIPS = 5  # on average; a judgement, so that a small set is not split into single clips


def relabelled(
    data: TrainingData, settings: ClassifierSettings, features: Callable[[Sequence[Audio]], np.ndarray], seed: int
) -> TrainingData:
    """With the classes that `settings.labels` ask for in each clip's own fields, where every objective looks."""
    clips, fitted = [*data.fitted, *data.held_out], len(data.fitted)
    if isinstance(settings.labels, Hook):
        clips = [Clip(each.audio, each.name, machine=own_label(settings.labels, each)) for each in clips]
        if len({each.machine for each in clips[:fitted]}) < 2:
            raise InputError(f"labels={settings.labels} gives all training clips one class. A classifier needs two.")
    for machine in settings.clustered_machines(data.fitted):
        rows = np.flatnonzero([each.machine == machine for each in clips])
        own = [clips[row] for row in rows]
        values = features([each.audio for each in own]).reshape(len(own), -1)
        clusters = pseudo_labels(values, target_mask(own), rows < fitted, settings.clusters, seed)
        for row, clip, cluster in zip(rows, own, map(str, clusters), strict=True):
            clips[row] = replace(clip, attributes=cluster, conditions=(("cluster", cluster),))
    return replace(data, fitted=clips[:fitted], held_out=clips[fitted:])


def pseudo_labels(values: np.ndarray, is_target: np.ndarray, is_fitted: np.ndarray, most: int, seed: int) -> np.ndarray:
    """k-means on the fitted clips of the larger domain. The other domain is the class -1.

    >>> found = pseudo_labels(np.array([[0.0], [1], [9], [8], [5]]), np.arange(5) == 4, np.arange(5) != 3, 7, seed=0)
    >>> print(found == found[0], found[4])
    [ True  True False False False] -1
    """
    from sklearn.cluster import KMeans  # takes a second to import

    is_common = is_target == (is_target[is_fitted].mean() > 0.5)
    fitted = values[is_common & is_fitted]
    count = min(max(len(fitted) // MIN_CLUSTER_CLIPS, 2), most, len({each.tobytes() for each in fitted}))
    with threadpool_limits(1):  # several threads add up in any order, and a resumed training needs the same classes
        return np.where(is_common, KMeans(count, random_state=seed % 2**32).fit(fitted).predict(values), -1)


class Classes:
    """Numbers the classes of the training clips. `class_of` gives a clip's class, or None if it has none."""

    def __init__(self, clips: Sequence[Clip], class_of: Callable[[Clip], Any] = attribute_class) -> None:
        self._class_of = class_of
        self._numbers = {name: number for number, name in enumerate(sorted(set(map(class_of, clips)) - {None}))}

    def __len__(self) -> int:
        return len(self._numbers)

    def labels(self, clips: Sequence[Clip]) -> torch.Tensor:
        return torch.tensor([self._numbers.get(self._class_of(each), UNKNOWN) for each in clips], dtype=torch.long)


class Objective(nn.Module):
    """A last layer and a loss for each clip, which by default is the cross-entropy of `logits`."""

    def __init__(self, classes: Classes) -> None:
        super().__init__()
        self.classes = classes

    def logits(self, embeddings: torch.Tensor) -> torch.Tensor:
        """(clips, size) to (clips, classes). Only `forward` and `accuracies` call it."""
        raise NotImplementedError

    def forward(self, embeddings: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return cross_entropy(self.logits(embeddings), labels, reduction="none")

    def labels(self, clips: Sequence[Clip]) -> torch.Tensor:
        """One row for each clip."""
        return self.classes.labels(clips)

    def accuracies(self, embeddings: torch.Tensor, labels: torch.Tensor) -> dict[str, float]:
        """For the validation on held-out clips."""
        hits = self.logits(embeddings).argmax(dim=1) == labels
        return {"attribute_accuracy": float(hits.float().mean())}


class ArcFace(Objective):
    """Cross-entropy of s * cos(theta), with the margin m added to the angle of the true class."""

    def __init__(self, classes: Classes, size: int, scale: float, margin: float) -> None:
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


class SubClusterAdaCos(Objective):
    """A softmax over s * cos(theta) to all centres, in which a class has the summed probability of its own.

    Wilkinghoff, "Sub-cluster AdaCos" (IJCNN 2021), with trainable centres and the fixed s = sqrt(2) ln(centres - 1).
    """

    def __init__(self, classes: Classes, size: int, subclusters: int) -> None:
        super().__init__(classes)
        self.centres = nn.Parameter(nn.init.xavier_uniform_(torch.empty(len(classes) * subclusters, size)))
        self.scale = math.sqrt(2) * math.log(len(self.centres) - 1)

    def logits(self, embeddings: torch.Tensor) -> torch.Tensor:
        cosines = normalize(embeddings) @ normalize(self.centres).T
        return (self.scale * cosines).unflatten(1, (len(self.classes), -1)).logsumexp(dim=2)


class OwnObjective(Objective):
    """A user's loss. One number for a whole batch will do only without mixup, which weighs each segment's loss."""

    def __init__(self, classes: Classes, size: int, hook: Hook, mixup: float) -> None:
        super().__init__(classes)
        self.loss, self.hook, self.mixup = own_loss(hook, size, len(classes)), hook, mixup

    def forward(self, embeddings: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        losses = self.loss(embeddings, labels)
        if not isinstance(losses, torch.Tensor) or losses.shape not in (labels.shape, ()):
            refuse("loss", self.hook, f"gave {shown(losses)} for {len(labels)} segments")
        if self.mixup and not losses.dim():
            refuse("loss", self.hook, "gave one number for the whole batch, which works only with mixup=0")
        if not losses.requires_grad:
            refuse("loss", self.hook, "has no gradient, as after .detach(), .item() or NumPy, so nothing would learn")
        return losses

    def accuracies(self, embeddings: torch.Tensor, labels: torch.Tensor) -> dict[str, float]:
        """It need not have a score for each class."""
        return {}


def angular_objective(classes: Classes, size: int, settings: AngularSettings) -> Objective:
    """The loss that `settings` name, for embeddings of `size`."""
    if isinstance(settings.loss, Hook):
        return OwnObjective(classes, size, settings.loss, settings.mixup)
    if settings.loss == "adacos":
        return SubClusterAdaCos(classes, size, settings.subclusters)
    return ArcFace(classes, size, settings.arcface_scale, settings.arcface_margin)
