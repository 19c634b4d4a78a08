"""What each part of `multiview` adds, over many fresh draws of training clips from the same recordings.

Each draw has as many training clips of each domain as the data set has. Machines of one name are one kind.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from scipy.special import log_softmax

from firstshot.common import metrics
from firstshot.common.audio.clip import target_mask
from firstshot.common.audio.views import Views
from firstshot.common.backends.backend import NormalFeatures
from firstshot.common.backends.calibration import Calibration
from firstshot.common.dcase.dataset import load_dataset
from firstshot.common.dcase.layout import machine_folders
from firstshot.systems.multiview.experts import EXPERTS, ExpertSettings
from firstshot.systems.multiview.panel import Panel, expert_weights
from firstshot.systems.multiview.settings import MultiviewSettings

SETTINGS = MultiviewSettings()
USUAL = ExpertSettings(Views(16_000), 7500, SETTINGS.experts, SETTINGS.backend)
MANY_CLIPS = 100  # with more, the AUC is nearly always 100, so the pAUC is shown


@dataclass(frozen=True)
class Variant:
    experts: list[str] = field(default_factory=lambda: SETTINGS.experts)
    changes: dict[str, dict] = field(default_factory=dict)  # to fields of these experts
    weighted: bool = True
    added_up: bool = False


VARIANTS = {
    "all of it": Variant(),
    **{f"without `{name}`": Variant([each for each in SETTINGS.experts if each != name]) for name in SETTINGS.experts},
    **{f"with `{name}`": Variant([*SETTINGS.experts, name]) for name in EXPERTS if name not in SETTINGS.experts},
    "band groups in place of whitening": Variant(
        changes={"spectrum": {"group_width": 16}, "quiet": {"group_width": 16}, "onsets": {"group_width": 8}}
    ),
    "bands not scaled": Variant(changes={"quiet": {"scaled": False}, "onsets": {"scaled": False}}),
    "the same weights on all machines": Variant(weighted=False),
    "the mean vote in place of the soft maximum": Variant(added_up=True),
}


class Draw:
    """One choice of training clips. Each expert is fitted once, whichever variants use it."""

    def __init__(self, unit, features, number):
        recordings = [*unit.train, *unit.test]
        anomalous, is_target = np.array([each.anomalous for each in recordings]), target_mask(recordings)
        rng = np.random.default_rng([number, *f"{unit.machine} {unit.section}".encode()])
        fitted = np.zeros(len(recordings), dtype=bool)
        for domain in (~is_target, is_target):
            fitted[rng.permutation(np.flatnonzero(domain & ~anomalous))[: domain[: len(unit.train)].sum()]] = True
        self.normal, self.test = NormalFeatures.of(features[fitted]), features[~fitted]
        self.anomalous, self.is_target = anomalous[~fitted], is_target[~fitted]
        self._experts = {}

    def figures(self, variant):
        """The areas that count for this unit, and the false alarms in the source domain."""
        settings = replace(USUAL, experts=variant.experts)
        experts = [replace(EXPERTS[name], **variant.changes.get(name, {})) for name in variant.experts]
        fits, scores = zip(*map(self._fitted, experts), strict=True)
        plain = log_softmax(np.log([each.weight for each in experts]))
        panel, unseen = Panel.of(
            settings, fits, expert_weights(settings, self.normal) if variant.weighted else plain, self.normal.groups
        )
        scores = np.stack(scores, axis=1)
        joint = panel.votes(scores) @ np.exp(panel.log_weights) if variant.added_up else panel.joined(scores)
        false_alarms = Calibration.from_scores(unseen).decide(joint)[~self.anomalous & ~self.is_target].mean()
        if self.is_target.any():
            return list(metrics.official_areas(self.anomalous, self.is_target, joint)), false_alarms
        area = metrics.partial_auc if len(self.normal.values) > MANY_CLIPS else metrics.auc
        return [area(self.anomalous, joint)], false_alarms

    def _fitted(self, expert):
        if expert not in self._experts:
            own = replace(self.normal, values=USUAL.pick(self.normal.values, expert.view))
            fit = expert.fit(own, USUAL.matching, 1)
            self._experts[expert] = (
                fit,
                expert.score(fit.model, USUAL.pick(self.test, expert.view), USUAL.matching, 1),
            )
        return self._experts[expert]


def measured(unit, draws):
    """(variants, draws, areas), and the false alarms of the first variant."""
    features = np.stack([USUAL.views(each.audio) for each in (*unit.train, *unit.test)])
    areas, false_alarms = [], []
    for number in range(draws):
        draw = Draw(unit, features, number)
        own_areas, own_alarms = zip(*map(draw.figures, VARIANTS.values()), strict=True)
        areas.append(own_areas)
        false_alarms.append(own_alarms[0])
    return 100 * np.array(areas).swapaxes(0, 1), 100 * np.mean(false_alarms)


def joint_figure(units):
    """(variants, draws): the official score where there are two domains, and else the mean area."""
    areas = np.concatenate(units, axis=2)
    return 1 / (1 / areas).mean(axis=2) if units[0].shape[2] > 1 else areas.mean(axis=2)


def print_changes(columns):
    print(f"| Variant | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for row, name in enumerate(VARIANTS):
        cells = []
        for figures in columns.values():
            change = figures[row] - figures[0]
            error = change.std(ddof=1) / len(change) ** 0.5
            cells.append(f"{change.mean():+.1f} ± {error:.1f}" if row else f"{figures[0].mean():.1f}")
        print(f"| {name} | {' | '.join(cells)} |")


def print_choices(by_kind):
    """Whether tuning carries over: the variant that is best on the other kinds, and what it gains on this one."""
    gains = {kind: figures.mean(axis=1) - figures[0].mean() for kind, figures in by_kind.items()}
    for kind, own in gains.items():
        best = int(sum(each for other, each in gains.items() if other != kind).argmax())
        print(f"{kind}: the other kinds choose '{list(VARIANTS)[best]}', which gives {own[best]:+.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help="edition folders of 16 kHz clips")
    parser.add_argument("--draws", type=int, default=32)
    args = parser.parse_args()
    by_set, kinds = {}, defaultdict(list)
    for number, edition in enumerate(args.data, start=1):
        units = load_dataset(machine_folders(edition, "dev"), "dev").units
        areas, false_alarms = zip(*(measured(unit, args.draws) for unit in units), strict=True)
        by_set[f"Set {number}"] = joint_figure(areas)
        print(f"Set {number} is {edition}: {np.mean(false_alarms):.1f}% false alarms", flush=True)
        for unit, own in zip(units, areas, strict=True):
            kinds[unit.machine].append(joint_figure([own]))
    by_kind = {kind: np.mean(figures, axis=0) for kind, figures in kinds.items()}
    print_changes(by_set | {"Mean": np.mean(list(by_set.values()), axis=0)})
    print_changes(by_kind)
    if len(by_kind) > 1:
        print_choices(by_kind)


if __name__ == "__main__":
    main()
