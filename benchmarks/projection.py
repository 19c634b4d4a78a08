"""How long the trained THUEE systems would take on a data set, projected from a few steps and clips of it."""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from firstshot.common.cache import Cache
from firstshot.common.system import MAX_WATCHED_CLIPS, Context, TrainingData
from firstshot.options import Options
from firstshot.plan import make_plan

CLIPS = 48


def seconds_per_step_and_clip(job, threads, steps):
    """A step's time is the difference between two short trainings, so that loading drops out."""
    data = job.training_data()
    few = TrainingData(data.fitted[:: max(len(data.fitted) // CLIPS, 1)], data.held_out[:2])

    def system(folder, count):
        short = {"steps": count, "max_epochs": 10**6, "validations": 1, "aggregator_steps": 1, "aggregator_clips": 2}
        settings = job.settings.model_copy(update={key: short[key] for key in short if hasattr(job.settings, key)})
        return replace(job, settings=settings).system(
            Context(0, Cache(Path(folder)), threads, checkpoint_key=str(count))
        )

    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        for count in (1, 2, 2 + steps):  # the first warms up
            started = time.perf_counter()
            network = system(folder, count).train(few)
            seconds.append(time.perf_counter() - started)
        recordings = job.units[0].test[:CLIPS]
        started = time.perf_counter()
        system(folder, 1).fit(network, recordings, np.ones(len(recordings), dtype=bool))
        return (seconds[2] - seconds[1]) / steps, (time.perf_counter() - started) / len(recordings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="an edition folder, such as data/dcase2023t2")
    parser.add_argument("--systems", default="thuee_man,thuee_nfcdee,thuee_wav2vec2")
    parser.add_argument("--preset", default="fast")
    args = parser.parse_args()

    plan = make_plan(Options("dev", data=args.data, systems=args.systems.split(","), preset=args.preset))
    for step in plan.steps:
        one_core = step.method.one_core
        per_step, per_clip = seconds_per_step_and_clip(
            step.jobs[0], 1 if one_core else plan.cores, 200 if one_core else 20
        )
        lanes = [0.0] * (plan.cores if one_core else 1)
        for job in step.jobs:
            settings, fitted = job.settings, len(job.training_data().fitted)
            steps = settings.step_count(fitted) if hasattr(settings, "step_count") else settings.steps
            clips = sum(len(unit.train) + len(unit.test) for unit in job.units)
            clips += settings.validations * MAX_WATCHED_CLIPS + getattr(settings, "aggregator_clips", 0)
            lanes[lanes.index(min(lanes))] += steps * per_step + clips * per_clip
        print(f"{step.method.name}: {per_step:.3f} s a step, {per_clip:.3f} s a clip, {max(lanes) / 60:.0f} min in all")


if __name__ == "__main__":
    main()
