"""`firstshot embed`: a system's embeddings of every clip, in the files that `features:` reads."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from firstshot.common.errors import InputError, UsageError
from firstshot.common.storage.cache import digest
from firstshot.common.storage.files import locked, require_replaceable
from firstshot.config.stored import SIGNATURE, Embeddings, Provenance, embedding_file, joined, write_embeddings
from firstshot.options import Options
from firstshot.runner.jobs import Job
from firstshot.runner.plan import Plan, brief, make_plan
from firstshot.runner.workers import move_bar, run_bar

logger = logging.getLogger(__name__)

PARTS = ("train", "test")


def embed(system: str, options: Options) -> Path:
    """Write `<machine>/train.npz` and `test.npz` into `options.out`, with the network that a run would use."""
    plan = make_plan(replace(options, systems=(system,)))
    if len(plan.systems) > 1:
        raise UsageError(
            f"{system} is an ensemble, which has no embeddings. Give one of {', '.join(plan.systems[1:])}."
        )
    if plan.left_out:
        raise InputError(f"{system}: {plan.left_out[system]}")
    out, step = options.out or Path("embeddings", system), plan.steps[0]
    for machine in plan.dataset.machines:
        for part in PARTS:
            require_replaceable(embedding_file(out, machine, part), SIGNATURE, "--out")
    logger.info("%s", brief(plan))
    for notice in plan.notices:
        logger.warning("%s", notice)

    with locked(out), run_bar(len(step.jobs)) as bar:
        for number, job in enumerate(step.jobs):

            def report(done: float, jobs_before: int = number) -> None:
                move_bar(bar, jobs_before + done)

            for machine, sections in _by_machine(job, plan, report).items():
                for part in PARTS:
                    embeddings = _joined([each[part] for each in sections])._replace(origin=_origin(job, plan))
                    write_embeddings(embedding_file(out, machine, part), embeddings)
    return out


def _by_machine(job: Job, plan: Plan, report: Callable[[float], None]) -> dict[str, list[dict[str, Embeddings]]]:
    """For each of a machine's sections, the embeddings of each part."""
    by_machine: dict[str, list[dict[str, Embeddings]]] = {}
    for unit, network in job.networks(1 if job.recipe.method.one_core else plan.cores, report):
        detector, parts = job.detector(unit, network), {}
        (member,) = detector.fitted_.members
        is_learnt = np.zeros(len(unit.train), dtype=bool)
        is_learnt[detector.kept_] = np.isnan(member.calibration[job.recipe.output])
        # Also of the training clips that the screening left out, since the files must name every clip.
        for part, clips, held_out in (
            ("train", unit.train, ~is_learnt),
            ("test", unit.test, np.full(len(unit.test), True)),
        ):
            values = member.embed(job.recipe.output, [each.audio for each in clips], network.context)
            parts[part] = Embeddings([each.name for each in clips], values, held_out)
        by_machine.setdefault(unit.machine, []).append(parts)
    return by_machine


def _origin(job: Job, plan: Plan) -> Provenance:
    recipe, data = job.recipe, plan.data_on(job.recipe.channel)
    key = digest(
        recipe.method.name, recipe.output, recipe.described(), job.seed, data.channel, data.dataset.edition.year
    )
    return Provenance(key=key, caveats=job.caveats, models=dict(job.models))


def _joined(sections: Sequence[Embeddings]) -> Embeddings:
    if len({each.values.shape[1:] for each in sections}) > 1:
        raise InputError("The sections of a machine have embeddings of different shapes. Fix the system's sample_rate.")
    return joined(sections)
