"""Where networks run, in which precision, and with which random numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch

from firstshot.common.errors import InputError, UsageError
from firstshot.common.method import Precision
from firstshot.common.nets.hardware import missing_cuda, missing_kernels, usable_gpus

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
            gpu = "mps" if torch.backends.mps.is_available() else "cuda"
            device_name = gpu if usable_gpus() else "cpu"
        device = CPU if device_name == "cpu" else _gpu(device_name)
        return cls(device, _gains_from_bf16(device) if precision == "auto" else precision == "bf16")

    @property
    def notes(self) -> dict[str, str]:
        return {"device": self.device.type, "precision": "bf16" if self.bf16 else "fp32"}

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)


def _gpu(kind: str) -> torch.device:
    """Of CUDA's devices, the current one, or else the first that works."""
    if not torch.get_device_module(kind).is_available():
        cause = missing_cuda() if kind == "cuda" else ""
        raise UsageError(f"torch finds no {kind} device here. {cause or 'Leave out --device to use what there is.'}")
    if kind != "cuda":
        return torch.device(kind)
    current = torch.cuda.current_device()
    for index in (current, *range(torch.cuda.device_count())):
        if not missing_kernels(index):
            if index != current:
                torch.cuda.set_device(index)  # for the generators and graphs, which go by the current device
            return torch.device(kind, index)
    raise InputError(f"{missing_kernels(current)} Or give --device cpu.")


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
