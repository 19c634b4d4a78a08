"""The experts on one band of frequencies, and their joint score, for which one expert that is sure is enough.

Their weights come from the training clips alone. What repeats exactly from clip to clip comes from the machine, and
what does not is mostly the noise around it. On a steady machine the quiet spectrum repeats better than the onsets do,
and on an impulsive one worse. The constants were chosen on the four real sets of docs/results.md.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from firstshot.common.audio.views import RATES, RATES_PER_OCTAVE, spectrogram_of
from firstshot.common.backends.backend import BackendFit, NormalFeatures
from firstshot.common.backends.calibration import calibration_rows, outliers
from firstshot.common.state import Arrays, State, grouped
from firstshot.common.system import Explanation
from firstshot.systems.multiview.experts import EXPERTS, Expert, ExpertSettings, in_groups

MIN_SPREAD = 0.05  # added to the spread of an expert's log ratios, which few clips can make small by luck

EVEN_RATIO, EVENTS_POWER = 0.8, 3  # the quiet spectrum's change over the onsets', at which neither kind is favoured
REGULAR_RHYTHM_DB, RHYTHM_POWER = 0.4, 2  # chance alone changes a rhythm by about 1.2 dB
MIN_LOG_WEIGHT = -3  # in spreads, so that any expert can still raise the score alone
MAX_LOG_WEIGHT = 0.5  # no more, since a spectrum also repeats badly where a steady machine has many speeds
MAX_COMPARED_CLIPS = 250
MIN_CHANGE_DB = 1e-3
ALIKE_SHARE = 0.5  # of a clip's power, by which another may match it worse than the best. Silence differs by all of it.
EMBEDDED_BANDS = 4
RHYTHM_EDGES = np.append(RATES, RATES[-1] * 2 ** (1 / RATES_PER_OCTAVE)) / 2 ** (0.5 / RATES_PER_OCTAVE)


@dataclass(frozen=True)
class Panel:
    settings: ExpertSettings
    models: Sequence[Arrays]
    locations: np.ndarray  # for each expert, of its scores for unseen normal clips
    spreads: np.ndarray
    log_weights: np.ndarray

    @classmethod
    def fit(cls, settings: ExpertSettings, normal: NormalFeatures, threads: int) -> tuple["Panel", np.ndarray]:
        """Also return each clip's joint score from experts that have not seen its group. Of many, some are NaN."""
        required, fits = normal.held_out.copy(), []
        required[calibration_rows(required)] = True  # each expert's own sample may differ, where its view has copies
        for name in settings.experts:
            own = replace(normal, values=settings.pick(normal.values, EXPERTS[name].view), held_out=required)
            fits.append(EXPERTS[name].fit(own, settings.matching, threads))
        return cls.of(settings, fits, expert_weights(settings, normal), normal.groups)

    @classmethod
    def of(
        cls, settings: ExpertSettings, fits: Sequence[BackendFit], log_weights: np.ndarray, groups: np.ndarray
    ) -> tuple["Panel", np.ndarray]:
        """The same, from experts that are fitted already."""
        unseen = np.stack([each.calibration for each in fits], axis=1)
        is_known = np.isfinite(unseen).all(axis=1)
        sample = calibration_rows(np.zeros(len(unseen), dtype=bool))  # the same whichever clips are held out
        sample = sample[is_known[sample]]

        def scaled_by(known: np.ndarray) -> "Panel":
            locations = np.median(known, axis=0)
            spreads = np.sqrt(np.pi / 2) * abs(known - locations).mean(axis=0) + MIN_SPREAD
            return cls(settings, [each.model for each in fits], locations, spreads, log_weights)

        # An outlier would widen the spread of just the experts that could hear another like it.
        is_far = outliers(scaled_by(unseen[sample]).joined(unseen[sample]), groups[sample])
        panel, calibration = scaled_by(unseen[sample[~is_far]]), np.full(len(unseen), np.nan)
        calibration[is_known] = panel.joined(unseen[is_known])
        return panel, calibration

    def scores(self, features: np.ndarray, threads: int) -> np.ndarray:
        """(clips, experts): the log of how far each expert finds a clip from normal."""
        scores = []
        for name, model in zip(self.settings.experts, self.models, strict=True):
            values = self.settings.pick(features, EXPERTS[name].view)
            scores.append(EXPERTS[name].score(model, values, self.settings.matching, threads))
        return np.stack(scores, axis=1)

    def votes(self, scores: np.ndarray) -> np.ndarray:
        """(clips, experts): in spreads above the usual score, plus the expert's log weight."""
        return (scores - self.locations) / self.spreads + self.log_weights

    def joined(self, scores: np.ndarray) -> np.ndarray:
        """A soft maximum of the votes, which is 0 where every expert gives its usual score."""
        return np.logaddexp.reduce(self.votes(scores), axis=1)

    def isolation(self, clips: int) -> np.ndarray:
        """How far each fitted clip is from its nearest neighbours, in medians, in the expert and band where most."""
        largest = np.ones(clips)
        for model in self.models:
            sparseness = np.atleast_2d(model["sparseness"])
            ratios = sparseness / np.median(sparseness, axis=1, keepdims=True)
            np.maximum.at(largest, model["rows"], ratios.max(axis=0))
        return largest

    @property
    def arrays(self) -> Arrays:
        arrays = {"locations": self.locations, "spreads": self.spreads, "log_weights": self.log_weights}
        for name, model in zip(self.settings.experts, self.models, strict=True):
            arrays |= grouped(name, model)
        return arrays

    @classmethod
    def from_state(cls, settings: ExpertSettings, state: State) -> Self:
        models, arrays = [state.group(name) for name in settings.experts], state.arrays
        return cls(settings, models, arrays["locations"], arrays["spreads"], arrays["log_weights"])


def expert_weights(settings: ExpertSettings, normal: NormalFeatures) -> np.ndarray:
    """The log of each expert's weight. The weights add up to 1."""
    quiet, onsets, rhythm = (usual_change_db(settings, normal, view) for view in ("quiet", "onsets", "rhythm"))
    by_kind = {
        "steady sound": 0,
        "events": EVENTS_POWER * np.log(quiet / onsets / EVEN_RATIO),
        "rhythm": min(RHYTHM_POWER * np.log(REGULAR_RHYTHM_DB / rhythm), 0),
    }
    experts = [EXPERTS[name] for name in settings.experts]
    weights = np.clip([by_kind[each.kind] for each in experts], MIN_LOG_WEIGHT, MAX_LOG_WEIGHT)
    weights = weights + np.log([each.weight for each in experts])
    return weights - np.logaddexp.reduce(weights)


def usual_change_db(settings: ExpertSettings, normal: NormalFeatures, view: str) -> float:
    """By how much a typical clip differs from its nearest in another group, as a root mean square."""
    rows = np.random.default_rng(0).permutation(len(normal.values))[:MAX_COMPARED_CLIPS]
    values, groups = settings.pick(normal.values[rows], view), normal.groups[rows]
    distances = cdist(values, values)
    is_one_group = groups.min() == groups.max()  # possible in a sample of very unequal groups
    distances[np.eye(len(rows), dtype=bool) if is_one_group else groups[:, None] == groups] = np.inf
    return float(np.median(distances.min(axis=1))) / np.sqrt(values.shape[1]) + MIN_CHANGE_DB


def embedded(settings: ExpertSettings, normal: NormalFeatures, features: np.ndarray) -> np.ndarray:
    """(clips, bands, values) for another back end: the views side by side, each scaled by how much it counts."""
    parts = []
    for name, log_weight in zip(settings.experts, expert_weights(settings, normal), strict=True):
        view = EXPERTS[name].view
        values = settings.pick(features, view)
        scale = np.sqrt(np.exp(log_weight) / values.shape[1]) / usual_change_db(settings, normal, view)
        parts.append(in_groups(values * scale, EMBEDDED_BANDS))
    return np.concatenate(parts, axis=2)


def explained(panel: Panel, own: np.ndarray, normal: np.ndarray, rows: np.ndarray) -> Explanation:
    """What changed most in the surest expert's view. The panel was fitted on these `rows` of the `normal` features."""
    scores = panel.scores(own[None], threads=1)[0]
    surest = int(panel.votes(scores).argmax())
    name, remembered = panel.settings.experts[surest], rows[panel.models[surest]["rows"]]
    ratio = float(np.exp(scores[surest] - panel.locations[surest]))
    # A new tone also holds its band still. The level is then the larger change, and the one that people can check.
    shown = [name, "spectrum"] if name == "flutter" else [name]
    offers = [_compared(panel.settings, EXPERTS[each], own, normal, remembered) for each in shown]
    return max(offers, key=lambda each: abs(each.change_db))._replace(view=name, ratio=ratio)


def _running_alike(settings: ExpertSettings, own: np.ndarray, normal: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Those of the normal `rows` that have their power where the clip has it.

    In dB, a faint hiss in bands that were empty outweighs all else, and a resting machine looks like a running one.
    """
    power, memory = (10 ** (settings.pick(each, "spectrum").astype(float) / 10) for each in (own[None], normal))
    distances = cdist(power, memory[rows], "cityblock")[0]
    return rows[distances <= distances.min() + ALIKE_SHARE * power.sum()]


def _compared(
    settings: ExpertSettings, expert: Expert, own: np.ndarray, normal: np.ndarray, rows: np.ndarray
) -> Explanation:
    """The clip beside the nearest of the normal `rows`, in one view."""
    view = expert.view
    if view not in ("flutter", "rhythm"):  # which hold no levels
        rows = _running_alike(settings, own, normal, rows)
    values, memory = settings.pick(own[None], view)[0], settings.pick(normal, view)[rows]
    nearest = cdist(values[None], memory).argmin()
    edges = RHYTHM_EDGES if view == "rhythm" else spectrogram_of(view).edges(settings.views.rate)[: len(values) + 1]
    first, last, change = largest_change(values - memory[nearest])
    return Explanation(
        view=view,
        low_hz=float(edges[first]),
        high_hz=float(edges[last + 1]),
        ratio=1,
        nearest=int(rows[nearest]),
        curves=np.stack([values, memory[nearest]])[:, _in_even_steps(edges)],
        highest_hz=float(edges[-1]),
        change_db=change,
        title=expert.title,
    )


def largest_change(changes: np.ndarray) -> tuple[int, int, float]:
    """The first and last of the adjacent bands that changed at least half as much as the worst, and its change.

    >>> largest_change(np.array([4.0, -1, -5, -8, -3]))
    (2, 3, -8.0)
    """
    worst = int(abs(changes).argmax())
    smaller = np.flatnonzero(changes * np.sign(changes[worst]) < abs(changes[worst]) / 2)
    first = smaller[smaller < worst].max(initial=-1) + 1
    last = smaller[smaller > worst].min(initial=len(changes)) - 1
    return int(first), int(last), float(changes[worst])


def _in_even_steps(edges: np.ndarray) -> np.ndarray:
    """The band at each step from 0 Hz to the last edge, in steps as wide as the narrowest band."""
    steps = round(edges[-1] / np.diff(edges).min())
    middles = (np.arange(steps) + 0.5) * edges[-1] / steps
    return np.maximum(np.searchsorted(edges, middles) - 1, 0)
