"""ASDKit's three recipes, built by its own code and configs with random weights, and ours with the same weights.

It needs a checkout of TakuyaFujimura/dcase-asd-toolkit at ed27d82, and lightning, hydra-core, timm, torchvision and
pandas. That checkout includes the code of BEATs' and EAT's makers. EAT's needs only base classes from fairseq, which
does not install on Python 3.11, so empty ones stand in.
"""

import dataclasses
import json
import sys
import tempfile
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from unittest.mock import MagicMock, patch

import safetensors.torch
import torch
from torch import nn

from firstshot.common.audio.clip import Clip
from firstshot.common.nets.objectives import Classes, angular_objective
from firstshot.common.storage.cache import NoCache
from firstshot.common.system import Context
from firstshot.systems.discriminative.multires import MultiResolutionNetwork
from firstshot.systems.registry import SYSTEMS

RATE = 16_000
RECIPES = {"multires": "multispec", "beats_lora": "beats", "eat_lora": "eat"}
BEATS_BASE = {
    "input_patch_size": 16,
    "embed_dim": 512,
    "encoder_layers": 12,
    "encoder_embed_dim": 768,
    "encoder_ffn_embed_dim": 3072,
    "encoder_attention_heads": 12,
    "deep_norm": True,
    "relative_position_embedding": True,
    "gru_rel_pos": True,
    "max_distance": 800,
}  # with its makers' default dropout of 0.1, on the attention too
EAT_BASE = {"embed_dim": 768, "depth": 12, "num_heads": 12}
# From the names in fairseq's checkpoints to those on the hub.
EAT_HUB_NAMES = {"modality_encoders.IMAGE.context_encoder.norm": "pre_norm", "modality_encoders.IMAGE.": ""}


def both(checkout, name, seconds=18.0, classes=167, size=None):
    """ASDKit's front end, and our network and objective. `size` changes the encoder's config."""
    size = size or {}
    settings = SYSTEMS[name].preset("paper")
    with tempfile.TemporaryDirectory() as temporary, redirect_stdout(None):
        folder = Path(temporary)
        frontend = their_frontend(checkout, name, seconds, classes, size, folder)
        if name == "multires":
            network = MultiResolutionNetwork(round(seconds * RATE), settings)
        else:
            settings = settings.model_copy(update={"model": str(folder / "BEATs.pt" if "beats" in name else folder)})
            network = SYSTEMS[name].system(settings, Context(0, NoCache())).with_adapters(seconds)
    numbered = Classes([Clip(None, machine=f"{number:04}") for number in range(classes)])
    objective = angular_objective(numbered, network.size, settings)
    with torch.no_grad():
        for ours, theirs in pairs(frontend, network, objective):
            ours.copy_(arranged(theirs, like=ours))
    return frontend, network, objective


def pairs(frontend, network, objective):
    """Each of our trainable weights with theirs."""
    ours = [weight for weight in network.parameters() if weight.requires_grad]
    theirs = [weight for weight in frontend.extractor.parameters() if weight.requires_grad]
    names = {id(weight): name for name, weight in frontend.extractor.named_parameters()}
    theirs.sort(key=lambda weight: _place(names[id(weight)]))
    return [*zip(ours, theirs, strict=True), (objective.centres, frontend.head_dict["main"].W)]


def arranged(theirs, like):
    """Their tensor in the layout of ours, whose images have time downwards and whose centres are rows."""
    is_transposed = theirs.dim() == 4 or (theirs.dim() == 2 and theirs.shape != like.shape)
    return theirs.mT if is_transposed else theirs.view(like.shape)


def _place(name):
    """Layer by layer, queries before values, and then all else in its own order."""
    numbers = [int(part) for part in name.split(".") if part.isdigit()]
    return (numbers[0], "v_proj" in name) if "lora_" in name else (sys.maxsize, False)


def their_config(checkout, name, seconds):
    sys.path.insert(0, str(checkout))
    import hydra
    from omegaconf import OmegaConf

    choices = [f"experiments=dis_{RECIPES[name]}_scac_trainable", "dcase=dcase2023", f"datamodule.sec={seconds}"]
    with hydra.initialize_config_dir(str(Path(checkout, "config/train").absolute()), version_base=None):
        return OmegaConf.to_object(hydra.compose("main", choices).frontend)


def their_frontend(checkout, name, seconds, classes, size, folder):
    config = their_config(checkout, name, seconds)
    from asdkit.utils.common import instantiate_tgt

    config["label_dict_path"]["main"] = folder / "labels.json"
    labels = {"num_class": classes, "path2idx_dict": {str(number): number for number in range(classes)}}
    (folder / "labels.json").write_text(json.dumps(labels))
    if name == "multires":
        return instantiate_tgt(config)
    family, encoder = RECIPES[name], random_beats(size, folder) if "beats" in name else _eat(size, folder)
    width = size.get("encoder_embed_dim" if family == "beats" else "embed_dim", 768)
    with patch(f"asdkit.models.pretrained_models.{family}.lora.restore", lambda **_: (encoder, width)):
        frontend = instantiate_tgt(config)
    _shake(weight for weight in frontend.parameters() if weight.requires_grad)
    return frontend


@torch.no_grad()
def _shake(weights):
    """Biases and adapters start at 0 and norms at 1, where a fault in them would not show."""
    for weight in weights:
        weight.add_(0.02 * torch.randn_like(weight))


def random_beats(size, folder):
    from asdkit.models.pretrained_models.beats.BEATs import BEATs, BEATsConfig

    model = BEATs(BEATsConfig(BEATS_BASE | size))
    _shake(model.parameters())
    torch.save({"cfg": vars(model.cfg), "model": model.state_dict()}, folder / "BEATs.pt")
    return model


def _eat(size, folder):
    """As `pretraining_AS2M.yaml` has it, with the drop path that ASDKit sets."""
    code, size = _eat_code(), EAT_BASE | size
    no_dropout = {"encoder_dropout": 0, "post_mlp_drop": 0, "attention_dropout": 0}
    config = code.Data2VecMultiConfig(**size, **no_dropout, end_drop_path_rate=0.1, mae_init=True)
    image = {"in_chans": 1, "prenet_depth": 0, "num_extra_tokens": 1, "init_extra_token_zero": False, "decoder": None}
    config.modalities = code.D2vModalitiesConfig(code.D2vImageConfig(embed_dim=size["embed_dim"], **image))
    model = code.Data2VecMultiModel(config, [code.Modality.IMAGE], skip_ema=True)
    _shake(model.parameters())
    weights = model.state_dict()
    for old, new in EAT_HUB_NAMES.items():
        weights = {name.replace(old, new): weight for name, weight in weights.items()}
    safetensors.torch.save_file({f"model.{name}": each for name, each in weights.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"model_type": "eat", **size}))
    return model


def _eat_code():
    fairseq = MagicMock(
        FairseqDataclass=object, BaseFairseqModel=nn.Module, register_model=lambda *_, **__: lambda c: c
    )
    for part in ("", ".dataclass", ".models", ".models.wav2vec.wav2vec2", ".modules", ".tasks", ".utils"):
        sys.modules[f"fairseq{part}"] = fairseq
    sys.modules["fairseq.data.data_utils"] = fairseq
    fairseq.FairseqTask = object
    import asdkit.models.pretrained_models.eat  # noqa: F401 - and so all libraries, before the patch

    with patch("dataclasses.dataclass", partial(dataclasses.dataclass, eq=False)):  # its defaults need a hash
        from asdkit.models.pretrained_models.eat.EAT.models import EAT_pretraining

    return EAT_pretraining
