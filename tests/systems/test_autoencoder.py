import copy

import numpy as np
import pytest
import torch

from firstshot.common.errors import InputError
from firstshot.common.nets.device import Compute
from firstshot.common.system import TrainingData
from firstshot.systems.baseline_ae.settings import AutoencoderSettings
from firstshot.systems.baseline_ae.step import FlatAdam, FlatAutoencoder
from firstshot.systems.baseline_ae.system import (
    AutoencoderSystem,
    Vectors,
    autoencoder,
    front_end,
    precisions,
    selective_distance,
)

SMALL = AutoencoderSettings(width=16, epochs=8, batch_size=64, learning_rate=0.02)


def test_the_network_has_the_official_size():
    assert sum(weight.numel() for weight in autoencoder(AutoencoderSettings()).parameters()) == 267_928


def test_vectors_are_five_frames_in_turn_and_never_span_two_clips(dataset):
    audio = [each.audio for each in dataset.units[0].train[:3]]
    spectrograms = map(front_end(SMALL).of, audio)
    expected = [frames[start : start + 5].ravel() for frames in spectrograms for start in range(len(frames) - 4)]
    np.testing.assert_array_equal(Vectors(audio, SMALL, 2, torch.device("cpu"))[:], expected)


def test_the_distance_is_the_mean_of_the_whole_frame_by_frame_matrix():
    rng = np.random.default_rng(0)
    frames, roots = rng.normal(0.3, 1, (35, 4)), rng.normal(size=(2, 4, 4))
    inverses = roots @ roots.transpose(0, 2, 1)
    expected = min((frames @ inverse @ frames.T).mean() for inverse in inverses)
    assert selective_distance(torch.tensor(frames).view(7, 20), torch.tensor(inverses)) == pytest.approx(expected)


def test_covariances_are_centred_by_batch_and_domain_and_divided_by_vectors():
    def batch(offset):
        return torch.tensor([[1.0, -1.0], [2.0, -2.0]]) + offset, torch.tensor([False, True])

    # Over two batches, the source's scatter is 4 and the target's 16, from two vectors each.
    np.testing.assert_allclose(precisions([batch(0), batch(100)], bands=1).ravel(), [1 / 4, 1 / 16])


def test_without_target_clips_there_is_one_covariance():
    assert precisions([(torch.randn(50, 8), torch.zeros(50, dtype=torch.bool))], bands=4).shape == (1, 4, 4)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.05)])
def test_the_written_out_step_is_autograds(precision, tolerance):
    torch.manual_seed(0)
    network, batch = autoencoder(SMALL), torch.randn(64, 640) - 1
    reference = copy.deepcopy(network)
    flat = FlatAutoencoder(network, Compute.choose("cpu", precision))
    reference.load_state_dict(network.state_dict())
    optimizers = [torch.optim.SGD(each.parameters(), 1) for each in (flat, reference)]
    before = copy.deepcopy(network.state_dict())
    flat.weights.grad = flat.gradient
    with Compute.choose("cpu", precision).autocast():
        expected = torch.nn.functional.mse_loss(reference(batch).float(), batch)
    expected.backward()
    assert flat(batch.to(flat.dtype)).item() == pytest.approx(expected.item(), rel=tolerance / 5)
    for optimizer in optimizers:
        optimizer.step()
    changes = [
        [each.state_dict()[name] - start for name, start in before.items() if start.dim()]
        for each in (network, reference)
    ]
    ours, theirs = (torch.cat([part.flatten() for part in each]) for each in changes)
    assert (ours - theirs).norm() < tolerance * theirs.norm()
    if precision == "fp32":
        torch.testing.assert_close(*changes, atol=1e-5, rtol=1e-3)


def test_the_flat_optimiser_is_torchs_adam():
    flat = FlatAutoencoder(autoencoder(SMALL), Compute.choose("cpu", "fp32"))
    reference = torch.nn.Parameter(flat.weights.detach().clone())
    reference.grad = flat.gradient
    optimizers = FlatAdam(flat, 0.01), torch.optim.Adam([reference], 0.01)
    for _ in range(3):
        flat(torch.randn(64, 640))
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(flat.weights, reference)


def test_training_lowers_the_loss(dataset, context):
    def loss(epochs):
        settings = SMALL.model_copy(update={"epochs": epochs})
        return (
            AutoencoderSystem("ae", settings, context).train(TrainingData(dataset.units[0].train)).notes["final_loss"]
        )

    assert loss(20) < loss(1) / 10


def test_a_diverging_training_stops_with_the_remedy(dataset, context):
    with pytest.raises(InputError, match="Lower the learning rate"):
        AutoencoderSystem("ae", SMALL.model_copy(update={"learning_rate": 1e30}), context).train(
            TrainingData(dataset.units[0].train)
        )
