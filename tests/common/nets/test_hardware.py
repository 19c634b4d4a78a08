import builtins
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from firstshot.common.errors import InputError
from firstshot.common.nets import hardware
from firstshot.common.nets.device import Compute
from firstshot.common.nets.weights import loading

PYPI = ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "sm_120", "compute_120"]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="these limits are Linux's")


@pytest.fixture
def with_gpu(monkeypatch):
    def plug_in(capability, built_for=PYPI):
        answers = {
            "is_available": True,
            "is_bf16_supported": False,
            "device_count": 1,
            "current_device": 0,
            "get_arch_list": built_for,
            "get_device_capability": capability,
            "get_device_name": "Tesla V100",
            "get_device_properties": SimpleNamespace(total_memory=16e9),
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)

    monkeypatch.setattr(hardware, "_LINUX_GPU_FILES", ["."])
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    hardware.has_kernels.cache_clear()
    yield plug_in
    hardware.has_kernels.cache_clear()


def test_a_gpu_without_kernels_names_the_torch_to_install_and_offers_the_cpu(with_gpu, caplog):
    with_gpu((7, 0))
    with pytest.raises(InputError, match=r"no kernels for the Tesla V100 \(sm_70\).*cu126.*--device cpu"):
        Compute.choose("cuda", "auto")
    assert hardware.usable_gpus.__wrapped__() == ()
    assert Compute.choose("auto", "fp32").device.type == "cpu"
    assert caplog.text.count("cu126") == 1


@pytest.mark.parametrize(
    ("capability", "built_for"), [((7, 5), PYPI), ((8, 9), PYPI), ((13, 0), PYPI), ((9, 0), ["gfx90a"])]
)
def test_a_gpu_with_kernels_is_used(with_gpu, capability, built_for):
    with_gpu(capability, built_for)
    assert hardware.usable_gpus.__wrapped__() == (("0", 16),)
    assert Compute.choose("auto", "auto").device.type == "cuda"


def test_a_gpu_newer_than_torch_asks_for_an_upgrade(with_gpu):
    with_gpu((12, 0), ["sm_60", "sm_90"])
    assert "--upgrade" in hardware.missing_kernels(0)


def test_without_torch_there_are_no_gpus(with_gpu, monkeypatch):
    with_gpu((8, 0))
    monkeypatch.setitem(sys.modules, "torch", None)
    assert hardware.usable_gpus.__wrapped__() == ()


@linux_only
def test_cores_are_those_that_the_process_may_use(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda process: {0})
    assert hardware.usable_cores.__wrapped__() == 1


def test_a_broken_torchaudio_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchaudio", None)
    with pytest.raises(InputError, match="CPU-only torch"):
        hardware.import_torchaudio()


@linux_only
def test_a_memory_cap_is_named_and_settings_need_no_torch():
    code = """
import resource, sys
from pathlib import Path
from firstshot.systems.registry import SYSTEMS
assert "torch" not in sys.modules
in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 10**8,) * 2)
SYSTEMS["ae_mse"].system(SYSTEMS["ae_mse"].preset("tiny"), None)
"""
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr.splitlines()[-1]
    assert "InputError: There is too little memory" in error


def test_a_lack_of_memory_is_not_blamed_on_a_wheel_or_a_file(monkeypatch):
    with pytest.raises(InputError, match="too little memory"), loading("model"):
        torch.empty(2**60, dtype=torch.uint8)

    def unmappable(name, *_, **__):
        raise OSError("Could not load this library") from OSError("failed to map segment from shared object")

    with pytest.raises(InputError, match="too little memory"), monkeypatch.context() as patch:
        patch.setattr(builtins, "__import__", unmappable)
        hardware.import_torchaudio()
