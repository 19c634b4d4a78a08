"""Results as tables, for the terminal and for Markdown."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from rich import box
from rich.console import Group
from rich.table import Column
from rich.table import Table as RichTable
from rich.text import Text

from firstshot.common.editions import Task
from firstshot.eval.published import PUBLISHED
from firstshot.eval.scoring import RANKED, Result

BASELINES = ("ae_mse", "ae_mahala")
NOTHING = "-"
_HEADINGS = {
    "auc": "AUC",
    "pauc": "pAUC",
    "auc_source": "AUC source",
    "auc_target": "AUC target",
    "pauc_source": "pAUC source",
    "pauc_target": "pAUC target",
}


@dataclass(frozen=True)
class Table:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def markdown(self) -> str:
        rule = "|---|" + "--:|" * (len(self.headings) - 1)
        heading, *rows = (f"| {' | '.join(map(_escaped, cells))} |" for cells in (self.headings, *self.rows))
        blocks = [f"## {_escaped(self.title)}", "\n".join([heading, rule, *rows]), *map(_escaped, self.notes)]
        return "\n\n".join(blocks) + "\n"

    def __rich__(self) -> Group:
        # Text, not str: rich would read brackets in a user's folder name as markup.
        first, *others = self.headings
        columns = [Column(Text(each.replace(" ", "\n", 1)), justify="right", overflow="fold") for each in others]
        table = RichTable(
            Column(Text(first), overflow="fold"), *columns, box=box.SIMPLE_HEAD, collapse_padding=True, show_edge=False
        )
        for row in self.rows:
            table.add_row(*map(Text, row))
        return Group(Text(f"\n{self.title}", style="bold"), table, *(Text(note, style="dim") for note in self.notes))


def result_tables(results: Sequence[Result]) -> list[Table]:
    """For each form of the task among the results: the ranking, and the detail by machine."""
    tables = []
    for task in dict.fromkeys(result.edition.task for result in results):
        ranked = sorted((each for each in results if each.edition.task is task), key=Result.ranking_score, reverse=True)
        repeats = Counter(result.folder.name for result in ranked)
        named = {_label(each, by_path=repeats[each.folder.name] > 1): each for each in ranked}
        tables += [_ranking(named, task), _by_machine(named, task)]
    return tables


def seed_table(results_by_seed: Mapping[int, Sequence[Result]]) -> Table:
    scores: dict[str, list[float]] = {}
    everything = [result for results in results_by_seed.values() for result in results]
    for result in everything:
        scores.setdefault(_label(result), []).append(result.ranking_score())
    rows = [
        [name, _percent(fmean(values)), _percent(stdev(values) if len(values) > 1 else None), str(len(values))]
        for name, values in sorted(scores.items(), key=lambda item: -fmean(item[1]))
    ]
    title = f"{_score_name(everything[0].edition.task)} over {len(results_by_seed)} seeds{_marks(everything)}"
    return Table(title, ["System", "Mean", "Standard deviation", "Seeds"], rows)


def _label(result: Result, by_path: bool = False) -> str:
    """A system's name with its record's caveats, so that no table shows its figures without them."""
    return result.folder.marked(str(result.folder.path) if by_path else result.folder.name)


def _ranking(results: Mapping[str, Result], task: Task) -> Table:
    parts = ["pauc"] if task is Task.IDS else RANKED[task]
    columns: dict[str, list[str]] = {
        "System": list(results),
        _score_name(task): [_percent(result.ranking_score()) for result in results.values()],
        "Over baseline": [_gain(result, list(results.values())) for result in results.values()],
        **{_HEADINGS[name]: [_mean(result, name) for result in results.values()] for name in parts},
        "False alarms": [_percent(result.false_alarm_rate) for result in results.values()],
        "Published": [_published(result) for result in results.values()],
    }
    columns = {heading: cells for heading, cells in columns.items() if set(cells) != {NOTHING}}
    explanations = {
        "Over baseline": "points above the better autoencoder",
        "False alarms": "normal source clips that were flagged",
        "Published": "others' official score on the full official data, not measured here",
    }
    notes = [f"{heading}: {text}." for heading, text in explanations.items() if heading in columns]
    years = "/".join(sorted({str(result.edition.year) for result in results.values()}))
    title = f"DCASE {years} metric, in percent{_marks(list(results.values()))}"
    return Table(title, list(columns), list(zip(*columns.values(), strict=True)), [*_caveats(results), *notes])


def _by_machine(results: Mapping[str, Result], task: Task) -> Table:
    machines = sorted({machine for result in results.values() for machine in result.machines})
    marks = _marks(list(results.values()))
    if len(results) == 1:
        (result,) = results.values()
        rows = [[machine, *(_mean(result, name, machine) for name in RANKED[task])] for machine in machines]
        return Table(
            f"{_label(result)} by machine{marks}", ["Machine", *(_HEADINGS[name] for name in RANKED[task])], rows
        )
    rows = [
        [name, *(_percent(result.ranking_score(each) if each in result.machines else None) for each in machines)]
        for name, result in results.items()
    ]
    return Table(f"{_score_name(task)} by machine{marks}", ["System", *machines], rows)


def _caveats(results: Mapping[str, Result]) -> list[str]:
    affected: dict[str, list[str]] = {}
    recipes = {(each.folder.record.preset, each.folder.record.seed) for each in results.values() if each.folder.record}
    for name, result in results.items():
        record = result.folder.record
        caveats = []
        if result.folder.generated:
            caveats.append("Generated audio proves the plumbing, never accuracy")
        elif result.gap:
            caveats.append(f"Not comparable with official results: {result.gap}")
        if record and record.preset == "tiny":
            caveats.append("The tiny preset shrinks every network, and is for trying the kit")
        if record and len(recipes) > 1:
            caveats.append(f"Preset {record.preset}, seed {record.seed}")
        if record and record.changed_settings:
            caveats.append(f"With {', '.join(record.changed_settings)}")
        for caveat in caveats:
            affected.setdefault(caveat, []).append(name)
    return [
        f"{text}." if len(names) == len(results) else f"{text} ({', '.join(names)})."
        for text, names in affected.items()
    ]


def _marks(results: Sequence[Result]) -> str:
    if any(result.folder.generated for result in results):
        return " (generated audio)"
    return " (partial set)" if any(result.gap for result in results) else ""


def _score_name(task: Task) -> str:
    return "Mean AUC" if task is Task.IDS else "Official score"


def _gain(result: Result, others: Sequence[Result]) -> str:
    def clips(each: Result) -> list[object]:
        return [(unit.machine, unit.scores.keys()) for unit in each.folder.units]

    baselines = [each for each in others if each.folder.name in BASELINES and clips(each) == clips(result)]
    if not baselines or result.folder.name in BASELINES:
        return NOTHING
    return f"{100 * (result.ranking_score() - max(map(Result.ranking_score, baselines))):+.1f}"


def _published(result: Result) -> str:
    record = result.folder.record
    if record is None or record.generated:
        return NOTHING
    return str(PUBLISHED.get((record.year, record.split), {}).get(record.system, NOTHING))


def _mean(result: Result, name: str, machine: str | None = None) -> str:
    return _percent(result.mean([name], machine) if result.values([name], machine) else None)


def _percent(fraction: float | None) -> str:
    return NOTHING if fraction is None else f"{100 * fraction:.1f}"


def _escaped(text: str) -> str:
    """An underscore between letters or digits is no markup, and is left readable."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
