"""A score folder's result by the metric of its year, with a stratified bootstrap over its test clips."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from firstshot.common import metrics
from firstshot.common.dcase.clip_names import DOMAINS
from firstshot.common.dcase.editions import Edition, Task
from firstshot.common.dcase.ground_truth import anonymous_names, truth_of
from firstshot.common.dcase.run_record import RunRecord
from firstshot.common.dcase.score_files import ScoreFolder, UnitScores
from firstshot.common.errors import InputError
from firstshot.eval.intervals import DEFAULT_RESAMPLES, resample_weights

# The areas that the challenge reports for each form of the task.
RANKED = {
    Task.IDS: ("auc", "pauc"),
    Task.KNOWN_DOMAIN: ("auc_source", "auc_target", "pauc_source", "pauc_target"),
    Task.HIDDEN_DOMAIN: ("auc_source", "auc_target", "pauc"),
}
SCORED = RANKED | {Task.IDS: ("auc",)}  # those that enter the ranking score
RATES = ("precision", "recall", "f1")
_FALSE_ALARMS = {"source": "false_alarm_rate", "target": "false_alarm_rate_target"}  # keys of a unit's values


@dataclass(frozen=True, eq=False)
class UnitResult:
    """One unit's test clips, in the order of their official names, so that two systems' arrays line up."""

    task: Task
    anomalous: np.ndarray
    target: np.ndarray
    scores: np.ndarray
    flagged: np.ndarray | None = None
    names: Sequence[str] = ()
    official_names: tuple[str, ...] = ()  # the same whether a file lists evaluation clips with or without labels
    machine: str = ""
    section: str = ""
    name: str = ""  # such as fan_section_00

    @classmethod
    def of(cls, unit: UnitScores, edition: Edition, ground_truth: Path | None) -> Self:
        truth = truth_of(unit.scores, edition, unit.machine, unit.section, ground_truth, unit.origin)
        anonymous = anonymous_names(unit.scores, edition, unit.machine, unit.section, ground_truth, unit.origin)
        official_name = {clip: anonymous.get(clip, clip).stem for clip in unit.scores}
        clips = sorted(unit.scores, key=official_name.__getitem__)
        result = cls(
            task=edition.task,
            anomalous=np.array([truth[clip].anomalous for clip in clips]),
            target=np.array([truth[clip].target for clip in clips]),
            scores=np.array([unit.scores[clip] for clip in clips]),
            flagged=None if unit.decisions is None else np.array([unit.decisions[clip] for clip in clips]),
            names=[clip.name for clip in clips],
            official_names=tuple(official_name[clip] for clip in clips),
            machine=unit.machine,
            section=unit.section,
            name=edition.unit_name(unit.machine, unit.section),
        )
        if result.flagged is not None and not result.anomalous.any():
            return result  # it has no area, but its false alarms can be counted
        for name, members in result.selections.items():
            if name in RANKED[edition.task] and not result.has_both_labels(members):
                absent = "normal" if result.anomalous[members].any() else "anomalous"
                remedy = "" if result.anomalous.any() else ", or add decision_result files for the false alarms"
                raise InputError(
                    f"{unit.origin}: {name} is undefined, since no {absent} clip enters it. "
                    f"Score all test clips{remedy}."
                )
        return result

    @property
    def domains(self) -> dict[str, np.ndarray]:
        """The clips of each domain that has any."""
        return {name: mask for name, mask in zip(DOMAINS, (~self.target, self.target), strict=True) if mask.any()}

    def domain_of(self, index: int) -> str:
        return "target" if self.target[index] else "source"

    def has_both_labels(self, members: np.ndarray) -> bool:
        return bool(self.anomalous[members].any() and not self.anomalous[members].all())

    @cached_property
    def selections(self) -> dict[str, np.ndarray]:
        """For each area, a mask of the clips that enter it."""
        every_clip = np.ones_like(self.anomalous)
        masks = {} if self.task is Task.KNOWN_DOMAIN else {"auc": every_clip, "pauc": every_clip}
        if self.task is not Task.IDS:
            for domain, members in self.domains.items():
                # Since 2022, a domain's normal clips face the anomalies of both domains.
                masks[f"auc_{domain}"] = members | self.anomalous if self.task is Task.HIDDEN_DOMAIN else members
                masks[f"pauc_{domain}"] = members
        return masks

    @cached_property
    def values(self) -> dict[str, float]:
        """Each area that is defined, and with decisions each domain's rates, as fractions."""
        defined = [name for name, members in self.selections.items() if self.has_both_labels(members)]
        values = {name: self._area(name, self.scores).item() for name in defined}
        if self.flagged is not None:
            for domain, members in self.domains.items():
                suffix = "" if self.task is Task.IDS else f"_{domain}"
                if defined:
                    rates = metrics.precision_recall_f1(self.anomalous[members], self.flagged[members])
                    values |= {name + suffix: rate for name, rate in zip(RATES, rates, strict=True)}
                if (normal := members & ~self.anomalous).any():
                    values[_FALSE_ALARMS[domain]] = float(self.flagged[normal].mean())
        return values

    def scored_areas(self, scores: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """The areas that enter the ranking score, as (areas, columns of `scores` or of `weights`)."""
        return np.array([self._area(name, scores, weights) for name in self.selections if name in SCORED[self.task]])

    def resampled_areas(self, resamples: int) -> dict[str, np.ndarray]:
        """The draws depend on the unit's name and truth alone, so that systems and seeds are paired."""
        names = [name for name in RANKED[self.task] if name in self.values]
        batches = resample_weights(2 * self.target + self.anomalous, resamples, seed=self.name)
        areas = np.hstack([[self._area(name, self.scores, weights) for name in names] for weights in batches])
        return dict(zip(names, areas, strict=True))

    def _area(self, name: str, scores: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        clips, max_fpr = self.selections[name], metrics.MAX_FPR if name.startswith("pauc") else 1
        return metrics.areas(self.anomalous[clips], scores[clips], None if weights is None else weights[clips], max_fpr)


@dataclass(frozen=True, eq=False)
class Result:
    folder: ScoreFolder
    units: Sequence[UnitResult]
    resamples: int = DEFAULT_RESAMPLES  # 0 for no intervals

    @property
    def edition(self) -> Edition:
        return self.folder.edition

    @property
    def record(self) -> RunRecord | None:
        return self.folder.record

    @property
    def machines(self) -> list[str]:
        return list(dict.fromkeys(unit.machine for unit in self.units))

    @property
    def scored_units(self) -> list[UnitResult]:
        """Those with anomalous clips. The others give false alarms alone."""
        return [unit for unit in self.units if unit.anomalous.any()]

    @property
    def official_score(self) -> float | None:
        """None for a single domain, as in 2020, which has no overall score."""
        return None if self.edition.task is Task.IDS or not self.scored_units else self.ranking_score()

    def ranking_score(self, machine: str | None = None) -> float:
        """The official score, or 2020's mean AUC."""
        return self.mean(SCORED[self.edition.task], machine)

    def mean(self, names: Sequence[str], machine: str | None = None) -> float:
        """Harmonic over all units; for 2020, arithmetic over each machine's ids and then over the machines.

        NaN where no unit has any of the values.
        """
        machines = [machine] if machine else self.machines
        by_machine = [found for each in machines if (found := self.values(names, each))]
        return float(average(self.edition.task, by_machine)) if by_machine else math.nan

    def values(self, names: Sequence[str], machine: str | None = None) -> list[float]:
        units = [unit for unit in self.units if machine in (None, unit.machine)]
        return [unit.values[name] for unit in units for name in names if name in unit.values]

    def resampled(self, names: Sequence[str]) -> np.ndarray:
        """Their `mean` in each resample. Results for the same clips share their resamples."""
        areas: dict[str, list[np.ndarray]] = {}
        for machine, own in self._resampled_areas:
            areas.setdefault(machine, []).extend(own[name] for name in names if name in own)
        return average(self.edition.task, [each for each in areas.values() if each])

    @cached_property
    def _resampled_areas(self) -> list[tuple[str, dict[str, np.ndarray]]]:
        return [(unit.machine, unit.resampled_areas(self.resamples)) for unit in self.scored_units]

    def false_alarms(self, domain: str, machine: str | None = None) -> float:
        """The share of a domain's normal clips that are flagged, as a mean over units. NaN without decisions."""
        return fmean(self.values([_FALSE_ALARMS[domain]], machine) or [math.nan])

    @cached_property
    def clip_names(self) -> Hashable:
        return self.edition.task, tuple((unit.machine, unit.official_names) for unit in self.units)

    def has_clips_of(self, other: "Result") -> bool:
        """Whether both are for the same test set, as far as names, ground truth and records show."""
        return self.clip_names == other.clip_names and not self.folder.has_other_data(other.folder)

    @cached_property
    def gap(self) -> str | None:
        """Why these figures are not for an official set, if they are not. A user's own benchmark is whole as it is."""
        if not self.edition.official:
            return None
        if len(self.scored_units) < len(self.units):
            return "a machine has no anomalous test clips"
        if any(name not in unit.values for name in RANKED[self.edition.task] for unit in self.units):
            return "a machine has test clips of one domain only"
        return self.folder.gap()


def evaluate(folder: ScoreFolder, ground_truth: Path | None = None, resamples: int = DEFAULT_RESAMPLES) -> Result:
    """Clips with labels in their names need no `ground_truth`. The bootstrap runs when it is first asked for."""
    return Result(folder, [UnitResult.of(unit, folder.edition, ground_truth) for unit in folder.units], resamples)


def average(task: Task, by_machine: Sequence[ArrayLike]) -> np.ndarray:
    """The ranking's mean of each machine's areas, which are (areas,) or, for many means at once, (areas, means).

    >>> float(average(Task.IDS, [[1.0, 0.5], [0.25]]))
    0.5
    """
    if task is Task.IDS:
        return np.mean([np.mean(np.asarray(areas), axis=0) for areas in by_machine], axis=0)
    floored = np.maximum(np.concatenate(by_machine), metrics.EPSILON)
    return 1 / np.mean(1 / floored, axis=0)
