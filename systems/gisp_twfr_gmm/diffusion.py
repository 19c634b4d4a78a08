"""Fine-tuning AudioLDM's UNet, and sampling from it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import Audio
from firstshot.common.nets.device import Compute
from firstshot.common.nets.embeddings import embed_clips, weights_key
from firstshot.common.nets.lora import add_adapters
from firstshot.common.nets.schedule import Schedule
from firstshot.common.nets.training import train
from firstshot.common.storage.cache import digest
from firstshot.common.storage.code_identity import code_digest
from firstshot.common.system import Context
from firstshot.systems.gisp_twfr_gmm.audioldm import AudioLdm
from firstshot.systems.gisp_twfr_gmm.captions import caption
from firstshot.systems.gisp_twfr_gmm.settings import GeneratorSettings

UNCAPTIONED_SHARE = 0.1  # guidance needs the prediction without text too
# The caption reaches the UNet only through the last two, so attention alone could not learn a new word.
LORA_TARGETS = ["to_q", "to_k", "to_v", "to_out.0", "time_emb_proj", "class_embedding"]


def tuned_weights(model: AudioLdm, lora_rank: int) -> dict[str, nn.Parameter]:
    """The UNet's weights, or those of the low-rank adapters that this adds to it."""
    if lora_rank:
        add_adapters(model.unet, LORA_TARGETS, lora_rank, alpha=lora_rank)
    return {name: weight for name, weight in model.unet.named_parameters() if weight.requires_grad}


def fine_tune(
    model: AudioLdm,
    weights: Sequence[nn.Parameter],
    pools: Sequence[Sequence[Clip]],
    settings: GeneratorSettings,
    context: Context,
) -> dict[str, Any]:
    """Each pool fills an equal share of the batches, since the anomalies are few."""
    compute = Compute.choose(context.device, settings.precision)
    recordings = [each for pool in pools for each in pool]
    chances = np.concatenate([np.full(len(pool), 1 / len(pool) / len(pools)) for pool in pools])
    latents = _latents(model, [each.audio for each in recordings], settings.seconds, compute, context.part(0, 0.1))
    text = model.encode_text([caption(each, bool(each.anomalous)) for each in recordings])
    no_text = model.encode_text([""])

    def on_device(values: np.ndarray | torch.Tensor) -> torch.Tensor:
        return torch.as_tensor(values, device=compute.device)

    def loss_of(batch_number: int) -> torch.Tensor:
        rng = np.random.default_rng([context.seed, batch_number])
        rows = rng.choice(len(recordings), settings.batch_size, p=chances)
        clean = on_device(np.stack([latents[row] for row in rows]))
        noise = on_device(rng.standard_normal(clean.shape, np.float32))
        steps = on_device(rng.integers(model.scheduler.config.num_train_timesteps, size=len(rows)))
        is_uncaptioned = torch.from_numpy(rng.random((len(rows), 1)) < UNCAPTIONED_SHARE)
        captions = on_device(torch.where(is_uncaptioned, no_text, text[rows]))
        predicted = model.predict(model.scheduler.add_noise(clean, noise, steps), steps, captions, compute)
        return nn.functional.mse_loss(predicted, noise)

    model.unet.to(compute.device)
    optimizer = torch.optim.AdamW(weights, settings.learning_rate, fused=True)
    schedule = Schedule(settings.steps, warm_up_steps=settings.steps // 10, max_gradient_norm=1.0)
    # Checkpoints hold only what is tuned.
    return compute.notes | train(nn.ParameterList(weights), optimizer, loss_of, schedule, context.part(0.1, 1))


def _latents(
    model: AudioLdm, audio: Sequence[Audio], seconds: float, compute: Compute, context: Context
) -> list[np.ndarray]:
    def encode(clip: Audio) -> torch.Tensor:
        return model.encode_audio(clip.read(model.rate), seconds, compute)

    # The VAE is never tuned, so both folds and all seeds share its latents.
    key = weights_key(model.vae, digest(code_digest(AudioLdm.__module__), seconds))
    model.vae.to(compute.device)
    latents = embed_clips(encode, audio, compute, context, key)
    model.vae.cpu()
    return latents


@torch.no_grad()
def sample(
    model: AudioLdm, captions: Sequence[str], seeds: Sequence[int], settings: GeneratorSettings, compute: Compute
) -> list[np.ndarray]:
    """One waveform for each caption, by DDIM with classifier-free guidance."""
    for part in (model.unet, model.vae, model.vocoder):
        part.to(compute.device)
    text = model.encode_text([""] * len(captions) + list(captions)).to(compute.device)
    shape = model.latent_shape(settings.seconds)
    noise = [torch.randn(shape, generator=torch.Generator().manual_seed(seed)) for seed in seeds]
    latents = torch.stack(noise).to(compute.device)
    model.scheduler.set_timesteps(settings.sampling_steps)
    for step in model.scheduler.timesteps:
        plain, captioned = model.predict(latents.repeat(2, 1, 1, 1), step.to(compute.device), text, compute).chunk(2)
        latents = model.scheduler.step(plain + settings.guidance * (captioned - plain), step, latents).prev_sample
    return [model.decode(latent)[: round(settings.seconds * model.rate)].cpu().numpy() for latent in latents]
