"""WSP-NFCDEE, section 3 of the THUEE report: weighted statistic pooling in front of conditional spline flows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import zuko
from torch import nn

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import Audio
from firstshot.common.audio.spectral import LogMel
from firstshot.common.nets.classifier import even_starts
from firstshot.common.nets.device import cpu_threads, seeded
from firstshot.common.nets.network_system import NetworkSystem
from firstshot.common.nets.training import train
from firstshot.common.nets.training_settings import Schedule
from firstshot.common.nets.weights import to_arrays, with_weights
from firstshot.common.state import Arrays, State
from firstshot.common.system import Fit, Scores, TrainingData
from firstshot.systems.thuee_scratch.settings import NfcdeeSettings

BAND_SEGMENTS = 4  # as in NF-CDEE
WINDOWS_PER_CLIP = 8  # a judgement
MIN_SPREAD_DB = 0.05  # a judgement, for a band that never changes, such as one of digital silence


@dataclass(frozen=True)
class WindowStatistics:
    """All that the network needs of a clip, so that no FFT is left for the training steps."""

    log_mel: LogMel
    frames: int

    def __call__(self, audio: Audio) -> np.ndarray:
        """(windows, 2, bands): the mean y and the standard deviation z over each window's frames."""
        spectrogram = self.log_mel.of(audio)
        # Widen the windows of a clip so long that they would leave gaps.
        length = max(self.frames, -(-len(spectrogram) // WINDOWS_PER_CLIP))
        starts = even_starts(len(spectrogram), length, WINDOWS_PER_CLIP)
        windows = np.stack([spectrogram[start : start + length] for start in starts])
        return np.stack([windows.mean(axis=1), windows.std(axis=1)], axis=1)


class WeightedStatisticPooling(nn.Module):
    """Equation 4: alpha * y + beta * z with alpha + beta = 1 and both above 0, standardised over the training set.

    Likelihood rewards any shrinking of the input, and alpha could buy that by favouring the steadier statistic.
    The standardisation is therefore an exact function of alpha, from fixed moments, and always has variance 1.
    """

    centre: torch.Tensor
    covariance: torch.Tensor

    def __init__(self, bands: int) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(2))
        self.register_buffer("centre", torch.zeros(2, bands))
        self.register_buffer("covariance", torch.zeros(2, 2, bands))

    @property
    def weights(self) -> torch.Tensor:
        """(alpha, beta)."""
        return self.logits.softmax(dim=0)

    def measure(self, statistics: torch.Tensor) -> None:
        self.centre = statistics.mean(dim=0)
        centred = statistics - self.centre
        self.covariance = torch.einsum("nib,njb->ijb", centred, centred) / len(statistics)

    def forward(self, statistics: torch.Tensor) -> torch.Tensor:
        """(windows, 2, bands) to (windows, bands)."""
        weights = self.weights
        variance = torch.einsum("i,ijb,j->b", weights, self.covariance, weights)
        pooled = (weights[:, None] * (statistics - self.centre)).sum(dim=1)
        return pooled / variance.clamp_min(MIN_SPREAD_DB**2).sqrt()


class FlowEnsemble(nn.Module):
    """Each quarter of the bands has a flow, conditioned on the other three."""

    def __init__(self, settings: NfcdeeSettings) -> None:
        super().__init__()
        size = settings.bands // BAND_SEGMENTS
        self.pooling = WeightedStatisticPooling(settings.bands)
        self.flows = nn.ModuleList(
            zuko.flows.NSF(
                size,
                settings.bands - size,
                bins=settings.bins,
                transforms=settings.transforms,
                hidden_features=[settings.width] * 2,
            )
            for _ in range(BAND_SEGMENTS)
        )

    def forward(self, statistics: torch.Tensor) -> torch.Tensor:
        """(windows, 2, bands) to each window's summed negative log-likelihood, which is both loss and score."""
        parts = self.pooling(statistics).chunk(BAND_SEGMENTS, dim=1)
        log_densities = []
        for index, flow in enumerate(self.flows):
            others = torch.cat(parts[:index] + parts[index + 1 :], dim=1)
            log_densities.append(flow(others).log_prob(parts[index]))
        return -torch.stack(log_densities).sum(dim=0)


class NfcdeeSystem(NetworkSystem[NfcdeeSettings, FlowEnsemble]):
    def train(self, data: TrainingData) -> State:
        settings, machine = self.settings, data.fitted[0].machine
        windows, held_out = self._windows(data.fitted), self._windows(data.watched(self.context.seed))
        seed = self.context.seed
        with seeded(seed, self.context.threads, self.compute.device):
            network = FlowEnsemble(settings).to(self.compute.device)
            network.pooling.measure(windows)
            if settings.recorded_steps and windows.is_cuda:  # there, launching the flows' small kernels is all the cost
                torch.cuda.make_graphed_callables(network, (windows[[0] * settings.batch_size],))

            def loss_of(batch_number: int) -> torch.Tensor:
                rows = np.random.default_rng([seed, batch_number]).integers(len(windows), size=settings.batch_size)
                return network(windows[torch.from_numpy(rows).to(self.compute.device)]).mean()

            def validate() -> dict[str, float]:
                return {"held_out_loss": float(network(held_out).mean())}

            optimizer = torch.optim.Adam(network.parameters(), settings.learning_rate, fused=True)
            schedule = Schedule(settings.step_count(len(data.fitted)), cosine_decay=True)
            log = train(network, optimizer, loss_of, schedule, self.context, validate, settings.validations)
        notes = {"group": settings.group_of(machine), "alpha": network.pooling.weights.tolist()[0]}
        return State(to_arrays(network.state_dict()), notes | self.compute.notes | log)

    def rebuild(self, network: State) -> FlowEnsemble:
        return with_weights(FlowEnsemble(self.settings), network.arrays)

    def fit(self, network: State, clips: Sequence[Clip], held_out: np.ndarray) -> Fit:
        return Fit(State(), self.held_out_scores(network, clips, held_out), self.parameters(network))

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

    def _windows(self, clips: Sequence[Clip]) -> torch.Tensor:
        """(windows, 2, bands), of all clips together."""
        return self._statistics([each.audio for each in clips]).flatten(0, 1).to(self.compute.device)

    def _statistics(self, audio: Sequence[Audio]) -> torch.Tensor:
        settings = self.settings
        log_mel = LogMel(
            settings.sample_rate, settings.fft_size, settings.hop, settings.bands, "slaney", "reflect", 1e-10
        )
        return torch.from_numpy(self.context.features(WindowStatistics(log_mel, settings.frames), audio))
