import json
import logging
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import utils as hub_utils
from safetensors.torch import load_file, save_file
from saved_encoders import SPEECH, save_encoder
from transformers import AutoConfig, AutoModel
from transformers.utils import logging as transformers_logging

from firstshot.common.errors import InputError
from firstshot.common.nets.device import Compute
from firstshot.common.nets.encoders.loading import load_encoder, rebuild_encoder
from firstshot.common.nets.encoders.sources import ARCHITECTURES, AST, SPEECH_ARCHITECTURES
from firstshot.common.nets.encoders.transformers_models import TimeMajorConvolutions

CPU = Compute.choose("cpu", "fp32")


def noise(seconds):
    return 0.1 * torch.randn(round(16000 * seconds), generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("kind", "bands", "frames"),
    [(AST, 12, (1, 99, 4 * 86)), ("whisper", 1, (13, 500, 1750)), ("wav2vec2", 1, (12, 499, 1749))],
)
@torch.no_grad()
def test_padding_is_dropped_and_long_clips_are_windowed(kind, bands, frames):
    save_encoder(kind)
    encoder = load_encoder("model", layers=1)
    shapes = [encoder.frames(noise(seconds), CPU).shape for seconds in (0.25, 10, 35)]
    assert shapes == [(bands, count, 16) for count in frames]
    assert not [name for name in encoder.weights() if ".1.attention" in name or ".1.self_attn" in name]


@torch.no_grad()
def test_an_ast_band_responds_to_its_own_frequencies_alone():
    save_encoder(AST)
    encoder = load_encoder("model")
    for name, weight in encoder.named_parameters():
        if "attention" in name:  # it would mix the bands
            weight.zero_()
    whine = torch.from_numpy(np.sin(np.arange(32000) * np.pi * 7700 / 8000)).float()
    change = (encoder.frames(noise(2) + whine, CPU) - encoder.frames(noise(2), CPU)).norm(dim=2)
    assert change[-1].min() > 10 * change[:-2].mean(dim=1).max()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@torch.no_grad()
def test_each_is_rebuilt_from_its_description_and_weights(architecture):
    encoder = load_encoder(f"untrained:{architecture}")
    rebuilt = rebuild_encoder(json.loads(json.dumps(encoder.describe())), encoder.weights())
    torch.testing.assert_close(rebuilt.frames(noise(1), CPU), encoder.frames(noise(1), CPU))


def test_weights_are_saved_under_the_hubs_names_which_every_release_reads():
    prefix = save_encoder(AST).base_model_prefix
    on_hub = {name.removeprefix(f"{prefix}.") for name in load_file("model/model.safetensors")}
    assert set(load_encoder("model").weights()) <= on_hub


def test_a_whisper_that_transformers_5_0_described_keeps_all_its_layers():
    save_encoder("whisper")
    encoder = load_encoder("model")
    description = encoder.describe()
    description["config"]["num_hidden_layers"] = 1
    assert len(rebuild_encoder(description, encoder.weights()).model.layers) == 2


def test_a_description_cannot_name_code_to_fetch():
    encoder = load_encoder("untrained:wav2vec2")
    description = encoder.describe()
    for name in ("attn_implementation", "_attn_implementation_internal"):
        description["config"][name] = "someone/kernel"
    assert rebuild_encoder(description, encoder.weights()).model.config._attn_implementation == "sdpa"


@pytest.mark.parametrize("normalise", [True, False])
def test_the_models_own_preprocessing_applies(normalise):
    save_encoder("hubert", do_normalize=normalise, sampling_rate=8000)
    encoder, given = load_encoder("model"), []
    encoder.model.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0]))
    encoder(noise(0.5).view(2, -1), CPU)
    assert encoder.rate == 8000
    assert given[0].std(dim=1).tolist() == pytest.approx([1 if normalise else 0.1] * 2, rel=0.05)


@pytest.mark.parametrize("architecture", SPEECH_ARCHITECTURES)
@pytest.mark.parametrize("large", [False, True])
def test_our_convolutions_give_transformers_values_and_gradients(architecture, large):
    size = SPEECH | ({"feat_extract_norm": "layer", "conv_bias": True} if large else {})
    original = AutoModel.from_config(AutoConfig.for_model(architecture, **size)).feature_extractor.eval()
    waveforms, first = torch.randn(3, 4001), original.conv_layers[0].conv.weight
    outputs = [module(waveforms) for module in (original, TimeMajorConvolutions(original))]
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().mean(), first) for each in outputs))


def test_older_weight_files_load_without_running_code():
    weights = save_encoder("hubert").state_dict()
    expected = load_encoder("model").state_dict()
    Path("model/model.safetensors").unlink()
    torch.save(weights, "model/pytorch_model.bin")
    torch.testing.assert_close(load_encoder("model").state_dict(), expected)
    torch.save({**weights, "not a tensor": Path("anything")}, "model/pytorch_model.bin")
    with pytest.raises(InputError, match="cannot be loaded as plain weights"):
        load_encoder("model")


def test_a_faulty_model_is_an_error_and_never_random_weights():
    def refused(message):
        with pytest.raises(InputError, match=message):
            load_encoder("model")

    save_encoder("hubert")
    path = Path("model/model.safetensors")
    save_file({name: each for name, each in load_file(path).items() if "0.attention.q_proj.bias" not in name}, path)
    refused("lacks 1 weights")
    path.write_bytes(path.read_bytes()[:-100])
    refused("Download it again")
    Path("model/preprocessor_config.json").unlink()
    refused("lacks preprocessor_config.json")
    for kind in ("bert", "unknown"):
        Path("model/config.json").write_text(json.dumps({"model_type": kind}))
        refused(f"of the kind '{kind}'. Give one of: .*whisper, wav2vec2")
    Path("model/config.json").write_text("<html>")
    refused("not a model's settings")


@pytest.mark.parametrize("hub_bars", [hub_utils.disable_progress_bars, hub_utils.enable_progress_bars])
def test_loading_is_quiet_and_leaves_the_libraries_settings_as_they_were(hub_bars, capfd):
    def settings():
        own_bars = transformers_logging.is_progress_bar_enabled()
        return logging.getLogger("transformers").level, own_bars, hub_utils.are_progress_bars_disabled()

    save_encoder("hubert")
    transformers_logging.enable_progress_bar()
    hub_bars()
    before, _ = settings(), capfd.readouterr()
    load_encoder("model", layers=1)
    assert (settings(), capfd.readouterr().err) == (before, "")
