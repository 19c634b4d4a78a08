"""System 2 with proxy faults made by signal processing from held-out training clips."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.parallel import extract, one_blas_thread
from firstshot.common.state import State
from firstshot.common.system import Fit
from firstshot.systems.gisp_twfr_gmm.faults import FAULTS
from firstshot.systems.gisp_twfr_gmm.search import Proxies
from firstshot.systems.gisp_twfr_gmm.settings import PerturbSettings
from firstshot.systems.gisp_twfr_gmm.system import GaussianSystem


class PerturbSystem(GaussianSystem[PerturbSettings]):
    def fit(self, network: State, recordings: Sequence[Clip], held_out: np.ndarray) -> Fit:
        audio = [each.audio for each in compress(recordings, held_out)]
        rate, count, seed = self.settings.sample_rate, self.settings.proxies_per_kind, self.seed_of(recordings)
        order = np.random.default_rng(seed).permutation(len(audio)).tolist()

        def faulty(number: int) -> np.ndarray:
            samples, rng = audio[order[number % len(audio)]].read(rate), np.random.default_rng([seed, number])
            # Severities are evenly spread, so that some of each kind are hard to hear at any r.
            versions = (fault(samples, rate, (number + 0.5) / count, rng) for fault in FAULTS)
            return np.stack([self.feature.of_waveform(each.astype(np.float32)) for each in versions])

        with one_blas_thread():
            normal = np.stack(list(extract(self.feature, audio, self.context.threads)))
            faults = np.concatenate(list(extract(faulty, range(count), self.context.threads, clips_per_batch=1)))
        return self.fit_with(recordings, Proxies(normal, faults, held_out), self.settings.standard_errors)
