"""The one training loop: accumulation, validation, checkpoints with exact resume, and a stop on a non-finite loss."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from firstshot.common.errors import InputError
from firstshot.common.nets.device import generators
from firstshot.common.nets.training_settings import Schedule
from firstshot.common.nets.weights import to_arrays, to_tensors
from firstshot.common.state import Arrays, State, grouped
from firstshot.common.system import Context

# All four are judgements, and none changes the weights.
CHECKPOINT_SECONDS = 20.0
MAX_CHECKPOINT_SHARE = 0.05  # of the time, which spaces out the checkpoints of large networks
CHECK_SECONDS = 0.25  # reading the loss waits for the device, so not after every quick step
RECENT_STEPS = 50  # whose mean loss is reported

SELECTION_SCORE = "development_score"


@dataclass
class TrainingLog:
    step: int = 0
    losses: deque[torch.Tensor] = field(default_factory=lambda: deque(maxlen=RECENT_STEPS))
    history: list[dict[str, float]] = field(default_factory=list)
    best: Arrays = field(default_factory=dict)  # the weights with the highest `SELECTION_SCORE` so far

    def mean_loss(self) -> float:
        """Of the recent steps. One that is not finite stops the training."""
        loss = float(torch.stack(list(self.losses)).mean())
        if not math.isfinite(loss):
            raise InputError(f"The loss was {loss} by step {self.step}. Lower the learning rate with --set.")
        return loss


def train(
    network: nn.Module,
    optimizer: torch.optim.Optimizer,
    loss_of: Callable[[int], torch.Tensor],
    schedule: Schedule,
    context: Context,
    validate: Callable[[], dict[str, float]] | None = None,
    validations: int = 1,
    stage: str = "network",
) -> dict[str, Any]:
    """Train, or go on from a checkpoint, and return notes on how it went. `network` holds all that has weights.

    `loss_of(n)` must choose the n-th batch from n alone. That is what makes a resumed run exact.
    It may set the gradients itself, and then returns a loss that needs none.
    `validate` runs `validations` times, evenly spread. If it gives a `SELECTION_SCORE`, the best weights are kept.
    """
    key = f"{context.checkpoint_key}-{stage}"
    rates = [group["lr"] for group in optimizer.param_groups]
    checkpoint = context.cache.get("checkpoints", key)
    log = _resume(checkpoint, network, optimizer) if checkpoint else TrainingLog()
    del checkpoint
    started = checked = time.monotonic()
    checkpoint_due = started + CHECKPOINT_SECONDS
    network.train()
    while log.step < schedule.steps:
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * schedule.rate_factor(log.step)
        log.losses.append(_step(network, optimizer, loss_of, schedule, log.step))
        log.step += 1
        if validate and log.step * validations // schedule.steps > (log.step - 1) * validations // schedule.steps:
            _validate(network, validate, log)
        now, is_last = time.monotonic(), log.step == schedule.steps
        if now - checked >= CHECK_SECONDS or is_last:
            log.mean_loss()
            # The last checkpoint guards a long training through whatever the system does next.
            if now >= (started + CHECKPOINT_SECONDS if is_last else checkpoint_due):
                context.cache.put("checkpoints", key, _checkpoint(network, optimizer, log))
                checkpoint_due = now + max(CHECKPOINT_SECONDS, (time.monotonic() - now) / MAX_CHECKPOINT_SHARE)
            context.report(log.step / schedule.steps)
            checked = now
    network.load_state_dict(to_tensors(log.best), strict=False)
    network.eval().zero_grad()
    history = {"validation": log.history} if validate else {}
    return {"steps": schedule.steps, "final_loss": log.mean_loss(), **history}


def _step(
    network: nn.Module,
    optimizer: torch.optim.Optimizer,
    loss_of: Callable[[int], torch.Tensor],
    schedule: Schedule,
    step: int,
) -> torch.Tensor:
    network.zero_grad()
    shares = []
    for batch_number in range(step * schedule.accumulation, (step + 1) * schedule.accumulation):
        share = loss_of(batch_number) / schedule.accumulation
        if share.requires_grad:
            share.backward()
        shares.append(share.detach())
    if schedule.max_gradient_norm:
        nn.utils.clip_grad_norm_(network.parameters(), schedule.max_gradient_norm)
    optimizer.step()
    return torch.stack(shares).sum()


def _validate(network: nn.Module, validate: Callable[[], dict[str, float]], log: TrainingLog) -> None:
    loss = log.mean_loss()
    network.eval()
    with torch.no_grad():
        figures = validate()
    network.train()
    if SELECTION_SCORE in figures and all(figures[SELECTION_SCORE] > each[SELECTION_SCORE] for each in log.history):
        log.best = {key: array.copy() for key, array in _changing_weights(network).items()}
    log.history.append({"step": log.step, "loss": loss, **figures})


def _changing_weights(network: nn.Module) -> Arrays:
    """Without the frozen ones, which are most of a network that learns through adapters."""
    frozen = {name for name, weight in network.named_parameters() if not weight.requires_grad}
    return to_arrays({name: tensor for name, tensor in network.state_dict().items() if name not in frozen})


def _checkpoint(network: nn.Module, optimizer: torch.optim.Optimizer, log: TrainingLog) -> State:
    """All that a training needs to go on exactly where it stopped."""
    device = next(network.parameters()).device
    random_states = {kind: generator.get_rng_state() for kind, generator in generators(device).items()}
    arrays = grouped("network", _changing_weights(network)) | grouped("best", log.best)
    arrays |= grouped("random", to_arrays(random_states))
    for index, moments in optimizer.state_dict()["state"].items():
        arrays |= grouped(f"optimizer/{index}", to_arrays(moments))
    losses = [float(loss) for loss in log.losses]
    return State(arrays, {"step": log.step, "losses": losses, "history": log.history})


def _resume(checkpoint: State, network: nn.Module, optimizer: torch.optim.Optimizer) -> TrainingLog:
    device = next(network.parameters()).device
    network.load_state_dict(to_tensors(checkpoint.group("network")), strict=False)
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    moments: dict[int, dict[str, torch.Tensor]] = defaultdict(dict)
    for path, tensor in to_tensors(checkpoint.group("optimizer")).items():
        index, name = path.split("/")
        # A fused optimiser takes the moments to lie in memory as their weights do, channels last or not.
        moments[int(index)][name] = torch.empty_like(weights[int(index)]).copy_(tensor) if tensor.dim() else tensor
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    random_states = to_tensors(checkpoint.group("random"))
    for kind, generator in generators(device).items():
        if kind in random_states:  # not if the training began on another kind of device
            generator.set_rng_state(random_states[kind])
    log = TrainingLog(checkpoint.notes["step"], history=checkpoint.notes["history"], best=checkpoint.group("best"))
    log.losses.extend(torch.tensor(checkpoint.notes["losses"], device=device))
    return log


def add_adapters(model: nn.Module, targets: Sequence[str], rank: int, alpha: int) -> None:
    """Freeze `model`, and give the linear layers whose names end in `targets` an update scaled by alpha / rank."""
    from peft import LoraConfig, inject_adapter_in_model  # takes seconds

    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=alpha, target_modules=list(targets)), model)


def merge_adapters(model: nn.Module) -> None:
    """Add each update to its layer's weights and take the adapter out, so that scoring needs neither it nor peft."""
    from peft.tuners.lora import LoraLayer

    for name, module in list(model.named_modules()):
        if isinstance(module, LoraLayer):
            module.merge()
            model.set_submodule(name, module.get_base_layer())
