from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from saved_encoders import save_beats, save_eat

from firstshot.common.errors import InputError
from firstshot.common.nets.device import Compute
from firstshot.common.nets.encoders.loading import load_encoder
from firstshot.common.nets.encoders.sources import EAT_BASE, find_encoder

CPU = Compute.choose("cpu", "fp32")
NOISE = 0.1 * torch.randn(16000 * 12, generator=torch.Generator().manual_seed(0))


class RunsCode:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize("save", [save_beats, save_eat])
@torch.no_grad()
def test_each_band_responds_to_its_own_frequencies_and_padding_is_dropped(save):
    encoder = load_encoder(save(), layers=1)
    assert len(encoder.layers) == 1
    shapes = [encoder.frames(NOISE[:length], CPU).shape for length in (4000, 160_000, 192_000)]
    assert shapes == [(8, frames, 32) for frames in (1, 62, 2 * 37)]
    for name, weight in encoder.named_parameters():
        if "attention." in name or name.endswith("original0"):  # these mix the bands
            weight.zero_()
    whine = torch.from_numpy(np.sin(np.arange(32000) * np.pi * 7000 / 8000)).float()
    change = (encoder.frames(NOISE[:32000] + whine, CPU) - encoder.frames(NOISE[:32000], CPU)).norm(dim=2)
    assert change[-1].min() > 10 * change[:-2].max()


@pytest.mark.parametrize(
    ("save", "changes"),
    [(save_eat, {})] + [(save_beats, {name: 0.5}) for name in ("dropout", "attention_dropout", "encoder_layerdrop")],
)
def test_it_is_regularised_in_training_alone(save, changes):
    def outcomes():
        return len({encoder(NOISE[:32000].view(8, -1), CPU).detach().numpy().tobytes() for _ in range(6)})

    torch.manual_seed(0)
    encoder = load_encoder(save(**changes))
    assert outcomes() == 1
    encoder.train()
    assert outcomes() > 1


def test_eat_comes_from_the_hub_without_its_code(hub):
    hub.models["lab/eat"] = Path(save_eat()).absolute()
    assert find_encoder("lab/eat", ["eat"]).revisions == {"lab/eat": hub.revision}
    torch.testing.assert_close(load_encoder("lab/eat").state_dict(), load_encoder("eat").state_dict())


def test_a_faulty_beats_file_says_where_to_get_it_and_runs_no_code():
    def refused(fault):
        with pytest.raises(InputError, match=f"{fault}.*github.com/microsoft/unilm"):
            load_encoder("BEATs.pt", ["beats"])

    refused("no such file")
    path = Path(save_beats())
    whole = torch.load(path)
    path.write_bytes(path.read_bytes()[:-999])
    refused("cut off")
    path.write_text("<html>Sign in</html>")
    refused("plain weights")
    torch.save(whole | {"cfg": RunsCode()}, path)
    refused("plain weights")
    assert not Path("ran").exists()
    torch.save(whole["model"], path)
    refused("not a BEATs model")
    save_beats(quant_n=1024)
    refused("not a BEATs model")
    save_beats(encoder_layers=3)
    refused("lacks 19 weights")
    save_beats(encoder_ffn_embed_dim=8)
    refused("another network.*shape")
    save_beats(layer_norm_first=True)
    refused("another network.*layer_norm_first")
    save_beats(encoder_attention_heads=3)
    refused("another network")


def test_a_faulty_eat_says_where_to_get_it():
    def refused(fault, model="eat"):
        with pytest.raises(InputError, match=f"{fault}.*{EAT_BASE}"):
            load_encoder(model, ["eat"])

    refused("cannot be reached")
    refused("names a file", "EAT-base_epoch10_pt.pt")
    save_eat(model_type="bert")
    refused("of the kind 'bert'")
    save_eat(stride=10)
    refused("another network.*stride")
    path = Path(save_eat(), "model.safetensors")
    safetensors.torch.save_file({"model.extra_tokens": torch.zeros(1, 1, 32)}, path)
    refused("lacks 29 weights")
    path.write_bytes(path.read_bytes()[:-9])
    refused("cut off")
    path.unlink()
    refused("lacks model.safetensors")
