"""A training step of a recipe beside ASDKit's: the same weights and the same batch, from waveforms to updated weights.

ASDKit runs as published, in fp32, but without Lightning's loop and logging. Each program has a process of its own,
and they take turns. See asdkit_reference.py for what it needs.
"""

import argparse
import multiprocessing
import resource
import statistics
import time
from pathlib import Path

import numpy as np
import torch
from asdkit_reference import RATE, RECIPES, both

from firstshot.common.audio.reading import open_audio
from firstshot.common.nets.augmentation import Mixup
from firstshot.common.nets.classifier import batch_loss
from firstshot.common.nets.device import Compute

WARM_UP = 2


def pace(args, program):
    """Seconds for a step, and the peak memory in GB."""
    torch.manual_seed(0)
    compute, rng = Compute.choose("auto", args.precision), np.random.default_rng(0)
    size = {"dropout": 0.0, "attention_dropout": 0.0} if args.no_dropout and args.system == "beats_lora" else None
    modules = both(args.checkout, args.system, args.seconds, size=size)
    frontend, network, objective = (each.to(compute.device).train() for each in modules)
    clips = [open_audio(path).read(RATE) for path in sorted(args.data.rglob("*.wav"))[: args.batch]]
    waves = torch.from_numpy(np.stack([np.resize(clip, network.length) for clip in clips])).to(compute.device)
    labels = torch.arange(args.batch, device=compute.device)

    def their_loss():
        one_hot = torch.nn.functional.one_hot(labels, len(objective.classes)).float()
        batch = frontend.augmentations[0]({"wave": waves, "onehot_main": one_hot})
        return frontend.wave2loss(batch["wave"], batch)["main"]

    def our_loss():
        return batch_loss(network, objective, waves, labels, Mixup.draw(args.batch, 0.5, rng, compute.device), compute)

    if program == "ASDKit":
        loss_of, optimizer = their_loss, torch.optim.AdamW(frontend.parameters(), frontend.optim_cfg["lr"])
    else:
        trainable = [weight for weight in (*network.parameters(), objective.centres) if weight.requires_grad]
        loss_of, optimizer = our_loss, torch.optim.AdamW(trainable, frontend.optim_cfg["lr"], fused=True)
    clock, seconds = time.process_time if args.cpu_time else time.perf_counter, []
    for _ in range(WARM_UP + args.steps):
        started = clock()
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        optimizer.step()
        loss.item()  # waits for a GPU
        seconds.append(clock() - started)
    return statistics.median(seconds[WARM_UP:]), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="ASDKit at ed27d82")
    parser.add_argument("data", type=Path, help="a folder with WAV files below it")
    parser.add_argument("system", choices=RECIPES)
    parser.add_argument("--batch", type=int, help="by default 64 for multires, as in its recipe, and 2 for the others")
    parser.add_argument("--seconds", type=float, default=18)
    parser.add_argument("--precision", default="auto", help="ours")
    parser.add_argument("--no-dropout", action="store_true", help="in BEATs, whose file decides that")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=5, help="timed in each round")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy computer, with OMP_NUM_THREADS=1")
    args = parser.parse_args()
    args.batch = args.batch or (64 if args.system == "multires" else 2)

    ratios = []
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for _ in range(args.rounds):
            seconds = {}
            for program in ("ASDKit", "firstshot"):
                seconds[program], gigabytes = pool.apply(pace, (args, program))
                print(f"{program}: {seconds[program]:.3g} s, {gigabytes:.1f} GB", flush=True)
            ratios.append(seconds["ASDKit"] / seconds["firstshot"])
    print(f"{args.system}, {args.batch} clips of {args.seconds:g} s: median {statistics.median(ratios):.2f}x")


if __name__ == "__main__":
    main()
