"""Systems on the same clips, in order: paired comparisons, seeds, and what must be said beside their figures."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from operator import attrgetter
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, Self

import numpy as np

from firstshot.common.dcase.editions import Edition, Split, Task, Wanted
from firstshot.common.dcase.ground_truth import is_labelled
from firstshot.common.dcase.run_record import NOT_PRETRAINED
from firstshot.common.dcase.score_files import ScoreFolder, further_seeds, read_folder, score_folders
from firstshot.common.errors import InputError, UsageError, require_known
from firstshot.eval.intervals import DEFAULT_RESAMPLES, Interval, Trials, estimate, interval_of, p_value
from firstshot.eval.published import Published, published_for
from firstshot.eval.remarks import caveats_of, hints_of, settings_of
from firstshot.eval.scoring import SCORED, Result, evaluate

# The kit's, and the official baseline's own folder names, each with a short heading.
BASELINES = {"ae_mse": "MSE", "ae_mahala": "Mahala.", "baseline_MSE": "MSE", "baseline_MAHALA": "Mahala."}
SWEEP_CAVEAT = "Picking the best variant is tuning on these test labels, so its score is optimistic"
_SPLIT_NAMES = {"dev": "development split", "eval": "evaluation split", None: "metric"}


class Comparison(NamedTuple):
    against: str
    difference: float
    interval: Interval | None
    p_value: float | None
    chosen: bool = False  # by the user, in place of the better baseline

    @property
    def is_clear(self) -> bool:
        return self.interval is not None and not self.interval.low <= 0 <= self.interval.high


@dataclass(frozen=True, eq=False)
class Standing:
    """A system's figures are means over its seeds. Curves, clips and hints are the first seed's."""

    name: str  # as much of the folder's path as tells it from the others
    seeds: Sequence[Result]
    clip_set: int  # from 1; only systems of one number are ranked together
    comparison: Comparison | None = None  # with the better baseline, or the chosen system
    to_leader: Comparison | None = None

    @property
    def result(self) -> Result:
        return self.seeds[0]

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

    def scores(self, machine: str | None = None) -> list[float]:
        return [result.ranking_score(machine) for result in self.seeds]

    def means(self, name: str, machine: str | None = None) -> list[float]:
        return [result.mean([name], machine) for result in self.seeds]

    @cached_property
    def score(self) -> float:
        return fmean(self.scores())

    def interval(self, area: str | None = None) -> Interval | None:
        """How far the score, or an area's mean, would move with other seeds and other clips of the same machines."""
        if not self.result.resamples or not self.result.scored_units:
            return None
        return interval_of(*estimate(self._trials(area)))

    def compared_with(self, other: "Standing | None", chosen: bool = False) -> Comparison | None:
        """Both are scored on the same resamples, so the luck of the clips that they share cancels."""
        if other is None or other is self or not self.result.scored_units:
            return None
        if not self.result.resamples:
            return Comparison(other.name, self.score - other.score, None, None, chosen)
        own, theirs = self._trials(), other._trials()
        terms = [own, Trials(-theirs.values, -theirs.resampled)]
        if len(self.seeds) == len(other.seeds):  # in pairs, since systems that share a training share its luck
            terms = [Trials(own.values - theirs.values, own.resampled - theirs.resampled)]
        difference, resampled = estimate(*terms)
        interval = interval_of(difference, resampled, lowest=-1)
        return Comparison(other.name, difference, interval, p_value(difference, resampled), chosen)

    def _trials(self, area: str | None = None) -> Trials:
        names = [area] if area else SCORED[self.result.edition.task]
        values = np.array([result.mean(names) for result in self.seeds])
        return Trials(values, np.array([result.resampled(names) for result in self.seeds]))


@dataclass(frozen=True)
class Ranking:
    rows: Sequence[Standing]  # best first
    sets: int = 1  # how many rankings, each on clips of its own, stand side by side, if their titles are alike

    @property
    def edition(self) -> Edition:
        return self._first.edition

    @property
    def task(self) -> Task:
        return self.edition.task

    @property
    def score_name(self) -> str:
        return "Mean AUC" if self.task is Task.IDS else "Official score" if self.edition.official else "Score"

    @property
    def split(self) -> Split | None:
        """A user's own benchmark has none."""
        return self._first.folder.split if self.edition.official else None

    @property
    def machines(self) -> list[str]:
        """Those that have a score."""
        return sorted({unit.machine for unit in self._first.scored_units})

    @property
    def without_anomalies(self) -> list[str]:
        return sorted(set(self._first.machines).difference(self.machines))

    @property
    def seed_count(self) -> int:
        return max(len(row.seeds) for row in self.rows)

    @property
    def marks(self) -> str:
        """What every title must add, unless the clips are an official set."""
        if any(row.result.folder.generated for row in self.rows):
            return " (generated audio)"
        return " (partial set)" if any(row.result.gap for row in self.rows) else ""

    @property
    def subject(self) -> str:
        """What the figures are for, such as `DCASE 2023 development split, in percent (partial set)`."""
        split = f" {_SPLIT_NAMES[self.split]}" if self.edition.official else ""
        number = f", test set {self.rows[0].clip_set} of {self.sets}" if self.sets > 1 else ""
        return f"{self.edition.title}{split}{number}, in percent{self.marks}"

    @property
    def heading(self) -> str:
        """The same for a column, such as `2023 dev (partial set)`."""
        number = f", set {self.rows[0].clip_set}" if self.sets > 1 else ""
        return f"{self.edition.name} {self.split or ''}".strip() + number + self.marks

    @property
    def published(self) -> dict[str, Published]:
        """Others' figures, which only the official set may stand beside."""
        year = self.edition.year
        return published_for(year, self.split) if year and self.split and not self.marks else {}

    def folded(self) -> tuple[Self, Self | None]:
        """The systems that compete, and those that were not pretrained, if there are any besides."""
        shown = _contenders(self.rows)
        others = [row for row in self.rows if row not in shown]
        return replace(self, rows=shown), replace(self, rows=others) if others else None

    def caveats(self, with_settings: bool = True) -> list[str]:
        records = [record for row in self.rows if (record := row.result.record)]
        is_mixed = len({(record.preset, record.seed) for record in records}) > 1
        affected: dict[str, list[str]] = {}
        for row in self.rows:
            for caveat in caveats_of(row.result) + (settings_of(row.result, is_mixed) if with_settings else []):
                affected.setdefault(caveat, []).append(row.name)
        lines = []
        if self.sets > 1:
            lines.append(f"The systems were scored on {self.sets} sets of different clips, which are ranked apart.")
        if lacking := self.without_anomalies:
            lines.append(f"No test clip of {', '.join(lacking)} is anomalous, so only false alarms are counted there.")
        for caveat, names in affected.items():
            lines.append(f"{caveat}." if len(names) == len(self.rows) else f"{caveat} ({', '.join(names)}).")
        if any(row.swept for row in self.rows):
            lines.append(f"{SWEEP_CAVEAT}.")
        return lines

    def hints(self) -> list[str]:
        places: dict[str, list[str]] = {}
        for row in self.rows:
            for hint, machines in hints_of(row.result).items():
                seen, advice = hint.value
                where = "" if machines == row.result.machines else f" on {', '.join(machines)}"
                # The advice is for a user's own program, which leaves no record.
                places.setdefault(f"{seen}." if row.result.record else f"{seen}. {advice}", []).append(row.name + where)
        return [text.replace(".", f" ({'; '.join(own)}).", 1) for text, own in places.items()]

    @property
    def _first(self) -> Result:
        """A result that speaks for the clips: one with a record, if there is any."""
        results = [row.result for row in self.rows]
        return next((result for result in results if result.record), results[0])


def rankings(rows: Sequence[Standing]) -> list[Ranking]:
    """One for each set of clips, in the order of their numbers."""
    ordered = sorted(rows, key=lambda row: -row.score)
    numbers = sorted({row.clip_set for row in rows})
    ranked = [Ranking([row for row in ordered if row.clip_set == number]) for number in numbers]
    are_told_apart = len({(ranking.edition.name, ranking.split) for ranking in ranked}) == len(ranked)
    return ranked if are_told_apart else [replace(ranking, sets=len(ranked)) for ranking in ranked]


def read_standings(
    paths: Sequence[Path],
    ground_truths: Sequence[Path] = (),
    wanted: Wanted = None,
    against: str | None = None,
    resamples: int = DEFAULT_RESAMPLES,
) -> list[Standing]:
    """Of the score folders at or in `paths`, with their runs' further seeds."""

    def read(path: Path) -> Result:
        folder = read_folder(path, wanted)
        return evaluate(folder, _truth_for(folder, ground_truths), resamples)

    results = [read(folder) for path in paths for folder in score_folders(path)]
    return standings(results, [read(each) for result in results for each in further_seeds(result.folder)], against)


def standings(results: Sequence[Result], reseeded: Sequence[Result] = (), against: str | None = None) -> list[Standing]:
    """In the given order. `reseeded` are the same systems' results for further seeds."""
    names = dict(zip(results, distinct_names([result.folder.path for result in results]), strict=True))
    groups = [
        [Standing(names[result], _seeds_of(result, reseeded), number) for result in group]
        for number, group in enumerate(_by_test_set(results), start=1)
    ]
    rows, score_of = {}, attrgetter("score")
    for group in groups:
        leader = max(_contenders(group), key=score_of)
        chosen = None if against is None else _chosen(against, group, groups)
        baseline = max((row for row in group if row.is_baseline), key=score_of, default=None)
        for row in group:
            comparison = row.compared_with(chosen or (None if row.is_baseline else baseline), chosen is not None)
            rows[row.result] = replace(row, comparison=comparison, to_leader=row.compared_with(leader))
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


def _truth_for(folder: ScoreFolder, sources: Sequence[Path]) -> Path | None:
    """Of several, the one that is named for the folder's year. Two years may have the same names for other clips."""
    if len(sources) < 2 or all(is_labelled(unit.scores) for unit in folder.units):
        return next(iter(sources), None)
    fitting = [source for source in sources if folder.edition.name in source.name]
    if len(fitting) != 1:
        raise UsageError(
            f"{folder.path} is of {folder.edition.name}, and {len(fitting)} of the names given to --ground-truth "
            "hold that year. Give one for each year, with the year in its name."
        )
    return fitting[0]


def _chosen(against: str, group: Sequence[Standing], groups: Sequence[Sequence[Standing]]) -> Standing:
    """By its name in the tables or by its folder; or by its folder's name, which may serve each of several years."""
    exact = [row for row in group if against == row.name or Path(against).resolve() == row.result.folder.path.resolve()]
    if len(matches := exact or [row for row in group if against == row.result.folder.name]) == 1:
        return matches[0]
    others = [row.result.folder for each in groups for row in each if each is not group]
    if not any(Path(against).name == folder.name for folder in others):
        require_known("system", [against], [row.name for each in groups for row in each])
    raise InputError(f"{group[0].name} and {against} are for different clips, and cannot be paired. Score them apart.")


def _by_test_set(results: Sequence[Result]) -> list[list[Result]]:
    """The results in groups that share their clips: by year, and then the largest group first."""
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
    return sorted(by_test_set.values(), key=lambda group: (group[0].edition.name, -len(group)))


def _seeds_of(result: Result, candidates: Sequence[Result]) -> list[Result]:
    """Those of its own run alone, which lie in that run's `seed<N>` folders."""
    run = Path(str(result.folder.path.resolve())).parent  # it may lie in a zip
    repeats = {
        other.record.seed: other
        for other in candidates
        if result.record and other.record and other.record.is_repeat_of(result.record)
        if other.has_clips_of(result) and other.folder.path.parent.parent.resolve() == run
    }
    return [result, *(repeats[seed] for seed in sorted(repeats))]


def _contenders(rows: Sequence[Standing]) -> list[Standing]:
    """Without the networks whose random weights stand in for pretrained ones, unless there are no others."""
    return [row for row in rows if NOT_PRETRAINED not in row.result.folder.caveats] or list(rows)
