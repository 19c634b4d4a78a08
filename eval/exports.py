"""Standings for programs and spreadsheets, as fractions: JSON, CSV, and the official evaluator's result files."""

import json
import re
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from firstshot.common import metrics
from firstshot.common.dcase.clip_names import DOMAINS
from firstshot.common.dcase.editions import Task
from firstshot.eval.own_files import EVALUATOR_ENDING
from firstshot.eval.scoring import Result, UnitResult
from firstshot.eval.standings import Comparison, Standing
from firstshot.eval.table_formats import csv_text
from firstshot.eval.tables import result_tables
from firstshot.eval.trials import RANKED

_MEASURES = {"auc": "AUC", "pauc": "pAUC", "precision": "precision", "recall": "recall", "f1": "F1 score"}
_RATES = ("precision", "recall", "f1")
_CSV_NAMES = ("auc_source", "auc_target", "pauc", "pauc_source", "pauc_target", "auc")


def as_json(row: Standing) -> dict[str, Any]:
    result = row.result
    return {
        "system": result.folder.name,
        "path": str(result.folder.path),
        "year": result.edition.year,
        "official_score": result.official_score,
        "interval": result.interval,
        **{f"mean_{name}": _mean(result, name) for name in RANKED[result.edition.task] if result.values([name])},
        "false_alarm_rate": result.false_alarm_rate,
        "false_alarm_rate_target": result.false_alarms("target"),
        "split": result.folder.split,
        "test_set": row.clip_set,
        "comparison": _comparison_json(row.comparison),
        "leader": _comparison_json(row.to_leader),
        "swept": row.swept,
        "seeds": {"count": row.spread.seeds, "mean": row.spread.mean, "standard_deviation": row.spread.deviation},
        "hints": {hint.name.lower(): machines or result.machines for hint, machines in row.hints.items()},
        "caveats": result.folder.record.caveats if result.folder.record else [],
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
    return csv_text([lines[0], *(line.values() for line in lines)])


class Export(NamedTuple):
    suffix: str
    text: Callable[[Sequence[Standing]], str]


FORMATS = {
    "markdown": Export("md", lambda rows: "\n".join(table.markdown() for table in result_tables(rows))),
    "latex": Export("tex", lambda rows: "\n".join(table.latex() for table in result_tables(rows))),
    "csv": Export("csv", summary_csv),
    "json": Export("json", json_text),
}


def result_names(systems: Sequence[str]) -> list[str]:
    """The names of all the exports: one for each format, and then one for each system.

    >>> result_names(["A/one", "a_one"])[-3:]
    ['results.json', 'A_one_result.csv', 'a_one__result.csv']
    """
    names = [f"results.{export.suffix}" for export in FORMATS.values()]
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
    texts = [*(export.text(rows) for export in FORMATS.values()), *map(evaluator_csv, rows)]
    return dict(zip(result_names([row.name for row in rows]), texts, strict=True))


def evaluator_csv(row: Standing) -> str:
    """The blocks and columns of the 2023 evaluator's `<system>_result.csv`. Earlier years get their own areas."""
    result = row.result
    task = result.edition.task
    columns = {name: _heading(name) for name in _unit_columns(task)}
    lines: list[Sequence[object]] = []
    for machine in result.machines:
        units = [unit for unit in result.units if unit.machine == machine]
        lines += [[machine], ["id" if task is Task.IDS else "section", *columns.values()]]
        lines += [[unit.section, *map(unit.values.get, columns)] for unit in units]
        lines += [*_mean_rows(units, task, ""), []]
    lines += [*_mean_rows(result.units, task, " over all machine types, sections, and domains"), []]
    name = "mean AUC" if task is Task.IDS else "official score"
    lines.append([name, "", result.ranking_score()])
    if result.interval:
        lines.append([f"{name} 95% bootstrap interval", "", *result.interval])
    if note := _note(row):
        lines.append(["not an official result", "", note])
    return csv_text(lines)


def _comparison_json(comparison: Comparison | None) -> dict[str, Any] | None:
    if comparison is None:
        return None
    return {key: value for key, value in comparison._asdict().items() if key != "chosen"}


def _summary(row: Standing) -> dict[str, object]:
    result, comparison, to_leader = row.result, row.comparison, row.to_leader
    low, high = result.interval or (None, None)
    difference_low, difference_high = (comparison.interval if comparison else None) or (None, None)
    return {
        "system": row.name,
        "year": result.edition.year,
        "official_score": result.official_score,
        "low": low,
        "high": high,
        **{f"mean_{name}": _mean(result, name) if name in RANKED[result.edition.task] else None for name in _CSV_NAMES},
        "false_alarm_rate": result.false_alarm_rate,
        "against": comparison and comparison.against,
        "difference": comparison and comparison.difference,
        "difference_low": difference_low,
        "difference_high": difference_high,
        "p_value": comparison and comparison.p_value,
        "seeds": row.spread.seeds,
        "seed_mean": row.spread.mean,
        "seed_deviation": row.spread.deviation,
        "note": _note(row),
        "false_alarm_rate_target": result.false_alarms("target"),
        "split": result.folder.split,
        "test_set": row.clip_set,
        "leader": to_leader and to_leader.against,
        "leader_difference": to_leader and to_leader.difference,
        "leader_p_value": to_leader and to_leader.p_value,
        "swept": " ".join(f"{setting}={value}" for setting, value in row.swept.items()),
    }


def _mean(result: Result, name: str) -> float | None:
    return result.mean([name]) if result.values([name]) else None


def _note(row: Standing) -> str:
    folder = row.result.folder
    coverage = "generated audio" if folder.generated else row.result.gap
    caveats = folder.record.caveats if folder.record else []
    return "; ".join([coverage, *caveats] if coverage else caveats)


def _unit_columns(task: Task) -> list[str]:
    if task is Task.IDS:
        return [*RANKED[task], *_RATES]
    overall = ["auc"] if task is Task.HIDDEN_DOMAIN else []
    return [*overall, *RANKED[task], *(f"{rate}_{domain}" for rate in _RATES for domain in DOMAINS)]


def _heading(name: str) -> str:
    measure, _, domain = name.partition("_")
    if domain:
        return f"{_MEASURES[measure]} ({domain})"
    return "AUC (all)" if measure == "auc" else _MEASURES[measure]


def _mean_rows(units: Sequence[UnitResult], task: Task, ending: str) -> list[Sequence[object]]:
    names = [name for name in _unit_columns(task) if name in RANKED[task] or name.startswith(_RATES)]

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
