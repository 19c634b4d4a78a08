"""TWFR-GMM: SMOTE, rank pooling and one Gaussian. With r = 0 as the only candidate, it is Max-GMM."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from firstshot.common.audio.clip import Clip, groups_of, target_mask
from firstshot.common.audio.parallel import extract, one_blas_thread
from firstshot.common.audio.reading import Audio
from firstshot.common.audio.spectral import LogMel
from firstshot.common.backends.gaussian import Gaussian, fit_gaussian
from firstshot.common.backends.smote import blend_count, plan_blends
from firstshot.common.backends.whitening import Whitening
from firstshot.common.state import Arrays, State
from firstshot.common.storage.cache import seed_for
from firstshot.common.system import Context, Fit, Scores, System
from firstshot.systems.gisp_twfr_gmm.pooling import RankPooled
from firstshot.systems.gisp_twfr_gmm.search import Proxies, search
from firstshot.systems.gisp_twfr_gmm.settings import GaussianSettings

MIN_CLIPS_PER_BAND = 2  # with fewer, the covariance is singular or nearly so
SettingsT = TypeVar("SettingsT", bound=GaussianSettings)


class GaussianSystem(System[SettingsT]):
    def __init__(self, name: str, settings: SettingsT, context: Context) -> None:
        super().__init__(name, settings, context)
        # torchaudio's defaults, which the authors' code uses.
        log_mel = LogMel(settings.sample_rate, settings.fft_size, settings.hop, settings.bands, "htk", "reflect", 1e-10)
        self.feature = RankPooled(log_mel, settings.candidates)

    def fit(self, network: State, recordings: Sequence[Clip], held_out: np.ndarray) -> Fit:
        return self.fit_with(recordings, None)

    def fit_with(self, recordings: Sequence[Clip], proxies: Proxies | None, standard_errors: float = 0) -> Fit:
        """With the candidate that tells the proxies apart best."""
        bands, regulariser, groups = self.settings.bands, self.settings.regulariser, groups_of(recordings)
        shrinkage = self._shrinkage(groups)
        with one_blas_thread():
            blended, parents = self._oversample(recordings)
            features = self.context.features(self.feature, [each.audio for each in recordings])
            features = np.concatenate([features, blended]) if blended else features
            notes: dict[str, Any] = {"synthetic_clips": len(parents), "shrinkage": shrinkage}
            best = 0
            if proxies:
                used = np.zeros(len(recordings), dtype=bool) if proxies.used is None else proxies.used
                unused = features[~np.append(used, used[parents].any(axis=1))]
                gaussians = (Whitening.fit(each, shrinkage, regulariser) for each in unused.swapaxes(0, 1))
                best, curve = search(gaussians, proxies, standard_errors)
                names = map(str, self.feature.candidates)
                notes["proxy_score_by_r"] = dict(zip(names, np.round(curve, 4).tolist(), strict=True))
            fitted = fit_gaussian(features[:, best], groups, shrinkage, regulariser, parents)
        detector = State(fitted.model, {"r": self.feature.candidates[best], **notes})
        return Fit(detector, {self.name: fitted.calibration}, bands + bands * (bands + 1) // 2)

    def score(self, network: State, detector: State, audio: Sequence[Audio]) -> Scores:
        return {self.name: Gaussian().score(detector.arrays, self.embed(network, detector, audio)[self.name])}

    def embed(self, network: State, detector: State, audio: Sequence[Audio]) -> Arrays:
        """(clips, bands): the log-mel spectrogram, pooled with the chosen r."""
        with one_blas_thread():
            features = self.context.features(replace(self.feature, candidates=(detector.notes["r"],)), audio)
        return {self.name: features[:, 0]}

    def _shrinkage(self, groups: np.ndarray) -> float:
        """One choice for the model and for its calibration, which must do without the largest group."""
        clips = len(groups) - (np.bincount(groups).max() - 1)
        return self.settings.shrinkage if clips < MIN_CLIPS_PER_BAND * self.settings.bands else 0.0

    def seed_of(self, recordings: Sequence[Clip]) -> int:
        return seed_for(self.context.seed, recordings[0].machine, recordings[0].section)

    def _oversample(self, recordings: Sequence[Clip]) -> tuple[list[np.ndarray], np.ndarray]:
        """The features of the synthetic target clips, and the two recordings that each is made from."""
        targets = np.flatnonzero(target_mask(recordings))
        neighbours = self.settings.smote_neighbours
        count = blend_count(len(recordings) - len(targets), len(targets), self.settings.smote_ratio, neighbours)
        if count == 0:
            return [], np.empty((0, 2), dtype=int)
        waveforms = [recordings[index].audio.read(self.settings.sample_rate) for index in targets.tolist()]
        blends = plan_blends(waveforms, count, neighbours, self.seed_of(recordings))
        features = extract(lambda blend: self.feature.of_waveform(blend.of(waveforms)), blends, self.context.threads)
        return list(features), targets[[[blend.first, blend.second] for blend in blends]]
