"""TWFR-GMM: SMOTE, rank pooling and one Gaussian. With r = 0 as the only candidate, it is Max-GMM."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from firstshot.common import metrics
from firstshot.common.audio.clip import Clip, groups_of, target_mask
from firstshot.common.audio.parallel import extract, one_blas_thread
from firstshot.common.audio.reading import Audio
from firstshot.common.audio.spectral import LogMel
from firstshot.common.backends.gaussian import Gaussian, Whitening, fit_gaussian
from firstshot.common.backends.knn import blend_count, plan_blends
from firstshot.common.state import Arrays, State
from firstshot.common.system import Context, Fit, Scores, System
from firstshot.systems.gisp_twfr_gmm.settings import GaussianSettings

MIN_CLIPS_PER_BAND = 2  # a judgement: with fewer, the covariance is singular or nearly so
SettingsT = TypeVar("SettingsT", bound=GaussianSettings)


def rank_pool(levels: np.ndarray, candidates: tuple[float, ...]) -> np.ndarray:
    """(frames, bands) to (candidates, bands): each band's frames, ranked from loud to quiet and weighted by r^rank.

    So r = 0 is the maximum, and r = 1 the mean. One sort serves every r.
    """
    return (_weights(candidates, len(levels)) @ np.sort(levels.T).T).astype(np.float32)


@lru_cache(maxsize=16)
def _weights(candidates: tuple[float, ...], frames: int) -> np.ndarray:
    """(candidates, frames), for frames sorted from quiet to loud."""
    r, ranks = np.array(candidates)[:, None], np.arange(frames)[::-1]
    # Counting from the heaviest frame keeps the powers of r > 1 from overflowing on a long clip.
    weights = r ** np.where(r > 1, ranks - ranks[0], ranks)
    weights[weights < 1e-30] = 0  # denormal numbers are slow to multiply
    return weights / weights.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class RankPooled:
    log_mel: LogMel
    candidates: tuple[float, ...]

    @classmethod
    def of(cls, settings: GaussianSettings) -> Self:
        # torchaudio's defaults, which the authors' code uses.
        log_mel = LogMel(settings.sample_rate, settings.fft_size, settings.hop, settings.bands, "htk", "reflect", 1e-10)
        return cls(log_mel, settings.candidates)

    def __call__(self, audio: Audio) -> np.ndarray:
        return self.of_waveform(audio.read(self.log_mel.rate))

    def of_waveform(self, samples: np.ndarray) -> np.ndarray:
        return self.of_power(self.log_mel.power(samples))

    def of_power(self, power: np.ndarray) -> np.ndarray:
        if self.candidates == (0,):  # the maximum needs no sort, and only one logarithm for each band
            return self.log_mel.decibels(power.max(axis=1))[None]
        return rank_pool(self.log_mel.decibels(power).T, self.candidates)

    def of_blends(self, first: np.ndarray, second: np.ndarray, shares: Sequence[float]) -> list[np.ndarray]:
        """Of (1 - share) * first + share * second. Its power is quadratic in the share, so three FFTs serve all."""
        length = min(len(first), len(second))
        first, second = first[:length], second[:length]
        start, end, gap = map(self.log_mel.power, (first, second, second - first))
        return [self.of_power((1 - share) * (start - share * gap) + share * end) for share in shares]


class Proxies(NamedTuple):
    """Clips to choose r on, since a new machine has no real anomalies. Features are (clips, candidates, bands)."""

    normal: np.ndarray
    anomalous: np.ndarray
    used: np.ndarray | None = None  # a mask of the training clips that they are made from


class GaussianSystem(System[SettingsT]):
    def __init__(self, name: str, settings: SettingsT, context: Context) -> None:
        super().__init__(name, settings, context)
        self.feature = RankPooled.of(settings)

    def fit(self, network: State, clips: Sequence[Clip], held_out: np.ndarray) -> Fit:
        return self.fit_with(clips, None)

    def fit_with(self, clips: Sequence[Clip], proxies: Proxies | None, standard_errors: float = 0) -> Fit:
        """With the candidate that tells the proxies apart best."""
        bands, regulariser, groups = self.settings.bands, self.settings.regulariser, groups_of(clips)
        shrinkage = self._shrinkage(groups)
        with one_blas_thread():
            blended, parents = self._oversample(clips)
            features = self.context.features(self.feature, [each.audio for each in clips])
            features = np.concatenate([features, blended]) if blended else features
            notes: dict[str, Any] = {"synthetic_clips": len(parents), "shrinkage": shrinkage}
            best = 0
            if proxies:
                used = np.zeros(len(clips), dtype=bool) if proxies.used is None else proxies.used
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

    def _oversample(self, clips: Sequence[Clip]) -> tuple[list[np.ndarray], np.ndarray]:
        """The features of the synthetic target clips, and the two clips that each is made from."""
        targets = np.flatnonzero(target_mask(clips))
        neighbours = self.settings.smote_neighbours
        count = blend_count(len(clips) - len(targets), len(targets), self.settings.smote_ratio, neighbours)
        if count == 0:
            return [], np.empty((0, 2), dtype=int)
        waveforms = [clips[index].audio.read(self.settings.sample_rate) for index in targets.tolist()]
        shares = defaultdict(list)
        for first, second, share in plan_blends(waveforms, count, neighbours, self.context.seed):
            shares[min(first, second), max(first, second)].append(share if first < second else 1 - share)

        def blended(pair: tuple[int, int]) -> list[np.ndarray]:
            return self.feature.of_blends(waveforms[pair[0]], waveforms[pair[1]], shares[pair])

        features = chain(*extract(blended, list(shares), self.context.threads, clips_per_batch=1))
        return list(features), targets[[pair for pair, own in shares.items() for _ in own]]


def search(gaussians: Iterable[Whitening], proxies: Proxies, standard_errors: float) -> tuple[int, list[float]]:
    """The smallest r's index among those within `standard_errors` of the best, and the score of each candidate."""
    anomalous = np.arange(len(proxies.normal) + len(proxies.anomalous)) >= len(proxies.normal)
    features = np.concatenate([proxies.normal, proxies.anomalous])
    scores = [each.surprise(each.apply_together(features[:, index])) for index, each in enumerate(gaussians)]
    areas = [(metrics.auc(anomalous, each), metrics.partial_auc(anomalous, each)) for each in scores]
    curve = np.array([metrics.harmonic_mean(pair) for pair in areas])
    best = int(curve.argmax())
    errors = np.array([_error_of_difference(anomalous, scores[best], each) for each in scores])
    return int(np.argmax(curve >= curve[best] - standard_errors * errors)), curve.tolist()


def _error_of_difference(anomalous: np.ndarray, one: np.ndarray, other: np.ndarray) -> float:
    """DeLong's standard error for the difference between two AUCs on the same clips."""

    def shares_below(scores: np.ndarray, members: np.ndarray) -> np.ndarray:
        return np.searchsorted(np.sort(scores[~members]), scores[members]) / (~members).sum()

    variance = 0.0
    for members in (anomalous, ~anomalous):
        differences = shares_below(one, members) - shares_below(other, members)
        variance += differences.var() / max(len(differences) - 1, 1)
    return float(np.sqrt(variance))
