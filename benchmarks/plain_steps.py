"""Each network's training step in a plain fp32 PyTorch loop: stock layers, and audio read for each batch."""

import numpy as np
import torch
import torchaudio
from torch import nn
from transformers import AutoConfig, AutoModel

from firstshot.common.nets.device import Compute
from firstshot.common.nets.encoders.sources import SPEECH_ARCHITECTURES, find_encoder
from firstshot.systems.baseline_ae.system import Vectors, autoencoder
from firstshot.systems.gisp_panns import system as panns
from firstshot.systems.thuee_scratch.man import MobileFaceNet
from firstshot.systems.thuee_scratch.nfcdee import FlowEnsemble

RATE = 16_000


def crops(audio, count, length, device):
    pieces = []
    for row in np.random.randint(len(audio), size=count):
        clip = audio[row].read(RATE)
        start = np.random.randint(max(len(clip) - length, 0) + 1)
        pieces.append(np.resize(clip[start:], length))
    return torch.tensor(np.stack(pieces)).to(device)


def stock_encoder(settings):
    """transformers' own layers, cut and without masking as ours are."""
    folder = find_encoder(settings.model, SPEECH_ARCHITECTURES).files.fetch()
    config = AutoConfig.from_pretrained(folder, apply_spec_augment=False, layerdrop=0.0)
    config.num_hidden_layers = settings.layers or config.num_hidden_layers
    return AutoModel.from_pretrained(folder, config=config)


def ae(settings, audio, device):
    network, vectors = autoencoder(settings), Vectors(audio, settings, 1, device)[:]

    def loss():
        batch = vectors[torch.randint(len(vectors), (settings.batch_size,))]
        return nn.functional.mse_loss(network(batch), batch)

    return network, loss


def thuee_man(settings, audio, device):
    network = MobileFaceNet(settings)
    for block in network.body.modules():
        if isinstance(block, nn.Sequential) and isinstance(block[-1], nn.PReLU):
            block[-1] = nn.PReLU(block[-1].num_parameters)
    network.body.register_forward_pre_hook(lambda _, given: given[0].flatten(1).view(given[0].shape))  # channels first
    compute = Compute(device, bf16=False)

    def loss():
        return network(crops(audio, settings.batch_size, settings.segment_length, device), compute).logsumexp(1).mean()

    return network, loss


def thuee_nfcdee(settings, audio, device):
    network = FlowEnsemble(settings)
    mel = torchaudio.transforms.MelSpectrogram(
        RATE, settings.fft_size, hop_length=settings.hop, n_mels=settings.bands
    ).to(device)

    def statistics():
        levels = (
            10 * mel(crops(audio, settings.batch_size, settings.frames * settings.hop, device)).clamp_min(1e-10).log10()
        )
        return torch.stack([levels.mean(dim=2), levels.std(dim=2)], dim=1)

    network.pooling.measure(statistics().cpu())
    return network, lambda: network(statistics()).mean()


def gisp_panns(settings, audio, device):
    network = panns.import_models("plain_panns").Cnn14(
        panns.RATE, panns.FFT_SIZE, panns.HOP, panns.BANDS, panns.LOWEST_HZ, panns.HIGHEST_HZ, 527
    )
    resample = torchaudio.transforms.Resample(RATE, panns.RATE).to(device)

    def loss():
        segments = resample(crops(audio, settings.batch_size, round(settings.segment_seconds * RATE), device))
        return network(segments)["embedding"].logsumexp(1).mean()

    return network, loss


def encoder(settings, audio, device):
    network = stock_encoder(settings)
    if settings.freeze_convolutions:
        network.feature_extractor._freeze_parameters()

    def loss():
        segments = crops(audio, settings.batch_size, round(settings.segment_seconds * RATE), device)
        return network(segments).last_hidden_state.mean(1).logsumexp(1).mean()

    return network, loss


PLAIN = {each.__name__: each for each in (ae, thuee_man, thuee_nfcdee, gisp_panns)}
PLAIN |= {f"thuee_{kind}": encoder for kind in ("wav2vec2", "hubert", "unispeech", "wavlm")}


def plain_step(name, settings, audio, device):
    network, loss = PLAIN[name](settings, audio, device)
    optimizer = torch.optim.Adam(network.to(device).train().parameters(), 1e-5)

    def step():
        optimizer.zero_grad()
        for _ in range(getattr(settings, "accumulation", 1)):
            loss().backward()
        optimizer.step()

    return step
