"""WSP-NFCDEE: section 3 of the THUEE report."""

from collections.abc import Sequence

import numpy as np
import torch

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import Audio
from firstshot.common.audio.spectral import LogMel
from firstshot.common.nets.device import Step, cpu_threads, replayed, seeded
from firstshot.common.nets.network_system import NetworkSystem
from firstshot.common.nets.schedule import Schedule
from firstshot.common.nets.training import Checkups, train
from firstshot.common.nets.weights import parameter_count, to_arrays, with_weights
from firstshot.common.state import Arrays, State
from firstshot.common.storage.cache import seed_for
from firstshot.common.system import Fit, Scores, TrainingData
from firstshot.systems.thuee_scratch.nfcdee_network import FlowEnsemble, WindowStatistics
from firstshot.systems.thuee_scratch.settings import NfcdeeSettings


class NfcdeeSystem(NetworkSystem[NfcdeeSettings, FlowEnsemble]):
    def train(self, data: TrainingData) -> State:
        settings, machine = self.settings, data.fitted[0].machine
        windows, watched = self._windows(data.fitted), self._windows(data.watched(self.context.seed))
        seed = seed_for(self.context.seed, machine)
        with seeded(seed, self.context.threads, self.compute.device):
            network = FlowEnsemble(settings).to(self.compute.device)
            network.pooling.measure(windows)

            def plain_step(rows: torch.Tensor) -> torch.Tensor:
                return network(windows[rows]).mean()

            step = self._recorded(plain_step, network) if settings.recorded_steps else plain_step

            def loss_of(batch_number: int) -> torch.Tensor:
                rows = np.random.default_rng([seed, batch_number]).integers(len(windows), size=settings.batch_size)
                return step(torch.from_numpy(rows).to(self.compute.device))

            checkups = Checkups(lambda: {"held_out_loss": float(network(watched).mean())}, settings.validations)
            optimizer = torch.optim.Adam(network.parameters(), settings.learning_rate, fused=True)
            schedule = Schedule(settings.step_count(len(data.fitted)), cosine_decay=True)
            log = train(network, optimizer, loss_of, schedule, self.context, checkups)
        notes = {"group": settings.group_of(machine), "alpha": network.pooling.weights.tolist()[0]}
        return State(to_arrays(network.state_dict()), notes | self.compute.notes | log)

    def rebuild(self, network: State) -> FlowEnsemble:
        return with_weights(FlowEnsemble(self.settings), network.arrays)

    def fit(self, network: State, recordings: Sequence[Clip], held_out: np.ndarray) -> Fit:
        calibration = self.held_out_scores(network, recordings, held_out)
        return Fit(State(), calibration, parameter_count(self.module_of(network)))

    def score(self, network: State, detector: State, audio: Sequence[Audio]) -> Scores:
        return self._mean_over_windows(self.module_of(network), audio)

    def embed(self, network: State, detector: State, audio: Sequence[Audio]) -> Arrays:
        """(clips, bands): the pooled statistics whose density the flows learn."""
        return self._mean_over_windows(self.module_of(network).pooling, audio)

    def _mean_over_windows(self, module: torch.nn.Module, audio: Sequence[Audio]) -> Arrays:
        # A copy of each clip lies in memory as it would alone, which decides the last bits of the products.
        with cpu_threads(self.context.threads), torch.no_grad():
            means = [module(clip.clone()).double().mean(dim=0) for clip in self._statistics(audio)]
        return {self.name: torch.stack(means).numpy()}

    def _recorded(self, plain_step: Step, network: FlowEnsemble) -> Step:
        """On a GPU, launching the flows' many small kernels is all the cost. A graph needs gradients that stay put."""
        weights = list(network.parameters())
        gradients = [torch.zeros_like(each) for each in weights]

        def differentiate(rows: torch.Tensor) -> torch.Tensor:
            loss = plain_step(rows)
            torch._foreach_copy_(gradients, torch.autograd.grad(loss, weights))
            return loss.detach()

        replay = replayed(differentiate, self.compute.device)

        def step(rows: torch.Tensor) -> torch.Tensor:
            for weight, gradient in zip(weights, gradients, strict=True):
                weight.grad = gradient
            return replay(rows)

        return step

    def _windows(self, recordings: Sequence[Clip]) -> torch.Tensor:
        """(windows, 2, bands), of all clips together."""
        return self._statistics([each.audio for each in recordings]).flatten(0, 1).to(self.compute.device)

    def _statistics(self, audio: Sequence[Audio]) -> torch.Tensor:
        settings = self.settings
        log_mel = LogMel(
            settings.sample_rate, settings.fft_size, settings.hop, settings.bands, "slaney", "reflect", 1e-10
        )
        return torch.from_numpy(self.context.features(WindowStatistics(log_mel, settings.frames), audio))
