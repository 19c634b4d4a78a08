"""Standings as tables to read, in percent. Each says what it is for, so that it can be read alone."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean, stdev

from firstshot.common.dcase.clip_names import DOMAINS
from firstshot.common.dcase.editions import Task
from firstshot.eval.intervals import CONFIDENCE, Interval
from firstshot.eval.ranking import SWEEP_CAVEAT, Comparison, Ranking, Standing, distinct_names, rankings
from firstshot.eval.scoring import RANKED, RATES, Result
from firstshot.eval.table_formats import Table

NOTHING = "-"
INTERVAL = f"{CONFIDENCE:.0%} interval"
HEADINGS = {name: name.replace("auc", "AUC").replace("_", " ") for names in RANKED.values() for name in names}

_PAUC = "the AUC up to 10% false alarms, scaled so that chance gives 50"
AREA_NOTES = {
    Task.IDS: f"AUC: the share of (normal, anomalous) pairs of clips in the right order. pAUC: {_PAUC}.",
    Task.KNOWN_DOMAIN: f"A domain's AUC: its normal clips against its own anomalies. pAUC: {_PAUC}.",
    Task.HIDDEN_DOMAIN: (
        f"A domain's AUC: its normal clips against the anomalies of both domains. pAUC: over all clips, {_PAUC}."
    ),
}
SCORE_NOTES = {  # each fits one line of a terminal
    Task.IDS: "Mean AUC: over each machine's ids, and then over the machines.",
    Task.KNOWN_DOMAIN: "Score: the harmonic mean of AUC and pAUC within each domain.",
    Task.HIDDEN_DOMAIN: "Score: the harmonic mean of pAUC and each domain's AUC against all anomalies.",
}
FALSE_ALARM_NOTE = "False alarms: the share of normal test clips that were flagged."
YEAR_TITLE = "Systems by year and test set, in percent"
LEADER_ROWS, BASELINE_ROWS = 5, 2  # of the short table; the first counts both kinds
_PAIRED_NOTE = (
    "An interval that spans zero leaves the order open. p is two-sided, and not corrected for the number of rows."
)


def result_tables(rows: Sequence[Standing]) -> list[Table]:
    """For each set of clips among the rows, those of its tables that have anything to show."""
    ranked = rankings(rows)
    tables = [year_table(ranked)]
    for ranking in ranked:
        tables += [ranking_table(ranking), sweep_table(ranking), *comparison_tables(ranking)]
        if len(ranking.rows) == 1:  # for several systems these would be too long to read, and the report has them
            tables += [areas_table(ranking.rows[0], ranking), rates_table(ranking.rows[0], ranking)]
        else:
            tables += machine_tables(ranking)
    return [table for table in tables if table.rows]


def leaders_table(rows: Sequence[Standing]) -> Table:
    """The best few systems beside the baselines, in about 12 lines of 80 columns. Without rows, it prints nothing."""
    if not rows:
        return Table("", [], [])
    ranking, _ = rankings(rows)[0].folded()
    baselines = [row for row in ranking.rows if row.is_baseline][:BASELINE_ROWS]
    leaders = [row for row in ranking.rows if not row.is_baseline][: LEADER_ROWS - len(baselines)]
    shown = sorted([*leaders, *baselines], key=lambda row: -row.score)
    remarks = replace(ranking, rows=shown).caveats(with_settings=False)
    remarks += [f"The report has all {len(rows)}."] if len(rows) > len(shown) else []
    notes = [score_note(ranking) if ranking.machines else FALSE_ALARM_NOTE]
    notes += [" ".join(remarks)] if remarks else []
    return short_table({row.label: row for row in shown}, ranking, notes)


def short_table(rows: Mapping[str, Standing], ranking: Ranking, notes: Sequence[str]) -> Table:
    """Each row's score, interval and false alarms, for a narrow page."""
    lines = []
    for label, row in rows.items():
        cells = _score_cells(row, ranking)
        cells |= _pauc_cells(row) if ranking.edition.is_plain else {}
        rates = [cell.split()[0] for cell in false_alarms(row).values()]  # with no room for their deviations
        if rates[0] != NOTHING:
            cells["False alarms" if ranking.task is Task.IDS else "False alarms source/target"] = " / ".join(rates)
        lines.append({"System": label} | cells)
    return replace(_table(ranking, "", lines, notes), keeps_together=True)


def brief_tables(rows: Sequence[Standing]) -> list[Table]:
    """The leaders, and what the user has asked for: a sweep, a comparison with one system, or several seeds."""
    tables = [leaders_table(rows)]
    for ranking in rankings(rows):
        tables.append(sweep_table(ranking))
        if any(row.comparison and row.comparison.chosen for row in ranking.rows):
            tables.append(comparison_tables(ranking)[0])
        if ranking.seed_count > 1:
            tables += machine_tables(ranking)
    return [table for table in tables if table.rows]


def year_table(ranked: Sequence[Ranking]) -> Table:
    """Systems by year and split. A folder's name makes one row of a system's results in each."""
    ranked = [ranking for ranking in ranked if ranking.machines]
    if len({(ranking.edition.name, ranking.split) for ranking in ranked}) < 2:
        return Table("", [], [])
    lines: dict[str, dict[str, str]] = {}
    headings: dict[str, list[str]] = {}  # by each note that holds for them
    for ranking in ranked:
        for note in [score_note(ranking), *ranking.caveats(with_settings=False), *seed_notes(ranking)]:
            headings.setdefault(note, []).append(ranking.heading)
        names = distinct_names([row.result.folder.path for row in ranking.rows])
        for row, name in zip(ranking.rows, names, strict=True):
            label = row.result.folder.marked(name)
            lines.setdefault(label, {"System": label})[ranking.heading] = spread(row.scores())
    notes = [note if len(own) == len(ranked) else f"Under {', '.join(own)}. {note}" for note, own in headings.items()]
    columns = ["System", *(ranking.heading for ranking in ranked)]
    rows = [[line.get(column, NOTHING) for column in columns] for line in lines.values()]
    return Table(YEAR_TITLE, columns, rows, notes)


def ranking_table(ranking: Ranking) -> Table:
    lines, sources = [], set()
    for row in ranking.rows:
        gain = row.comparison.difference if row.comparison and not row.comparison.chosen else None
        line = {"System": row.label} | _score_cells(row, ranking) | {"Over baseline": percent(gain, "+")}
        line |= further_cells(row, ranking)
        record = row.result.record
        if record and (figure := ranking.published.get(record.system)):
            line["Published"] = str(figure.score)
            sources.add(figure.source)
        lines.append(line)
    table = _table(ranking, "", lines)
    explanations = {
        INTERVAL: f"{INTERVAL}: from {ranking.rows[0].result.resamples:,} resamples of the test clips.",
        "pAUC": means_note(ranking),
        "Over baseline": "Over baseline: points above the better autoencoder.",
        "False alarms": FALSE_ALARM_NOTE,
        "Published": f"Published: by {', '.join(sorted(sources))}, on the full official data; not measured here.",
    }
    notes = [*ranking.caveats(), *(f"Hint: {hint}" for hint in ranking.hints()), *metric_notes(ranking)]
    notes += [note for start, note in explanations.items() if any(each.startswith(start) for each in table.headings)]
    return replace(table, notes=[*notes, *table.notes])


def sweep_table(ranking: Ranking) -> Table:
    """A sweep's variants, best first, with the settings as columns."""
    variants = [row for row in ranking.rows if row.swept]
    settings = dict.fromkeys(setting for row in variants for setting in row.swept)
    lines = [
        {"Variant": row.label} | {key: row.swept.get(key, NOTHING) for key in settings} | _score_cells(row, ranking)
        for row in variants
    ]
    return _table(ranking, "Sweep", lines, [f"{SWEEP_CAVEAT}.", score_note(ranking)])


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


def machine_tables(ranking: Ranking) -> list[Table]:
    """The score; the pAUC where the score leaves it out; and false alarms where a machine has no other figure."""
    scores, paucs, rates = [], [], []
    for row in ranking.rows:
        system = {"System": row.label}
        scores.append(system | {each: spread(row.scores(each)) for each in ranking.machines})
        if ranking.task is Task.IDS:
            paucs.append(system | {each: spread(row.means("pauc", each)) for each in ranking.machines})
        cells = [(each, *cell) for each in ranking.without_anomalies for cell in false_alarms(row, each).items()]
        rates.append(system | {heading.replace("False alarms", machine): cell for machine, heading, cell in cells})
    return [
        _table(ranking, f"{ranking.score_name} by machine", scores, metric_notes(ranking)),
        _table(ranking, "pAUC by machine", paucs, metric_notes(ranking)),
        _table(ranking, "False alarms by machine", rates, [FALSE_ALARM_NOTE]),
    ]


def areas_table(row: Standing, ranking: Ranking) -> Table:
    lines = [
        {"Machine": machine} | {HEADINGS[name]: spread(row.means(name, machine)) for name in RANKED[ranking.task]}
        for machine in ranking.machines
    ]
    return _table(ranking, f"{row.label} by machine", lines, [AREA_NOTES[ranking.task], *_unit_notes(row, "Figures")])


def rates_table(row: Standing, ranking: Ranking) -> Table:
    endings = [""] if ranking.task is Task.IDS else ["_source", "_target"]
    lines = []
    for machine in row.result.machines:
        cells = {
            (name + ending).replace("_", " ").capitalize(): spread(row.means(name + ending, machine))
            for name in RATES
            for ending in endings
        }
        lines.append({"Machine": machine} | cells | false_alarms(row, machine))
    notes = [FALSE_ALARM_NOTE, *_unit_notes(row, "Precision, recall and F1")]
    return _table(ranking, f"Decisions of {row.label}", lines, notes)


def score_note(ranking: Ranking) -> str:
    return "Mean AUC: the mean over the machines." if ranking.edition.is_plain else SCORE_NOTES[ranking.task]


def metric_notes(ranking: Ranking) -> list[str]:
    return [score_note(ranking), AREA_NOTES[ranking.task]] if ranking.machines else []


def means_note(ranking: Ranking) -> str:
    return f"AUC and pAUC are {'arithmetic' if ranking.task is Task.IDS else 'harmonic'} means over the machines."


def seed_notes(ranking: Ranking) -> list[str]:
    if ranking.seed_count == 1:
        return []
    fewer = [f"{row.name} has {len(row.seeds)}" for row in ranking.rows if len(row.seeds) < ranking.seed_count]
    count = f"{ranking.seed_count} seeds" + (f" ({', '.join(fewer)})" if fewer else "")
    return [f"Mean ± standard deviation over {count}. Intervals allow for the seeds as well as the clips."]


def further_cells(row: Standing, ranking: Ranking) -> dict[str, str]:
    """The means that stand beside the ranking score, by heading."""
    if ranking.task is Task.IDS:
        return _pauc_cells(row) | false_alarms(row)
    return {HEADINGS[name]: spread(row.means(name)) for name in RANKED[ranking.task]} | false_alarms(row)


def false_alarms(row: Standing, machine: str | None = None) -> dict[str, str]:
    """The cells for each domain, by heading."""
    source, target = (spread([each.false_alarms(domain, machine) for each in row.seeds]) for domain in DOMAINS)
    if row.result.edition.task is Task.IDS:
        return {"False alarms": source}
    return {"False alarms source": source, "False alarms target": target}


def mean(result: Result, name: str, machine: str | None = None) -> str:
    return percent(result.mean([name], machine))


def spread(by_seed: Sequence[float]) -> str:
    """
    >>> spread([0.61]), spread([0.60, 0.62, 0.64]), spread([math.nan, math.nan])
    ('61.0', '62.0 ± 2.0', '-')
    """
    middle = percent(fmean(by_seed))
    return f"{middle} ± {percent(stdev(by_seed))}" if len(by_seed) > 1 and middle != NOTHING else middle


def percent(fraction: float | None, sign: str = "") -> str:
    """
    >>> percent(0.6105), percent(0.02, "+"), percent(None)
    ('61.1', '+2.0', '-')
    """
    return NOTHING if fraction is None or math.isnan(fraction) else f"{100 * fraction:{sign}.1f}"


def span(interval: Interval | None, sign: str = "") -> str:
    return NOTHING if interval is None else " to ".join(percent(end, sign) for end in interval)


def _unit_notes(row: Standing, figures: str) -> list[str]:
    kind, units = ("arithmetic", "ids") if row.result.edition.task is Task.IDS else ("harmonic", "sections")
    has_several = len(row.result.units) > len(row.result.machines)
    return [f"{figures} are {kind} means over a machine's {units}."] if has_several else []


def _pauc_cells(row: Standing) -> dict[str, str]:
    """In a single domain it is no part of the score, and so has an interval of its own."""
    return {"pAUC": spread(row.means("pauc")), "pAUC interval": span(row.interval("pauc"))}


def _score_cells(row: Standing, ranking: Ranking) -> dict[str, str]:
    return {ranking.score_name: spread(row.scores()), INTERVAL: span(row.interval())}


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
    return _table(ranking, f"Paired comparison with {other}", lines, [_PAIRED_NOTE])


def _table(ranking: Ranking, title: str, lines: Sequence[Mapping[str, str]], notes: Sequence[str] = ()) -> Table:
    """From each row's cells by heading, without the columns that are empty. Names alone make no table."""
    headings = dict.fromkeys(heading for line in lines for heading in line)
    shown = [heading for heading in headings if any(line.get(heading, NOTHING) != NOTHING for line in lines)]
    rows = [[line.get(heading, NOTHING) for heading in shown] for line in lines if len(shown) > 1]
    return Table(
        f"{title}: {ranking.subject}" if title else ranking.subject, shown, rows, [*notes, *seed_notes(ranking)]
    )
