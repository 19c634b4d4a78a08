"""A user's loss, augmentation, labels and encoder, and the kit's SpecAugment and pseudo-labels."""

import random
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from test_own_ideas_page import BLOCK, scores
from torch import nn

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import audio_from
from firstshot.common.dcase.layout import GENERATED_MARKER
from firstshot.common.errors import InputError
from firstshot.common.hooks import ObjectHook
from firstshot.common.nets.augmentation import spec_augment
from firstshot.common.nets.objectives import pseudo_labels
from firstshot.common.state import State
from firstshot.common.storage.cache import NoCache
from firstshot.common.system import TrainingData
from firstshot.detector import Detector
from firstshot.systems.discriminative.settings import MULTIRES
from firstshot.systems.registry import SYSTEMS

PAGE = Path(__file__).parents[2] / "docs" / "own-training.md"
NOISE = np.random.default_rng(0).normal(0, 0.01, (12, 8000))
HUMS = NOISE + 0.1 * np.sin(np.outer([0.2, 1.1] * 6, np.arange(8000)))  # two ways of running, in turn
CLIPS = [Clip(audio_from(each, 16000), machine="pump") for each in HUMS]


class Bands(nn.Module):
    sample_rate = 8000

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(16, 8), nn.Linear(8, 6)

    def forward(self, segments):
        levels = torch.fft.rfft(segments.unfold(1, 64, 64)).abs()[..., 1:].add(1e-4).log()
        return self.last(self.first(levels.unflatten(2, (2, 16)).transpose(1, 2)))


def system_of(name, context, **changes):
    changes = {key: ObjectHook(each) if callable(each) else each for key, each in changes.items()}
    settings = SYSTEMS[name].preset("tiny")
    short = {key: 2 for key in ("max_steps", "steps") if hasattr(settings, key)}
    return SYSTEMS[name].system(settings.model_copy(update=short | changes), replace(context, cache=NoCache()))


def test_every_example_of_the_manual_runs_and_changes_the_scores(cli, edition, monkeypatch, tmp_path):
    data = shutil.copytree(edition, Path("data/dcase2023t2"), ignore=shutil.ignore_patterns(GENERATED_MARKER, "eval*"))
    for old, new in {"GenFan": "fan", "GenPump": "valve"}.items():
        (data / "dev_data/raw" / old).rename(data / "dev_data/raw" / new)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(MULTIRES.presets["tiny"], "max_steps", 2)
    for block in BLOCK.finditer(PAGE.read_text()):
        if block["file"]:
            Path(block["file"]).write_text(block["code"])
        elif block["language"] == "python":
            exec(block["code"], {})
        else:
            outcome = cli(*shlex.split(block["code"])[1:], "--data", data, "--cores", 1)
            assert outcome.status == 0, outcome.err
    sys.modules.pop("mine")
    assert len({tuple(scores(name)) for name in ("multires", "focal", "noisy", "masked", "coarse", "small")}) == 6


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"loss": lambda embeddings: 0}, r"takes \(embeddings\), and gets \(embeddings, labels\)"),
        ({"loss": Bands}, r"takes \(\), and gets \(size, classes\)"),
        ({"loss": lambda embeddings, labels: embeddings}, r"gave the shape \(8, 6\) for 8 segments"),
        ({"loss": lambda embeddings, labels: embeddings.sum()}, "only with mixup=0"),
        ({"loss": lambda embeddings, labels: embeddings[:, 0].detach()}, "has no gradient"),
        ({"augment": lambda segments: segments}, r"and gets \(segments, rate\)"),
        ({"augment": lambda segments, rate: segments[:, 1:]}, r"shape \(8, 3999\) for the shape \(8, 4000\)"),
        ({"augment": lambda segments, rate: None}, "gave a NoneType"),
        ({"augment": lambda segments, rate: segments / 0}, "NaN or infinity"),
        ({"labels": lambda clip: None}, "gave None for"),
        ({"labels": lambda clip: 0.5}, "gave 0.5 for"),
        ({"labels": lambda clip: "same"}, "one class"),
        ({"encoder": nn.Linear}, r"takes \(in_features, .*and gets \(\)"),
        ({"encoder": lambda: "net"}, "gave a str"),
        ({"encoder": lambda: nn.Flatten(0)}, r"gave the shape \(24000,\) for the shape \(3, 8000\)"),
        ({"encoder": lambda: nn.LazyLinear(1)}, "not 2 to"),
        ({"encoder": nn.Identity}, "no weights to train"),
    ],
)
def test_a_wrong_part_gets_one_error_with_its_setting(changes, message, context):
    with pytest.raises(InputError, match=f"^{next(iter(changes))}=.*{message}"):
        system_of("multires", context, **{"encoder": Bands} | changes).train(TrainingData(CLIPS))


def test_own_parts_resume_exactly_from_a_checkpoint_and_leave_the_generators_alone(context, monkeypatch):
    def jitter(segments, rate):
        return (segments * torch.rand(8, 1)).numpy() * np.random.rand() * random.random()

    class Centres(nn.Linear):
        def forward(self, embeddings, labels):
            return nn.functional.cross_entropy(super().forward(embeddings), labels)

    def trained(context):
        system = system_of("multires", context, encoder=net, augment=jitter, loss=Centres, mixup=0, max_steps=4)
        system.context = context
        return system.train(TrainingData(CLIPS))

    net, before = Bands(), (np.random.get_state()[1].tolist(), random.getstate())
    whole, reports = trained(replace(context, cache=NoCache())), []
    assert before == (np.random.get_state()[1].tolist(), random.getstate())
    for constant, value in {"CHECKPOINT_SECONDS": 0, "CHECK_SECONDS": 0, "MAX_CHECKPOINT_SHARE": np.inf}.items():
        monkeypatch.setattr(f"firstshot.common.nets.training.{constant}", value)
    with pytest.raises(ZeroDivisionError):
        trained(replace(context, report=lambda done: done < 0.5 or 1 / 0))
    np.testing.assert_equal(trained(replace(context, report=reports.append)).arrays, whole.arrays)
    assert reports == [0.75, 1]
    assert (whole.arrays["encoder/module.last.weight"] != net.last.weight.detach().numpy()).any()


def test_an_own_encoder_keeps_its_bands_and_learns_through_adapters_where_it_names_layers(context):
    net = Bands()
    net.lora_targets = ("last",)
    system = system_of("beats_lora_bands", context, encoder=net)
    network = system.train(TrainingData(CLIPS))
    given = {f"module.{name}": each.numpy() for name, each in net.state_dict().items()}
    assert [name for name, each in network.arrays.items() if (each != given[name]).any()] == ["module.last.weight"]
    assert system.embed(network, State(), [CLIPS[0].audio])["beats_lora_bands"].shape == (1, 2, 6)
    with pytest.raises(InputError, match="was not trained as encoder="):
        system_of("beats_lora_bands", context, encoder=lambda: nn.LazyLinear(2)).rebuild(network)


def test_specaugment_gives_stripes_of_each_segment_its_mean_level_and_keeps_the_rest():
    torch.manual_seed(0)
    segments = torch.randn(64, 16000)
    before, after = (
        torch.stft(each, 512, window=torch.hann_window(512), return_complex=True)
        for each in (segments, spec_augment(segments, 16000))
    )
    changed = ((after - before).abs() > 0.01 * before.abs().mean()).float()
    for masked, widest in ((changed.mean(dim=1) > 0.9, 0.2), (changed.mean(dim=2) > 0.9, 0.55)):
        assert 0.04 < masked.float().mean() < masked.float().mean(dim=1).max() < widest
        assert len(masked.unique(dim=0)) > 60
    assert changed.mean() < 0.3
    assert abs(after.abs().log().mean() - before.abs().log().mean()) < 0.05
    assert not spec_augment(torch.zeros(2, 4000), 16000).any()


@pytest.mark.parametrize("name", ["multires", "eat_lora", "beats_lora_bands"])
def test_a_single_machine_without_attributes_trains_on_its_ways_of_running(name):
    detector = Detector(name, preset="tiny", max_steps=1).fit(HUMS, sample_rate=16000)
    assert detector.fitted_.members[0].network.notes["classes"] == 2
    with pytest.raises(InputError, match="needs two classes"):
        Detector(name, preset="tiny", labels="attributes").fit(HUMS, sample_rate=16000)


@pytest.mark.parametrize(("name", "source"), [("multires", "features"), ("beats_lora", "embeddings")])
def test_only_machines_without_labels_are_clustered_and_held_out_clips_join_the_nearest_cluster(name, source, context):
    labelled = [replace(each, machine="fan", attributes="mine") for each in CLIPS[:4]]
    with_ids = [replace(each, machine="valve", section=str(row % 2)) for row, each in enumerate(CLIPS[:4])]
    data = TrainingData([*CLIPS[:9], replace(CLIPS[9], is_target=True), *labelled, *with_ids], CLIPS[10:])
    system, kinds = system_of(name, context), set()
    cache = type("Watched", (NoCache,), {"fetch": lambda _, kind, key, compute: kinds.add(kind) or compute()})()
    found = system.new_network(CLIPS).labelled(data, system.settings, replace(context, cache=cache))
    one, other = (each.attributes for each in found.held_out)
    assert one != other
    assert [each.attributes for each in found.fitted[:10]] == [one, other] * 4 + [one, "-1"]
    assert (found.fitted[10:], kinds) == (labelled + with_ids, {source})


def test_the_published_machine_gets_seven_source_classes_and_one_of_the_target():
    values, rows = np.random.default_rng(0).normal(size=(1000, 4)), np.arange(1000)
    labels = pseudo_labels(values, rows >= 990, rows % 10 > 0, MULTIRES.preset("paper").clusters, seed=0)
    assert (set(labels[:990]), set(labels[990:])) == (set(range(7)), {-1})


@pytest.mark.parametrize("name", ["thuee_man", "gisp_panns", "thuee_wavlm"])
def test_the_other_classifiers_take_labels_and_augmentations_too(name, context):
    rates = []
    system = system_of(
        name, context, labels=lambda clip: clip.audio.read(8000)[9] > 0, augment=lambda x, rate: rates.append(rate) or x
    )
    system.settings.check(CLIPS)
    assert (system.train(TrainingData(CLIPS)).notes["classes"], len(rates)) == (2, 2)
