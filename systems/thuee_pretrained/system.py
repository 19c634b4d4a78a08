"""Section 4 of the THUEE report: one fine-tuning, and the three columns of Table 3."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import nn

from firstshot.common import metrics
from firstshot.common.audio.clip import Clip, target_mask
from firstshot.common.audio.reading import Audio
from firstshot.common.backends.backend import Backend, NormalFeatures
from firstshot.common.backends.knn import Knn
from firstshot.common.dcase.dataset import Unit
from firstshot.common.nets.classifier import train_classifier
from firstshot.common.nets.device import cpu_threads, seeded
from firstshot.common.nets.embeddings import weights_key
from firstshot.common.nets.encoders.loading import load_encoder, rebuild_encoder
from firstshot.common.nets.encoders.sources import SPEECH_ARCHITECTURES
from firstshot.common.nets.lora import add_adapters, merge_adapters
from firstshot.common.nets.network_system import EmbeddingSystem
from firstshot.common.nets.objectives import AttributeClasses, Objective, angular_objective
from firstshot.common.nets.schedule import Schedule
from firstshot.common.nets.segments import clip_means
from firstshot.common.nets.training import train
from firstshot.common.nets.weights import parameter_count, to_arrays, with_weights
from firstshot.common.state import Arrays, State, grouped
from firstshot.common.storage.cache import seed_for
from firstshot.common.system import Context, TrainingData
from firstshot.systems.thuee_pretrained.network import ClipEncoder, SegmentEncoder
from firstshot.systems.thuee_pretrained.settings import EncoderSettings

SELECTION_BACKEND = Knn(neighbours=2, domains="apart")  # fixed, so that `neighbours` can change without a new training
AGGREGATOR_BATCH = 32
AGGREGATOR_RATE = 5e-4


class Column(NamedTuple):
    joining: Literal["mean", "tf"]  # of a clip's segments
    domains: Literal["together", "apart"]


COLUMNS = {"": Column("mean", "apart"), "_tf_none": Column("tf", "together"), "_tf_min": Column("tf", "apart")}


class EncoderSystem(EmbeddingSystem[EncoderSettings, ClipEncoder]):
    def train(self, data: TrainingData) -> State:
        settings, context = self.settings, self.context
        # Wav2Vec 2.0 and UniSpeech differ only in their pretraining, and untrained with one seed would be one system.
        seed = context.seed if settings.is_pretrained else seed_for(context.seed, settings.model)
        with seeded(seed, context.threads, self.compute.device):
            encoder = load_encoder(settings.model, SPEECH_ARCHITECTURES, settings.layers)
            network = ClipEncoder(encoder, settings)
            if settings.freeze_convolutions:
                network.segments.freeze_convolutions()
            if settings.lora_rank:
                add_adapters(encoder, encoder.lora_targets, settings.lora_rank, alpha=settings.lora_rank)
            classes = AttributeClasses(data.fitted)
            objective = angular_objective(classes, settings.embedding_size, settings)
            chooser = partial(self._development_score, network.segments, data.labelled) if data.labelled else None
            notes = train_classifier(network.segments, objective, data, settings, context.part(0, 0.8), chooser)
            if settings.lora_rank:
                merge_adapters(encoder)
            notes["aggregator"] = self._train_aggregator(network, objective, data.fitted, context.part(0.8, 1))
        arrays = {f"encoder/model.{name}": array for name, array in encoder.weights().items()}
        arrays |= to_arrays(network.segments.projection.state_dict(prefix="encoder/projection."))
        arrays |= grouped("aggregator", to_arrays(network.aggregator.state_dict()))
        notes |= {"classes": len(classes), "sample_rate": encoder.rate, "_backbone": encoder.describe()}
        return State(arrays, notes)

    def rebuild(self, network: State) -> ClipEncoder:
        encoder = rebuild_encoder(network.notes["_backbone"], _below(network, "encoder/model."))
        module = ClipEncoder(encoder, self.settings).eval()
        with_weights(module.segments.projection, _below(network, "encoder/projection."))
        with_weights(module.aggregator, network.group("aggregator"))
        module.segments.to(self.compute.device)
        return module

    def identify(self, network: State, module: ClipEncoder) -> str:
        return self._segments_key(module)

    def backends(self) -> dict[str, Backend]:
        neighbours = self.settings.neighbours
        return {ending: Knn(neighbours=neighbours, domains=column.domains) for ending, column in COLUMNS.items()}

    def embed(self, network: State, detector: State, audio: Sequence[Audio]) -> Arrays:
        module = self.module_of(network)
        segments = module.segments.embed_segments(audio, self.compute, self.context, self.key_of(network))
        with cpu_threads(1), torch.no_grad():
            aggregated = [module.aggregator(torch.tensor(each)[None])[0].numpy() for each in segments]
        joined = {"mean": clip_means(segments), "tf": np.stack(aggregated)}
        return {self.name + ending: joined[column.joining] for ending, column in COLUMNS.items()}

    def parameters(self, network: State) -> dict[str, int]:
        module = self.module_of(network)
        counts = {"mean": parameter_count(module.segments), "tf": parameter_count(module)}
        return {self.name + ending: counts[column.joining] for ending, column in COLUMNS.items()}

    def version_1_model(self, arrays: Arrays, ending: str) -> Arrays:
        return {"memory": arrays[COLUMNS[ending].joining], "is_target": arrays["is_target"]}

    def _segments_key(self, module: ClipEncoder) -> str:
        """The same before and after the aggregator's training, so that `fit` finds the segments embedded."""
        return weights_key(module.segments, self.context.checkpoint_key)

    def _train_aggregator(
        self, network: ClipEncoder, objective: Objective, fitted: Sequence[Clip], context: Context
    ) -> dict[str, Any]:
        """The second stage, on frozen segment embeddings."""
        settings, device = self.settings, self.compute.device
        order = np.random.default_rng(context.seed).permutation(len(fitted)).tolist()
        chosen = [fitted[row] for row in order[: settings.aggregator_clips or None]]
        audio, key = [each.audio for each in chosen], self._segments_key(network)
        segments = network.segments.embed_segments(audio, self.compute, context.part(0, 0.9), key)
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

        def embedded(recordings: Sequence[Clip]) -> np.ndarray:
            return clip_means(network.embed_segments([each.audio for each in recordings], self.compute, self.context))

        areas = []
        for unit in units:
            normal = NormalFeatures.about(embedded(unit.train), unit.train, np.zeros(len(unit.train), dtype=bool))
            scores = SELECTION_BACKEND.score(SELECTION_BACKEND.fit(normal).model, embedded(unit.test))
            anomalous = np.array([each.anomalous for each in unit.test], dtype=bool)
            areas += metrics.official_areas(anomalous, target_mask(unit.test), scores)
        return metrics.harmonic_mean(areas)


def _below(network: State, prefix: str) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in network.arrays.items() if name.startswith(prefix)}
