"""Systems on the same clips, in order: paired comparisons, seeds, and what must be said beside their figures."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from itertools import combinations
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple, Self

from firstshot.common import metrics
from firstshot.common.dcase.editions import Task
from firstshot.common.dcase.run_record import NOT_PRETRAINED
from firstshot.common.dcase.score_files import further_seeds, read_folder, score_folders
from firstshot.common.errors import InputError, require_known
from firstshot.eval.published import Published, published_for
from firstshot.eval.scoring import DEFAULT_RESAMPLES, Interval, Result, UnitResult, evaluate, interval_of, p_value

# The kit's, and the official baseline's own folder names, each with a short heading.
BASELINES = {"ae_mse": "MSE", "ae_mahala": "Mahala.", "baseline_MSE": "MSE", "baseline_MAHALA": "Mahala."}
SWEEP_CAVEAT = "Picking the best variant is tuning on these test labels, so its score is optimistic"
_Z_95 = 1.96  # two-sided
_SPLIT_NAMES = {"dev": "development split", "eval": "evaluation split", None: "metric"}


class Hint(Enum):
    """What was seen, and what the system's author should check."""

    WRONG_SIGN = "Anomalies score lower than normal clips", "Check the sign: higher must mean more anomalous."
    CHANCE = "The scores cannot be told from chance", "Check that each score is in its own clip's row."
    CONSTANT = "Every clip has the same score", "Check that the scores were not rounded or clipped."
    FLAGS_ALL = "Every clip is flagged", "Raise the threshold."
    FLAGS_NONE = "No clip is flagged", "Lower the threshold."


class Comparison(NamedTuple):
    against: str
    difference: float
    interval: Interval | None
    p_value: float | None
    chosen: bool = False  # by the user, in place of the better baseline

    @property
    def is_clear(self) -> bool:
        return self.interval is not None and not self.interval.low <= 0 <= self.interval.high


@dataclass(frozen=True)
class Standing:
    name: str  # as much of the folder's path as tells it from the others
    result: Result
    clip_set: int  # from 1; only systems of one number are ranked together
    comparison: Comparison | None  # with the better baseline, or the chosen system
    to_leader: Comparison | None
    seeds: Sequence[Result]  # the system's result for each seed, starting with `result`

    @property
    def label(self) -> str:
        """The name with its record's caveats, so that no table shows its figures without them."""
        return self.result.folder.marked(self.name)

    @property
    def is_baseline(self) -> bool:
        return self.result.folder.name in BASELINES

    @property
    def swept(self) -> dict[str, str]:
        return self.result.record.swept if self.result.record else {}

    @property
    def over_seeds(self) -> tuple[float, float | None]:
        """The ranking score's mean and standard deviation."""
        scores = [result.ranking_score() for result in self.seeds]
        return fmean(scores), stdev(scores) if len(scores) > 1 else None

    @cached_property
    def hints(self) -> dict[Hint, list[str]]:
        """Signs that scores or decisions are not what their author meant, each with the machines that show it."""
        found: dict[Hint, list[str]] = {}
        for unit in self.result.units:
            applies = {
                Hint.CONSTANT: unit.scores.min() == unit.scores.max(),
                Hint.FLAGS_ALL: unit.flagged is not None and unit.flagged.all(),
                Hint.FLAGS_NONE: unit.flagged is not None and not unit.flagged.any(),
            }
            for hint in filter(applies.get, applies):
                found[hint] = list(dict.fromkeys([*found.get(hint, []), unit.machine]))
        z = _z_score(self.result.units)
        if z < _Z_95 and found.get(Hint.CONSTANT) != self.result.machines:
            found[Hint.WRONG_SIGN if z < -_Z_95 else Hint.CHANCE] = self.result.machines
        return found


@dataclass(frozen=True)
class Ranking:
    rows: Sequence[Standing]  # best first
    sets: int = 1  # how many rankings, each on clips of its own, stand side by side

    @property
    def task(self) -> Task:
        return self._first.edition.task

    @property
    def score_name(self) -> str:
        return "Mean AUC" if self.task is Task.IDS else "Official score"

    @property
    def years(self) -> str:
        return "/".join(sorted({str(row.result.edition.year) for row in self.rows}))

    @property
    def machines(self) -> list[str]:
        return sorted(self._first.machines)

    @property
    def marks(self) -> str:
        """What every title must add, unless the clips are an official set."""
        if any(row.result.folder.generated for row in self.rows):
            return " (generated audio)"
        return " (partial set)" if any(row.result.gap for row in self.rows) else ""

    @property
    def subject(self) -> str:
        """What the figures are for, such as `DCASE 2023 development split, in percent (partial set)`."""
        number = f", test set {self.rows[0].clip_set} of {self.sets}" if self.sets > 1 else ""
        return f"DCASE {self.years} {_SPLIT_NAMES[self._first.folder.split]}{number}, in percent{self.marks}"

    @property
    def published(self) -> dict[str, Published]:
        """Others' figures, which only the official set may stand beside."""
        year, split = self._first.edition.year, self._first.folder.split
        return published_for(year, split) if year and split and not self.marks else {}

    def folded(self) -> tuple[Self, Self | None]:
        """The systems that compete, and those that were not pretrained, if there are any besides."""
        competing = set(_contenders([row.result for row in self.rows]))
        shown = [row for row in self.rows if row.result in competing]
        others = [row for row in self.rows if row.result not in competing]
        return replace(self, rows=shown), replace(self, rows=others) if others else None

    def caveats(self, with_settings: bool = True) -> list[str]:
        records = [record for row in self.rows if (record := row.result.record)]
        is_mixed = len({(record.preset, record.seed) for record in records}) > 1
        affected: dict[str, list[str]] = {}
        for row in self.rows:
            for caveat in _caveats(row.result) + (_own_settings(row.result, is_mixed) if with_settings else []):
                affected.setdefault(caveat, []).append(row.name)
        lines = []
        if self.sets > 1:
            lines.append(f"The systems were scored on {self.sets} sets of different clips, which are ranked apart.")
        for caveat, names in affected.items():
            lines.append(f"{caveat}." if len(names) == len(self.rows) else f"{caveat} ({', '.join(names)}).")
        if any(row.swept for row in self.rows):
            lines.append(f"{SWEEP_CAVEAT}.")
        return lines

    def hints(self) -> list[str]:
        lines = []
        for hint in Hint:
            rows = [row for row in self.rows if hint in row.hints]
            places = [
                row.name if row.hints[hint] == row.result.machines else f"{row.name} on {', '.join(row.hints[hint])}"
                for row in rows
            ]
            seen, advice = hint.value
            has_own_code = any(row.result.record is None for row in rows)
            if rows:
                lines.append(f"{seen} ({'; '.join(places)})." + (f" {advice}" if has_own_code else ""))
        return lines

    @property
    def _first(self) -> Result:
        """A result that speaks for the clips: one with a record, if there is any."""
        results = [row.result for row in self.rows]
        return next((result for result in results if result.record), results[0])


def rankings(rows: Sequence[Standing]) -> list[Ranking]:
    """One for each set of clips, starting with the one that most systems were scored on."""
    ordered = sorted(rows, key=lambda row: -row.result.ranking_score())
    numbers = sorted({row.clip_set for row in rows})
    return [Ranking([row for row in ordered if row.clip_set == number], len(numbers)) for number in numbers]


def read_standings(
    paths: Sequence[Path],
    ground_truth: Path | None = None,
    year: int | None = None,
    against: str | None = None,
    resamples: int = DEFAULT_RESAMPLES,
) -> list[Standing]:
    """Of the score folders at or in `paths`. A run's further seeds give the spread."""
    folders = [folder for path in paths for folder in score_folders(path)]
    results = [evaluate(read_folder(folder, year), ground_truth, resamples) for folder in folders]
    reseeded = [
        evaluate(read_folder(folder, year), ground_truth)
        for result in results
        for folder in further_seeds(result.folder)
    ]
    return standings(results, reseeded, against)


def standings(results: Sequence[Result], reseeded: Sequence[Result] = (), against: str | None = None) -> list[Standing]:
    """In the given order. `reseeded` are the same systems' results for further seeds."""
    names = dict(zip(results, distinct_names([result.folder.path for result in results]), strict=True))
    chosen = None if against is None else _chosen(against, names)

    def compared(result: Result, reference: Result | None, is_chosen: bool = False) -> Comparison | None:
        """Both are scored on the same resamples, so the luck of the clips that they share cancels."""
        if reference is None or reference is result:
            return None
        difference = result.ranking_score() - reference.ranking_score()
        if not result.resamples:
            return Comparison(names[reference], difference, None, None, is_chosen)
        resampled = result.resampled - reference.resampled
        interval = interval_of(difference, resampled, lowest=-1)
        return Comparison(names[reference], difference, interval, p_value(difference, resampled), is_chosen)

    rows = {}
    for number, group in enumerate(_by_test_set(results), start=1):
        leader = max(_contenders(group), key=Result.ranking_score)
        baselines = [result for result in group if result.folder.name in BASELINES]
        baseline = max(baselines, key=Result.ranking_score, default=None)
        for result in group:
            comparison = compared(result, chosen or (None if result in baselines else baseline), chosen is not None)
            seeds = _seeds_of(result, reseeded)
            rows[result] = Standing(names[result], result, number, comparison, compared(result, leader), seeds)
    return [rows[result] for result in results]


def distinct_names(paths: Sequence[Path]) -> list[str]:
    """Each folder's name, with as many of its parents as it takes to tell it from the others.

    >>> distinct_names([Path("teams/A/one"), Path("teams/A/two"), Path("teams/B/one")])
    ['A/one', 'two', 'B/one']
    """
    all_parts = [Path(str(path.resolve())).parts for path in paths]
    names = [parts[-1] for parts in all_parts]
    for length in range(2, max(map(len, all_parts), default=0) + 1):
        counts = Counter(names)
        for index, parts in enumerate(all_parts):
            if counts[names[index]] > 1:
                names[index] = "/".join(parts[-length:])
    return names


def _chosen(against: str, names: Mapping[Result, str]) -> Result:
    """By its name in the tables, or by its folder."""
    by_name = {name: result for result, name in names.items()}
    by_folder = [result for result in names if result.folder.path.resolve() == Path(against).resolve()]
    if not by_folder:
        require_known("system", [against], by_name)
    chosen = by_folder[0] if by_folder else by_name[against]
    for result, name in names.items():
        if not result.has_clips_of(chosen):
            raise InputError(f"{name} and {against} are for different clips, and cannot be paired. Score them apart.")
    return chosen


def _by_test_set(results: Sequence[Result]) -> list[list[Result]]:
    """The results in groups that share their clips, the largest group first."""
    groups: dict[Hashable, list[Result]] = {}
    for result in results:
        groups.setdefault(result.clip_names, []).append(result)
    by_test_set: dict[Hashable, list[Result]] = {}
    for number, alike in enumerate(groups.values()):
        # Where the same names stand for two data sets, a result without a digest could be of either, and stays apart.
        records = {result.record.data_digest: result.record for result in alike if result.record}
        is_mixed = any(one.has_other_data(other) for one, other in combinations(records.values(), 2))
        for result in alike:
            digest = result.record.data_digest if result.record and is_mixed else None
            by_test_set.setdefault((number, digest), []).append(result)
    return sorted(by_test_set.values(), key=len, reverse=True)


def _seeds_of(result: Result, candidates: Sequence[Result]) -> list[Result]:
    repeats = {
        other.record.seed: other
        for other in candidates
        if result.record and other.record and other.record.is_repeat_of(result.record) and other.has_clips_of(result)
    }
    return [result, *repeats.values()]


def _contenders(results: Sequence[Result]) -> list[Result]:
    """Without the networks whose random weights stand in for pretrained ones, unless there are no others."""
    return [result for result in results if NOT_PRETRAINED not in result.folder.caveats] or list(results)


def _z_score(units: Sequence[UnitResult]) -> float:
    """How many standard errors the AUCs within domains lie above chance: van Elteren's stratified rank test."""
    excess = information = 0.0
    for unit in units:
        for members in filter(unit.has_both_labels, unit.domains.values()):
            anomalous = unit.anomalous[members]
            pairs = int(anomalous.sum()) * int((~anomalous).sum())
            precision = 12 * pairs / (len(anomalous) + 1)  # one over the variance of an AUC at chance
            excess += precision * (metrics.auc(anomalous, unit.scores[members]) - 0.5)
            information += precision
    return excess / math.sqrt(information) if information else math.inf


def _caveats(result: Result) -> list[str]:
    caveats = []
    if result.folder.generated:
        caveats.append("Generated audio proves the plumbing, never accuracy")
    elif result.gap:
        caveats.append(f"Not comparable with official results: {result.gap}")
    if result.record and result.record.preset == "tiny" and not result.record.generated:
        caveats.append("The tiny preset shrinks every network, and is for trying the kit")
    return caveats


def _own_settings(result: Result, is_mixed: bool) -> list[str]:
    if (record := result.record) is None:
        return []
    caveats = [f"Preset {record.preset}, seed {record.seed}"] if is_mixed else []
    # The swept settings have a table of their own. Either list may name the method by any of its systems.
    swept = {_key_of(setting) for setting in record.swept}
    if changes := [change for change in record.changed_settings if _key_of(change) not in swept]:
        caveats.append(f"With {', '.join(changes)}")
    return caveats


def _key_of(setting: str) -> str:
    """`neighbours`, of `multiview.neighbours` or `multiview.neighbours=2`."""
    return setting.partition("=")[0].split(".", 1)[-1]
