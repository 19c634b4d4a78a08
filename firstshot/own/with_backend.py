"""Any system's features, scored by another back end."""

from collections.abc import Sequence

import numpy as np

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import Audio
from firstshot.common.backends.backend import Backend, NormalFeatures
from firstshot.common.state import Arrays, State, grouped
from firstshot.common.system import Context, Fit, Scores, System, TrainingData
from firstshot.own.arrays import embedded


class WithBackend(System):
    def __init__(self, source: System, output: str, backend: Backend) -> None:
        self._source, self._backend = source, backend
        super().__init__(output, source.settings, source.context)

    @property
    def context(self) -> Context:
        return self._source.context

    @context.setter
    def context(self, context: Context) -> None:
        self._source.context = context

    def train(self, data: TrainingData) -> State:
        return self._source.train(data)

    def fit(self, network: State, recordings: Sequence[Clip], held_out: np.ndarray) -> Fit:
        own = self._source.fit(network, recordings, held_out)
        features = self._features(network, own.detector, [each.audio for each in recordings])
        normal = NormalFeatures.about(features, recordings, held_out)
        fitted = self._backend.fit(normal, self.context.threads, self.context.seed)
        # A network draws the clips that it has learnt from together, so only the others can calibrate.
        calibration = np.where(np.isfinite(own.calibration[self.name]), fitted.calibration, np.nan)
        arrays = grouped("source", own.detector.arrays) | grouped("backend", fitted.model)
        parameters = own.parameters if isinstance(own.parameters, int) else own.parameters[self.name]
        return Fit(State(arrays, own.detector.notes), {self.name: calibration}, parameters)

    def score(self, network: State, detector: State, audio: Sequence[Audio]) -> Scores:
        features = self.embed(network, detector, audio)[self.name]
        return {self.name: self._backend.score(detector.group("backend"), features, self.context.threads)}

    def embed(self, network: State, detector: State, audio: Sequence[Audio]) -> Arrays:
        return {self.name: self._features(network, State(detector.group("source"), detector.notes), audio)}

    def _features(self, network: State, detector: State, audio: Sequence[Audio]) -> np.ndarray:
        return embedded(self._source.embed(network, detector, audio), self.name, audio)
