"""One autoencoder for each machine, which yields both official scores."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import nn

from firstshot.common import training
from firstshot.common.audio import Audio
from firstshot.common.cache import seed_for
from firstshot.common.dataset import Recording
from firstshot.common.device import choose_device, cpu_threads, gains_from_bf16
from firstshot.common.state import State, grouped
from firstshot.common.system import Fit, Scores, System
from firstshot.systems.baseline_ae.mahalanobis import precisions, selective_distance
from firstshot.systems.baseline_ae.network import Vectors, autoencoder
from firstshot.systems.baseline_ae.settings import AutoencoderSettings

CPU = torch.device("cpu")


class AutoencoderSystem(System[AutoencoderSettings]):
    def train(self, recordings: Sequence[Recording]) -> State:
        device = choose_device(self.context.device)
        bf16 = gains_from_bf16(device) if self.settings.precision == "auto" else self.settings.precision == "bf16"
        seed = seed_for(self.context.seed, recordings[0].machine)
        with cpu_threads(self.context.threads), torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            network = autoencoder(self.settings).to(device)
            vectors = Vectors([each.audio for each in recordings], self.settings, self.context.threads, device)
            loss = self._optimise(network, vectors, seed, device, bf16)

            is_target = torch.tensor([each.clip.domain == "target" for each in recordings])[vectors.clip_of]
            batches = torch.randperm(len(vectors)).split(self.settings.batch_size)
            residuals = ((_residuals(network, vectors[batch.to(device)]), is_target[batch]) for batch in batches)
            inverses = precisions(residuals, self.settings.bands)
        return State(
            grouped("weights", training.to_arrays(network.state_dict())) | {"precisions": inverses},
            {"device": device.type, "precision": "bf16" if bf16 else "fp32", "final_loss": loss},
        )

    def fit(self, network: State, recordings: Sequence[Recording], held_out: np.ndarray) -> Fit:
        unseen = np.flatnonzero(held_out).tolist()
        calibration = {}
        for system, scores in self.score(network, State(), [recordings[index].audio for index in unseen]).items():
            calibration[system] = np.full(len(recordings), np.nan)
            calibration[system][unseen] = scores
        return Fit(State(), calibration, sum(weight.numel() for weight in self._load(network).parameters()))

    def score(self, network: State, detector: State, audio: Sequence[Audio]) -> Scores:
        model, inverses = self._load(network), torch.tensor(network.arrays["precisions"])
        squared, distances = [], []
        # One clip at a time: a matrix product's last bits depend on how many rows it has.
        with cpu_threads(self.context.threads):
            for each in audio:
                residuals = _residuals(model, Vectors([each], self.settings, 1, CPU)[:])
                squared.append(float(residuals.double().square().mean()))
                distances.append(selective_distance(residuals, inverses))
        return {"ae_mse": np.array(squared), "ae_mahala": np.array(distances)}

    def _optimise(self, network: nn.Module, vectors: Vectors, seed: int, device: torch.device, bf16: bool) -> float:
        size = self.settings.batch_size
        # Batch norm cannot train on a single row, so such a last batch is skipped.
        steps_per_epoch = len(vectors) // size + (len(vectors) % size > 1)

        @lru_cache(maxsize=1)
        def shuffled(epoch: int) -> torch.Tensor:
            return torch.from_numpy(np.random.default_rng([seed, epoch]).permutation(len(vectors))).to(device)

        def loss_at(step: int) -> torch.Tensor:
            epoch, position = divmod(step, steps_per_epoch)
            batch = vectors[shuffled(epoch)[position * size : (position + 1) * size]]
            with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
                output = network(batch)
            return nn.functional.mse_loss(output.float(), batch)

        optimizer = torch.optim.Adam(network.parameters(), self.settings.learning_rate, fused=True)
        return training.train(network, optimizer, loss_at, self.settings.epochs * steps_per_epoch, self.context)

    def _load(self, network: State) -> nn.Module:
        with torch.device("meta"):
            model = autoencoder(self.settings)
        model.load_state_dict(training.to_tensors(network.group("weights")), assign=True)
        return model.eval()


@torch.no_grad()
def _residuals(network: nn.Module, vectors: torch.Tensor) -> torch.Tensor:
    return (vectors - network(vectors)).cpu()
