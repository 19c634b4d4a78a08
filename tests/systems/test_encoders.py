import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from saved_encoders import save_encoder

from firstshot.common.dcase.run_record import read_record
from firstshot.common.nets.encoders.sources import SPEECH_ARCHITECTURES
from firstshot.common.storage.files import load_state, save_state
from firstshot.common.system import TrainingData
from firstshot.options import Options
from firstshot.run import run
from firstshot.systems.registry import SYSTEMS
from firstshot.systems.thuee_pretrained.system import EncoderSystem, statistics_pooling


def system_with(context, **changes):
    method = SYSTEMS["thuee_hubert"]
    return method.system(method.preset("tiny").model_copy(update={"model": "model", **changes}), context)


@pytest.fixture
def data(dataset):
    recordings = [each for unit in dataset.units for each in unit.train]
    return TrainingData(recordings[4:], recordings[:4])


def test_statistics_pooling_by_hand():
    frames = torch.tensor([[[1.0, 0.0], [3.0, 6.0]]])
    assert statistics_pooling(frames).tolist() == [[2, 3, 1, 3]]


@pytest.mark.parametrize("architecture", SPEECH_ARCHITECTURES)
def test_each_architecture_trains_saves_and_reloads(dataset, data, context, architecture):
    before = save_encoder(architecture).state_dict()
    system = system_with(context, validations=5)
    network = system.train(data)
    history = network.notes["validation"]
    assert history[-1]["loss"] < history[0]["loss"]
    for part in ("feature_extractor.conv_layers.0.conv.weight", "encoder.layers.0.attention.q_proj.weight"):
        assert not np.array_equal(network.arrays[f"encoder/model.{part}"], before[part])

    unit = dataset.units[0]
    detector = system.fit(network, unit.train, np.arange(34) < 4).detector
    audio = [each.audio for each in unit.test]
    scores = system.score(network, detector, audio)
    save_state(network, Path("network"))
    save_state(detector, Path("detector"))
    for folder in ("model", "cache"):
        shutil.rmtree(folder)
    np.testing.assert_equal(
        system_with(context).score(load_state(Path("network")), load_state(Path("detector")), audio), scores
    )
    assert len({each.tobytes() for each in scores.values()}) == 3


def test_the_aggregator_is_trained_and_frozen_convolutions_are_not(data, context):
    before = save_encoder("hubert").state_dict()

    def trained(aggregator_steps):
        return system_with(context, steps=2, freeze_convolutions=True, aggregator_steps=aggregator_steps).train(data)

    short, long = trained(1), trained(100)
    assert long.notes["aggregator"]["final_loss"] < short.notes["aggregator"]["final_loss"]
    assert not np.array_equal(*(each.arrays["aggregator/layer.linear1.weight"] for each in (short, long)))
    np.testing.assert_equal(long.group("encoder"), short.group("encoder"))
    name = "feature_extractor.conv_layers.0.conv.weight"
    np.testing.assert_array_equal(long.arrays[f"encoder/model.{name}"], before[name])


@pytest.mark.parametrize("architecture", SPEECH_ARCHITECTURES)
def test_it_can_learn_through_adapters_with_adacos_and_mixup(data, context, architecture):
    before = save_encoder(architecture).state_dict()
    system = system_with(context, steps=2, aggregator_steps=1, aggregator_clips=2, lora_rank=2, loss="adacos", mixup=1)
    after = system.module_of(system.train(data)).segments.encoder.model.state_dict()
    changed = {name.split(".")[-2] for name, weight in after.items() if not torch.equal(weight, before[name])}
    assert changed == ({"intermediate_dense", "output_dense"} if architecture == "wavlm" else {"q_proj", "v_proj"})


def tiny_run(data, *assignments, split="dev", systems=("thuee_hubert",)):
    changes = [f"thuee_hubert.{each}" for each in ("steps=4", *assignments)]
    return run(Options(split, data=data, preset="tiny", systems=systems, settings=changes, out=Path(split), cores=1))


def test_a_hub_model_is_downloaded_once_and_its_revision_recorded(edition, hub):
    save_encoder("hubert")
    hub.models["someone/tiny"] = Path("model")
    assert not tiny_run(edition, "model=someone/tiny").failures
    record = read_record(Path("dev/thuee_hubert"))
    assert (record.models, record.caveats) == ({"someone/tiny": hub.revision}, [])
    hub.models.clear()
    assert not tiny_run(edition, "model=someone/tiny", "layers=1").failures


def test_a_detector_setting_keeps_the_network(edition, monkeypatch):
    first = tiny_run(edition).results[0][0].folder.units[0].scores
    monkeypatch.setattr(EncoderSystem, "train", None)
    second = tiny_run(edition, "neighbours=1").results[0][0].folder.units[0].scores
    assert all(second[clip] <= first[clip] for clip in first)
    assert second != first


def test_choosing_the_checkpoint_on_the_scored_machines_marks_every_table(edition):
    development = tiny_run(edition, "checkpoint=best", "validations=2")
    assert all("tuned on these test labels" in table.markdown() for table in development.tables)
    assert not tiny_run(edition, "checkpoint=best", "validations=2", split="eval").failures
    record = read_record(Path("eval/thuee_hubert"))
    assert record.caveats == ["not pretrained"]
    assert all("development_score" in each for each in record.units["GenBlower_section_00"].notes["validation"])
