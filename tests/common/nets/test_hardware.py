import builtins
import re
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
    def plug_in(*capabilities, built_for=PYPI):
        answers = {
            "is_available": bool(capabilities),
            "is_bf16_supported": False,
            "device_count": len(capabilities),
            "current_device": 0,
            "get_arch_list": built_for,
            "get_device_name": "Tesla V100",
            "get_device_properties": SimpleNamespace(total_memory=16e9),
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        chosen = []
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
        return chosen

    monkeypatch.setattr(hardware, "_LINUX_GPU_FILES", ["."])
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    hardware.usable_gpus.cache_clear()
    yield plug_in
    hardware.usable_gpus.cache_clear()


def test_a_gpu_without_kernels_names_the_torch_to_install_and_offers_the_cpu(with_gpu, caplog):
    with_gpu((7, 0))
    with pytest.raises(InputError, match=r"no kernels for the Tesla V100 \(sm_70\).*cu126.*--device cpu"):
        Compute.choose("cuda", "auto")
    assert hardware.usable_gpus() == ()
    assert Compute.choose("auto", "fp32").device.type == "cpu"
    assert caplog.text.count("cu126") == 1


@pytest.mark.parametrize(
    ("capability", "built_for"), [((7, 5), PYPI), ((8, 9), PYPI), ((13, 0), PYPI), ((9, 0), ["gfx90a"])]
)
def test_a_gpu_with_kernels_is_used(with_gpu, capability, built_for):
    with_gpu(capability, built_for=built_for)
    assert hardware.usable_gpus() == (("0", 16),)
    assert Compute.choose("auto", "auto").device.type == "cuda"


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_a_usable_gpu_behind_an_unusable_one_does_the_work(with_gpu, device):
    chosen = with_gpu((7, 0), (8, 6))
    assert hardware.usable_gpus() == (("1", 16),)
    assert Compute.choose(device, "fp32").device == torch.device("cuda", 1)
    assert chosen == [1]


@linux_only
@pytest.mark.parametrize(
    ("driver", "cuda", "advice"),
    [
        ("550.54.15", "13.0", r"needs NVIDIA's driver 580, and this is 550.*whl/cu126"),
        ("470.10", "12.6", r"needs NVIDIA's driver 525, and this is 470.*update the driver"),
        ("581.29", None, r"built without CUDA.*whl/cu130"),
        ("560.94", None, r"built without CUDA.*whl/cu126"),
    ],
)
def test_a_gpu_that_torch_cannot_see_gets_its_cause(with_gpu, monkeypatch, tmp_path, caplog, driver, cuda, advice):
    with_gpu()
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {driver}\necho {driver}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(torch.version, "cuda", cuda)
    assert Compute.choose("auto", "fp32").device.type == "cpu"
    assert re.search(advice, caplog.text)
    with pytest.raises(InputError, match=advice):
        Compute.choose("cuda", "fp32")


def test_a_computer_without_an_nvidia_driver_gets_no_advice(with_gpu, monkeypatch, tmp_path, caplog):
    with_gpu()
    monkeypatch.setenv("PATH", str(tmp_path))
    assert (hardware.usable_gpus(), caplog.text) == ((), "")


def test_a_gpu_newer_than_torch_asks_for_an_upgrade(with_gpu):
    with_gpu((12, 0), built_for=["sm_60", "sm_90"])
    assert "--upgrade" in hardware.missing_kernels(0)


def test_without_torch_there_are_no_gpus(with_gpu, monkeypatch):
    with_gpu((8, 0))
    monkeypatch.setitem(sys.modules, "torch", None)
    assert hardware.usable_gpus() == ()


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
