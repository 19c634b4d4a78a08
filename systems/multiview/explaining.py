"""What changed most in the view of the expert that is surest."""

import numpy as np
from scipy.spatial.distance import cdist

from firstshot.common.system import Explanation
from firstshot.systems.multiview.experts import EXPERTS, Expert, ExpertSettings
from firstshot.systems.multiview.panel import Panel
from firstshot.systems.multiview.views import RATES, RATES_PER_OCTAVE, spectrogram_of

RHYTHM_EDGES = np.append(RATES, RATES[-1] * 2 ** (1 / RATES_PER_OCTAVE)) / 2 ** (0.5 / RATES_PER_OCTAVE)


def explained(panel: Panel, own: np.ndarray, scores: np.ndarray, normal: np.ndarray, rows: np.ndarray) -> Explanation:
    """From one clip's features and scores. The panel was fitted on these `rows` of the `normal` features."""
    surest = int(panel.votes(scores).argmax())
    name, remembered = panel.settings.experts[surest], rows[panel.models[surest]["rows"]]
    ratio = float(np.exp(scores[surest] - panel.locations[surest]))
    # A new tone also holds its band still. The level is then the larger change, and the one that people can check.
    shown = [name, "spectrum"] if name == "flutter" else [name]
    offers = [_compared(panel.settings, EXPERTS[each], own, normal, remembered) for each in shown]
    return max(offers, key=lambda each: abs(each.change_db))._replace(view=name, ratio=ratio)


def _compared(
    settings: ExpertSettings, expert: Expert, own: np.ndarray, normal: np.ndarray, rows: np.ndarray
) -> Explanation:
    """The clip beside the nearest of the normal `rows`, in one view."""
    view = expert.view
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
