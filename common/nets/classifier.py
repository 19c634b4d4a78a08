"""Networks that embed segments of clips, and learn by telling machines and their attributes apart."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.parallel import extract
from firstshot.common.audio.reading import Audio
from firstshot.common.audio.views import Views
from firstshot.common.hooks import Hook
from firstshot.common.nets.augmentation import Mixup, spec_augment
from firstshot.common.nets.device import CPU, Compute, seeded
from firstshot.common.nets.network_system import NetworkSystem, embed_clips, weights_key
from firstshot.common.nets.objectives import Objective, relabelled
from firstshot.common.nets.own_parts import own_augmentation
from firstshot.common.nets.training import SELECTION_SCORE, train
from firstshot.common.nets.training_settings import ClassifierSettings
from firstshot.common.nets.weights import to_arrays
from firstshot.common.state import Arrays, State
from firstshot.common.storage.cache import seed_for
from firstshot.common.system import Context, TrainingData

ClassifierSettingsT = TypeVar("ClassifierSettingsT", bound=ClassifierSettings)
NetworkT = TypeVar("NetworkT", bound="SegmentNetwork")


class SegmentNetwork(nn.Module):
    """Its `forward(segments, compute)` takes (segments, length) samples at `rate` to (segments, size)."""

    min_segments = 1  # of a clip
    segments_at_once = 8  # bounds the memory for a long clip; a judgement, here and in the subclasses

    def __init__(self, rate: int, length: int, size: int) -> None:
        super().__init__()
        self.rate, self.length, self.size = rate, length, size

    def embed_segments(
        self, audio: Sequence[Audio], compute: Compute, context: Context, cached: bool = True
    ) -> list[np.ndarray]:
        """(segments, size) for each clip."""

        def embed(clip: Audio) -> torch.Tensor:
            segments = torch.from_numpy(even_segments(clip, self.rate, self.length, self.min_segments))
            parts = segments.to(compute.device).split(self.segments_at_once)
            return torch.cat([self(part, compute) for part in parts])

        key = weights_key(self, context.checkpoint_key) if cached else None
        return embed_clips(embed, audio, compute, context, key)

    def embed(self, audio: Sequence[Audio], compute: Compute, context: Context, cached: bool = True) -> np.ndarray:
        """(clips, size): the mean of each clip's segments."""
        return np.stack([each.mean(axis=0) for each in self.embed_segments(audio, compute, context, cached)])

    def features_to_cluster(self, audio: Sequence[Audio], compute: Compute, context: Context) -> np.ndarray:
        """(clips, ...), before any training. A network that knows nothing yet takes multiview's."""
        return context.features(Views(self.rate), audio)

    def labelled(self, data: TrainingData, settings: ClassifierSettings, context: Context) -> TrainingData:
        """With the classes that this network is to learn."""
        compute, quiet = Compute.choose(context.device, settings.precision), context.part(0, 0)
        return relabelled(data, settings, lambda audio: self.features_to_cluster(audio, compute, quiet), context.seed)


class ClassifierSystem(NetworkSystem[ClassifierSettingsT, NetworkT]):
    """A subclass gives the network and the objective, and gets the training and the embeddings."""

    @abstractmethod
    def new_network(self, clips: Sequence[Clip]) -> NetworkT:
        """As training finds it."""

    @abstractmethod
    def objective(self, clips: Sequence[Clip], size: int) -> Objective:
        """For these training clips, and embeddings of `size`."""

    def to_state(self, network: NetworkT, notes: dict[str, Any]) -> State:
        """What `rebuild` gets, from the trained network."""
        return State(to_arrays(network.state_dict()), notes)

    def train(self, data: TrainingData) -> State:
        with seeded(self.context.seed, self.context.threads, self.compute.device):
            network = self.new_network(data.fitted)
            data = network.labelled(data, self.settings, self.context)
            objective = self.objective(data.fitted, network.size)
            return self.to_state(network, train_classifier(network, objective, data, self.settings, self.context))

    def embed(self, network: State, detector: State, audio: Sequence[Audio]) -> Arrays:
        return {self.name: self.module_of(network).embed(audio, self.compute, self.context)}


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
    held_out = data.watched(context.seed)
    labels = objective.labels(data.fitted).to(compute.device)

    def loss_of(batch_number: int) -> torch.Tensor:
        rng = np.random.default_rng([context.seed, batch_number])
        if settings.in_epochs:
            rows = epoch_rows(batch_number, settings.batch_size, len(data.fitted), context.seed)
        else:
            rows = rng.integers(len(data.fitted), size=settings.batch_size).tolist()
        audio = [data.fitted[row].audio for row in rows]
        pieces = random_segments(audio, network.rate, network.length, rng, context.threads)
        # Each copy waits for the device, so the rows and the mixup travel with the samples.
        extras = [np.asarray(each) for each in (rows, *Mixup.draw(len(rows), settings.mixup, rng, CPU))]
        batch = torch.from_numpy(np.concatenate([*pieces, *extras], dtype=np.float32)).to(compute.device)
        segments = batch[: len(rows) * network.length].view(len(rows), -1)
        chosen, partners, own_shares = batch[segments.numel() :].view(len(extras), -1)
        if isinstance(settings.augment, Hook):
            segments = own_augmentation(settings.augment, segments, network.rate, int(rng.integers(2**32)))
        elif settings.augment == "specaugment":
            segments = spec_augment(segments, network.rate)
        mixup = Mixup(partners.long(), own_shares) if settings.mixup else None
        return batch_loss(network, objective, segments, labels[chosen.long()], mixup, compute)

    def validate() -> dict[str, float]:
        figures = {}
        if held_out:
            embeddings = torch.from_numpy(network.embed([each.audio for each in held_out], compute, context, False))
            figures = objective.accuracies(embeddings.to(labels.device), objective.labels(held_out).to(labels.device))
        return figures | ({SELECTION_SCORE: development_score()} if development_score else {})

    trainable = [weight for weight in whole.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trainable, settings.learning_rate, weight_decay=settings.weight_decay, fused=True)
    log = train(whole, optimizer, loss_of, settings.schedule(len(data.fitted)), context, validate, settings.validations)
    return compute.notes | log | {"classes": len(objective.classes)}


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


def random_segments(
    audio: Sequence[Audio], rate: int, length: int, rng: np.random.Generator, threads: int
) -> list[np.ndarray]:
    """A piece of each clip, repeated if it is short, and read now so that memory stays bounded."""
    starts = []
    for clip in audio:
        own = clip.length(rate)
        repeats = -(-length // own)
        starts.append(int(rng.integers(repeats * own - length + 1)))

    def read(index: int) -> np.ndarray:
        clip, start = audio[index], starts[index]
        if clip.length(rate) >= length:
            return clip.read(rate, start, start + length)
        return np.resize(clip.read(rate), start + length)[start:]

    if audio[0].native_rate == rate:
        threads = 1  # only resampling takes long enough to be worth more
    return list(extract(read, range(len(audio)), threads, clips_per_batch=1))


def even_segments(audio: Audio, rate: int, length: int, at_least: int = 1) -> np.ndarray:
    """(segments, length), evenly spaced, and enough to cover the clip. A clip that is too short repeats."""
    samples = audio.read(rate)
    count = max(-(-len(samples) // length), at_least)
    starts = even_starts(len(samples), length, count)
    return np.stack([np.resize(samples[start : start + length], length) for start in starts])


def even_starts(total: int, length: int, count: int) -> list[int]:
    """Where `count` pieces of `length` begin, from the start of `total` to its end.

    >>> even_starts(10, 4, 3)
    [0, 3, 6]
    """
    return np.linspace(0, max(total - length, 0), count).round().astype(int).tolist()
