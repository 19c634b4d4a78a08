"""What varies a batch of segments before a classifier gets it: SpecAugment, and then mixup."""

import math
from typing import NamedTuple, Self

import numpy as np
import torch

FRAME_SECONDS = 0.032
# As PANNs train (Kong et al., arXiv 1912.10211): twice up to 8 of 64 mel bands, and twice up to 64 of 1,000 frames.
MASKS, BAND_SHARE, TIME_SHARE = 2, 8 / 64, 64 / 1000
MEL_KNEE_HZ = 700


class Mixup(NamedTuple):
    """Each segment of a batch, and its label, is blended with a partner's (Zhang et al., arXiv 1710.09412)."""

    partners: torch.Tensor
    own_shares: torch.Tensor  # 1 for a segment that stays as it is

    @classmethod
    def draw(cls, size: int, chance: float, rng: np.random.Generator, device: torch.device) -> Self:
        shares = np.where(rng.random(size) < chance, rng.random(size), 1).astype(np.float32)
        return cls(torch.from_numpy(rng.permutation(size)).to(device), torch.from_numpy(shares).to(device))


def spec_augment(segments: torch.Tensor, rate: int) -> torch.Tensor:
    """Stripes of each segment's spectrogram get its mean level in dB (Park et al., arXiv 1904.08779).

    The result is samples again, so it serves every network, whatever its own front end.
    """
    size = 4 * min(round(FRAME_SECONDS * rate / 4), segments.shape[1] // 4)
    window = torch.hann_window(size, device=segments.device)
    spectra = torch.stft(segments, size, window=window, return_complex=True)
    hertz = torch.linspace(0, rate / 2, spectra.shape[1], device=segments.device)
    times = torch.linspace(0, 1, spectra.shape[2], device=segments.device)
    mels = torch.log1p(hertz / MEL_KNEE_HZ) / math.log1p(rate / 2 / MEL_KNEE_HZ)
    masked = _stripes(len(segments), mels, BAND_SHARE)[:, :, None] | _stripes(len(segments), times, TIME_SHARE)[:, None]
    magnitudes = spectra.abs().clamp_min(1e-12)
    level = magnitudes.log().mean(dim=(1, 2), keepdim=True).exp()
    spectra *= torch.where(masked, level / magnitudes, 1)
    return torch.istft(spectra, size, window=window, length=segments.shape[1])


def _stripes(segments: int, places: torch.Tensor, widest: float) -> torch.Tensor:
    """(segments, places): which of the `places`, from 0 to 1, lie in a random stripe."""
    widths, starts = torch.rand(2, segments, MASKS, 1, device=places.device)
    offsets = places - starts * (1 - widest * widths)
    return ((offsets >= 0) & (offsets < widest * widths)).any(dim=1)
