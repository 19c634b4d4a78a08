"""System 2 with proxy faults made by signal processing from held-out training clips.

Each fault takes samples, their rate, a severity from 0 to 1 and random numbers, and keeps the length. Their sizes are
judgements, meant to reach from hardly audible to plain.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import scipy.fft
import soxr

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.parallel import extract, one_blas_thread
from firstshot.common.state import State
from firstshot.common.system import Fit
from firstshot.systems.gisp_twfr_gmm.settings import PerturbSettings
from firstshot.systems.gisp_twfr_gmm.system import GaussianSystem, Proxies

Rng = np.random.Generator


def tone(samples: np.ndarray, rate: int, severity: float, rng: Rng) -> np.ndarray:
    """A whine, from 30 dB below the clip's level to 10 dB below it."""
    phase = np.arange(len(samples)) * (2 * np.pi * _frequency(rate, rng) / rate)
    return samples + np.sqrt(2) * samples.std() * _gain(-30 + 20 * severity) * np.sin(phase)


def clicks(samples: np.ndarray, rate: int, severity: float, rng: Rng) -> np.ndarray:
    """Knocks that ring for a few milliseconds, about once a second, with peaks of up to twice the clip's."""
    time = np.arange(rate // 50) / rate
    knock = np.exp(-time / 0.003) * np.sin(2 * np.pi * _frequency(rate, rng) * time)
    faulty = samples.copy()
    for start in rng.integers(len(samples) - len(knock), size=max(len(samples) // rate, 1)):
        faulty[start : start + len(knock)] += abs(samples).max() * _gain(-14 + 20 * severity) * knock
    return faulty


def dropouts(samples: np.ndarray, rate: int, severity: float, rng: Rng) -> np.ndarray:
    """The machine misses its strokes: its loudest moments sink towards the usual level."""
    size = rate // 50
    starts = np.arange(0, len(samples), size)
    levels = np.sqrt(np.add.reduceat(np.square(samples), starts) / size) + 1e-12
    gains = np.minimum(np.median(levels) / levels, 1) ** severity
    return samples * np.interp(np.arange(len(samples)), starts + size / 2, gains)


def band_change(samples: np.ndarray, rate: int, severity: float, rng: Rng) -> np.ndarray:
    """A resonance about half an octave wide grows or fades by up to 9 dB."""
    size = scipy.fft.next_fast_len(len(samples), real=True)
    octaves = np.log2((scipy.fft.rfftfreq(size, 1 / rate) + 1) / _frequency(rate, rng))
    decibels = rng.choice([-9, 9]) * severity * np.exp(-np.square(octaves / 0.3))
    return scipy.fft.irfft(scipy.fft.rfft(samples, size) * _gain(decibels), size)[: len(samples)]


def speed_change(samples: np.ndarray, rate: int, severity: float, rng: Rng) -> np.ndarray:
    """The machine runs up to 8% too fast or too slow."""
    return np.resize(soxr.resample(samples, rate * (1 + rng.choice([-0.08, 0.08]) * severity), rate), len(samples))


FAULTS = (tone, clicks, dropouts, band_change, speed_change)


def _frequency(rate: int, rng: Rng) -> float:
    return float(np.exp(rng.uniform(np.log(200), np.log(0.45 * rate))))


def _gain(decibels: float | np.ndarray) -> float | np.ndarray:
    return 10 ** (decibels / 20)


class PerturbSystem(GaussianSystem[PerturbSettings]):
    def fit(self, network: State, clips: Sequence[Clip], held_out: np.ndarray) -> Fit:
        audio = [each.audio for each in compress(clips, held_out)]
        rate, count, seed = self.settings.sample_rate, self.settings.proxies_per_kind, self.context.seed
        order = np.random.default_rng(seed).permutation(len(audio)).tolist()

        def faulty(number: int) -> np.ndarray:
            samples, rng = audio[order[number % len(audio)]].read(rate), np.random.default_rng([seed, number])
            # Severities are evenly spread, so that some of each kind are hard to find at any r.
            versions = (fault(samples, rate, (number + 0.5) / count, rng) for fault in FAULTS)
            return np.stack([self.feature.of_waveform(each.astype(np.float32)) for each in versions])

        with one_blas_thread():
            normal = np.stack(list(extract(self.feature, audio, self.context.threads)))
            faults = np.concatenate(list(extract(faulty, range(count), self.context.threads, clips_per_batch=1)))
        return self.fit_with(clips, Proxies(normal, faults, held_out), self.settings.standard_errors)
