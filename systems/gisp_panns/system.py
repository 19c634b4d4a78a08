"""Fine-tuned PANNs: section 2.3 of the GISP report."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import Audio
from firstshot.common.backends.backend import NormalFeatures
from firstshot.common.nets.classifier import train_classifier
from firstshot.common.nets.device import seeded
from firstshot.common.nets.network_system import NetworkSystem
from firstshot.common.nets.objectives import AttributeClasses, AttributeObjective
from firstshot.common.nets.segments import clip_means
from firstshot.common.nets.weights import parameter_count, to_arrays, with_weights
from firstshot.common.state import Arrays, State
from firstshot.common.system import Fit, Scores, TrainingData
from firstshot.systems.gisp_panns.centres import attribute_centres, held_out_distances, nearest_distances
from firstshot.systems.gisp_panns.checkpoint import weights_file
from firstshot.systems.gisp_panns.network import Extractor
from firstshot.systems.gisp_panns.settings import PannsSettings


class Perceptron(AttributeObjective):
    def __init__(self, classes: AttributeClasses, size: int, hidden_size: int) -> None:
        super().__init__(classes)
        self.layers = nn.Sequential(nn.Linear(size, hidden_size), nn.ReLU(), nn.Linear(hidden_size, len(classes)))

    def logits(self, embeddings: torch.Tensor) -> torch.Tensor:
        return self.layers(embeddings)


class PannsSystem(NetworkSystem[PannsSettings, Extractor]):
    def train(self, data: TrainingData) -> State:
        settings, classes = self.settings, AttributeClasses(data.fitted)
        with seeded(self.context.seed, self.context.threads, self.compute.device):
            extractor = Extractor(settings.width, settings.segment_seconds)
            if settings.is_pretrained:
                extractor.load_checkpoint(weights_file(settings.model))
            objective = Perceptron(classes, extractor.size, settings.hidden_size)
            notes = train_classifier(extractor, objective, data, settings, self.context)
        return State(to_arrays(extractor.state_dict()), notes | {"classes": len(classes)})

    def rebuild(self, network: State) -> Extractor:
        extractor = Extractor(self.settings.width, self.settings.segment_seconds)
        return with_weights(extractor, network.arrays).for_inference(self.compute)

    def embed(self, network: State, detector: State, audio: Sequence[Audio]) -> Arrays:
        segments = self.module_of(network).embed_segments(audio, self.compute, self.context, self.key_of(network))
        return {self.name: clip_means(segments)}

    def fit(self, network: State, recordings: Sequence[Clip], held_out: np.ndarray) -> Fit:
        embeddings = self.embed(network, State(), [each.audio for each in recordings])[self.name]
        attributes = np.array([each.attributes for each in recordings])
        calibration = held_out_distances(NormalFeatures.about(embeddings, recordings, held_out), attributes)
        detector = State({"centres": attribute_centres(embeddings, attributes)})
        return Fit(detector, {self.name: calibration}, parameter_count(self.module_of(network)))

    def score(self, network: State, detector: State, audio: Sequence[Audio]) -> Scores:
        embeddings = self.embed(network, detector, audio)[self.name]
        return {self.name: nearest_distances(embeddings, detector.arrays["centres"])}
