"""One autoencoder for each machine, which yields both official scores."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import nn

from firstshot.common.audio.clip import Clip, target_mask
from firstshot.common.audio.parallel import one_blas_thread
from firstshot.common.audio.reading import Audio
from firstshot.common.nets.device import CPU, cpu_threads, replayed, seeded
from firstshot.common.nets.network_system import NetworkSystem
from firstshot.common.nets.schedule import Schedule
from firstshot.common.nets.training import train
from firstshot.common.nets.weights import parameter_count, to_arrays, with_weights
from firstshot.common.state import Arrays, State, grouped
from firstshot.common.storage.cache import seed_for
from firstshot.common.system import Fit, Scores, TrainingData
from firstshot.systems.baseline_ae.mahalanobis import mean_frame, precisions, selective_distance
from firstshot.systems.baseline_ae.network import Vectors, autoencoder
from firstshot.systems.baseline_ae.settings import AutoencoderSettings
from firstshot.systems.baseline_ae.step import FlatAdam, FlatAutoencoder


class AutoencoderSystem(NetworkSystem[AutoencoderSettings, nn.Sequential]):
    def train(self, data: TrainingData) -> State:
        device, seed = self.compute.device, seed_for(self.context.seed, data.fitted[0].machine)
        with seeded(seed, self.context.threads, device):
            network = autoencoder(self.settings).to(device)
            vectors = Vectors([each.audio for each in data.fitted], self.settings, self.context.threads, device)
            log = self._optimise(network, vectors, seed)

            is_target = torch.from_numpy(target_mask(data.fitted)[vectors.clip_of])
            batches = torch.randperm(len(vectors)).split(self.settings.batch_size)
            residuals = ((_residuals(network, vectors[rows.to(device)]), is_target[rows]) for rows in batches)
            inverses = precisions(residuals, self.settings.bands)
        arrays = grouped("weights", to_arrays(network.state_dict())) | {"precisions": inverses}
        return State(arrays, self.compute.notes | log)

    def rebuild(self, network: State) -> nn.Sequential:
        return with_weights(autoencoder(self.settings), network.group("weights"))

    def fit(self, network: State, recordings: Sequence[Clip], held_out: np.ndarray) -> Fit:
        calibration = self.held_out_scores(network, recordings, held_out)
        return Fit(State(), calibration, parameter_count(self.module_of(network)))

    def score(self, network: State, detector: State, audio: Sequence[Audio]) -> Scores:
        inverses = torch.tensor(network.arrays["precisions"])
        squared, distances = [], []
        with cpu_threads(self.context.threads):
            for residuals in self._clip_residuals(network, audio):
                squared.append(float(residuals.double().square().mean()))
                distances.append(selective_distance(residuals, inverses))
        return {"ae_mse": np.array(squared), "ae_mahala": np.array(distances)}

    def embed(self, network: State, detector: State, audio: Sequence[Audio]) -> Arrays:
        """(clips, bands): the mean residual frame, which is what `ae_mahala` measures."""
        with cpu_threads(self.context.threads):
            frames = [mean_frame(residuals, self.settings.bands) for residuals in self._clip_residuals(network, audio)]
        return dict.fromkeys(("ae_mse", "ae_mahala"), torch.stack(frames).numpy())

    def _clip_residuals(self, network: State, audio: Sequence[Audio]) -> Iterator[torch.Tensor]:
        """One clip at a time: a matrix product's last bits depend on how many rows it has."""
        for clip in audio:
            yield _residuals(self.module_of(network), Vectors([clip], self.settings, 1, CPU)[:])

    def _optimise(self, network: nn.Sequential, vectors: Vectors, seed: int) -> dict[str, Any]:
        size, device = self.settings.batch_size, self.compute.device
        # Batch norm cannot train on a single row, so such a last batch is skipped.
        steps_per_epoch = len(vectors) // size + (len(vectors) % size > 1)
        flat = FlatAutoencoder(network, self.compute)
        inputs = vectors.as_type(flat.dtype)

        @lru_cache(maxsize=1)
        def shuffled(epoch: int) -> torch.Tensor:
            return torch.from_numpy(np.random.default_rng([seed, epoch]).permutation(len(vectors))).to(device)

        def plain_step(rows: torch.Tensor) -> torch.Tensor:
            return flat(inputs[rows])

        step = replayed(plain_step, device) if self.settings.recorded_steps else plain_step

        def loss_of(batch_number: int) -> torch.Tensor:
            epoch, position = divmod(batch_number, steps_per_epoch)
            return step(shuffled(epoch)[position * size : (position + 1) * size])

        optimizer = FlatAdam(flat, self.settings.learning_rate)
        with one_blas_thread(), np.errstate(all="ignore"):  # the loop reports a loss that is not finite
            log = train(flat, optimizer, loss_of, Schedule(self.settings.epochs * steps_per_epoch), self.context)
        network.eval()
        return log


@torch.no_grad()
def _residuals(network: nn.Module, vectors: torch.Tensor) -> torch.Tensor:
    return (vectors - network(vectors)).cpu()
