"""A user's loss, augmentation, labels and encoder. Each is called and checked here, and then passes for the kit's."""

import copy
import inspect
import random
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch
from torch import nn

from firstshot.common.audio.clip import Clip
from firstshot.common.errors import InputError
from firstshot.common.hooks import Hook
from firstshot.common.nets.device import Compute
from firstshot.common.nets.encoders.encoder import RATE, Encoder

CONTRACTS = {
    "loss": "Give a function (embeddings, labels), or a torch module that is made with (size, classes) and called so. "
    'It returns a tensor with one loss for each segment, as with reduction="none".',
    "augment": "Give a function (segments, rate) that returns finite samples in the same shape, (segments, samples).",
    "labels": "Give a function (clip) that returns the clip's class: text, a whole number, or a tuple of those.",
    "encoder": "Give a torch module that is made without arguments, and takes (segments, samples) to (segments, size), "
    "(segments, frames, size) or (segments, bands, frames, size).",
}
MAX_SIZE = 2**16  # of an embedding, which a back end keeps for every clip; a judgement


def refuse(setting: str, hook: Hook, fault: str) -> NoReturn:
    raise InputError(f"{setting}={hook} {fault}. {CONTRACTS[setting]}")


def shown(value: object) -> str:
    return f"the shape {tuple(value.shape)}" if isinstance(value, torch.Tensor) else f"a {type(value).__name__}"


def _taking(setting: str, hook: Hook, target: Any, *arguments: str) -> Any:
    """`target`, if it can be called with these."""
    if not callable(target):
        refuse(setting, hook, f"is {shown(target)}")
    try:
        signature = inspect.signature(target.forward if isinstance(target, nn.Module) else target)
        signature.bind(*arguments)
    except TypeError:
        refuse(setting, hook, f"takes ({', '.join(signature.parameters)}), and gets ({', '.join(arguments)})")
    except ValueError:  # a built-in function, which does not say
        pass
    return target


def own_loss(hook: Hook, size: int, classes: int) -> Callable[..., Any]:
    """A module that was handed in is copied, so that every training starts from the same weights."""
    loss = hook.load()
    if isinstance(loss, type):
        loss = _taking("loss", hook, loss, "size", "classes")(size, classes)
    return _taking("loss", hook, copy.deepcopy(loss), "embeddings", "labels")


def own_label(hook: Hook, clip: Clip) -> str:
    label = _taking("labels", hook, hook.load(), "clip")(clip)
    parts = label if isinstance(label, tuple) else (label,)
    if not all(isinstance(each, str | int | np.integer | np.bool_) for each in parts):
        refuse("labels", hook, f"gave {label!r:.60} for {clip.audio}")
    return repr([str(each) for each in parts])


def own_augmentation(hook: Hook, segments: torch.Tensor, rate: int, seed: int) -> torch.Tensor:
    """Libraries for this draw on NumPy's and Python's own generators, which no checkpoint holds. So each is seeded."""
    before = np.random.get_state(), random.getstate()
    try:
        np.random.seed(seed)
        random.seed(seed)
        changed = _taking("augment", hook, hook.load(), "segments", "rate")(segments, rate)
    finally:
        np.random.set_state(before[0])
        random.setstate(before[1])
    changed = torch.tensor(changed.copy()) if isinstance(changed, np.ndarray) else changed
    if not isinstance(changed, torch.Tensor) or changed.shape != segments.shape:
        refuse("augment", hook, f"gave {shown(changed)} for {shown(segments)}")
    if not changed.isfinite().all():
        refuse("augment", hook, "gave NaN or infinity")
    return changed.to(segments)


class OwnEncoder(Encoder):
    """It is tried once on `seconds` of noise, which shows its shape and gives lazy layers their weights."""

    def __init__(self, hook: Hook, seconds: float) -> None:
        super().__init__()
        given = hook.load()
        module = copy.deepcopy(given) if isinstance(given, nn.Module) else _taking("encoder", hook, given)()
        if not isinstance(module, nn.Module):
            refuse("encoder", hook, f"gave {shown(module)}")
        self.module, self.hook, self.seconds = _taking("encoder", hook, module.cpu(), "segments"), hook, seconds
        self.rate = getattr(module, "sample_rate", RATE)
        if not (isinstance(self.rate, int) and 1000 <= self.rate <= 192_000):
            raise InputError(
                f"encoder={hook} has the sample_rate {self.rate!r}. Give a whole number from 1000 to 192000."
            )
        self.lora_targets = getattr(module, "lora_targets", ())
        with torch.no_grad():  # an odd batch, which a size or a number of bands is unlikely to equal
            _, self.bands, _, self.width = self.eval()._grid(0.1 * torch.randn(3, round(seconds * self.rate))).shape

    def forward(self, segments: torch.Tensor, compute: Compute) -> torch.Tensor:
        with compute.autocast():
            return self._grid(segments.to(compute.device)).flatten(1, 2).float()

    def by_band(self, tokens: torch.Tensor, samples: int) -> torch.Tensor:
        return tokens.unflatten(0, (self.bands, -1))

    def describe(self) -> dict[str, Any]:
        return {"seconds": self.seconds}

    def _grid(self, segments: torch.Tensor) -> torch.Tensor:
        """(segments, bands, frames, width)."""
        output = self.module(segments)
        if not (isinstance(output, torch.Tensor) and 2 <= output.dim() <= 4 and len(output) == len(segments)):
            refuse("encoder", self.hook, f"gave {shown(output)} for {shown(segments)}")
        if not (output.is_floating_point() and output.numel() and 2 <= output.shape[-1] <= MAX_SIZE):
            refuse(
                "encoder", self.hook, f"gave {shown(output)} of {output.dtype}, not 2 to {MAX_SIZE:,} floats as size"
            )
        return output.reshape(len(output), *[1] * (4 - output.dim()), *output.shape[1:])
