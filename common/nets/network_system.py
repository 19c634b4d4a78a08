"""What systems with a network share: rebuilding it once, and running it over many clips."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Generic

import numpy as np
import torch
from torch import nn

from firstshot.common.audio.parallel import extract
from firstshot.common.audio.reading import Audio
from firstshot.common.method import NetworkSettings
from firstshot.common.nets.device import Compute, seeded
from firstshot.common.nets.weights import ModuleT, parameter_count
from firstshot.common.state import State
from firstshot.common.storage.cache import digest
from firstshot.common.system import Context, SettingsT, System

SAMPLED_WEIGHTS = 64  # of each tensor: a step of training moves them all, so a few tell two networks apart


class NetworkSystem(System[SettingsT], Generic[SettingsT, ModuleT]):
    """Keeps the module that it last rebuilt, since a stream is scored a window at a time."""

    _last: tuple[State, ModuleT] | None = None

    @cached_property
    def compute(self) -> Compute:
        """In fp32, for a system that has no `precision`."""
        precision = self.settings.precision if isinstance(self.settings, NetworkSettings) else "fp32"
        return Compute.choose(self.context.device, precision)

    @abstractmethod
    def rebuild(self, network: State) -> ModuleT:
        """The trained module, ready to use, from what `train` returned."""

    def module_of(self, network: State) -> ModuleT:
        if self._last is None or self._last[0] is not network:
            with torch.random.fork_rng(devices=[]):  # a new module draws its first weights
                self._last = network, self.rebuild(network)
        return self._last[1]

    def parameters(self, network: State) -> int | dict[str, int]:
        """For `Fit.parameters`."""
        return parameter_count(self.module_of(network))


def weights_key(network: nn.Module, training_key: str) -> str:
    """The training's key alone would not do: on a GPU, the same training need not give the same weights twice."""
    # Flattening would copy a tensor that has its channels last.
    samples = [each.detach().as_strided([min(each.numel(), SAMPLED_WEIGHTS)], [1]) for each in network.parameters()]
    return digest(training_key, hashlib.sha256(torch.cat(samples).float().cpu().numpy().tobytes()).hexdigest())


def embed_clips(
    embed: Callable[[Audio], torch.Tensor], audio: Sequence[Audio], compute: Compute, context: Context, key: str | None
) -> list[np.ndarray]:
    """`embed` of each clip alone, one clip to a core. Each is cached under `key` as soon as it is done.

    Validation passes no key: its weights will change, and it does not move the progress bar.
    """

    def one(clip: Audio) -> np.ndarray:
        def computed() -> State:
            with torch.inference_mode():
                return State({"embedding": embed(clip).float().cpu().numpy()})

        if key is None:
            return computed().arrays["embedding"]
        clip_key = digest(key, compute.notes, clip.fingerprint)
        return context.cache.fetch("embeddings", clip_key, computed).arrays["embedding"]

    embeddings = []
    threads = context.threads if compute.device.type == "cpu" and len(audio) > 1 else 1
    with seeded(0, threads=1):  # the speech models draw random numbers even when they use none
        for embedding in extract(one, audio, threads, clips_per_batch=1):
            embeddings.append(embedding)
            if key is not None:
                context.report(len(embeddings) / len(audio))
    return embeddings
