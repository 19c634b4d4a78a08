"""`multiview`: experts on several views of a clip, on the band that it and the training clips both hold."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import Audio
from firstshot.common.audio.spectrogram import analysis_rate
from firstshot.common.audio.views import Views
from firstshot.common.backends.backend import NormalFeatures
from firstshot.common.backends.calibration import Calibration
from firstshot.common.state import Arrays, State
from firstshot.common.system import Context, Explanation, Fit, Scores, System
from firstshot.systems.multiview.bandwidth import allowing_for_coding, differs_in_coding, shared_hz, trusted_hz
from firstshot.systems.multiview.experts import ExpertSettings
from firstshot.systems.multiview.panel import Panel, embedded, explained
from firstshot.systems.multiview.settings import MultiviewSettings


class BandModel(NamedTuple):
    panel: Panel
    rows: np.ndarray  # the training clips that hold its band
    shift: float  # takes its threshold to that of the detector's own band


class MultiviewSystem(System[MultiviewSettings]):
    """A detector keeps its training clips' features, to fit a panel for a narrower or lossy file when needed."""

    def __init__(self, name: str, settings: MultiviewSettings, context: Context) -> None:
        super().__init__(name, settings, context)
        self._on_demand: dict[tuple[str, float, bool], BandModel] = {}

    def fit(self, network: State, clips: Sequence[Clip], held_out: np.ndarray) -> Fit:
        audio = [each.audio for each in clips]
        rate = self.settings.sample_rate or sorted(each.native_rate for each in audio)[len(audio) // 2]
        features, trusted = self._features(audio, rate)
        normal = NormalFeatures.about(features, clips, held_out)
        highest_hz = shared_hz(trusted, normal.groups)

        panel, calibration = self._fit_band(self._expert_settings(rate, highest_hz), normal, trusted)
        threshold = Calibration.from_scores(calibration).threshold
        for hertz in np.unique(trusted[trusted < highest_hz]):
            unseen = self._fit_band(self._expert_settings(rate, hertz), normal, trusted)[1]
            shifted = unseen + threshold - Calibration.from_scores(unseen).threshold
            calibration[trusted == hertz] = shifted[trusted == hertz]
        arrays = panel.arrays | {"features": features, "groups": normal.groups, "trusted_hz": trusted}
        arrays["isolation"] = np.ones(len(clips))
        arrays["isolation"][trusted >= highest_hz] = panel.isolation(int(np.sum(trusted >= highest_hz)))
        weights = dict(zip(self.settings.experts, np.exp(panel.log_weights).round(3).tolist(), strict=True))
        notes = {"sample_rate": rate, "highest_hz": highest_hz, "weights": weights}
        notes |= {"_threshold": threshold, "_lossy_share": sum(each.is_lossy for each in audio) / len(audio)}
        notes["_notices"] = _narrow_band_notices(highest_hz, audio, rate)
        return Fit(State(arrays, notes), {self.name: calibration}, parameters=0)

    def score(self, network: State, detector: State, audio: Sequence[Audio]) -> Scores:
        scores = np.empty(len(audio))
        for band, clips, features in self._by_band(detector, audio):
            scores[clips] = band.panel.joined(band.panel.scores(features, self.context.threads)) + band.shift
        return {self.name: scores}

    def explain(self, detector: State, audio: Sequence[Audio]) -> list[Explanation]:
        by_clip: dict[int, Explanation] = {}
        for band, clips, features in self._by_band(detector, audio):
            for clip, own in zip(clips, features, strict=True):
                by_clip[clip] = explained(band.panel, own, detector.arrays["features"], band.rows)
        return [by_clip[clip] for clip in range(len(audio))]

    def embed(self, network: State, detector: State, audio: Sequence[Audio]) -> Arrays:
        """(clips, bands, values), on the detector's own band."""
        settings = self._expert_settings(detector.notes["sample_rate"], detector.notes["highest_hz"])
        features, _ = self._features(audio, detector.notes["sample_rate"])
        return {self.name: embedded(settings, _training_clips(detector), features)}

    def _features(self, audio: Sequence[Audio], rate: int) -> tuple[np.ndarray, np.ndarray]:
        """Each clip's features, and up to which frequency they can be trusted."""
        views = Views(analysis_rate(rate))
        features = self.context.features(self.settings.features(rate)[0], audio)
        spectra = views.pick(features, "spectrum", views.rate / 2)
        return features, trusted_hz(audio, spectra, rate)

    def _expert_settings(self, rate: int, highest_hz: float) -> ExpertSettings:
        return ExpertSettings(Views(analysis_rate(rate)), highest_hz, self.settings.experts, self.settings.backend)

    def _fit_band(
        self, settings: ExpertSettings, normal: NormalFeatures, trusted: np.ndarray
    ) -> tuple[Panel, np.ndarray]:
        """On the clips that hold the band. The others' calibration scores are NaN."""
        holds = trusted >= settings.highest_hz
        calibration = np.full(len(holds), np.nan)
        panel, calibration[holds] = Panel.fit(settings, normal.subset(holds), self.context.threads)
        return panel, calibration

    def _by_band(self, detector: State, audio: Sequence[Audio]) -> Iterator[tuple[BandModel, list[int], np.ndarray]]:
        """The rows and features of the clips that share one band with the training, with the model for that band."""
        features, trusted = self._features(audio, detector.notes["sample_rate"])
        clips_by_kind = defaultdict(list)
        for clip, each in enumerate(audio):
            hertz = min(float(trusted[clip]), detector.notes["highest_hz"])
            clips_by_kind[hertz, differs_in_coding(each, detector.notes["_lossy_share"])].append(clip)
        for (hertz, other_coding), clips in clips_by_kind.items():
            yield self._band_model(detector, hertz, other_coding), clips, features[clips]

    def _band_model(self, detector: State, hertz: float, other_coding: bool) -> BandModel:
        settings, trusted = self._expert_settings(detector.notes["sample_rate"], hertz), detector.arrays["trusted_hz"]
        rows = np.flatnonzero(trusted >= hertz)
        if hertz == detector.notes["highest_hz"] and not other_coding:
            return BandModel(Panel.from_state(settings, detector), rows, 0.0)
        key = detector.checksum, hertz, other_coding
        if key not in self._on_demand:
            normal = _training_clips(detector)
            if other_coding:
                settings, normal = allowing_for_coding(settings, normal)
            panel, unseen = self._fit_band(settings, normal, trusted)
            shift = detector.notes["_threshold"] - Calibration.from_scores(unseen).threshold
            self._on_demand[key] = BandModel(panel, rows, shift)
        return self._on_demand[key]


def _training_clips(detector: State) -> NormalFeatures:
    return replace(NormalFeatures.of(detector.arrays["features"]), groups=detector.arrays["groups"])


def _narrow_band_notices(highest_hz: float, audio: Sequence[Audio], rate: int) -> list[str]:
    if highest_hz >= 0.75 * min(rate / 2, *(each.highest_hz for each in audio)):
        return []
    return [
        "The training audio has lost its upper band, to a lower rate before or to lossy coding. multiview "
        f"listens up to {highest_hz:.0f} Hz. To hear more, record without either."
    ]
