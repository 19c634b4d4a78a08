"""Section 4 of the THUEE report: one fine-tuning of a speech encoder, and the three columns of Table 3."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from firstshot.common import metrics
from firstshot.common.audio.clip import Clip, target_mask
from firstshot.common.audio.reading import Audio
from firstshot.common.backends.backend import Backend, NormalFeatures
from firstshot.common.backends.knn import Knn
from firstshot.common.dcase.dataset import Unit
from firstshot.common.nets.classifier import SegmentNetwork, train_classifier
from firstshot.common.nets.device import Compute, cpu_threads, seeded
from firstshot.common.nets.encoders.encoder import Encoder
from firstshot.common.nets.encoders.loading import load_encoder, rebuild_encoder
from firstshot.common.nets.encoders.sources import SPEECH_ARCHITECTURES
from firstshot.common.nets.network_system import NetworkSystem
from firstshot.common.nets.objectives import Classes, Objective, angular_objective
from firstshot.common.nets.training import add_adapters, merge_adapters, train
from firstshot.common.nets.training_settings import Schedule
from firstshot.common.nets.weights import parameter_count, to_arrays, with_weights
from firstshot.common.state import Arrays, State, grouped
from firstshot.common.storage.cache import seed_for
from firstshot.common.system import Context, FeatureSystem, TrainingData
from firstshot.systems.thuee_pretrained.settings import EncoderSettings

SELECTION_BACKEND = Knn(neighbours=2, domains="apart")  # fixed, so that `neighbours` can change without a new training
AGGREGATOR_BATCH, AGGREGATOR_RATE = 32, 5e-4  # not published, so we take the encoder's
# By what each adds to the name. Those with "_tf" join a clip's segments by the aggregator, and the first by their mean.
DOMAINS: dict[str, Literal["together", "apart"]] = {"": "apart", "_tf_none": "together", "_tf_min": "apart"}


def statistics_pooling(frames: torch.Tensor) -> torch.Tensor:
    """(segments, frames, width) to (segments, 2 * width): the mean and the standard deviation over time."""
    variance, mean = torch.var_mean(frames, dim=1, correction=0)
    return torch.cat([mean, variance.clamp_min(1e-8).sqrt()], dim=1)


class Aggregator(nn.Module):
    """One transformer layer over a clip's segments, in any order and number, and then their mean."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(size, 4, 2 * size, batch_first=True, norm_first=True)

    def forward(self, segments: torch.Tensor) -> torch.Tensor:
        """(clips, segments, embedding) to (clips, embedding)."""
        return self.layer(segments).mean(dim=1)


class SegmentEncoder(SegmentNetwork):
    segments_at_once = 10

    def __init__(self, encoder: Encoder, settings: EncoderSettings) -> None:
        super().__init__(encoder.rate, round(settings.segment_seconds * encoder.rate), settings.embedding_size)
        self.min_segments = settings.min_segments
        self.encoder = encoder
        self.projection = nn.Linear(2 * encoder.width, self.size)

    def forward(self, segments: torch.Tensor, compute: Compute) -> torch.Tensor:
        """All segments have one length, so nothing is padded."""
        return self.projection(statistics_pooling(self.encoder(segments, compute)))


class ClipEncoder(nn.Module):
    """Both trained parts."""

    def __init__(self, encoder: Encoder, settings: EncoderSettings) -> None:
        super().__init__()
        self.segments = SegmentEncoder(encoder, settings)
        self.aggregator = Aggregator(settings.embedding_size)


class EncoderSystem(NetworkSystem[EncoderSettings, ClipEncoder], FeatureSystem[EncoderSettings]):
    def train(self, data: TrainingData) -> State:
        settings, context = self.settings, self.context
        # Wav2Vec 2.0 and UniSpeech differ only in their pretraining, and untrained with one seed would be one system.
        seed = context.seed if settings.is_pretrained else seed_for(context.seed, settings.model)
        with seeded(seed, context.threads, self.compute.device):
            encoder = load_encoder(settings.model, SPEECH_ARCHITECTURES, settings.layers)
            network = ClipEncoder(encoder, settings)
            if settings.freeze_convolutions:
                encoder.get_submodule("model.feature_extractor").requires_grad_(False)
            if settings.lora_rank:
                add_adapters(encoder, encoder.lora_targets, settings.lora_rank, alpha=settings.lora_rank)
            data = network.segments.labelled(data, settings, context)
            objective = angular_objective(Classes(data.fitted), settings.embedding_size, settings)
            chooser = partial(self._development_score, network.segments, data.labelled) if data.labelled else None
            notes = train_classifier(network.segments, objective, data, settings, context.part(0, 0.8), chooser)
            if settings.lora_rank:
                merge_adapters(encoder)
            notes["aggregator"] = self._train_aggregator(network, objective, data.fitted, context.part(0.8, 1))
        arrays = {f"encoder/model.{name}": array for name, array in encoder.weights().items()}
        arrays |= to_arrays(network.segments.projection.state_dict(prefix="encoder/projection."))
        arrays |= grouped("aggregator", to_arrays(network.aggregator.state_dict()))
        return State(arrays, notes | {"sample_rate": encoder.rate, "_backbone": encoder.describe()})

    def rebuild(self, network: State) -> ClipEncoder:
        encoder = rebuild_encoder(network.notes["_backbone"], _below(network, "encoder/model."))
        module = ClipEncoder(encoder, self.settings).eval()
        with_weights(module.segments.projection, _below(network, "encoder/projection."))
        with_weights(module.aggregator, network.group("aggregator"))
        module.segments.to(self.compute.device)
        return module

    def backends(self) -> dict[str, Backend]:
        return {ending: Knn(neighbours=self.settings.neighbours, domains=each) for ending, each in DOMAINS.items()}

    def embed(self, network: State, detector: State, audio: Sequence[Audio]) -> Arrays:
        module = self.module_of(network)
        segments = module.segments.embed_segments(audio, self.compute, self.context)
        with cpu_threads(1), torch.no_grad():
            aggregated = np.stack([module.aggregator(torch.tensor(each)[None])[0].numpy() for each in segments])
        means = np.stack([each.mean(axis=0) for each in segments])
        return {self.name + ending: aggregated if ending else means for ending in DOMAINS}

    def parameters(self, network: State) -> dict[str, int]:
        module = self.module_of(network)
        return {self.name + ending: parameter_count(module if ending else module.segments) for ending in DOMAINS}

    def _train_aggregator(
        self, network: ClipEncoder, objective: Objective, fitted: Sequence[Clip], context: Context
    ) -> dict[str, Any]:
        """The second stage, on frozen segment embeddings. `fit` finds them in the cache."""
        settings, device = self.settings, self.compute.device
        order = np.random.default_rng(context.seed).permutation(len(fitted)).tolist()
        chosen = [fitted[row] for row in order[: settings.aggregator_clips or None]]
        segments = network.segments.embed_segments([each.audio for each in chosen], self.compute, context.part(0, 0.9))
        labels = objective.labels(chosen).to(device)

        def loss_of(batch_number: int) -> torch.Tensor:
            rng = np.random.default_rng([context.seed, batch_number])
            rows = rng.integers(len(segments), size=AGGREGATOR_BATCH).tolist()
            batch = np.stack([rng.choice(segments[row], settings.min_segments, replace=False) for row in rows])
            return objective(network.aggregator(torch.from_numpy(batch).to(device)), labels[rows]).mean()

        whole = nn.ModuleList([network.aggregator, objective]).to(device)
        optimizer = torch.optim.AdamW(whole.parameters(), AGGREGATOR_RATE, fused=True)
        schedule = Schedule(settings.aggregator_steps, cosine_decay=True)
        return train(whole, optimizer, loss_of, schedule, context.part(0.9, 1), stage="aggregator")

    def _development_score(self, network: SegmentEncoder, units: Sequence[Unit]) -> float:
        """The mean-min system's official score."""

        def embedded(clips: Sequence[Clip]) -> np.ndarray:
            return network.embed([each.audio for each in clips], self.compute, self.context, cached=False)

        areas = []
        for unit in units:
            normal = NormalFeatures.about(embedded(unit.train), unit.train, np.zeros(len(unit.train), dtype=bool))
            scores = SELECTION_BACKEND.score(SELECTION_BACKEND.fit(normal).model, embedded(unit.test))
            anomalous = np.array([each.anomalous for each in unit.test], dtype=bool)
            areas += metrics.official_areas(anomalous, target_mask(unit.test), scores)
        return metrics.harmonic_mean(areas)


def _below(network: State, prefix: str) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in network.arrays.items() if name.startswith(prefix)}
