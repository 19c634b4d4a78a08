"""A near and a far microphone: subtract the far one where it hears the noise, and leave it where it hears the machine.

The far microphone hears the machine too, so a plain subtraction cancels it wherever it is louder than the noise. Those
are the very bands in which a fault is heard best. Levels tell them apart: noise from across the room is about as loud
at both microphones, and the machine is much louder at the near one. This takes microphones of about equal gain.
"""

from functools import partial

import numpy as np

from firstshot.common.audio.front_ends import FrontEnd, far_of, subtract_far
from firstshot.common.audio.reading import Audio
from firstshot.common.audio.spectrogram import FINE

# Both were chosen in the simulated rooms of docs/results.md.
HOP_SECONDS = 0.128  # a frame must hold a room's echoes for a filter to cancel them
MACHINE_RATIO = 8  # of near to far power, at which half is subtracted: 9 dB
MIN_FRAMES = 32  # a filter that is fitted to n frames also takes 1/n of the machine's power, by chance


def noise_share(near_power: np.ndarray, far_power: np.ndarray, bins: int) -> np.ndarray:
    """How much to subtract in each bin. Powers are summed over `bins`, since echoes make single ones differ widely.

    >>> noise_share(np.array([1.0, 8, 64]), np.ones(3), bins=1).round(2)
    array([0.98, 0.5 , 0.02])
    """
    near, far = (np.convolve(power, np.ones(bins), "same") for power in (near_power, MACHINE_RATIO * far_power))
    return far**2 / np.maximum(far**2 + near**2, np.finfo(float).tiny)


def _without_noise(audio: Audio) -> np.ndarray:
    far, samples = far_of(audio).channel, audio.read_channels(audio.native_rate)
    hop_seconds = min(HOP_SECONDS, audio.seconds / MIN_FRAMES)
    share = partial(noise_share, bins=2 * round(FINE.band_hz * hop_seconds) + 1)
    return subtract_far(samples[audio.channel], samples[far], audio.native_rate, hop_seconds, share)


WITHOUT_NOISE = FrontEnd("without_noise", _without_noise)
