"""The one training loop: checkpoints, exact resume, progress, and a stop on a loss that is not finite."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping

import torch
from torch import nn

from firstshot.common.errors import InputError
from firstshot.common.state import Arrays, State, grouped
from firstshot.common.system import Context

CHECKPOINT_SECONDS = 20.0
STEPS_PER_CHECK = 50  # reading the loss waits for the device, so not after every step


def train(
    network: nn.Module,
    optimizer: torch.optim.Optimizer,
    loss_at: Callable[[int], torch.Tensor],
    steps: int,
    context: Context,
) -> float:
    """Take `steps` steps, or the rest of them after a checkpoint, and return the mean loss of the last few.

    `loss_at(step)` must choose its batch from the step number alone. That is what makes a resumed run exact.
    """
    checkpoint = context.cache.get("checkpoints", context.checkpoint_key)
    first_step = _restore(checkpoint, network, optimizer) if checkpoint else 0
    saved_at = time.monotonic()
    mean_loss = math.nan
    network.train()
    for start in range(first_step, steps, STEPS_PER_CHECK):
        stop = min(start + STEPS_PER_CHECK, steps)
        losses = []
        for step in range(start, stop):
            loss = loss_at(step)
            network.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        mean_loss = float(torch.stack(losses).mean())
        if not math.isfinite(mean_loss):
            raise InputError(f"The loss was {mean_loss} by step {stop}. Lower the learning rate with --set.")
        if stop < steps and time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
            context.cache.put("checkpoints", context.checkpoint_key, _checkpoint(network, optimizer, stop))
            saved_at = time.monotonic()
        context.report(stop / steps)
    network.eval()
    return mean_loss


def to_arrays(tensors: Mapping[str, torch.Tensor]) -> Arrays:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def to_tensors(arrays: Arrays) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(array) for name, array in arrays.items()}


def _checkpoint(network: nn.Module, optimizer: torch.optim.Optimizer, step: int) -> State:
    arrays = grouped("network", to_arrays(network.state_dict()))
    for index, moments in optimizer.state_dict()["state"].items():
        arrays |= grouped(f"optimizer/{index}", to_arrays(moments))
    return State(arrays, {"step": step})


def _restore(checkpoint: State, network: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    network.load_state_dict(to_tensors(checkpoint.group("network")))
    moments: dict[int, dict[str, torch.Tensor]] = defaultdict(dict)
    for path, tensor in to_tensors(checkpoint.group("optimizer")).items():
        index, name = path.split("/")
        moments[int(index)][name] = tensor
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    return checkpoint.notes["step"]
