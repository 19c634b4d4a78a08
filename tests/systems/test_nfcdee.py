import math

import numpy as np
import pytest
import torch

from firstshot.common.audio.spectral import LogMel
from firstshot.common.nets.device import seeded
from firstshot.config import resolve_config
from firstshot.systems.thuee_scratch.nfcdee import FlowEnsemble, WeightedStatisticPooling, WindowStatistics
from firstshot.systems.thuee_scratch.settings import NfcdeeSettings


def pooling_with(alpha, statistics):
    pooling = WeightedStatisticPooling(statistics.shape[-1])
    pooling.logits.data = torch.tensor([math.log(alpha), math.log(1 - alpha)]) + 3
    pooling.measure(statistics)
    return pooling


def test_equation_4_by_hand():
    statistics = torch.tensor([[[0.0], [4.0]], [[4.0], [0.0]], [[8.0], [4.0]]])
    pooling = pooling_with(0.25, statistics)
    assert pooling.weights.tolist() == pytest.approx([0.25, 0.75])
    # 0.25 y + 0.75 z is 3, 1 and 5: mean 3, variance 8/3.
    assert pooling(statistics).ravel().tolist() == pytest.approx([0, -(1.5**0.5), 1.5**0.5], abs=1e-6)


@pytest.mark.parametrize("alpha", [0.01, 0.5, 0.99])
def test_no_alpha_shrinks_the_flows_input(alpha):
    statistics = torch.randn(500, 2, 3) * torch.tensor([[10.0], [0.3]])
    assert pooling_with(alpha, statistics)(statistics).var(dim=0, correction=0).tolist() == pytest.approx(
        [1] * 3, abs=1e-4
    )


def test_windows_give_the_mean_and_deviation_over_time(dataset):
    log_mel, audio = LogMel(16000, 1024, 512, 16, "slaney", "reflect", 1e-10), dataset.units[0].train[0].audio
    frames, statistics = log_mel.of(audio), WindowStatistics(log_mel, 10)(audio)
    for window, own in ((0, frames[:10]), (-1, frames[-10:])):
        np.testing.assert_allclose(statistics[window], [own.mean(axis=0), own.std(axis=0)], rtol=1e-5)


@pytest.fixture
def network():
    with seeded(0, 1):
        network = FlowEnsemble(NfcdeeSettings(bands=8, transforms=2))
        for weight in network.flows.parameters():
            weight.data += 0.1 * torch.randn_like(weight)
        network.pooling.measure(torch.randn(100, 2, 8))
    return network.double()


@pytest.mark.parametrize("index", range(4))
@torch.no_grad()
def test_each_flow_inverts_and_integrates_to_1(network, index):
    density = network.flows[index](torch.linspace(-1, 1, 6).double())
    axis = torch.linspace(-7, 7, 281).double()
    grid = torch.cartesian_prod(axis, axis)
    assert float(density.log_prob(grid).exp().sum()) * 0.05**2 == pytest.approx(1, abs=0.01)
    latent = density.transform(grid[::97])
    assert not torch.allclose(latent, grid[::97], atol=0.1)
    torch.testing.assert_close(density.transform.inv(latent), grid[::97])


def test_the_score_sums_each_quarter_given_the_others_and_trains_alpha(network):
    statistics = torch.randn(5, 2, 8).double()
    pooled = network.pooling(statistics)
    others = [[2, 3, 4, 5, 6, 7], [0, 1, 4, 5, 6, 7], [0, 1, 2, 3, 6, 7], [0, 1, 2, 3, 4, 5]]
    parts = [network.flows[at](pooled[:, others[at]]).log_prob(pooled[:, 2 * at : 2 * at + 2]) for at in range(4)]
    torch.testing.assert_close(network(statistics), -sum(parts))
    network(statistics).sum().backward()
    assert network.pooling.logits.grad.abs().min() > 0


@pytest.mark.parametrize(
    ("assignments", "groups"),
    [
        ([], ["stationary", "stationary", "impulsive", "mill"]),
        (["groups.mill=Impulsive", "groups.fan=alone"], ["alone", "stationary", "impulsive", "impulsive"]),
        (["grouping=machine"], ["fan", "bandsaw", "valve", "mill"]),
        (["grouping=all"], ["all"] * 4),
    ],
)
def test_grouping(assignments, groups):
    config = resolve_config("fast", None, [f"thuee_nfcdee.{each}" for each in assignments])
    settings = config.recipes["thuee_nfcdee"].settings
    assert [settings.group_of(machine) for machine in ("fan", "bandsaw", "valve", "mill")] == groups


def test_a_mistyped_machine_in_the_groups_is_named(cli, edition):
    options = ["--systems", "thuee_nfcdee", "--set", "thuee_nfcdee.groups.GenFna=periodic"]
    assert "Did you mean 'GenFan'" in cli("run", "dev", "--data", edition, *options).err
