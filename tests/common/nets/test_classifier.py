import math

import numpy as np
import pytest
import torch

from firstshot.common.audio.clip import Clip
from firstshot.common.nets.augmentation import Mixup
from firstshot.common.nets.classifier import epoch_rows, even_segments, random_segments
from firstshot.common.nets.objectives import UNKNOWN, ArcFace, Classes, SubClusterAdaCos

TWO = Classes([Clip(None, machine=name) for name in ("pump", "fan", "pump")])


def test_classes_are_numbered_in_order_and_a_new_one_is_unknown():
    assert TWO.labels([Clip(None, machine=name) for name in ("fan", "pump", "mill")]).tolist() == [0, 1, UNKNOWN]


def test_arcface_by_hand():
    loss = ArcFace(TWO, size=2, scale=2, margin=math.pi / 6)
    loss.centres.data = torch.tensor([[3.0, 0.0], [0.0, 0.5]])
    # 30 degrees from its own centre, 60 with the margin, and 60 from the other: two equal logits.
    embedding = 7 * torch.tensor([[math.cos(math.pi / 6), math.sin(math.pi / 6)]])
    assert loss(embedding, torch.tensor([0])).item() == pytest.approx(math.log(2), abs=1e-5)
    assert loss(embedding, torch.tensor([1])).item() == pytest.approx(math.log(1 + math.exp(3**0.5)), abs=1e-5)


def test_sub_cluster_adacos_by_hand():
    loss = SubClusterAdaCos(TWO, size=2, subclusters=2)
    loss.centres.data = torch.tensor([[2.0, 0], [0, 1], [0, -3], [-1, 0]])
    near = 3 ** math.sqrt(2)  # exp(s), with s = sqrt(2) ln(4 - 1)
    own_share = (near + 1) / (near + 1 + 1 + 1 / near)
    losses = loss(torch.tensor([[5.0, 0]] * 2), torch.tensor([0, 1]))
    assert losses.tolist() == pytest.approx([-math.log(own_share), -math.log(1 - own_share)])


def test_mixup_blends_its_share_of_a_batch_with_uniform_weights():
    mixup = Mixup.draw(4000, 0.25, np.random.default_rng(0), torch.device("cpu"))
    blended = mixup.own_shares[mixup.own_shares < 1]
    assert len(blended) == pytest.approx(1000, rel=0.1)
    np.testing.assert_allclose(np.quantile(blended, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.05)
    assert sorted(mixup.partners.tolist()) == list(range(4000))


@pytest.mark.parametrize("size", [4, 25])
def test_each_epoch_has_every_clip_once_in_a_new_order(size):
    epochs = np.reshape([epoch_rows(number, size, clips=10, seed=0) for number in range(100 // size)], (10, 10))
    assert (np.sort(epochs) == np.arange(10)).all()
    assert len(np.unique(epochs, axis=0)) == 10


def test_even_segments_cover_the_clip_and_repeat_a_short_one(dataset):
    audio = dataset.units[0].train[0].audio
    samples = audio.read(16000)
    np.testing.assert_array_equal(even_segments(audio, 16000, 4000).ravel(), samples)
    np.testing.assert_array_equal(even_segments(audio, 16000, 8000, 5)[1], samples[2000:10000])
    np.testing.assert_array_equal(even_segments(audio, 16000, 32000, 5), [np.tile(samples, 2)] * 5)


@pytest.mark.parametrize(("rate", "length"), [(16000, 1000), (8000, 1000), (16000, 20000)])
def test_random_segments_begin_anywhere_in_the_repeated_clip(dataset, rate, length):
    audio = dataset.units[0].train[0].audio
    one, other = random_segments([audio, audio], rate, length, np.random.default_rng(0), threads=2)
    assert len(one) == length
    assert one.tobytes() in np.tile(audio.read(rate), 2).tobytes()
    assert one.tobytes() != other.tobytes()
