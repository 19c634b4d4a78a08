"""What systems with a network share: rebuilding it once, and a back end on its embeddings."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import nn

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import Audio
from firstshot.common.backends.backend import Backend, NormalFeatures
from firstshot.common.method import NetworkSettings
from firstshot.common.nets.device import Compute
from firstshot.common.nets.embeddings import weights_key
from firstshot.common.nets.weights import parameter_count
from firstshot.common.state import Arrays, State, grouped
from firstshot.common.storage.cache import seed_for
from firstshot.common.system import Fit, Scores, SettingsT, System

ModuleT = TypeVar("ModuleT", bound=nn.Module)


class _Rebuilt(NamedTuple, Generic[ModuleT]):
    network: State
    module: ModuleT
    key: str


class NetworkSystem(System[SettingsT], Generic[SettingsT, ModuleT]):
    """Keeps the module that it last rebuilt, since a stream is scored a window at a time."""

    _last: _Rebuilt[ModuleT] | None = None

    @cached_property
    def compute(self) -> Compute:
        """In fp32, for a system that has no `precision`."""
        precision = self.settings.precision if isinstance(self.settings, NetworkSettings) else "fp32"
        return Compute.choose(self.context.device, precision)

    @abstractmethod
    def rebuild(self, network: State) -> ModuleT:
        """The trained module, ready to use, from what `train` returned."""

    def identify(self, network: State, module: ModuleT) -> str:
        """The key under which its embeddings are cached."""
        return weights_key(module, self.context.checkpoint_key)

    def module_of(self, network: State) -> ModuleT:
        return self._rebuilt(network).module

    def key_of(self, network: State) -> str:
        return self._rebuilt(network).key

    def _rebuilt(self, network: State) -> _Rebuilt[ModuleT]:
        if self._last is None or self._last.network is not network:
            with torch.random.fork_rng(devices=[]):  # a new module draws its first weights
                module = self.rebuild(network)
            self._last = _Rebuilt(network, module, self.identify(network, module))
        return self._last


class EmbeddingSystem(NetworkSystem[SettingsT, ModuleT]):
    """A network gives `embed`, and a back end for each named system does the rest."""

    learns: ClassVar[bool] = True  # then only held-out clips calibrate, since training draws the others together

    @abstractmethod
    def backends(self) -> dict[str, Backend]:
        """By what each system adds to the method's name, such as "" or "_density"."""

    def fit(self, network: State, recordings: Sequence[Clip], held_out: np.ndarray) -> Fit:
        embeddings = self.embed(network, State(), [each.audio for each in recordings])
        seed = seed_for(self.context.seed, recordings[0].machine, recordings[0].section)
        arrays: Arrays = {}
        calibration: Scores = {}
        for ending, backend in self.backends().items():
            name = self.name + ending
            normal = NormalFeatures.about(embeddings[name], recordings, held_out)
            fitted = backend.fit(normal, self.context.threads, seed)
            arrays |= grouped(f"backend{ending}", fitted.model)
            calibration[name] = np.where(held_out, fitted.calibration, np.nan) if self.learns else fitted.calibration
        return Fit(State(arrays), calibration, self.parameters(network))

    def score(self, network: State, detector: State, audio: Sequence[Audio]) -> Scores:
        embeddings, scores = self.embed(network, detector, audio), {}
        for ending, backend in self.backends().items():
            model = detector.group(f"backend{ending}") or self.version_1_model(detector.arrays, ending)
            scores[self.name + ending] = backend.score(model, embeddings[self.name + ending], self.context.threads)
        return scores

    def parameters(self, network: State) -> int | dict[str, int]:
        """For `Fit.parameters`."""
        return parameter_count(self.module_of(network))

    def version_1_model(self, arrays: Arrays, ending: str) -> Arrays:
        """A back end's model, from the detector in a model folder of version 1."""
        return arrays
