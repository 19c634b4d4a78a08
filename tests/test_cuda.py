import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from small_recipes import small_case, trainable

from firstshot.common.dcase.run_record import read_record
from firstshot.common.nets.classifier import batch_loss
from firstshot.common.nets.device import Compute
from firstshot.common.nets.hardware import usable_gpus
from firstshot.common.system import TrainingData
from firstshot.detector import Model, fit
from firstshot.options import Options
from firstshot.run import run
from firstshot.systems.registry import METHODS, SYSTEMS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
ON_GPU = [method for method in METHODS if method.settings.can_use_gpu]


def test_every_system_runs_in_bf16(edition):
    bf16 = [f"{method.name}.precision=bf16" for method in ON_GPU if "precision" in method.settings.model_fields]
    finished = run(Options("dev", edition, preset="tiny", settings=bf16, out=Path("out")))
    assert (finished.failures, finished.left_out) == ({}, {})
    for method in ON_GPU:
        record = read_record(Path("out", next(iter(method.systems))))
        assert {unit.notes["device"] for unit in record.units.values()} == {"cuda"}


@pytest.mark.parametrize("system", ["ae_mse", "thuee_nfcdee"])
def test_recorded_steps_train_as_eager_ones_do_and_resume(dataset, context, monkeypatch, system):
    def trained(key, report=lambda done: None, recorded_steps=True):
        own = type(context)(0, context.cache, device="cuda", checkpoint_key=key, report=report)
        settings = SYSTEMS[system].preset("tiny").model_copy(update={"recorded_steps": recorded_steps})
        recordings = dataset.units[0].train
        return SYSTEMS[system].system(settings, own).train(TrainingData(recordings[2:], recordings[:2]))

    recorded = trained("recorded")
    for constant, value in {"CHECKPOINT_SECONDS": 0, "CHECK_SECONDS": 0, "MAX_CHECKPOINT_SHARE": np.inf}.items():
        monkeypatch.setattr(f"firstshot.common.nets.training.{constant}", value)
    with pytest.raises(ZeroDivisionError):
        trained("resumed", lambda done: done < 0.5 or 1 / 0)
    resumed = trained("resumed")
    for other in (resumed, trained("eager", recorded_steps=False)):
        assert other.notes["final_loss"] == pytest.approx(recorded.notes["final_loss"], rel=1e-3)


@pytest.mark.parametrize("system", ["multires", "beats_lora", "eat_lora"])
def test_a_recipe_has_the_cpus_loss_and_gradients(system, context):
    """The GPU takes other paths through the attention and the first convolution."""

    def gradients_on(device):
        network, objective, waves = (each.to(device) for each in small_case(system, context))
        if system == "eat_lora":
            network.eval()  # its drop path would draw other numbers there
        else:
            network.train()
        labels, compute = torch.arange(3, device=device), Compute.choose(device, "fp32")
        loss = batch_loss(network, objective, waves, labels, None, compute)
        return torch.cat([each.flatten().cpu() for each in torch.autograd.grad(loss, trainable(network, objective))])

    on_gpu, on_cpu = gradients_on("cuda"), gradients_on("cpu")
    assert (on_gpu - on_cpu).norm() < 0.01 * on_cpu.norm()  # cuDNN's convolutions round to TF32


def test_training_leaves_the_gpus_generator_as_it_was(dataset, context):
    before, method = torch.cuda.get_rng_state(), SYSTEMS["beats_lora"]
    own = type(context)(0, context.cache, device="cuda")
    method.system(method.preset("tiny"), own).train(TrainingData(dataset.units[0].train))
    assert torch.equal(torch.cuda.get_rng_state(), before)


def test_jobs_spread_over_several_gpus(edition, monkeypatch):
    monkeypatch.setattr("firstshot.runner.plan.usable_gpus", lambda: (usable_gpus() * 2)[:2])
    assert not run(Options("dev", edition, systems=["ae_mse"], preset="tiny", out=Path("out"))).failures
    assert [unit.notes["device"] for unit in read_record(Path("out/ae_mse")).units.values()] == ["cuda"] * 2


@pytest.mark.parametrize(
    "system",
    [
        "thuee_man",
        "gisp_panns",
        "thuee_wavlm",
        "encoder_knn",
        "multires",
        "beats_lora",
        "eat_lora",
        "beats_bands",
        "beats_lora_bands",
    ],
)
def test_a_model_fitted_on_a_gpu_scores_alike_on_a_cpu(edition, system):
    machine = edition / "dev_data/raw/GenFan"
    fit(machine / "train", system, preset="tiny", assignments=[f"{system}.precision=fp32"]).save("model")
    shutil.rmtree("cache")
    on_gpu, on_cpu = (
        [each.score for each in Model.load("model").detect(machine / "test", device=name)] for name in ("cuda", "cpu")
    )
    np.testing.assert_allclose(on_gpu, on_cpu, atol=0.1 * np.std(on_cpu))
