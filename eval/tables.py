"""Standings as tables to read, in percent. Each says what it is for, so that it can be read alone."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from firstshot.common.dcase.editions import Task
from firstshot.eval.ranking import SWEEP_CAVEAT, Comparison, Ranking, Standing, rankings
from firstshot.eval.scoring import CONFIDENCE, RANKED, RATES, Interval, Result
from firstshot.eval.table_formats import Table

NOTHING = "-"
INTERVAL = f"{CONFIDENCE:.0%} interval"
HEADINGS = {name: name.replace("auc", "AUC").replace("_", " ") for names in RANKED.values() for name in names}

_PAUC = "the AUC up to 10% false alarms, scaled so that chance gives 50"
AREA_NOTES = {
    Task.IDS: f"AUC: the share of (normal, anomalous) pairs of one id in the right order. pAUC: {_PAUC}.",
    Task.KNOWN_DOMAIN: f"A domain's AUC: its normal clips against its own anomalies. pAUC: {_PAUC}.",
    Task.HIDDEN_DOMAIN: (
        f"A domain's AUC: its normal clips against the anomalies of both domains. pAUC: over all clips, {_PAUC}."
    ),
}
SCORE_NOTES = {
    Task.IDS: "Mean AUC: over each machine's ids, and then over the machines.",
    Task.KNOWN_DOMAIN: "Official score: the harmonic mean of every section's AUC and pAUC in each domain.",
    Task.HIDDEN_DOMAIN: "Official score: the harmonic mean of every section's source AUC, target AUC and pAUC.",
}
SHORT_SCORE_NOTES = {  # for one line of a terminal
    Task.IDS: SCORE_NOTES[Task.IDS],
    Task.KNOWN_DOMAIN: "Score: the harmonic mean of AUC and pAUC within each domain.",
    Task.HIDDEN_DOMAIN: "Score: the harmonic mean of pAUC and each domain's AUC against all anomalies.",
}
FALSE_ALARM_NOTE = "False alarms: the share of normal test clips that were flagged."
LEADER_ROWS, BASELINE_ROWS = 5, 2  # of the short table; the first counts both kinds
_PAIRED_NOTE = (
    "An interval that spans zero leaves the order open. p is two-sided, and not corrected for the number of rows."
)


def result_tables(rows: Sequence[Standing]) -> list[Table]:
    """For each set of clips among the rows, those of its tables that have anything to show."""
    tables = []
    for ranking in rankings(rows):
        tables += [ranking_table(ranking), sweep_table(ranking), *comparison_tables(ranking)]
        if len(ranking.rows) == 1:  # for several systems these would be too long to read, and the report has them
            tables += [areas_table(ranking.rows[0], ranking), rates_table(ranking.rows[0], ranking)]
        else:
            tables.append(machine_table(ranking))
        tables.append(seed_table(ranking))
    return [table for table in tables if table.rows]


def leaders_table(rows: Sequence[Standing]) -> Table:
    """The best few systems beside the baselines, in about 12 lines of 80 columns. Without rows, it prints nothing."""
    if not rows:
        return Table("", [], [])
    ranking, _ = rankings(rows)[0].folded()
    baselines = [row for row in ranking.rows if row.is_baseline][:BASELINE_ROWS]
    leaders = [row for row in ranking.rows if not row.is_baseline][: LEADER_ROWS - len(baselines)]
    shown = sorted([*leaders, *baselines], key=lambda row: -row.result.ranking_score())
    remarks = replace(ranking, rows=shown).caveats(with_settings=False)
    remarks += [f"The report has all {len(rows)}."] if len(rows) > len(shown) else []
    notes = [SHORT_SCORE_NOTES[ranking.task], *([" ".join(remarks)] if remarks else [])]
    return short_table({row.label: row for row in shown}, ranking, notes)


def short_table(rows: Mapping[str, Standing], ranking: Ranking, notes: Sequence[str]) -> Table:
    """Each row's score, interval and false alarms, for a narrow page."""
    lines = []
    for label, row in rows.items():
        cells = _score_cells(row, ranking)
        if row.result.false_alarms("source") is not None:
            heading = "False alarms" if ranking.task is Task.IDS else "False alarms source/target"
            cells[heading] = " / ".join(false_alarms(row.result).values())
        lines.append({"System": label} | cells)
    return replace(_table(ranking.subject, lines, notes), keeps_together=True)


def brief_tables(rows: Sequence[Standing]) -> list[Table]:
    """The leaders, and what the user has asked for: a sweep, a comparison with one system, or several seeds."""
    tables = [leaders_table(rows)]
    for ranking in rankings(rows):
        tables.append(sweep_table(ranking))
        if any(row.comparison and row.comparison.chosen for row in ranking.rows):
            tables.append(comparison_tables(ranking)[0])
        tables.append(seed_table(ranking))
    return [table for table in tables if table.rows]


def ranking_table(ranking: Ranking) -> Table:
    lines, sources = [], set()
    for row in ranking.rows:
        line = {"System": row.label} | _score_cells(row, ranking)
        gain = row.comparison.difference if row.comparison and not row.comparison.chosen else None
        line["Over baseline"] = percent(gain, "+")
        line |= {HEADINGS[name]: mean(row.result, name) for name in parts_of(ranking.task)}
        line |= false_alarms(row.result)
        record = row.result.record
        if record and (figure := ranking.published.get(record.system)):
            line["Published"] = str(figure.score)
            sources.add(figure.source)
        lines.append(line)
    table = _table(ranking.subject, lines)
    explanations = {
        INTERVAL: f"{INTERVAL}: from {ranking.rows[0].result.resamples:,} resamples of the test clips.",
        "Over baseline": "Over baseline: points above the better autoencoder.",
        "False alarms": FALSE_ALARM_NOTE,
        "Published": f"Published: by {', '.join(sorted(sources))}, on the full official data; not measured here.",
    }
    notes = [*ranking.caveats(), *(f"Hint: {hint}" for hint in ranking.hints()), *metric_notes(ranking.task)]
    notes += [note for start, note in explanations.items() if any(each.startswith(start) for each in table.headings)]
    return replace(table, notes=notes)


def sweep_table(ranking: Ranking) -> Table:
    """A sweep's variants, best first, with the settings as columns."""
    variants = [row for row in ranking.rows if row.swept]
    settings = dict.fromkeys(setting for row in variants for setting in row.swept)
    lines = [
        {"Variant": row.label} | {key: row.swept.get(key, NOTHING) for key in settings} | _score_cells(row, ranking)
        for row in variants
    ]
    return _table(f"Sweep: {ranking.subject}", lines, [f"{SWEEP_CAVEAT}.", SHORT_SCORE_NOTES[ranking.task]])


def comparison_tables(ranking: Ranking) -> list[Table]:
    """With the baseline or the chosen system, and with the leader if that is another."""
    usual = [(row, each) for row in ranking.rows if (each := row.comparison) and (each.interval or each.chosen)]
    to_leader = [(row, each) for row in ranking.rows if (each := row.to_leader) and each.interval]
    tables = [_comparison_table(usual, usual[0][1].against, ranking)] if usual else []
    if to_leader:
        leader = to_leader[0][1].against
        if not usual or leader != usual[0][1].against:
            tables.append(_comparison_table(to_leader, f"the leader, {leader}", ranking))
    return tables


def machine_table(ranking: Ranking) -> Table:
    rows = [
        [row.label, *(percent(row.result.ranking_score(each)) for each in ranking.machines)] for row in ranking.rows
    ]
    title = f"{ranking.score_name} by machine: {ranking.subject}"
    return Table(title, ["System", *ranking.machines], rows, metric_notes(ranking.task))


def areas_table(row: Standing, ranking: Ranking) -> Table:
    names = RANKED[ranking.task]
    rows = [[machine, *(mean(row.result, name, machine) for name in names)] for machine in row.result.machines]
    headings = ["Machine", *(HEADINGS[name] for name in names)]
    return Table(f"{row.label} by machine: {ranking.subject}", headings, rows, [AREA_NOTES[ranking.task]])


def rates_table(row: Standing, ranking: Ranking) -> Table:
    endings = [""] if ranking.task is Task.IDS else ["_source", "_target"]
    lines = []
    for machine in row.result.machines:
        if row.result.values([f"f1{ending}" for ending in endings], machine):
            rates = {
                (name + ending).replace("_", " ").capitalize(): mean(row.result, name + ending, machine)
                for name in RATES
                for ending in endings
            }
            lines.append({"Machine": machine} | rates | false_alarms(row.result, machine))
    return _table(f"Decisions of {row.label}: {ranking.subject}", lines, [FALSE_ALARM_NOTE])


def seed_table(ranking: Ranking) -> Table:
    most = max(len(row.seeds) for row in ranking.rows)
    ordered = sorted(ranking.rows, key=lambda row: -row.over_seeds[0]) if most > 1 else []
    rows = [[row.label, *map(percent, row.over_seeds), str(len(row.seeds))] for row in ordered]
    title = f"{ranking.score_name} over {most} seeds: {ranking.subject}"
    return Table(title, ["System", "Mean", "Standard deviation", "Seeds"], rows, metric_notes(ranking.task))


def metric_notes(task: Task) -> list[str]:
    return [SCORE_NOTES[task], AREA_NOTES[task]]


def parts_of(task: Task) -> Sequence[str]:
    """The means to show beside the ranking score."""
    return ["pauc"] if task is Task.IDS else RANKED[task]


def false_alarms(result: Result, machine: str | None = None) -> dict[str, str]:
    """The cells for each domain, by heading."""
    source = percent(result.false_alarms("source", machine))
    if result.edition.task is Task.IDS:
        return {"False alarms": source}
    return {"False alarms source": source, "False alarms target": percent(result.false_alarms("target", machine))}


def mean(result: Result, name: str, machine: str | None = None) -> str:
    return percent(result.mean([name], machine) if result.values([name], machine) else None)


def percent(fraction: float | None, sign: str = "") -> str:
    """
    >>> percent(0.6105), percent(0.02, "+"), percent(None)
    ('61.1', '+2.0', '-')
    """
    return NOTHING if fraction is None else f"{100 * fraction:{sign}.1f}"


def span(interval: Interval | None, sign: str = "") -> str:
    return NOTHING if interval is None else " to ".join(percent(end, sign) for end in interval)


def _score_cells(row: Standing, ranking: Ranking) -> dict[str, str]:
    return {ranking.score_name: percent(row.result.ranking_score()), INTERVAL: span(row.result.interval)}


def _comparison_table(compared: Iterable[tuple[Standing, Comparison]], other: str, ranking: Ranking) -> Table:
    lines = [
        {
            "System": row.label,
            "Difference": percent(each.difference, "+"),
            INTERVAL: span(each.interval, "+"),
            "p": NOTHING if each.p_value is None else f"{max(each.p_value, 0.001):.3f}",
        }
        for row, each in compared
    ]
    return _table(f"Paired comparison with {other}: {ranking.subject}", lines, [_PAIRED_NOTE])


def _table(title: str, lines: Sequence[Mapping[str, str]], notes: Sequence[str] = ()) -> Table:
    """From each row's cells by heading, without the columns that are empty."""
    headings = dict.fromkeys(heading for line in lines for heading in line)
    shown = [heading for heading in headings if any(line.get(heading, NOTHING) != NOTHING for line in lines)]
    return Table(title, shown, [[line.get(heading, NOTHING) for heading in shown] for line in lines], notes)
