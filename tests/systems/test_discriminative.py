from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from saved_encoders import save_beats, save_eat, seeded_weight
from small_recipes import SECONDS, small_case, trainable

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import audio_from
from firstshot.common.errors import InputError
from firstshot.common.nets.augmentation import Mixup
from firstshot.common.nets.classifier import batch_loss
from firstshot.common.nets.device import Compute
from firstshot.common.nets.encoders.sources import EAT_BASE
from firstshot.common.nets.training import merge_adapters
from firstshot.common.state import State
from firstshot.common.system import TrainingData
from firstshot.options import Options
from firstshot.runner.plan import make_plan
from firstshot.systems.registry import SYSTEMS

CPU = Compute.choose("cpu", "fp32")
MIXUP = Mixup(torch.tensor([2, 0, 1]), torch.tensor([0.25, 1.0, 0.625]))
# From ASDKit at ed27d82, with the makers' code of BEATs and EAT, for `small_case`: see `figures_of`.
REFERENCE = {
    "multires": [1.118734, 539.748, -231.1994, 7.068334, 1.801146],
    "beats_lora": [1.066204, 0.519398, 0.06584551, 54.72241, 44.89488],
    "eat_lora": [1.05117, 0.3948235, -0.1037847, 39.17005, 15.1587],
}


def figures_of(loss, gradients, embeddings):
    """The loss, then the length and a seeded projection of the gradient, and of the embeddings after that step."""
    figures = [loss.item()]
    for values in (torch.cat([each.flatten() for each in gradients]).double(), embeddings.flatten().double()):
        figures += [values.norm().item(), float(values @ seeded_weight("projection", values.shape).double())]
    return figures


@pytest.mark.parametrize("name", SECONDS)
def test_loss_gradients_and_embeddings_are_asdkits(name, context, monkeypatch):
    monkeypatch.setattr("firstshot.common.nets.encoders.eat.LAST_DROP_PATH", 0)
    network, objective, waves = small_case(name, context)
    mixup = Mixup(MIXUP.partners, MIXUP.own_shares.to(waves.dtype))
    loss = batch_loss(network.train(), objective, waves, torch.arange(3), mixup, CPU)
    gradients = torch.autograd.grad(loss, trainable(network, objective))
    with torch.no_grad():
        embeddings = network.eval()(waves, CPU)
    assert figures_of(loss, gradients, embeddings) == pytest.approx(REFERENCE[name], rel=2e-4)


@pytest.mark.parametrize("name", ["beats_lora", "eat_lora"])
@torch.no_grad()
def test_merged_adapters_embed_alike_and_leave_a_plain_encoder(name, context):
    network, _, waves = small_case(name, context)
    adapted = network.eval()(waves, CPU)
    merge_adapters(network.encoder)
    torch.testing.assert_close(network(waves, CPU), adapted, atol=1e-4, rtol=1e-4)
    assert not [each for each in network.encoder.weights() if "lora" in each]


def system_of(name, context, **changes):
    return SYSTEMS[name].system(SYSTEMS[name].preset("tiny").model_copy(update=changes), context)


@pytest.fixture
def data(dataset):
    recordings = [each for unit in dataset.units for each in unit.train]
    return TrainingData(recordings[2:], recordings[:2])


@pytest.mark.parametrize("name", SECONDS)
def test_it_learns_to_tell_a_hum_from_a_hiss(name, context):
    noises = np.random.default_rng(0).normal(size=(2, 8, 8000))
    hums, hisses = 1e-4 * noises[0] + 0.1 * np.sin(0.2 * np.arange(8000)), 0.1 * noises[1]
    recordings = [Clip(audio_from(each, 16000), machine="hum") for each in hums]
    recordings += [Clip(audio_from(each, 16000), machine="hiss") for each in hisses]
    system = system_of(name, context, max_steps=20 if name == "multires" else 50, labels="attributes")
    notes = system.train(TrainingData(recordings)).notes
    assert notes["final_loss"] < 0.7 * np.log(2)  # that of guessing


def test_after_few_steps_multires_normalises_by_its_clips_and_not_by_the_initial_variance(context, data):
    system = system_of("multires", context, max_steps=3, mixup=0)
    branch = system.module_of(system.train(data)).branches[1]
    waves = torch.tensor(np.stack([each.audio.read(16000) for each in data.fitted]))
    ratios = branch.bin_norm.running_var / branch.spectrograms(waves).var(dim=(0, 1))
    assert 0.7 < ratios.median() < 1.3


def test_only_the_adapted_layers_change_and_the_poolings_statistics_are_reset_as_in_asdkit(context, data):
    def trained(**changes):
        return system_of("beats_lora", context, model=save_beats(), max_steps=2, **changes).train(data)

    network, barely = trained(), trained(learning_rate=1e-30, pooling_statistics="learnt")
    changed = {
        name for name, array in network.group("encoder").items() if (array != barely.group("encoder")[name]).any()
    }
    assert changed == {f"layers.{layer}.attention.{kind}_proj.weight" for layer in "01" for kind in "qv"}
    assert [each.arrays["head/0.output.0.running_mean"].any() for each in (network, barely)] == [False, True]


def test_each_domain_is_a_class_of_its_own_and_smote_fills_the_rare_one(context, dataset):
    recordings = [replace(each, attributes="") for each in dataset.units[0].train]
    system = system_of("multires", context, max_steps=1, labels="attributes")
    network = system.train(TrainingData(recordings))
    assert network.notes["classes"] == 2
    detector = system.fit(network, recordings, np.arange(34) < 2).detector
    assert np.bincount(detector.group("backend")["is_target"]).tolist() == [30, 6]


@pytest.mark.parametrize(("longest", "segment"), [(0.25, 0.5), (10.02, 10), (12, 12), (60, 18)])
def test_a_segment_is_as_long_as_the_longest_clip(longest, segment):
    clips = [Clip(audio_from(np.ones(round(8000 * seconds)), 8000)) for seconds in (0.25, longest)]
    assert SYSTEMS["multires"].preset("paper").segment_seconds(clips) == segment


def test_multires_takes_the_shortest_clips(context):
    clips = [audio_from(np.random.default_rng(seed).normal(0, 0.1, 4000), 16000) for seed in range(4)]
    system = system_of("multires", context, max_steps=2)
    network = system.train(TrainingData([Clip(clip, attributes=str(row % 2)) for row, clip in enumerate(clips)]))
    lengths = np.linalg.norm(system.embed(network, State(), clips)["multires"], axis=1)
    np.testing.assert_allclose(lengths, 1, rtol=1e-5)


def test_a_run_on_a_cpu_has_multires_and_says_how_to_add_the_others(edition):
    models = [f"beats_lora.model={save_beats()}", f"eat_lora.model={Path(save_eat()).absolute()}"]
    options = Options("dev", data=edition, device="cpu", settings=models)
    left_out = make_plan(options).left_out
    assert not {"multires", "multires_density", "firstshot_ensemble1"} & left_out.keys()
    assert all("--systems" in left_out[name] for name in ("beats_lora", "eat_lora", "eat_lora_density"))
    assert not make_plan(replace(options, systems=["firstshot_ensemble3", "beats_lora"])).left_out


@pytest.mark.parametrize(
    ("save", "adapted"), [(save_beats, {"q_proj", "k_proj", "v_proj"}), (save_eat, {"qkv"})], ids=["BEATs", "EAT"]
)
def test_the_2026_recipe_tunes_queries_keys_and_values_and_keeps_only_the_encoder(save, adapted, context, data):
    frozen = system_of("beats_bands", context, model=save()).train(data).arrays
    tuned = system_of("beats_lora_bands", context, model=save(), max_steps=2).train(data).arrays
    assert tuned.keys() == frozen.keys()
    assert {name.split(".")[-2] for name in tuned if (tuned[name] != frozen[name]).any()} == adapted


def test_the_2026_recipe_encodes_a_whole_clip_at_once_and_pools_with_gamma_4(context, data):
    system, samples = (
        system_of("beats_bands", context, model=save_beats()),
        np.random.default_rng(0).normal(0, 0.1, 192_000),
    )
    network = system.train(data)
    with torch.no_grad():
        grid = system.module_of(network)(torch.tensor(samples[None]).float(), CPU).view(74, 8, 32)
    distances = (grid - grid.mean(dim=0)).norm(dim=2, keepdim=True)
    weights = (1 + distances / distances.amax(dim=0)) ** 4
    (found,) = system.embed(network, State(), [audio_from(samples, 16000)])["beats_bands"]
    np.testing.assert_allclose(found, (weights * grid).sum(dim=0) / weights.sum(dim=0), atol=1e-5)


@pytest.mark.parametrize(("name", "calibrating"), [("beats_bands", 34), ("beats_lora_bands", 4)])
def test_only_clips_that_the_encoder_has_not_learnt_from_calibrate(name, calibrating, context, data, dataset):
    system = system_of(name, context, **({"max_steps": 1} if "lora" in name else {}))
    calibration = system.fit(system.train(data), dataset.units[0].train, np.arange(34) < 4).calibration
    assert np.isfinite(calibration[name]).sum() == calibrating


@pytest.mark.parametrize(
    "name",
    [
        "multires",
        "eat_lora",
        "beats_bands",
        "beats_lora_bands",
        "ae_mse",
        "thuee_man",
        "thuee_wavlm",
        "gisp_panns",
        "gisp_twfr_gmm",
    ],
)
def test_paper_has_the_published_precision(name):
    assert [SYSTEMS[name].preset(each).precision for each in ("paper", "fast")] == ["fp32", "auto"]


def test_the_settings_choose_the_weights_and_describe_themselves():
    method = SYSTEMS["beats_lora_bands"]
    assert (method.settings().weights, method.settings(encoder="eat").weights) == ("BEATs_iter3.pt", EAT_BASE)
    with pytest.raises(InputError, match=r"BEATs_iter3\.pt.*encoder=eat"):
        method.settings().check([])
    assert method.settings().on_edition(far_microphone=True).front_end == "far_subtracted"
    assert method.settings(model=save_eat(), loss="arcface", augment="specaugment").description == {
        "embeddings": "EAT",
        "machine_learning_method": "transformer, LoRA, ArcFace, KNN",
        "data_augmentation": "mixup, SpecAugment",
    }
