"""AudioLDM: its six parts, the fine-tuning of its UNet, and sampling from it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from diffusers import AutoencoderKL, DDIMScheduler, UNet2DConditionModel
from tokenizers.pre_tokenizers import ByteLevel
from torch import nn
from transformers import (
    ClapTextConfig,
    ClapTextModelWithProjection,
    RobertaTokenizer,
    SpeechT5HifiGan,
    SpeechT5HifiGanConfig,
)

from firstshot.common.audio.reading import Audio
from firstshot.common.nets.device import Compute
from firstshot.common.nets.hardware import import_torchaudio
from firstshot.common.nets.network_system import embed_clips, weights_key
from firstshot.common.nets.training import add_adapters, train
from firstshot.common.nets.training_settings import Schedule
from firstshot.common.nets.weights import load_pretrained, loading, quietly
from firstshot.common.storage.cache import digest
from firstshot.common.storage.code_identity import code_digest
from firstshot.common.system import Context
from firstshot.systems.gisp_twfr_gmm.settings import GeneratorSettings, find_audioldm

# The front end of the authors' `audioldm/audio/` and `default_audioldm_config`, which diffusers does not ship.
FFT_SIZE, PEAK, FLOOR = 1024, 0.5, 1e-5
UNCAPTIONED_SHARE = 0.1  # guidance needs the prediction without text too; a tenth is the usual share
# The caption reaches the UNet only through the last two, so attention alone could not learn a new word.
LORA_TARGETS = ["to_q", "to_k", "to_v", "to_out.0", "time_emb_proj", "class_embedding"]

# The sizes of the `tiny` preset's parts.
TINY: dict[str, dict[str, Any]] = {
    "text": {
        "vocab_size": 261,
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "projection_dim": 16,
    },
    "vae": {"block_out_channels": (4, 4, 8), "latent_channels": 4, "norm_num_groups": 2},
    "unet": {"block_out_channels": (8, 16), "layers_per_block": 1, "norm_num_groups": 4, "attention_head_dim": 2},
    "vocoder": {
        "upsample_initial_channel": 32,
        "upsample_rates": (10, 4, 4),
        "upsample_kernel_sizes": (20, 8, 8),
        "resblock_kernel_sizes": (3,),
        "resblock_dilation_sizes": ((1,),),
        "initializer_range": 0.1,
    },
}


@dataclass
class AudioLdm:
    tokenizer: Any
    text_encoder: Any
    vae: Any
    unet: Any
    scheduler: Any
    vocoder: Any

    @classmethod
    def load(cls, model: str) -> Self:
        folder = find_audioldm(model).fetch()
        with loading(model), quietly():
            return cls(
                RobertaTokenizer.from_pretrained(folder / "tokenizer"),
                _part(ClapTextModelWithProjection, folder / "text_encoder", r".*_ids"),
                _part(AutoencoderKL, folder / "vae"),
                _part(UNet2DConditionModel, folder / "unet"),
                DDIMScheduler.from_pretrained(folder / "scheduler"),
                _part(SpeechT5HifiGan, folder / "vocoder"),
            )

    @property
    def rate(self) -> int:
        return self.vocoder.config.sampling_rate

    @property
    def hop(self) -> int:
        return math.prod(self.vocoder.config.upsample_rates)

    def latent_shape(self, seconds: float) -> tuple[int, int, int]:
        """Channels, time and frequency."""
        frames = math.ceil(round(seconds * self.rate / self.hop) / self._shrinking)
        return self.unet.config.in_channels, frames, self.vocoder.config.model_in_dim // self._shrinking

    def log_mel(self, samples: np.ndarray, seconds: float) -> torch.Tensor:
        """(frames, bands): the natural log of mel magnitudes, of the clip cut or padded and brought to one peak."""
        frames = self.latent_shape(seconds)[1] * self._shrinking
        centred = (samples - samples.mean())[: frames * self.hop]
        gain = PEAK / (abs(centred).max() + 1e-12)
        waveform = np.pad(gain * centred, (0, frames * self.hop - len(centred)))
        return self._mel(torch.from_numpy(waveform)).clamp_min(FLOOR).log().T[:frames]

    @torch.no_grad()
    def encode_text(self, captions: Sequence[str]) -> torch.Tensor:
        """(captions, size), of unit length. Each different caption is encoded once."""
        embeddings = {
            text: self.text_encoder(**self.tokenizer(text, truncation=True, return_tensors="pt")).text_embeds[0]
            for text in set(captions)
        }
        return torch.nn.functional.normalize(torch.stack([embeddings[text] for text in captions]), dim=1)

    def predict(self, latents: torch.Tensor, steps: torch.Tensor, text: torch.Tensor, compute: Compute) -> torch.Tensor:
        """The noise in `latents`. The text enters as a class embedding, and not through cross-attention."""
        with compute.autocast():
            return self.unet(latents, steps, encoder_hidden_states=None, class_labels=text).sample.float()

    def decode(self, latent: torch.Tensor) -> torch.Tensor:
        """One latent to its samples. In fp32: bf16's rounding would be audible noise."""
        log_mel = self.vae.decode(latent[None] / self.vae.config.scaling_factor).sample[0]
        return self.vocoder(log_mel)[0]

    def tuned_weights(self, lora_rank: int) -> dict[str, nn.Parameter]:
        """The UNet's weights, or those of the low-rank adapters that this adds to it."""
        if lora_rank:
            add_adapters(self.unet, LORA_TARGETS, lora_rank, alpha=lora_rank)
        return {name: weight for name, weight in self.unet.named_parameters() if weight.requires_grad}

    def fine_tune(
        self,
        weights: Sequence[nn.Parameter],
        audio: Sequence[Audio],
        captions: Sequence[str],
        chances: np.ndarray,
        settings: GeneratorSettings,
        context: Context,
    ) -> dict[str, Any]:
        """On clips with their captions, each drawn with its chance."""
        compute = Compute.choose(context.device, settings.precision)
        latents = self._latents(audio, settings.seconds, compute, context.part(0, 0.1))
        text, no_text = self.encode_text(captions), self.encode_text([""])

        def on_device(values: np.ndarray | torch.Tensor) -> torch.Tensor:
            return torch.as_tensor(values, device=compute.device)

        def loss_of(batch_number: int) -> torch.Tensor:
            rng = np.random.default_rng([context.seed, batch_number])
            rows = rng.choice(len(audio), settings.batch_size, p=chances)
            clean = on_device(np.stack([latents[row] for row in rows]))
            noise = on_device(rng.standard_normal(clean.shape, np.float32))
            steps = on_device(rng.integers(self.scheduler.config.num_train_timesteps, size=len(rows)))
            is_uncaptioned = torch.from_numpy(rng.random((len(rows), 1)) < UNCAPTIONED_SHARE)
            conditions = on_device(torch.where(is_uncaptioned, no_text, text[rows]))
            predicted = self.predict(self.scheduler.add_noise(clean, noise, steps), steps, conditions, compute)
            return nn.functional.mse_loss(predicted, noise)

        self.unet.to(compute.device)
        optimizer = torch.optim.AdamW(weights, settings.learning_rate, fused=True)
        schedule = Schedule(settings.steps, warm_up_steps=settings.steps // 10, max_gradient_norm=1.0)
        # Checkpoints hold only what is tuned.
        return compute.notes | train(nn.ParameterList(weights), optimizer, loss_of, schedule, context.part(0.1, 1))

    def _latents(self, audio: Sequence[Audio], seconds: float, compute: Compute, context: Context) -> list[np.ndarray]:
        """The means of the VAE's posteriors, at the scale that the UNet works in."""

        def encode(clip: Audio) -> torch.Tensor:
            log_mel = self.log_mel(clip.read(self.rate), seconds)[None, None].to(compute.device)
            with compute.autocast():
                posterior = self.vae.encode(log_mel).latent_dist
            return posterior.mode()[0].float() * self.vae.config.scaling_factor

        # The VAE is never tuned, so both folds and all seeds share its latents.
        key = weights_key(self.vae, digest(code_digest(__name__), seconds))
        self.vae.to(compute.device)
        latents = embed_clips(encode, audio, compute, context, key)
        self.vae.cpu()
        return latents

    @torch.no_grad()
    def sample(
        self, captions: Sequence[str], seeds: Sequence[int], settings: GeneratorSettings, compute: Compute
    ) -> list[np.ndarray]:
        """One waveform for each caption, by DDIM with classifier-free guidance."""
        for part in (self.unet, self.vae, self.vocoder):
            part.to(compute.device)
        text = self.encode_text([""] * len(captions) + list(captions)).to(compute.device)
        shape = self.latent_shape(settings.seconds)
        noise = [torch.randn(shape, generator=torch.Generator().manual_seed(seed)) for seed in seeds]
        latents = torch.stack(noise).to(compute.device)
        self.scheduler.set_timesteps(settings.sampling_steps)
        for step in self.scheduler.timesteps:
            plain, captioned = self.predict(latents.repeat(2, 1, 1, 1), step.to(compute.device), text, compute).chunk(2)
            latents = self.scheduler.step(plain + settings.guidance * (captioned - plain), step, latents).prev_sample
        return [self.decode(latent)[: round(settings.seconds * self.rate)].cpu().numpy() for latent in latents]

    @property
    def _shrinking(self) -> int:
        return 2 ** (len(self.vae.config.block_out_channels) - 1)

    @cached_property
    def _mel(self) -> Any:
        bands = self.vocoder.config.model_in_dim
        return import_torchaudio().transforms.MelSpectrogram(
            self.rate, FFT_SIZE, hop_length=self.hop, n_mels=bands, power=1, norm="slaney", mel_scale="slaney"
        )


def _part(architecture: Any, folder: Path, unused: str = "") -> Any:
    """From safetensors where the folder has them, and otherwise from `.bin` files of plain weights."""
    return load_pretrained(architecture, folder, unused, use_safetensors=any(folder.glob("*.safetensors")))


def untrained_audioldm(sizes: Mapping[str, Mapping[str, Any]] = TINY) -> AudioLdm:
    """With the same random weights every time, as a saved model would have: for `tiny`, or at full size for timing."""
    symbols = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet())]
    text = ClapTextConfig(**sizes["text"])
    levels = len(sizes["vae"]["block_out_channels"])
    widths = sizes["unet"]["block_out_channels"]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        vae: Any = AutoencoderKL(1, 1, ("DownEncoderBlock2D",) * levels, ("UpDecoderBlock2D",) * levels, **sizes["vae"])
        unet: Any = UNet2DConditionModel(
            in_channels=sizes["vae"]["latent_channels"],
            out_channels=sizes["vae"]["latent_channels"],
            down_block_types=("DownBlock2D", *["CrossAttnDownBlock2D"] * (len(widths) - 1)),
            up_block_types=(*["CrossAttnUpBlock2D"] * (len(widths) - 1), "UpBlock2D"),
            cross_attention_dim=widths,
            class_embed_type="simple_projection",
            projection_class_embeddings_input_dim=text.projection_dim,
            class_embeddings_concat=True,
            **sizes["unet"],
        )
        return AudioLdm(
            RobertaTokenizer({symbol: index for index, symbol in enumerate(symbols)}, [], model_max_length=512),
            ClapTextModelWithProjection(text).eval(),
            vae.eval(),
            unet.eval(),
            DDIMScheduler(
                1000, 0.0015, 0.0195, "scaled_linear", clip_sample=False, set_alpha_to_one=False, steps_offset=1
            ),
            SpeechT5HifiGan(SpeechT5HifiGanConfig(model_in_dim=64, normalize_before=False, **sizes["vocoder"])).eval(),
        )
