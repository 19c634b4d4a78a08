from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from firstshot.common.errors import InputError
from firstshot.common.nets import training
from firstshot.common.nets.device import seeded
from firstshot.common.nets.training import SELECTION_SCORE, train
from firstshot.common.nets.training_settings import Schedule
from firstshot.common.system import TrainingData
from firstshot.systems.registry import METHODS

ROWS = torch.arange(24.0).view(12, 2).sin()


def fit_line(context, schedule, rows_per_batch=4, validate=None):
    with seeded(0, 1):
        line = nn.Linear(2, 1)

    def loss_of(batch_number):
        return (line(ROWS.roll(-batch_number * rows_per_batch, 0)[:rows_per_batch]) - 1).square().mean()

    notes = train(line, torch.optim.SGD(line.parameters(), 0.1), loss_of, schedule, context, validate, validations=3)
    return line.weight.detach(), notes


def test_accumulated_batches_equal_one_large_batch(context):
    whole, notes = fit_line(context, Schedule(5), rows_per_batch=6)
    parts, part_notes = fit_line(context, Schedule(5, accumulation=3), rows_per_batch=2)
    torch.testing.assert_close(parts, whole)
    assert part_notes["final_loss"] == pytest.approx(notes["final_loss"])


def test_warm_up_then_cosine_decay():
    factors = [Schedule(6, warm_up_steps=2, cosine_decay=True).rate_factor(step) for step in range(6)]
    assert factors == pytest.approx([0.5, 1, 1, (2 + 2**0.5) / 4, 0.5, (2 - 2**0.5) / 4])


@pytest.mark.parametrize(("figure", "steps_kept"), [("accuracy", 9), (SELECTION_SCORE, 6)])
def test_validation_chooses_the_weights_only_on_request(context, figure, steps_kept):
    scores = iter([1, 3, 2])
    weights, notes = fit_line(context, Schedule(9), validate=lambda: {figure: next(scores)})
    assert [(each["step"], each[figure]) for each in notes["validation"]] == [(3, 1), (6, 3), (9, 2)]
    assert torch.equal(weights, fit_line(context, Schedule(steps_kept))[0])


def test_a_loss_that_is_not_finite_stops_it(context):
    line = nn.Linear(1, 1)
    with pytest.raises(InputError, match=r"loss was nan.*Lower the learning rate"):
        train(line, torch.optim.SGD(line.parameters()), lambda _: line.bias.sum() * np.nan, Schedule(3), context)


@pytest.mark.parametrize(
    ("name", "fraction"),
    [
        ("ae", 0.5),
        ("thuee_man", 0.5),
        ("thuee_nfcdee", 0.5),
        ("thuee_wavlm", 0.4),
        ("thuee_wavlm", 0.99),
        ("beats_lora", 0.5),
    ],
)
def test_an_interrupted_training_resumes_to_the_same_bits(dataset, context, monkeypatch, name, fraction):
    method = next(method for method in METHODS if method.name == name)
    changes = {"steps": 8, "max_steps": 8, "epochs": 1, "validations": 4}
    settings = method.preset("tiny")
    settings = settings.model_copy(update={key: value for key, value in changes.items() if hasattr(settings, key)})
    recordings = [each for unit in dataset.units for each in unit.train]
    data = TrainingData(recordings[4:], recordings[:4])
    whole = method.system(settings, replace(context, checkpoint_key="whole")).train(data)

    def interrupt(done):
        if done >= fraction:
            raise KeyboardInterrupt

    for constant, value in {"CHECKPOINT_SECONDS": 0, "CHECK_SECONDS": 0, "MAX_CHECKPOINT_SHARE": np.inf}.items():
        monkeypatch.setattr(training, constant, value)
    with pytest.raises(KeyboardInterrupt):
        method.system(settings, replace(context, report=interrupt)).train(data)
    steps, step = [], training._step
    monkeypatch.setattr(training, "_step", lambda *given: steps.append(given[-1]) or step(*given))
    resumed = method.system(settings, context).train(data)
    assert steps[0] > 0
    np.testing.assert_equal(resumed.arrays, whole.arrays)
    assert resumed.notes == whole.notes


def test_a_checkpoint_holds_no_frozen_weights(context, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    line = nn.Linear(2, 1)
    line.weight.requires_grad_(False)
    train(line, torch.optim.SGD([line.bias]), lambda _: line(ROWS).sum(), Schedule(1), context)
    assert list(context.cache.get("checkpoints", "test-network").group("network")) == ["bias"]
