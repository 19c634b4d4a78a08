"""`firstshot embed`: a system's embeddings of every clip, in the files that `features:` reads."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from firstshot.common.dcase.dataset import Unit
from firstshot.common.errors import InputError, UsageError
from firstshot.common.storage.cache import digest
from firstshot.common.storage.files import locked, require_replaceable
from firstshot.config.stored import SIGNATURE, Embeddings, Provenance, embedding_file, joined, write_embeddings
from firstshot.detector.fitting import SharedNetwork
from firstshot.options import Options
from firstshot.runner.jobs import Job
from firstshot.runner.plan import make_plan
from firstshot.runner.workers import move_bar, run_bar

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
    plan.announce()

    with locked(out), run_bar(len(step.jobs)) as bar:
        for number, job in enumerate(step.jobs):

            def report(done: float, jobs_before: int = number) -> None:
                move_bar(bar, jobs_before + done)

            networks = job.networks(1 if job.recipe.method.one_core else plan.cores, report)
            recipe, channel = job.recipe, job.units[0].train[0].audio.channel
            made_of = recipe.method.name, recipe.output, recipe.described(), job.seed, channel
            key = digest(*made_of, plan.dataset.edition.year)
            origin = Provenance(key=key, caveats=job.caveats, models=dict(job.models))
            for machine, sections in groupby(networks, lambda each: each[0].machine):
                parts = zip(*(_embeddings(job, *section) for section in sections), strict=True)
                for part, embeddings in zip(PARTS, parts, strict=True):
                    write_embeddings(embedding_file(out, machine, part), joined(embeddings, origin))
    return out


def _embeddings(job: Job, unit: Unit, network: SharedNetwork) -> Iterator[Embeddings]:
    """Of each part. The files must name every clip, so also those that the screening left out."""
    detector = job.detector(unit, network)
    (member,) = detector.fitted_.members
    is_learnt = np.zeros(len(unit.train), dtype=bool)
    is_learnt[detector.kept_] = np.isnan(member.calibration[job.recipe.output])
    for clips, held_out in ((unit.train, ~is_learnt), (unit.test, np.full(len(unit.test), True))):
        values = member.embed(job.recipe.output, [each.audio for each in clips], network.context)
        yield Embeddings([each.name for each in clips], values, held_out)
