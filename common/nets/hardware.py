"""The cores, GPUs and memory that a run may use, and what to do where torch cannot run. No score depends on this."""

import logging
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from firstshot.common.errors import InputError
from firstshot.common.method import Method, Settings
from firstshot.common.system import Context, System

logger = logging.getLogger(__name__)

# In the words of the dynamic linker, the kernel, torch and C++.
_NO_MEMORY = ("failed to map segment", "cannot allocate memory", "can't allocate memory", "out of memory", "bad_alloc")
# Of NVIDIA's driver, AMD's, and Windows' subsystem for Linux.
_LINUX_GPU_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
_INSTALL = 'pip install --force-reinstall "torch==2.14.*" torchaudio --index-url https://download.pytorch.org/whl/{}'
_OLDEST_DRIVER = {12: 525, 13: 580}  # by CUDA's major version, from NVIDIA's release notes


class Gpu(NamedTuple):
    name: str  # for CUDA_VISIBLE_DEVICES
    gigabytes: float


@cache
def usable_cores() -> int:
    """Within the limits of a container or a batch job."""
    import joblib

    return joblib.cpu_count()


@cache
def usable_gpus() -> tuple[Gpu, ...]:
    """None without torch. For each that this torch cannot use, a warning gives the cause and the remedy."""
    has_driver = sys.platform != "linux" or any(Path(file).exists() for file in _LINUX_GPU_FILES)
    if not has_driver or find_spec("torch") is None:
        return ()  # and so without the seconds that torch takes to load
    with naming_memory():
        import torch

    if torch.backends.mps.is_available():
        return (Gpu("", torch.mps.recommended_max_memory() / 1e9),)
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    names = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")
    problems = [missing_kernels(index) for index in range(count)] or [missing_cuda()]
    for problem in filter(None, problems):
        logger.warning("%s Going on without that GPU; --device cpu does so without this note.", problem)
    return tuple(
        Gpu(names[index], torch.cuda.get_device_properties(index).total_memory / 1e9)
        for index in range(count)
        if not problems[index]
    )


def missing_cuda() -> str:
    """Why torch finds no CUDA device although there is an NVIDIA driver, and what to install. Empty if unknown."""
    import torch

    driver = _nvidia_driver()
    if driver is None:
        return ""
    cuda = max((major for major, oldest in _OLDEST_DRIVER.items() if driver >= oldest), default=None)
    remedy = f"run `{_INSTALL.format('cu126' if cuda == 12 else 'cu130')}`" if cuda else "update the driver"
    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA. To use the NVIDIA GPU, {remedy}."
    needed = _OLDEST_DRIVER.get(int(torch.version.cuda.partition(".")[0]), 0)
    if driver < needed:
        return (
            f"torch {torch.__version__} needs NVIDIA's driver {needed}, and this is {driver}. To use the GPU, {remedy}."
        )
    return ""


def _nvidia_driver() -> int | None:
    with suppress(OSError, ValueError, subprocess.TimeoutExpired):
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        return int(subprocess.run(query, capture_output=True, text=True, timeout=10).stdout.partition(".")[0])
    return None


def missing_kernels(index: int) -> str:
    """Why this torch cannot run on a CUDA device, and what to install. Empty if it can."""
    import torch

    built_for = torch.cuda.get_arch_list()
    compiled, portable = _capabilities(built_for, "sm_"), _capabilities(built_for, "compute_")
    if not compiled:  # AMD's have other names
        return ""
    major, minor = torch.cuda.get_device_capability(index)
    own = 10 * major + minor
    # Compiled kernels serve the later GPUs of one generation, and portable ones serve all later GPUs.
    if any(10 * major <= each <= own for each in compiled) or any(each <= own for each in portable):
        return ""
    remedy = _INSTALL.format("cu126") if own < min(compiled) else "pip install --upgrade torch torchaudio"
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(index)} (sm_{own}). "
        f"To use it, run `{remedy}`."
    )


def _capabilities(architectures: Sequence[str], prefix: str) -> list[int]:
    return [int(name.removeprefix(prefix).rstrip("af")) for name in architectures if name.startswith(prefix)]


@contextmanager
def naming_memory() -> Iterator[None]:
    """Say so where memory is lacking, which otherwise looks like a damaged file or a broken installation."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or not _is_lack_of_memory(error):
            raise
        raise InputError(
            "There is too little memory for torch and this network. Free some, or raise the limit of the job or "
            "shell (`ulimit -v`) to 8 GB or more. multiview needs no torch, and runs in much less."
        ) from error


def _is_lack_of_memory(error: BaseException | None) -> bool:
    """Libraries wrap each other's errors, so the causes count too."""
    if error is None:
        return False
    says_so = isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in _NO_MEMORY)
    return says_so or _is_lack_of_memory(error.__cause__)


class TorchMethod(Method):
    """A method whose system imports torch, which takes gigabytes of address space."""

    def system(self, settings: Settings, context: Context) -> System:
        with naming_memory():
            return super().system(settings, context)


def import_torchaudio() -> ModuleType:
    """The one place that imports it, since it breaks beside the wrong torch."""
    try:
        with naming_memory():
            import torchaudio
    except (ImportError, OSError, RuntimeError) as error:
        raise InputError(
            "torchaudio does not load beside this torch, as happens with a CPU-only torch wheel: install both "
            "from the same index, for example with `pip install --force-reinstall torch torchaudio`."
        ) from error
    return torchaudio
