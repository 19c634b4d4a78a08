"""The four views and the score of model folders of version 1, which must keep their scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import Audio
from firstshot.common.audio.spectral import band_power, hann, mean_bank
from firstshot.common.audio.spectrogram import decibels
from firstshot.common.backends.density_knn import Matcher
from firstshot.common.errors import InputError
from firstshot.common.state import Arrays, State
from firstshot.common.system import Explanation, Fit, Scores, System
from firstshot.systems.multiview.experts import EXPERTS
from firstshot.systems.multiview.settings import MultiviewSettings

GROUPS, PART_WIDTH = 8, 16
WIDTHS = {"steady": 16, "loud": 16, "transients": 4, "flutter": 16}  # values in each group
USED_SHARE = 15 / 16  # of the spectrum
STEADY_TITLE = "Steady spectrum, each 1/8 of it about its own mean"


@dataclass(frozen=True)
class FourViews:
    rate: int

    def __call__(self, audio: Audio) -> np.ndarray:
        """(views, groups, values), in the order of `WIDTHS`. Zeros, which add no distance, fill the narrow view up."""
        samples = audio.read(self.rate)
        fine, quick = decibels(_band_power(samples, 1024, 512, 128)), _band_power(samples, 256, 64, 32)
        steady = fine.mean(axis=1).reshape(GROUPS, -1)
        views = (
            steady - steady.mean(axis=1, keepdims=True),
            _largest(fine, 1 / 32).mean(axis=1),
            decibels(_largest(quick, 1 / 800)).mean(axis=1),
            decibels(abs(np.diff(fine)).mean(axis=1)),
        )
        parts = np.zeros((len(views), GROUPS, PART_WIDTH), np.float32)
        for part, view in zip(parts, views, strict=True):
            part[:, : view.size // GROUPS] = view.reshape(GROUPS, -1)
        return parts


def _band_power(samples: np.ndarray, fft_size: int, hop: int, bands: int) -> np.ndarray:
    """(bands, frames). The bands that are not used repeat those just below them."""
    bank = mean_bank(range(1, fft_size // 2 + 2, fft_size // 2 // bands), fft_size)
    power = band_power(samples, hann(fft_size), hop, bank)
    used = round(bands * USED_SHARE)
    power[used:] = power[2 * used - bands : used]
    return power


def _largest(values: np.ndarray, share: float) -> np.ndarray:
    return np.sort(values)[:, -max(round(share * values.shape[1]), 1) :]


class FirstMultiview(System[MultiviewSettings]):
    @property
    def rate(self) -> int:
        return self.settings.sample_rate or 16_000

    def fit(self, network: State, clips: Sequence[Clip], held_out: np.ndarray) -> Fit:
        raise InputError('A multiview of version 1 cannot be fitted again. Fit a new Detector("multiview").')

    def embed(self, network: State, detector: State, audio: Sequence[Audio]) -> Arrays:
        return {self.name: self._parts(audio)}

    def _parts(self, audio: Sequence[Audio]) -> np.ndarray:
        """(clips, views * groups, values)."""
        chosen = [list(WIDTHS).index(view) for view in self.settings.experts]
        return self.context.features(FourViews(self.rate), audio)[:, chosen].reshape(len(audio), -1, PART_WIDTH)

    def score(self, network: State, detector: State, audio: Sequence[Audio]) -> Scores:
        """The log of the root mean square over views of the mean over groups."""
        by_view = np.asarray(self._ratios(Matcher(**detector.arrays), audio).mean(axis=2))
        return {self.name: np.log(np.square(by_view).mean(axis=1)) / 2}

    def explain(self, detector: State, audio: Sequence[Audio]) -> list[Explanation]:
        return [
            self._explained(Matcher(**detector.arrays), *each)
            for each in zip(self._parts(audio), self._ratios(Matcher(**detector.arrays), audio), strict=True)
        ]

    def _ratios(self, matcher: Matcher, audio: Sequence[Audio]) -> np.ma.MaskedArray:
        """(clips, views, groups), without the groups that a file's rate or format cannot hold."""
        ratios = matcher.ratios(self._parts(audio), self.context.threads).reshape(len(audio), -1, GROUPS)
        shares = np.array([each.highest_hz for each in audio]) / (self.rate / 2)
        tops = np.minimum(np.arange(1, GROUPS + 1) / GROUPS, USED_SHARE)
        lost = (tops > USED_SHARE * shares[:, None, None]) & (np.arange(GROUPS) > 0)
        return np.ma.array(ratios, mask=np.broadcast_to(lost, ratios.shape))

    def _explained(self, matcher: Matcher, own: np.ndarray, ratios: np.ma.MaskedArray) -> Explanation:
        memory, view = matcher.memory, int(ratios.mean(axis=1).argmax())
        distances = np.linalg.norm(memory - own, axis=2) / np.median(matcher.sparseness, axis=1)
        nearest, name = int(distances.mean(axis=1).argmin()), self.settings.experts[view]
        first, last = _standing_out(ratios[view].filled(0))
        curves = np.stack([own, memory[nearest]])[:, view * GROUPS : (view + 1) * GROUPS, : WIDTHS[name]]
        changes = (curves[0] - curves[1])[first : last + 1].ravel()
        group_hz, highest_hz = self.rate / 2 / GROUPS, self.rate / 2 * USED_SHARE
        return Explanation(
            view=name,
            low_hz=first * group_hz,
            high_hz=min((last + 1) * group_hz, highest_hz),
            ratio=float(ratios[view].max()),
            nearest=int(matcher.rows[nearest]),
            curves=curves.reshape(2, -1)[:, : round(GROUPS * WIDTHS[name] * USED_SHARE)],
            highest_hz=highest_hz,
            change_db=float(changes[abs(changes).argmax()]),
            title=STEADY_TITLE if name == "steady" else EXPERTS[name].title,
        )


def _standing_out(ratios: np.ndarray) -> tuple[int, int]:
    """The first and last of the adjacent groups that are at least half as far above normal as the worst."""
    worst = int(ratios.argmax())
    lower = np.flatnonzero(ratios - 1 < (ratios[worst] - 1) / 2)
    return int(lower[lower < worst].max(initial=-1)) + 1, int(lower[lower > worst].min(initial=GROUPS)) - 1
