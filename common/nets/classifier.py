"""The one trainer of networks that learn to tell machines and their attributes apart."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import nn

from firstshot.common.audio.clip import Clip
from firstshot.common.nets.classifier_settings import ClassifierSettings
from firstshot.common.nets.device import Compute
from firstshot.common.nets.objectives import Objective
from firstshot.common.nets.segments import SegmentNetwork, clip_means, random_segments
from firstshot.common.nets.training import Checkups, train
from firstshot.common.storage.cache import seed_for
from firstshot.common.system import Context, TrainingData


class Mixup(NamedTuple):
    """Each segment of a batch, and its label, is blended with a partner's (Zhang et al., arXiv 1710.09412)."""

    partners: torch.Tensor
    own_shares: torch.Tensor  # 1 for a segment that stays as it is

    @classmethod
    def draw(cls, size: int, chance: float, rng: np.random.Generator, device: torch.device) -> Self:
        shares = np.where(rng.random(size) < chance, rng.random(size), 1).astype(np.float32)
        return cls(torch.from_numpy(rng.permutation(size)).to(device), torch.from_numpy(shares).to(device))


def batch_loss(
    network: SegmentNetwork,
    objective: Objective,
    segments: torch.Tensor,
    labels: torch.Tensor,
    mixup: Mixup | None,
    compute: Compute,
) -> torch.Tensor:
    """The mean loss. A blend's is the same blend of its losses under both labels."""
    if mixup is None:
        return objective(network(segments, compute), labels).mean()
    embeddings = network(segments[mixup.partners].lerp_(segments, mixup.own_shares[:, None]), compute)
    own, partners = objective(embeddings, labels), objective(embeddings, labels[mixup.partners])
    return partners.lerp(own, mixup.own_shares).mean()


def epoch_rows(batch_number: int, size: int, clips: int, seed: int) -> list[int]:
    """A batch from one shuffle of all clips after another. One that an epoch does not fill goes on into the next.

    >>> sorted(epoch_rows(0, 2, 4, seed=0) + epoch_rows(1, 2, 4, seed=0))
    [0, 1, 2, 3]
    """
    first_epoch, start = divmod(batch_number * size, clips)
    epochs = range(first_epoch, first_epoch + math.ceil((start + size) / clips))
    shuffles = [np.random.default_rng(seed_for(seed, "epoch", epoch)).permutation(clips) for epoch in epochs]
    return np.concatenate(shuffles)[start : start + size].tolist()


def train_classifier(
    network: SegmentNetwork,
    objective: Objective,
    data: TrainingData,
    settings: ClassifierSettings,
    context: Context,
    development_score: Callable[[], float] | None = None,
) -> dict[str, Any]:
    """Train on random segments, and return notes on how it went. Call it inside `seeded`.

    The last weights are kept, unless there is a `development_score`: then those with the highest are.
    """
    compute = Compute.choose(context.device, settings.precision)
    whole = nn.ModuleList([network, objective]).to(compute.device)
    watched = data.watched(context.seed)
    labels = objective.labels(data.fitted).to(compute.device)

    def loss_of(batch_number: int) -> torch.Tensor:
        rng = np.random.default_rng([context.seed, batch_number])
        if settings.in_epochs:
            rows = epoch_rows(batch_number, settings.batch_size, len(data.fitted), context.seed)
        else:
            rows = rng.integers(len(data.fitted), size=settings.batch_size).tolist()
        audio = [data.fitted[row].audio for row in rows]
        segments = torch.from_numpy(random_segments(audio, network.rate, network.length, rng, context.threads))
        mixup = Mixup.draw(len(rows), settings.mixup, rng, compute.device) if settings.mixup else None
        return batch_loss(network, objective, segments.to(compute.device), labels[rows], mixup, compute)

    def measure() -> dict[str, float]:
        figures = _accuracies(network, objective, watched, compute, context) if watched else {}
        return figures | ({"development_score": development_score()} if development_score else {})

    trainable = [weight for weight in whole.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trainable, settings.learning_rate, weight_decay=settings.weight_decay, fused=True)
    checkups = Checkups(measure, settings.validations, "development_score" if development_score else None)
    return compute.notes | train(whole, optimizer, loss_of, settings.schedule(len(data.fitted)), context, checkups)


def _accuracies(
    network: SegmentNetwork, objective: Objective, watched: Sequence[Clip], compute: Compute, context: Context
) -> dict[str, float]:
    embeddings = clip_means(network.embed_segments([each.audio for each in watched], compute, context))
    labels = objective.labels(watched)
    return objective.accuracies(torch.from_numpy(embeddings).to(compute.device), labels.to(compute.device))
