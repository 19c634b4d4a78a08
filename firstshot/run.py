"""A whole run: plan, systems from the cheapest on, ensembles, tables and the report, and for `eval` the zips."""

import logging
import time
import traceback
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from firstshot.common.dcase.editions import SPLITS
from firstshot.common.dcase.ground_truth import is_labelled
from firstshot.common.errors import InputError, listed
from firstshot.common.storage.cache import cache_folder, digest
from firstshot.common.storage.code_identity import code_digest
from firstshot.common.storage.files import write_text
from firstshot.options import Options
from firstshot.runner.plan import Plan, Step, make_plan
from firstshot.runner.results import (
    Outcome,
    ensemble_outcome,
    leftovers,
    prepared_folders,
    system_outcome,
    write_system,
)
from firstshot.runner.summary import Run
from firstshot.runner.workers import Workers, run_bar

logger = logging.getLogger(__name__)

LONG_STEP_SECONDS = 30  # the end of a longer one is told, also where there is no progress bar


def run(options: Options) -> Run:
    """A system that crashes, or that was named and cannot run, is listed in `failures`. The others still finish."""
    if not isinstance(options, Options):
        raise InputError('`run` takes Options, as in run(Options("dev", systems="multiview")).')
    plan = make_plan(options)
    with prepared_folders(plan):
        plan.announce()
        state = Run(plan.out, left_out=plan.left_out, notices=plan.notices)
        state.failures |= {name: reason for name, reason in plan.left_out.items() if name in plan.must_run}
        _run_steps(plan, state)
        if state.no_table:
            logger.info("%s", state.no_table)
        _package(plan, state)
        if paths := leftovers(plan, state.failures | state.left_out, [each.path for each in state.packages]):
            logger.warning("These are from earlier runs, and no part of this one:%s", listed(list(map(str, paths))))
    return state


def demo(options: Options) -> Iterator[Run]:
    """Yield a `dev` and then an `eval` run below `options.out`, on generated machines that are kept in the cache."""
    from firstshot.common import generator

    key = digest(code_digest(generator.generate.__module__), options.seeds[0])[:8]
    data, out = cache_folder() / "generated" / key / generator.EDITION.folder, options.out or Path("results", "demo")
    if not (data / ".finished").exists():
        generator.generate(data, options.seeds[0])
        (data / ".finished").touch()
    logger.info("The generated clips are in %s", data)
    for split in SPLITS:
        yield run(replace(options, split=split, data=data, ground_truth=data / generator.TRUTH_FOLDER, out=out / split))


def _run_steps(plan: Plan, state: Run) -> None:
    gpus = plan.gpus if plan.uses_gpu else ()  # asking may load torch
    expected = [step.seconds_left(plan.cores) for step in plan.steps]
    finished: dict[int, dict[str, Outcome]] = {seed: {} for seed in plan.options.seeds}
    with run_bar(sum(expected)) as bar, Workers(plan.cores, gpus, plan.options.slurm, bar) as workers:
        workers.hand_out([step.jobs for step in plan.steps])
        for step, seconds in zip(plan.steps, expected, strict=True):
            if step.systems.keys() <= state.failures.keys():
                continue  # with an earlier seed
            bar.set_description_str(step.name)
            outcomes = finished[step.seed]
            earlier = set(outcomes)
            outcomes |= _run_step(plan, step, workers, seconds, state)
            _add_ensembles(plan, outcomes, state)
            fresh = [name for name in outcomes if name not in earlier]
            for name in fresh:
                write_system(plan, outcomes[name])
            state.refresh(plan, step.seed, fresh)


def _run_step(plan: Plan, step: Step, workers: Workers, expected_seconds: float, state: Run) -> dict[str, Outcome]:
    started = time.monotonic()
    try:
        states = workers.finish(step.jobs, expected_seconds)
    except Exception as error:
        _fail(step.systems, str(error) if isinstance(error, InputError) else _crash_reason(plan, step, error), state)
        return {}
    seconds = time.monotonic() - started
    level = logging.INFO if seconds > LONG_STEP_SECONDS else logging.DEBUG
    logger.log(level, "Finished %s, seed %d, in %.1f s", step.name, step.seed, seconds)
    return {name: system_outcome(plan, step, name, states) for name in step.systems}


def _add_ensembles(plan: Plan, outcomes: dict[str, Outcome], state: Run) -> None:
    """Each as soon as its members are there."""
    for name, ensemble in plan.ensembles.items():
        if name in outcomes or name in state.failures:
            continue
        if ensemble.weights.keys() & state.failures.keys():
            state.failures[name] = "A member failed."
        elif ensemble.weights.keys() <= outcomes.keys():
            try:
                outcomes[name] = ensemble_outcome(plan, name, outcomes)
            except InputError as error:
                _fail([name], str(error), state)


def _fail(systems: Collection[str], reason: str, state: Run) -> None:
    logger.error("%s failed; the reason follows at the end", ", ".join(systems))
    state.failures |= dict.fromkeys(systems, reason)


def _crash_reason(plan: Plan, step: Step, error: Exception) -> str:
    """The author of a system needs its traceback, and a user of one of ours needs one line."""
    if step.recipe.is_own:
        return f"It crashed.\n{traceback.format_exc().rstrip()}"
    log = plan.folder(step.seed) / f"{step.name}.crash.log"
    write_text(log, traceback.format_exc())
    return f"{traceback.format_exception_only(error)[0].splitlines()[0]} (the traceback is in {log})"


def _package(plan: Plan, state: Run) -> None:
    if plan.options.split == "dev":
        return
    if any(is_labelled(unit.test_clips) for unit in plan.dataset.units):
        logger.info("No zip, since a submission lists clips by their anonymous names, and these carry labels.")
        return
    if not plan.dataset.edition.official:
        logger.info("No zip, since the data is of no known year.")
        return
    from firstshot.runner.entries import draft_entries  # a development run is spared its libraries

    finished = [system for system in plan.systems if system not in state.failures | state.left_out]
    state.packages = draft_entries(plan.out, plan.systems, finished, plan.dataset.edition)
