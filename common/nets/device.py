"""Where networks run, in which precision, and with which random numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch

from firstshot.common.errors import InputError, UsageError
from firstshot.common.method import Precision
from firstshot.common.nets.hardware import has_kernels, missing_kernels

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Compute:
    device: torch.device
    bf16: bool

    @classmethod
    def choose(cls, device_name: str, precision: Precision) -> Self:
        """`auto` takes the best device that works. One that is named and does not work is an error.

        >>> Compute.choose("cpu", "fp32").notes
        {'device': 'cpu', 'precision': 'fp32'}
        """
        if device_name == "auto":
            device_name = _best_device()
        elif device_name != "cpu":
            _require_gpu(device_name)
        device = torch.device(device_name)
        return cls(device, _gains_from_bf16(device) if precision == "auto" else precision == "bf16")

    @property
    def notes(self) -> dict[str, str]:
        return {"device": self.device.type, "precision": "bf16" if self.bf16 else "fp32"}

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)


def _best_device() -> str:
    if torch.cuda.is_available() and has_kernels(torch.cuda.current_device()):
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def _require_gpu(kind: str) -> None:
    if not torch.get_device_module(kind).is_available():
        raise UsageError(f"torch finds no {kind} device here. Leave out --device to use what there is.")
    if kind == "cuda" and (remedy := missing_kernels(torch.cuda.current_device())):
        raise InputError(f"{remedy} Or give --device cpu.")


def _gains_from_bf16(device: torch.device) -> bool:
    """Only with instructions for it: emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


@contextmanager
def cpu_threads(count: int) -> Iterator[None]:
    """Fix torch's thread count, which decides the order of sums and so the last bits of a result."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def generators(device: torch.device) -> dict[str, Any]:
    """What holds the random state that a network on `device` draws on, by the kind of device."""
    return {"cpu": torch} if device.type == "cpu" else {"cpu": torch, device.type: torch.get_device_module(device)}


@contextmanager
def seeded(seed: int, threads: int, device: torch.device = CPU) -> Iterator[None]:
    """Make what torch does inside repeatable, and leave the caller's threads and generators as they were."""
    before = [(generator, generator.get_rng_state()) for generator in generators(device).values()]
    try:
        torch.default_generator.manual_seed(seed)  # `torch.manual_seed` would reach every GPU
        if device.type != "cpu":
            torch.get_device_module(device).manual_seed(seed)
        with cpu_threads(threads):
            yield
    finally:
        for generator, state in before:
            generator.set_rng_state(state)
