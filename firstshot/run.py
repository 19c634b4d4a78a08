"""A whole run: plan, systems from the cheapest on, tables, and for `eval` the zip."""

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
from firstshot.plan import Options, Plan, Step, make_plan
from firstshot.results import current_folders, prepare_folders, write_system
from firstshot.submission.package import MAX_SYSTEMS, Package, package
from firstshot.workers import run_jobs

logger = logging.getLogger(__name__)

TABLE_FILE = "results.md"


@dataclass
class Run:
    out: Path
    results: dict[int, list[Result]] = field(default_factory=dict)  # by seed; empty without ground truth
    tables: list[Table] = field(default_factory=list)
    packages: list[Package] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # the reason, by system


def run(options: Options) -> Run:
    """A system that fails is listed in `failures`, and the others still finish."""
    plan = make_plan(options)
    prepare_folders(plan)
    logger.info("%s", plan.describe())
    state = Run(plan.out)
    for step in plan.steps:
        _run_step(plan, step, state)
        _refresh_tables(plan, step.seed, state)
    if not plan.has_truth:
        logger.info("%s", _no_table(plan))
    _package(plan, state)
    return state


def _run_step(plan: Plan, step: Step, state: Run) -> None:
    started = time.monotonic()
    try:
        outcomes = [outcome for job in run_jobs(step.jobs, plan.cores) for outcome in job]
    except InputError as error:
        state.failures |= dict.fromkeys(step.systems, str(error))
    except Exception as error:
        log = plan.folder(step.seed) / f"{step.method.name}.crash.log"
        write_text(log, traceback.format_exc())
        summary = traceback.format_exception_only(error)[0].splitlines()[0]
        state.failures |= dict.fromkeys(step.systems, f"{summary} (the traceback is in {log})")
    else:
        for system in step.systems:
            write_system(plan, step, system, outcomes)
        logger.info("Finished %s, seed %d, in %.1f s", ", ".join(step.systems), step.seed, time.monotonic() - started)


def _refresh_tables(plan: Plan, seed: int, state: Run) -> None:
    if not plan.has_truth:
        write_text(plan.folder(seed) / TABLE_FILE, f"{_no_table(plan)}\n")  # an earlier table would be of other scores
        return
    folders = [folder for folder in current_folders(plan, seed) if folder.name not in state.failures]
    state.results[seed] = [evaluate(read_folder(folder), plan.options.ground_truth) for folder in folders]
    first_seed = plan.options.seeds[0]
    state.tables = result_tables(state.results.get(first_seed, []))
    if sum(map(bool, state.results.values())) > 1:
        state.tables.append(seed_table(state.results))
    for each, tables in ({seed: result_tables(state.results[seed])} | {first_seed: state.tables}).items():
        write_text(plan.folder(each) / TABLE_FILE, "\n".join(table.markdown() for table in tables))


def _no_table(plan: Plan) -> str:
    return f"No table, since the clip names carry no labels. {where_published(plan.dataset.edition)}"


def _package(plan: Plan, state: Run) -> None:
    """A draft of the run's first systems, in the order in which they were named."""
    if plan.options.split == "dev" or any(
        is_labelled([each.clip for each in unit.test]) for unit in plan.dataset.units
    ):
        return
    if finished := [plan.out / system for system in plan.systems if system not in state.failures]:
        state.packages.append(package(finished[:MAX_SYSTEMS], plan.out / "submission"))
