"""Save the pretrained architectures at full size with random weights, and a config file that names them.

They take the time and memory of the real ones, and their scores mean nothing.
"""

import argparse
import json
from pathlib import Path

import safetensors.torch
import torch
import transformers
import yaml
from diffusers import AudioLDMPipeline

from firstshot.common.nets.encoders.beats import Beats, BeatsConfig
from firstshot.common.nets.encoders.eat import Eat, EatConfig
from firstshot.common.nets.encoders.sources import AST
from firstshot.systems.gisp_panns.settings import FULL_WIDTH
from firstshot.systems.gisp_panns.system import Extractor
from firstshot.systems.gisp_twfr_gmm.audioldm import untrained_audioldm

# From `default_audioldm_config` in the authors' code.
AUDIOLDM_S = {
    "text": {},
    "vae": {"block_out_channels": (128, 256, 512), "latent_channels": 8, "layers_per_block": 2},
    "unet": {"block_out_channels": (128, 256, 384, 640), "layers_per_block": 2},
    "vocoder": {
        "upsample_initial_channel": 1024,
        "upsample_rates": (5, 4, 2, 2, 2),
        "upsample_kernel_sizes": (16, 16, 8, 4, 4),
    },
}
BEATS_BASE = BeatsConfig(
    embed_dim=512,
    encoder_embed_dim=768,
    encoder_ffn_embed_dim=3072,
    encoder_layers=12,
    encoder_attention_heads=12,
    deep_norm=True,
)
LARGE = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 16}
LARGE |= {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}


def save_encoder(folder, kind, size, preprocessor):
    transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **size)).save_pretrained(folder)
    preprocessor.save_pretrained(folder)


def save_eat(folder):
    """Under our own names, which the loader leaves as they are. So is BEATs."""
    folder.mkdir()
    safetensors.torch.save_file(Eat(EatConfig()).state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"model_type": "eat"}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--preset", default="paper", help="fast has base-size speech encoders")
    parser.add_argument("--encoders", default="wav2vec2,wavlm")
    args = parser.parse_args()
    models = {"gisp_twfr_gmm": "audioldm", "gisp_panns": "cnn14.pth", "encoder_knn": "ast"}
    models |= dict.fromkeys(["beats_lora", "beats_bands", "beats_lora_bands"], "BEATs.pt") | {"eat_lora": "eat"}
    models |= {f"thuee_{kind}": f"{kind}-{args.preset}" for kind in filter(None, args.encoders.split(","))}
    args.folder.mkdir(parents=True, exist_ok=True)
    for system, name in models.items():
        path = args.folder / name
        if path.exists():
            continue
        if system == "gisp_twfr_gmm":
            AudioLDMPipeline(**vars(untrained_audioldm(AUDIOLDM_S))).save_pretrained(path)
        elif system == "gisp_panns":
            torch.save({"model": Extractor(FULL_WIDTH).cnn14.state_dict()}, path)
        elif system == "beats_lora":
            torch.save({"cfg": BEATS_BASE.model_dump(), "model": Beats(BEATS_BASE).state_dict()}, path)
        elif system == "eat_lora":
            save_eat(path)
        elif system == "encoder_knn":
            save_encoder(path, AST, {}, transformers.ASTFeatureExtractor())
        else:
            size = LARGE if args.preset == "paper" else {}
            save_encoder(path, system.removeprefix("thuee_"), size, transformers.Wav2Vec2FeatureExtractor())
    config = {system: {"model": str((args.folder / name).absolute())} for system, name in models.items()}
    (args.folder / f"{args.preset}.yaml").write_text(yaml.safe_dump(config))


if __name__ == "__main__":
    main()
