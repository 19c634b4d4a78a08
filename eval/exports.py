"""The result files: JSON, CSV and the official evaluator's as fractions, and how to tell them from a user's own."""

import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from firstshot.common import metrics
from firstshot.common.dcase.clip_names import DOMAINS
from firstshot.common.dcase.editions import Task
from firstshot.common.storage.files import require_replaceable
from firstshot.eval.intervals import Interval
from firstshot.eval.ranking import Comparison, Standing
from firstshot.eval.remarks import hints_of
from firstshot.eval.scoring import RANKED, RATES, UnitResult
from firstshot.eval.table_formats import csv_text
from firstshot.eval.tables import YEAR_TITLE, result_tables

REPORT_FILE = "report.html"
TABLE_FILE = "results.md"
EVALUATOR_ENDING = "_result.csv"  # after a system's name
NO_TABLE = "No table."  # starts the table file of a run that could not be scored

# Patterns for the files that firstshot writes, in this version or an earlier one.
_TITLE = rb"[^\n]+, in percent[^\n]*"
_SCORE = rb"(?:Official score|Score|Mean AUC|False alarms)"
_YEARS = re.escape(YEAR_TITLE).encode()
_MARKDOWN = rb"## (?:%b\n|%b\n\n\| System \| %b)" % (_YEARS, _TITLE, _SCORE)
_CAPTION = rb"(?:%b|DCASE 20\d\d%b|%b\n[^\n]+\n\\hline\nSystem & %b)" % (_YEARS, _TITLE, _TITLE, _SCORE)
# The reason is an error's message: one line, and then perhaps an indented list.
_UNSCORED = re.escape(NO_TABLE).encode() + rb" [^\n]+(?:\n  [^\n]*)*\n?\Z"

SIGNATURES = {
    TABLE_FILE: _MARKDOWN + rb"|" + _UNSCORED,
    "results.tex": rb"\\begin\{table\}\n\\centering\n\\caption\{" + _CAPTION,
    "results.csv": rb"system,year,(?:official_score,)?low,high,mean_auc_source,",
    "results.json": rb'(?:\[\s+)?\{\s+"system": [^\n]+\s+"path": [^\n]+\s+"year": \w+,\s+"(official_score|interval)": ',
    REPORT_FILE: (
        rb"\s*<!doctype html>\n.*content=\"default-src 'none';[^\n]*\n"
        rb'(?:<meta name="generator" content="firstshot score|<title>DCASE [\d/ ]*Task 2 (?:results|run))'
    ),
}
# The official evaluator's files start as ours do, and end with a row of their own.
_EVALUATOR_SIGNATURE = (
    rb"[^\n]+\n(?:section|id),AUC \(.*"
    rb"\n(?:(?:official score|mean AUC)(?: 95% bootstrap interval)?|not an official result|caveat),,[^\n]*\n\Z"
)

_MEASURES = {"auc": "AUC", "pauc": "pAUC", "precision": "precision", "recall": "recall", "f1": "F1 score"}
_CSV_NAMES = ("auc_source", "auc_target", "pauc", "pauc_source", "pauc_target", "auc")


def require_own_results(folder: Path, names: Iterable[str], option: str = "--out") -> None:
    """Refuse a folder that cannot be written to, or in which one of the result files `names` is a user's own."""
    for name in names:
        require_replaceable(folder / name, SIGNATURES.get(name, _EVALUATOR_SIGNATURE), option)


def as_json(row: Standing) -> dict[str, Any]:
    """The figures are those of the folder at `path`, but for `seeds` and the comparisons, which take in all seeds."""
    result = row.result
    source, target = (None if math.isnan(rate) else rate for rate in map(result.false_alarms, DOMAINS))
    seeds = {"count": len(row.seeds), **_over_seeds(row.scores()), "interval": row.interval()}
    machines = {unit.machine: _over_seeds(row.scores(unit.machine)) for unit in result.scored_units}
    return {
        "system": result.folder.name,
        "path": str(result.folder.path),
        "year": result.edition.year,
        **({} if result.edition.is_plain else {"official_score": result.official_score}),
        "interval": _first_seed(row).interval(),
        **({"pauc_interval": _first_seed(row).interval("pauc")} if result.edition.task is Task.IDS else {}),
        **{f"mean_{name}": result.mean([name]) for name in RANKED[result.edition.task] if result.values([name])},
        "false_alarm_rate": source,
        "false_alarm_rate_target": target,
        "title": result.edition.title,
        "split": result.folder.split,
        "test_set": row.clip_set,
        "comparison": _comparison_json(row.comparison),
        "leader": _comparison_json(row.to_leader),
        "swept": row.swept,
        "seeds": seeds | {"machines": machines},
        "hints": {hint.name.lower(): places for hint, places in hints_of(result).items()},
        "caveats": result.folder.caveats,
        "generated": result.folder.generated,
        "partial": result.gap,
        "units": [{"machine": unit.machine, "section": unit.section, **unit.values} for unit in result.units],
    }


def json_text(rows: Sequence[Standing]) -> str:
    objects = [as_json(row) for row in rows]
    return json.dumps(objects[0] if len(objects) == 1 else objects, indent=2) + "\n"


def summary_csv(rows: Sequence[Standing]) -> str:
    """One row a system."""
    lines = [_summary(row) for row in rows]
    headings = max(lines, key=len)  # a user's own benchmark has no official score
    return csv_text([headings, *(map(line.get, headings) for line in lines)])


FORMATS: dict[str, tuple[str, Callable[[Sequence[Standing]], str]]] = {  # each with its file, and what writes its text
    "markdown": (TABLE_FILE, lambda rows: "\n".join(table.markdown() for table in result_tables(rows))),
    "latex": ("results.tex", lambda rows: "\n".join(table.latex() for table in result_tables(rows))),
    "csv": ("results.csv", summary_csv),
    "json": ("results.json", json_text),
}


def result_names(systems: Sequence[str]) -> list[str]:
    """The names of all the exports: one for each format, and then one for each system.

    >>> result_names(["A/one", "a_one"])[-3:]
    ['results.json', 'A_one_result.csv', 'a_one__result.csv']
    """
    names = [name for name, _ in FORMATS.values()]
    taken: set[str] = set()
    for system in systems:
        stem = re.sub(r"[/\\:]", "_", system).lstrip("._")
        while stem.casefold() in taken:
            stem += "_"
        taken.add(stem.casefold())
        names.append(stem + EVALUATOR_ENDING)
    return names


def result_files(rows: Sequence[Standing]) -> dict[str, str]:
    """The text of every export, by file name."""
    texts = [*(text(rows) for _, text in FORMATS.values()), *map(evaluator_csv, rows)]
    return dict(zip(result_names([row.name for row in rows]), texts, strict=True))


def evaluator_csv(row: Standing) -> str:
    """The blocks and columns of the 2023 evaluator's `<system>_result.csv`. Earlier years get their own areas."""
    result = row.result
    task = result.edition.task
    columns = {name: _heading(name) for name in _unit_columns(task)}
    lines: list[Sequence[object]] = []
    for machine in result.machines:
        units = [unit for unit in result.units if unit.machine == machine]
        lines += [[machine], ["id" if task is Task.IDS and result.edition.official else "section", *columns.values()]]
        lines += [[unit.section, *map(unit.values.get, columns)] for unit in units]
        lines += [*_mean_rows(units, task, ""), []]
    lines += [*_mean_rows(result.units, task, " over all machine types, sections, and domains"), []]
    name = "mean AUC" if task is Task.IDS else "official score"
    lines.append([name, "", result.ranking_score() if result.scored_units else None])
    if interval := _first_seed(row).interval():
        lines.append([f"{name} 95% bootstrap interval", "", *interval])
    if note := _note(row):
        lines.append(["not an official result" if result.edition.official else "caveat", "", note])
    return csv_text(lines)


def _first_seed(row: Standing) -> Standing:
    return replace(row, seeds=row.seeds[:1])


def _over_seeds(scores: Sequence[float]) -> dict[str, float | None]:
    if math.isnan(scores[0]):
        return {"mean": None, "standard_deviation": None}
    return {"mean": fmean(scores), "standard_deviation": stdev(scores) if len(scores) > 1 else None}


def _comparison_json(comparison: Comparison | None) -> dict[str, Any] | None:
    if comparison is None:
        return None
    return {key: value for key, value in comparison._asdict().items() if key != "chosen"}


def _summary(row: Standing) -> dict[str, object]:
    """The JSON object, flattened."""
    facts = as_json(row)
    comparison, leader, seeds = facts["comparison"] or {}, facts["leader"] or {}, facts["seeds"]
    return {
        "system": row.name,
        **{key: facts[key] for key in ("year", "official_score") if key in facts},
        **_ends("", facts["interval"]),
        **{key: facts.get(key) for key in (*(f"mean_{name}" for name in _CSV_NAMES), "false_alarm_rate")},
        **{key: comparison.get(key) for key in ("against", "difference")},
        **_ends("difference_", comparison.get("interval")),
        "p_value": comparison.get("p_value"),
        **{"seeds": seeds["count"], "seed_mean": seeds["mean"], "seed_deviation": seeds["standard_deviation"]},
        "note": _note(row),
        **{key: facts[key] for key in ("false_alarm_rate_target", "split", "test_set")},
        "leader": leader.get("against"),
        **{f"leader_{key}": leader.get(key) for key in ("difference", "p_value")},
        "swept": " ".join(f"{setting}={value}" for setting, value in row.swept.items()),
        **_ends("seed_", seeds["interval"]),
        **_ends("pauc_", facts.get("pauc_interval")),
        "title": facts["title"],
    }


def _ends(prefix: str, interval: Interval | None) -> dict[str, float | None]:
    return dict(zip((f"{prefix}low", f"{prefix}high"), interval or (None, None), strict=True))


def _note(row: Standing) -> str:
    coverage = "generated audio" if row.result.folder.generated else row.result.gap
    return "; ".join(filter(None, [coverage, *row.result.folder.caveats]))


def _unit_columns(task: Task) -> list[str]:
    if task is Task.IDS:
        return [*RANKED[task], *RATES]
    overall = ["auc"] if task is Task.HIDDEN_DOMAIN else []
    return [*overall, *RANKED[task], *(f"{rate}_{domain}" for rate in RATES for domain in DOMAINS)]


def _heading(name: str) -> str:
    measure, _, domain = name.partition("_")
    if domain:
        return f"{_MEASURES[measure]} ({domain})"
    return "AUC (all)" if measure == "auc" else _MEASURES[measure]


def _mean_rows(units: Sequence[UnitResult], task: Task, ending: str) -> list[Sequence[object]]:
    names = [name for name in _unit_columns(task) if name in RANKED[task] or name.startswith(RATES)]

    def row(title: str, average: Callable[[list[float]], float], without: str | None = None) -> list[object]:
        values: dict[str, list[float]] = {measure: [] for measure in _MEASURES}
        for name in names:
            measure, _, domain = name.partition("_")
            values[measure] += [unit.values[name] for unit in units if name in unit.values and domain != without]
        return [f"{title} mean{ending}", "", *(average(each) if each else None for each in values.values())]

    rows: list[Sequence[object]] = [["", "", *_MEASURES.values()], row("arithmetic", fmean)]
    if task is not Task.IDS:
        rows.append(row("harmonic", metrics.harmonic_mean))
        rows.append(row("source harmonic", metrics.harmonic_mean, without="target"))
        rows.append(row("target harmonic", metrics.harmonic_mean, without="source"))
    return rows
