"""A few training steps and clips of a network, beside a plain fp32 loop, and a whole run projected from them."""

import argparse
import resource
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from plain_steps import PLAIN, plain_step

from firstshot.common.nets import training
from firstshot.common.nets.device import Compute, cpu_threads
from firstshot.common.storage.cache import NoCache
from firstshot.common.system import Context, TrainingData
from firstshot.options import Options
from firstshot.runner.plan import make_plan

WARM_UP = 3
ON_GPU = torch.cuda.is_available()


def clock():
    if ON_GPU:
        torch.cuda.synchronize()
    return time.process_time() if "--cpu-time" in sys.argv else time.perf_counter()


def timed(work, *given):
    started = clock()
    work(*given)
    return clock() - started


def our_pace(job, threads, steps, clips):
    """Seconds for a step, and for scoring or generating a clip. The second is a difference, so loading drops out."""
    data, settings = job.training_data(), job.recipe.settings
    few = TrainingData(
        data.fitted[:: max(len(data.fitted) // clips, 1)],
        data.held_out[:2],
        [replace(unit, test=unit.test[::50]) for unit in data.labelled[:1]],
    )
    short = {
        "steps": WARM_UP + steps,
        "max_steps": WARM_UP + steps,
        "epochs": 10**6 if hasattr(settings, "max_steps") else 1 + steps // 10,
        "max_epochs": 10**6,
        "validations": 1,
        "aggregator_steps": 1,
        "aggregator_clips": 2,
    }
    seconds, own_step = [], training._step

    def timed_step(*given):
        started, loss = clock(), own_step(*given)
        seconds.append(clock() - started)
        return loss

    def system(**changes):
        known = {key: value for key, value in (short | changes).items() if hasattr(settings, key)}
        return job.recipe.method.system(settings.model_copy(update=known), Context(0, NoCache(), threads))

    def fitting(count):
        fitted = job.units[0].train[: 8 if hasattr(settings, "proxy_pairs") else 4 + count]
        return timed(system(proxy_pairs=count // 2).fit, network, fitted, np.ones(len(fitted), dtype=bool))

    with patch.object(training, "_step", timed_step):
        network = system().train(few)
    fitting(2)
    per_step = statistics.median(seconds[WARM_UP : WARM_UP + steps] or [0])
    return per_step, (fitting(2 + clips) - fitting(2)) / clips


def step_count(settings, fitted):
    if hasattr(settings, "schedule"):
        return settings.schedule(len(fitted)).steps
    if hasattr(settings, "step_count"):
        return settings.step_count(len(fitted))
    if hasattr(settings, "epochs"):
        vectors = sum(each.audio.length(settings.sample_rate) // settings.hop for each in fitted)
        return settings.epochs * vectors / settings.batch_size
    return getattr(settings, "steps", 0)


def whole_run(job, per_step, per_clip):
    settings = job.recipe.settings
    if hasattr(settings, "proxy_pairs"):
        clips = 2 * settings.proxy_pairs * len(job.units)
    else:
        clips = sum(len(unit.train + unit.test) for unit in job.units)
    return step_count(settings, job.training_data().fitted) * per_step + clips * per_clip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="an edition folder, such as data/dcase2023t2")
    parser.add_argument("system", help="one at a time, so that the memory figure is its own")
    parser.add_argument("--preset", default="fast")
    parser.add_argument("--config", type=Path, help="such as the one that random_models.py writes")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--clips", type=int, default=32)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy computer: core-seconds on one thread")
    args = parser.parse_args()

    plan = make_plan(
        Options("dev", args.data, systems=[args.system], preset=args.preset, config=args.config, settings=args.set)
    )
    jobs, method = plan.steps[0].jobs, plan.steps[0].jobs[0].recipe.method
    threads = 1 if method.one_core or args.cpu_time else plan.cores
    per_step, per_clip = our_pace(jobs[0], threads, args.steps, args.clips)
    gigabytes = (
        torch.cuda.max_memory_reserved() / 1e9 if ON_GPU else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    )
    minutes = sum(whole_run(job, per_step, per_clip) for job in jobs) / 60
    line = f"{method.name}, {args.preset}: step {per_step:.4g} s, clip {per_clip:.3g} s, {gigabytes:.1f} GB"
    line += f", {minutes:.1f} min job after job"
    if method.name in PLAIN:
        with cpu_threads(threads):
            audio = [each.audio for each in jobs[0].units[0].train[: args.clips]]
            step = plain_step(method.name, jobs[0].recipe.settings, audio, Compute.choose("auto", "fp32").device)
            plain = statistics.median([timed(step) for _ in range(WARM_UP + args.steps)][WARM_UP:])
        line += f"; plain step {plain:.4g} s, {plain / per_step:.1f}x"
    print(line)


if __name__ == "__main__":
    main()
