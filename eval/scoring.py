"""A score folder's result by the metric of its year."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from firstshot.common import metrics
from firstshot.common.clips import DOMAINS
from firstshot.common.editions import Edition, Task
from firstshot.common.errors import InputError
from firstshot.common.ground_truth import truth_of
from firstshot.common.score_files import ScoreFolder, UnitScores

# The values that enter each form's ranking figure.
RANKED = {
    Task.IDS: ("auc", "pauc"),
    Task.KNOWN_DOMAIN: ("auc_source", "auc_target", "pauc_source", "pauc_target"),
    Task.HIDDEN_DOMAIN: ("auc_source", "auc_target", "pauc"),
}


@dataclass(frozen=True)
class UnitResult:
    machine: str
    section: str
    values: dict[str, float]  # fractions


@dataclass(frozen=True)
class Result:
    folder: ScoreFolder
    units: Sequence[UnitResult]

    @property
    def edition(self) -> Edition:
        return self.folder.edition

    @property
    def machines(self) -> list[str]:
        return list(dict.fromkeys(unit.machine for unit in self.units))

    @property
    def official_score(self) -> float | None:
        """None for 2020, which has no overall score."""
        return None if self.edition.task is Task.IDS else self.ranking_score()

    def ranking_score(self, machine: str | None = None) -> float:
        """The official score, or 2020's mean AUC."""
        return self.mean(["auc"] if self.edition.task is Task.IDS else RANKED[self.edition.task], machine)

    def mean(self, names: Sequence[str], machine: str | None = None) -> float:
        """Harmonic over all units; for 2020, arithmetic over each machine's ids and then over the machines."""
        machines = [machine] if machine else self.machines
        values = [found for each in machines if (found := self.values(names, each))]
        if self.edition.task is Task.IDS:
            return fmean(map(fmean, values))
        return metrics.harmonic_mean(value for found in values for value in found)

    def values(self, names: Sequence[str], machine: str | None = None) -> list[float]:
        units = [unit for unit in self.units if machine in (None, unit.machine)]
        return [unit.values[name] for unit in units for name in names if name in unit.values]

    @property
    def false_alarm_rate(self) -> float | None:
        """The share of normal source clips that are flagged, as a mean over units."""
        rates = self.values(["false_alarm_rate"])
        return fmean(rates) if rates else None

    @property
    def gap(self) -> str | None:
        """Why these figures are not for an official set, if they are not."""
        if any(not self.values([name], machine) for name in RANKED[self.edition.task] for machine in self.machines):
            return "a machine has test clips of one domain only"
        return coverage_gap(self.folder)

    def as_json(self) -> dict[str, Any]:
        means = {f"mean_{name}": self.mean([name]) for name in RANKED[self.edition.task] if self.values([name])}
        return {
            "system": self.folder.name,
            "year": self.edition.year,
            "official_score": self.official_score,
            **means,
            "false_alarm_rate": self.false_alarm_rate,
            "generated": self.folder.generated,
            "partial": self.gap,
            "units": [{"machine": unit.machine, "section": unit.section, **unit.values} for unit in self.units],
        }


def evaluate(folder: ScoreFolder, ground_truth: Path | None = None) -> Result:
    """Clips with labels in their names need no `ground_truth`."""
    return Result(folder, [_evaluate_unit(unit, folder.edition, ground_truth) for unit in folder.units])


def coverage_gap(folder: ScoreFolder, only_eval: bool = False) -> str | None:
    """How the folder's machines differ from an official set of its year, if they do."""
    edition = folder.edition
    sections = Counter(unit.machine for unit in folder.units)
    sets = [edition.eval_machines] if only_eval else [edition.dev_machines, edition.eval_machines]
    official = max(sets, key=lambda machines: len(sections.keys() & machines))
    known = sections.keys() & official
    if len(known) < len(official) or len(sections) > len(known):
        others = f", and {len(sections) - len(known)} from outside it" if len(sections) > len(known) else ""
        return f"it has {len(known)} of the {len(official)} machines in the {edition.year} set{others}"
    if min(sections.values()) < edition.sections_per_machine:
        return f"a machine lacks some of its {'ids' if edition.task is Task.IDS else 'sections'}"
    return None


def _evaluate_unit(unit: UnitScores, edition: Edition, ground_truth: Path | None) -> UnitResult:
    truth = truth_of(unit.scores, edition, unit.machine, unit.section, ground_truth, unit.path)
    anomalous, target = np.array([truth[clip] for clip in unit.scores]).T
    scores = np.array(list(unit.scores.values()))
    in_domain = {f"_{name}": mask for name, mask in zip(DOMAINS, (~target, target), strict=True) if mask.any()}

    values = {}
    for name, members in _selections(edition.task, anomalous, in_domain):
        if anomalous[members].any() and not anomalous[members].all():
            area = metrics.partial_auc if name.startswith("pauc") else metrics.auc
            values[name] = area(anomalous[members], scores[members])
        elif name in RANKED[edition.task]:
            absent = "normal" if anomalous[members].any() else "anomalous"
            raise InputError(
                f"{unit.path}: {name} is undefined, since no {absent} clip enters it. Score all test clips."
            )

    if unit.decisions is not None:
        flagged = np.array([unit.decisions[clip] for clip in unit.scores])
        for suffix, members in ({"": ~target} if edition.task is Task.IDS else in_domain).items():
            rates = metrics.precision_recall_f1(anomalous[members], flagged[members])
            values |= {name + suffix: rate for name, rate in zip(("precision", "recall", "f1"), rates, strict=True)}
        if (normal_source := ~anomalous & ~target).any():
            values["false_alarm_rate"] = float(flagged[normal_source].mean())
    return UnitResult(unit.machine, unit.section, values)


def _selections(
    task: Task, anomalous: np.ndarray, in_domain: dict[str, np.ndarray]
) -> Iterator[tuple[str, np.ndarray]]:
    """Which clips enter each area under the curve."""
    if task is not Task.KNOWN_DOMAIN:
        yield from (("auc", np.ones_like(anomalous)), ("pauc", np.ones_like(anomalous)))
    if task is not Task.IDS:
        for suffix, members in in_domain.items():
            # Since 2022, a domain's normal clips face the anomalies of both domains.
            yield f"auc{suffix}", members | anomalous if task is Task.HIDDEN_DOMAIN else members
            yield f"pauc{suffix}", members
