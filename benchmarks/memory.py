"""Estimate on a CPU how much GPU memory each network needs to train at `paper`.

It counts the weights, their gradients and Adam's moments, and what one forward pass of two clips keeps for the backward
pass, scaled to the whole batch. Where there is a GPU, networks.py measures the real figure.
"""

import argparse
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import torch

from firstshot.common.nets import training
from firstshot.common.storage.cache import NoCache
from firstshot.common.system import Context, TrainingData
from firstshot.options import Options
from firstshot.runner.plan import make_plan

BATCH = 2
MARGIN, CUDA_GIGABYTES = 1.25, 1  # judgements: for the backward pass and the allocator, and for CUDA itself


class Counted(Exception):
    pass


def gigabytes(job) -> tuple[float, float]:
    """Of the weights with their optimiser, and of a batch's activations."""
    settings, found = job.recipe.settings, []

    def count(network, optimizer, loss_of, *_):
        saved = {}

        def keep(tensor):
            saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            loss_of(0)
        for weight in network.parameters():
            saved.pop(weight.untyped_storage().data_ptr(), None)
        weights = sum(each.nbytes * (4 if each.requires_grad else 1) for each in network.parameters())
        found.extend([weights / 1e9, sum(saved.values()) * settings.batch_size / BATCH / 1e9])
        raise Counted

    data = job.training_data()
    few = {"batch_size": BATCH} | ({"clips_per_machine": 1} if hasattr(settings, "clips_per_machine") else {})
    system = job.recipe.method.system(settings.model_copy(update=few), Context(0, NoCache(), device="cpu"))
    with patch.object(training, "_step", count), suppress(Counted):
        system.train(TrainingData(data.fitted, data.held_out, data.labelled))
    return found[0], found[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a small edition folder with attributes and clips of 10 s")
    parser.add_argument("config", type=Path, help="the one that random_models.py writes")
    parser.add_argument("systems", nargs="+")
    args = parser.parse_args()
    for system in args.systems:
        plan = make_plan(Options("dev", args.data, systems=[system], preset="paper", config=args.config))
        weights, activations = gigabytes(plan.steps[0].jobs[0])
        total = MARGIN * (weights + activations) + CUDA_GIGABYTES
        print(
            f"{system}: weights {weights:.1f} GB, activations {activations:.1f} GB, in all {total:.0f} GB", flush=True
        )


if __name__ == "__main__":
    main()
