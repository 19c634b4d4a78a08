"""What every system with a network promises."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from firstshot.common.backends.backend import NormalFeatures
from firstshot.common.backends.knn import Knn
from firstshot.common.state import State
from firstshot.common.storage.cache import NoCache
from firstshot.common.system import Context, TrainingData
from firstshot.systems.registry import SYSTEMS

NAMES = ["ae_mse", "thuee_nfcdee", "thuee_man", "thuee_wavlm", "gisp_panns", "encoder_knn"]
NAMES += ["multires", "beats_lora", "eat_lora", "beats_bands", "beats_lora_bands"]
SHORT = {"max_steps": 2, "steps": 2, "epochs": 1, "aggregator_steps": 1, "aggregator_clips": 4}
HELD_OUT = np.arange(12) < 6


def system_of(name):
    method = SYSTEMS[name]
    settings = method.preset("tiny")
    settings = settings.model_copy(update={key: value for key, value in SHORT.items() if hasattr(settings, key)})
    return method.system(settings, Context(0, NoCache(), threads=1, device="cpu"))


def process_state():
    return torch.get_num_threads(), torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()


@pytest.fixture(scope="module")
def recordings(dataset):
    """Those that are held out are one group."""
    return [replace(each, group=0 if row < 6 else row) for row, each in enumerate(dataset.units[0].train[::3])]


@pytest.fixture(scope="module")
def data(dataset, recordings):
    return TrainingData([*recordings[6:], *dataset.units[1].train[:6]], recordings[:2])


@pytest.mark.parametrize("name", NAMES)
def test_it_embeds_is_rebuilt_once_and_leaves_the_process_alone(name, data, recordings, monkeypatch):
    system, audio, rebuilt = system_of(name), [each.audio for each in recordings[:3]], []
    rebuild = system.rebuild
    monkeypatch.setattr(system, "rebuild", lambda network: rebuilt.append(network) or rebuild(network))
    before = process_state()
    network = system.train(data)
    detector = system.fit(network, recordings, HELD_OUT).detector
    embeddings, together = system.embed(network, detector, audio), system.score(network, detector, audio)
    alone = system.score(network, detector, audio[1:2])
    assert (len(rebuilt), process_state()) == (1, before)
    assert embeddings.keys() == together.keys() == SYSTEMS[name].systems.keys()
    for each, values in embeddings.items():
        assert len({row.tobytes() for row in values}) == 3
        assert alone[each][0] == together[each][1]
    system.score(State(network.arrays, network.notes), detector, audio[:1])
    assert len(rebuilt) == 2


@pytest.mark.parametrize("name", NAMES[2:-2])  # varmin_knn chooses alpha once, and has a test of its own
def test_no_clip_is_calibrated_by_its_own_group(name, data, recordings):
    """The group is one clip six times over, which would otherwise match itself perfectly."""
    system = system_of(name)
    network = system.train(data)
    copies = [replace(recordings[0], attributes="its own")] * 6
    calibration = system.fit(network, copies + recordings[6:], HELD_OUT).calibration
    without = system.fit(network, recordings[6:], ~HELD_OUT[6:]).detector
    for each, expected in system.score(network, without, [copies[0].audio]).items():
        # `density_knn` scales by the median of all clips' scores, which the group has a part in.
        by_density = each == "encoder_knn" or each.endswith("_density")
        assert calibration[each][:6] == pytest.approx([expected[0]] * 6, rel=1e-4, abs=0.5 * by_density)


def test_knn_on_the_embeddings_of_thuee_man_gives_its_scores(data, recordings, dataset):
    system, test = system_of("thuee_man"), [each.audio for each in dataset.units[0].test]
    network = system.train(data)
    detector = system.fit(network, recordings, HELD_OUT).detector
    normal = system.embed(network, detector, [each.audio for each in recordings])["thuee_man"]
    scores = Knn().score(Knn().fit(NormalFeatures.of(normal)).model, system.embed(network, detector, test)["thuee_man"])
    np.testing.assert_array_equal(scores, system.score(network, detector, test)["thuee_man"])
