"""Max-GMM: System 1 of the GISP report."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
from threadpoolctl import ThreadpoolController

from firstshot.common.audio import Audio
from firstshot.common.cache import seed_for
from firstshot.common.calibration import target_mask
from firstshot.common.dataset import Recording
from firstshot.common.features import LogMel, cached_features, extract
from firstshot.common.state import State
from firstshot.common.system import Context, Fit, Scores, System
from firstshot.systems.gisp_twfr_gmm.gaussian import Gaussian, cross_scores
from firstshot.systems.gisp_twfr_gmm.settings import GaussianSettings
from firstshot.systems.gisp_twfr_gmm.smote import blend_count, plan_blends

MIN_CLIPS_PER_BAND = 2  # with fewer, the covariance is singular or nearly so


@dataclass(frozen=True)
class MaxPooled:
    log_mel: LogMel

    def __call__(self, audio: Audio) -> np.ndarray:
        return self.of_waveform(audio.read(self.log_mel.rate))

    def of_waveform(self, samples: np.ndarray) -> np.ndarray:
        return self.log_mel(samples).max(axis=0).astype(np.float64)


class MaxGmmSystem(System[GaussianSettings]):
    def __init__(self, name: str, settings: GaussianSettings, context: Context) -> None:
        super().__init__(name, settings, context)
        # torchaudio's defaults, which the authors' code uses.
        log_mel = LogMel(settings.sample_rate, settings.fft_size, settings.hop, settings.bands, "htk", "reflect", 1e-10)
        self._feature = MaxPooled(log_mel)

    def fit(self, network: State, recordings: Sequence[Recording], held_out: np.ndarray) -> Fit:
        real = cached_features(self._feature, [each.audio for each in recordings], self.context)
        bands, regulariser = self.settings.bands, self.settings.regulariser
        shrinkage = self.settings.shrinkage if len(real) < MIN_CLIPS_PER_BAND * bands else 0.0
        # Matrices this small are faster on one thread, and their sums then have one order.
        with ThreadpoolController().limit(limits=1, user_api="blas"):
            blended, parents = self._oversample(recordings)
            features = np.vstack([real, *blended])
            gaussian = Gaussian.fit(features, shrinkage, regulariser)
            calibration = cross_scores(gaussian, features, parents, shrinkage, regulariser)
        detector = State(asdict(gaussian), {"synthetic_clips": len(parents), "shrinkage": shrinkage})
        return Fit(detector, {self.name: calibration}, bands + bands * (bands + 1) // 2)

    def score(self, network: State, detector: State, audio: Sequence[Audio]) -> Scores:
        return {self.name: Gaussian(**detector.arrays).score(cached_features(self._feature, audio, self.context))}

    def _oversample(self, recordings: Sequence[Recording]) -> tuple[list[np.ndarray], np.ndarray]:
        """The features of the synthetic target clips, and the two recordings that each is made from."""
        targets = np.flatnonzero(target_mask(recordings))
        neighbours = self.settings.smote_neighbours
        count = blend_count(len(recordings) - len(targets), len(targets), self.settings.smote_ratio, neighbours)
        if count == 0:
            return [], np.empty((0, 2), dtype=int)
        waveforms = [recordings[index].audio.read(self.settings.sample_rate) for index in targets.tolist()]
        seed = seed_for(self.context.seed, recordings[0].machine, recordings[0].clip.section)
        blends = plan_blends(waveforms, count, neighbours, seed)
        features = extract(
            lambda blend: self._feature.of_waveform(blend.waveform(waveforms)), blends, self.context.threads
        )
        return list(features), targets[[[blend.first, blend.second] for blend in blends]]
