"""Choosing an ensemble's weights on a development run, and saying how much of the gain to believe."""

import math
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations_with_replacement, permutations
from pathlib import Path

import numpy as np
import yaml

from firstshot.common.backends.calibration import Calibration
from firstshot.common.dcase.run_record import RECORD_NAME, RunRecord, read_record
from firstshot.common.dcase.score_files import read_folder
from firstshot.common.errors import InputError, UsageError, printable, require_known
from firstshot.common.storage.files import visible
from firstshot.eval.ranking import Ranking, rankings, standings
from firstshot.eval.scoring import Result, UnitResult, average, evaluate
from firstshot.eval.tables import percent

MAX_MEMBERS = 50  # a judgement: each step of the search grows with its square
SHARES = 10  # weights are tenths, on the judgement that finer ones only fit the test clips' noise
MAX_GRID = 3003  # candidates that are all tried, which covers six members
_BATCH = 256  # of candidates, to bound the memory

Candidate = tuple[int, ...]  # each member's shares


@dataclass(frozen=True)
class Weighing:
    """Scores are fractions, by the metric of the run's year."""

    weights: dict[str, float]  # without the members that got none
    tuned_on: list[str]  # each unit, such as 2023/fan_section_00
    equal: float
    tuned: float
    left_out: float | None  # each machine with the weights chosen on the others; None for a single machine
    members: Ranking

    def config(self, name: str) -> str:
        """Text for a config file, with the figures as comments."""
        ensemble = {"weights": self.weights, "tuned_on": self.tuned_on}
        content = yaml.safe_dump(
            {"ensembles": {name: ensemble}}, sort_keys=False, default_flow_style=None, width=sys.maxsize
        )
        # A name from a record must not end its comment.
        return "".join(f"# {printable(line)}".rstrip() + "\n" for line in self._findings()) + content

    def _findings(self) -> list[str]:
        best = self.members.rows[0]
        figures = [
            ("Equal weights", self.equal, f"of all {len(self.members.rows)} systems"),
            ("Tuned", self.tuned, "on these test labels, so optimistic"),
            ("Leave one machine out", self.left_out, "each machine with weights chosen on the others"),
            ("Best system alone", best.score, best.label),
        ]
        lines = [f"{self.members.score_name}: {self.members.subject}"]
        lines += [f"  {title:21} {percent(score):>5}  {remark}" for title, score, remark in figures]
        if self.left_out is None:
            lines.append("With one machine, nothing shows whether the weights suit another.")
        elif self.left_out <= self.equal:
            lines.append("On machines that they were not tuned on, tuned weights are no better than equal ones.")
        marked = [row.label for row in self.members.rows if row.label != row.name and row.name in self.weights]
        if marked:
            lines.append(f"The ensemble shares the caveats of {', '.join(marked)}.")
        return [*lines, *self.members.caveats()]


def weigh(run: Path, systems: Sequence[str] = (), ground_truth: Path | None = None) -> Weighing:
    """Choose weights for `systems` of the development run in the folder `run`.

    An ensemble's name stands for its members. The default is every system that is no ensemble or sweep's variant.
    """
    records = _records_in(run)
    names = _members(run, systems, records)
    results = [evaluate(read_folder(run / name), ground_truth, resamples=0) for name in names]
    first = results[0]
    if len(first.scored_units) < len(first.units):
        raise InputError(f"A machine in {run} has no anomalous test clips to weigh by. Run again without it.")
    rows = standings(results)
    if other := next((row for row in rows if row.clip_set != rows[0].clip_set), None):
        raise InputError(f"{names[0]} and {other.name} in {run} are for different clips. Leave one out with --systems.")

    by_member = [
        [_standardised(unit, records[name], run / name) for unit in result.units]
        for name, result in zip(names, results, strict=True)
    ]
    search = WeightSearch(first, [np.array(unit) for unit in zip(*by_member, strict=True)])
    machines = first.machines
    best = search.best(machines)
    left_out = None
    if len(machines) > 1:
        chosen_on_others = {
            machine: search.best([each for each in machines if each != machine]) for machine in machines
        }
        left_out = search.score(chosen_on_others)
    scale = 1 if best == search.equal else SHARES
    return Weighing(
        weights={name: share / scale for name, share in zip(names, best, strict=True) if share},
        tuned_on=[f"{first.edition.name}/{unit.name}" for unit in first.units],
        equal=search.score(dict.fromkeys(machines, search.equal)),
        tuned=search.score(dict.fromkeys(machines, best)),
        left_out=left_out,
        members=rankings(rows)[0],
    )


class WeightSearch:
    """`standardised` has, for each unit of `result`, the members' scores as (members, clips)."""

    def __init__(self, result: Result, standardised: Sequence[np.ndarray]) -> None:
        self._result, self._standardised = result, standardised
        self._members = len(standardised[0])
        self._areas: dict[Candidate, dict[str, np.ndarray]] = {}  # by machine
        self.equal: Candidate = (1,) * self._members

    def best(self, machines: Collection[str]) -> Candidate:
        """For these machines. From the best start, shares move from one member to another while that helps."""
        best = self._best_of(self._starts(), machines)
        while (better := self._best_of([best, *_neighbours(best)], machines)) != best:
            best = better
        return self._best_of([self.equal, best], machines)

    def score(self, choice: dict[str, Candidate]) -> float:
        """The ranking score over the machines of `choice`, each with the weights that are given for it."""
        self._measure(list(choice.values()))
        by_machine = [self._areas[candidate][machine] for machine, candidate in choice.items()]
        return float(average(self._result.edition.task, by_machine))

    def _starts(self) -> list[Candidate]:
        members = range(self._members)
        if math.comb(self._members + SHARES - 1, SHARES) <= MAX_GRID:
            owners = list(combinations_with_replacement(members, SHARES))
        else:
            owners = [(member,) * SHARES for member in members]
        return [tuple(each.count(member) for member in members) for each in owners]

    def _best_of(self, candidates: Sequence[Candidate], machines: Collection[str]) -> Candidate:
        """Of equally good candidates, the one that is nearest to equal weights, and then the first."""
        self._measure(candidates)
        by_machine = [np.transpose([self._areas[each][machine] for each in candidates]) for machine in machines]
        scores = np.round(average(self._result.edition.task, by_machine), 12)
        tied = [candidates[index] for index in np.flatnonzero(scores == scores.max()).tolist()]
        return min(tied, key=lambda each: sum(share**2 for share in each) / sum(each) ** 2)

    def _measure(self, candidates: Sequence[Candidate]) -> None:
        new = [each for each in dict.fromkeys(candidates) if each not in self._areas]
        for start in range(0, len(new), _BATCH):
            batch = new[start : start + _BATCH]
            weights = np.transpose(batch) / np.sum(batch, axis=1)
            found: dict[str, list[np.ndarray]] = {}
            for unit, scores in zip(self._result.units, self._standardised, strict=True):
                # Summed member by member, as an ensemble does it: a matrix product could round equal scores apart.
                fused = reduce(np.add, map(np.outer, scores, weights))
                found.setdefault(unit.machine, []).extend(unit.scored_areas(fused))
            by_machine = {machine: np.transpose(areas) for machine, areas in found.items()}
            for row, candidate in enumerate(batch):
                self._areas[candidate] = {machine: areas[row] for machine, areas in by_machine.items()}


def _neighbours(candidate: Candidate) -> Iterator[Candidate]:
    for giver, taker in permutations(range(len(candidate)), 2):
        for amount in range(1, candidate[giver] + 1):
            shares = list(candidate)
            shares[giver] -= amount
            shares[taker] += amount
            yield tuple(shares)


def _records_in(run: Path) -> dict[str, RunRecord]:
    folders = visible(run) if run.is_dir() else []
    records = {folder.name: record for folder in folders if (record := read_record(folder))}
    if not records:
        raise InputError(
            f"{run} holds no system's folder with a {RECORD_NAME}, which gives the scale of its scores. "
            "Give the folder of a development run, such as results/2023/dev."
        )
    if any(record.split != "dev" for record in records.values()):
        raise InputError(f"{run} is an `eval` run, on which the rules allow no tuning. Give a development run.")
    return records


def _members(run: Path, systems: Sequence[str], records: Mapping[str, RunRecord]) -> list[str]:
    require_known("system", systems, records)
    if systems:
        named = [member for system in systems for member in records[system].members or [system]]
        names = list(dict.fromkeys(named))
    else:
        names = [name for name, record in records.items() if not record.members and not record.swept]
    for name in names:
        if name not in records:
            raise InputError(f"{run} lacks the ensemble's member {name}. Run the ensemble again.")
        if records[name].swept:
            raise UsageError(
                f"{name} is a sweep's variant, which a config file cannot name. "
                "Declare it under `systems` with `from` and its settings, and run that."
            )
    if not 2 <= len(names) <= MAX_MEMBERS:
        raise UsageError(f"Weighing takes 2 to {MAX_MEMBERS} systems, not {len(names)}. Name them with --systems.")
    return names


def _standardised(unit: UnitResult, record: RunRecord, folder: Path) -> np.ndarray:
    """The scores on the scale that an ensemble puts its members on."""
    own = record.units.get(unit.name)
    if own is None or not np.isfinite([own.location, own.spread]).all():
        raise InputError(f"{folder / RECORD_NAME} gives no scale for {unit.name}. Run the system again.")
    return Calibration(location=own.location, spread=own.spread, threshold=own.threshold).standardise(unit.scores)
