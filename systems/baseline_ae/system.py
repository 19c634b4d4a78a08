"""The official baselines: one dense autoencoder for each machine, which yields both scores."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import lru_cache
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from firstshot.common.audio.clip import Clip, target_mask
from firstshot.common.audio.parallel import extract, one_blas_thread
from firstshot.common.audio.reading import Audio
from firstshot.common.audio.spectral import LogMel
from firstshot.common.errors import UsageError
from firstshot.common.nets.device import CPU, cpu_threads, seeded
from firstshot.common.nets.network_system import NetworkSystem
from firstshot.common.nets.training import train
from firstshot.common.nets.training_settings import Schedule
from firstshot.common.nets.weights import to_arrays, with_weights
from firstshot.common.state import Arrays, State, grouped
from firstshot.common.system import Fit, Scores, TrainingData
from firstshot.systems.baseline_ae.settings import AutoencoderSettings
from firstshot.systems.baseline_ae.step import FlatAdam, FlatAutoencoder, replayed


def autoencoder(settings: AutoencoderSettings) -> nn.Sequential:
    """640-128-128-128-128-8-128-128-128-128-640 by default. The bottleneck has batch norm and ReLU too."""
    inputs, hidden = settings.frames * settings.bands, [settings.width] * 4
    layers: list[nn.Module] = []
    for size, next_size in pairwise([inputs, *hidden, settings.bottleneck, *hidden]):
        norm = nn.BatchNorm1d(next_size, eps=1e-3, momentum=0.01)  # the official code's values
        layers += [nn.Linear(size, next_size), norm, nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Linear(settings.width, inputs))


def front_end(settings: AutoencoderSettings) -> LogMel:
    floor = float(np.finfo(np.float64).eps)
    return LogMel(settings.sample_rate, settings.fft_size, settings.hop, settings.bands, "slaney", "constant", floor)


class Vectors:
    """Every run of consecutive log-mel frames within some clips. They overlap in memory, so a frame is held once."""

    def __init__(
        self, audio: Sequence[Audio], settings: AutoencoderSettings, threads: int, device: torch.device
    ) -> None:
        log_mel = front_end(settings)
        frame_counts = np.array([log_mel.frame_count(each) for each in audio])
        if frame_counts.min() <= settings.frames:
            raise UsageError(
                f"The shortest clip has {frame_counts.min()} frames, and the autoencoder needs more than "
                f"{settings.frames}. Lower ae.hop or ae.frames with --set."
            )
        ends = frame_counts.cumsum()
        frames = torch.empty(int(ends[-1]), settings.bands)
        for end, spectrogram in zip(ends, extract(log_mel.of, audio, threads), strict=True):
            frames[end - len(spectrogram) : end] = torch.from_numpy(spectrogram)

        self._frames, self._size = frames.to(device), settings.frames * settings.bands
        self.clip_of = np.repeat(np.arange(len(audio)), frame_counts - settings.frames + 1)
        # Skip the runs that would span two clips.
        self._starts = torch.from_numpy(np.arange(len(self)) + self.clip_of * (settings.frames - 1)).to(device)

    def __len__(self) -> int:
        return len(self.clip_of)

    def __getitem__(self, indices: torch.Tensor | slice) -> torch.Tensor:
        """(vectors, frames * bands), frame after frame."""
        runs = self._frames.view(-1).unfold(0, self._size, self._frames.shape[1])
        return runs.index_select(0, self._starts[indices])

    def as_type(self, dtype: torch.dtype) -> Self:
        """Cast once, and not for each batch."""
        cast = copy(self)
        cast._frames = self._frames.to(dtype)
        return cast


class AutoencoderSystem(NetworkSystem[AutoencoderSettings, nn.Sequential]):
    def train(self, data: TrainingData) -> State:
        device, seed = self.compute.device, self.context.seed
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

    def fit(self, network: State, clips: Sequence[Clip], held_out: np.ndarray) -> Fit:
        return Fit(State(), self.held_out_scores(network, clips, held_out), self.parameters(network))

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


def precisions(batches: Iterable[tuple[torch.Tensor, torch.Tensor]], bands: int) -> np.ndarray:
    """The inverse residual covariance of each domain, (domains, bands, bands).

    Each batch is (residual vectors, is-target mask). As in the official code, frames are centred within their batch
    and domain, and their scatter is divided by the number of vectors, not frames.
    """
    scatter = torch.zeros(2, bands, bands, dtype=torch.float64)
    counts = [0, 0]
    for residuals, is_target in batches:
        for domain, members in enumerate((~is_target, is_target)):
            if count := int(members.sum()):
                frames = residuals[members].view(-1, bands).double()
                frames = frames - frames.mean(dim=0)
                scatter[domain] += frames.T @ frames
                counts[domain] += count
    # A domain with too few vectors would have a singular covariance, and is served by the other.
    usable = [domain for domain, count in enumerate(counts) if count > bands or count == max(counts)]
    covariances = torch.stack([scatter[domain] / (counts[domain] - 1) for domain in usable])
    return torch.linalg.pinv(covariances, hermitian=True).numpy()


def mean_frame(residuals: torch.Tensor, bands: int) -> torch.Tensor:
    """(vectors, frames * bands) to (bands,)."""
    return residuals.view(-1, bands).double().mean(dim=0)


def selective_distance(residuals: torch.Tensor, precisions: torch.Tensor) -> float:
    """The smallest m'Pm over the domains, with m the clip's mean residual frame.

    The official code averages the whole frame-by-frame matrix EPE', not its diagonal, and that comes to the same.
    """
    mean = mean_frame(residuals, precisions.shape[-1])
    return float((precisions @ mean @ mean).min())
