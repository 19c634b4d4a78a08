"""A whole run: plan, systems from the cheapest on, ensembles, tables, and for `eval` the zips."""

import logging
import time
import traceback
from dataclasses import dataclass, field
from pathlib import Path

from firstshot.common.errors import InputError
from firstshot.common.files import write_text
from firstshot.common.ground_truth import is_labelled, where_published
from firstshot.common.score_files import read_folder
from firstshot.eval.scoring import Result, evaluate
from firstshot.eval.tables import Table, result_tables, seed_table
from firstshot.options import Options
from firstshot.outcomes import Outcome, ensemble_outcome, system_outcome
from firstshot.plan import Plan, Step, make_plan
from firstshot.results import current_folders, prepare_folders, write_system
from firstshot.submission.package import MAX_SYSTEMS, Package, package
from firstshot.systems.registry import ENTRIES
from firstshot.workers import run_jobs

logger = logging.getLogger(__name__)

TABLE_FILE = "results.md"


@dataclass
class Run:
    out: Path
    results: dict[int, list[Result]] = field(default_factory=dict)  # by seed; empty without ground truth
    tables: list[Table] = field(default_factory=list)
    no_table: str = ""  # why there are no tables, if so
    packages: list[Package] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # the reason, by system
    left_out: dict[str, str] = field(default_factory=dict)  # likewise, for systems that cannot run here


def run(options: Options) -> Run:
    """A system that crashes, or that was named and cannot run, is listed in `failures`. The others still finish."""
    plan = make_plan(options)
    prepare_folders(plan)
    logger.info("%s", plan.describe())
    state = Run(plan.out, left_out=plan.left_out)
    if options.systems:
        state.failures |= plan.left_out
    finished: dict[int, dict[str, Outcome]] = {seed: {} for seed in options.seeds}
    for step in plan.steps:
        outcomes = finished[step.seed]
        earlier = set(outcomes)
        outcomes |= _run_step(plan, step, state)
        for name, ensemble in plan.ensembles.items():
            if name not in outcomes and ensemble.weights.keys() <= outcomes.keys():
                outcomes[name] = ensemble_outcome(ensemble, outcomes)
        for name in outcomes.keys() - earlier:
            write_system(plan, step.seed, name, outcomes[name])
        try:
            _refresh_tables(plan, step.seed, state, fresh=outcomes.keys() - earlier)
        except InputError as error:  # the scores are sound, even if the test set allows no metric
            state.no_table = f"No table. {error}"
            write_text(plan.folder(step.seed) / TABLE_FILE, f"{state.no_table}\n")
    if state.no_table:
        logger.info("%s", state.no_table)
    _package(plan, state)
    return state


def _run_step(plan: Plan, step: Step, state: Run) -> dict[str, Outcome]:
    started = time.monotonic()
    try:
        states = run_jobs(step.jobs, plan.cores)
    except InputError as error:
        reason = str(error)
    except Exception as error:
        log = plan.folder(step.seed) / f"{step.method.name}.crash.log"
        write_text(log, traceback.format_exc())
        reason = f"{traceback.format_exception_only(error)[0].splitlines()[0]} (the traceback is in {log})"
    else:
        logger.info("Finished %s, seed %d, in %.1f s", step.method.name, step.seed, time.monotonic() - started)
        return {system: system_outcome(system, plan.options.preset, step.jobs, states) for system in step.systems}
    logger.error("%s failed; the reason follows at the end", step.method.name)
    state.failures |= dict.fromkeys(step.systems, reason)
    for name, ensemble in plan.ensembles.items():
        if ensemble.weights.keys() & state.failures.keys():
            state.failures[name] = "A member failed."
    return {}


def _refresh_tables(plan: Plan, seed: int, state: Run, fresh: set[str]) -> None:
    if not plan.has_truth:
        raise InputError(f"The clip names carry no labels. {where_published(plan.dataset.edition)}")
    known = {each.folder.path: each for each in state.results.get(seed, []) if each.folder.name not in fresh}
    state.results[seed] = [
        known.get(folder) or evaluate(read_folder(folder), plan.options.ground_truth)
        for folder in current_folders(plan, seed)
        if folder.name not in state.failures | state.left_out
    ]
    for result in state.results[seed]:
        if result.folder.name in fresh:
            logger.info("  %s: %.1f", result.folder.marked(result.folder.name), 100 * result.ranking_score())
    first_seed = plan.options.seeds[0]
    state.tables = result_tables(state.results.get(first_seed, []))
    if sum(map(bool, state.results.values())) > 1:
        state.tables.append(seed_table(state.results))
    for each, tables in ({seed: result_tables(state.results[seed])} | {first_seed: state.tables}).items():
        write_text(plan.folder(each) / TABLE_FILE, "\n".join(table.markdown() for table in tables))


def _package(plan: Plan, state: Run) -> None:
    """A draft of each entry whose systems all ran, or else of the first systems, in the order named."""
    if plan.options.split == "dev":
        return
    if any(is_labelled([each.clip for each in unit.test]) for unit in plan.dataset.units):
        logger.info("No zip, since a submission lists clips by their anonymous names, and these carry labels.")
        return
    finished = [system for system in plan.systems if system not in state.failures | state.left_out]
    entries = {}
    for name, entry in ENTRIES.items():
        absent = [system for system in entry.systems if system not in finished]
        if not set(entry.systems) <= set(plan.systems):
            continue
        if absent and (entry.needs_all or len(absent) == len(entry.systems)):
            logger.info("No %s entry: it needs %s.", name, ", ".join(absent))
        else:
            entries[name] = [system for system in entry.systems if system in finished]
    for name, members in (entries or {"": finished[:MAX_SYSTEMS]}).items():
        if members:
            state.packages.append(package([plan.out / each for each in members], plan.out / "submission", entry=name))
