"""Where networks run, and in which precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from firstshot.common.errors import UsageError


def choose_device(name: str) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        name = next(kind for kind, present in available.items() if present)
    if not available[name]:
        raise UsageError(f"torch finds no {name} device here. Leave out --device to use what there is.")
    return torch.device(name)


def gains_from_bf16(device: torch.device) -> bool:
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
