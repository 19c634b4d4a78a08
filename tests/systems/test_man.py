import math

import pytest
import torch

from firstshot.common.audio.clip import Clip
from firstshot.common.dcase.attributes import conditions_of, read_attribute_tables
from firstshot.common.dcase.clip_names import parse_name
from firstshot.common.dcase.dataset import load_training_units
from firstshot.common.errors import InputError
from firstshot.common.nets.device import Compute
from firstshot.common.nets.objectives import UNKNOWN
from firstshot.systems.thuee_scratch.man import ManLoss, MobileFaceNet, PReLU
from firstshot.systems.thuee_scratch.settings import ManSettings, condition_heads

STEM = "section_00_source_train_normal_0000"


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ("vel_660_ac_0.09", (("vel", "660"), ("ac", "0.09"))),
        ("m-n_W", (("m-n", "W"),)),
        ("ac_0.03_", (("ac", "0.03"),)),
        ("noAttribute", ()),
        ("spd1000_BckgC", None),
        ("mic_imp34dt05_mic_pos_A_grind_100_bkg_A", None),
        ("car_D2_spd_5_mic_2_mic_1", None),
    ],
)
def test_conditions_from_a_name(attributes, expected):
    whole = (("attributes", attributes),)
    assert conditions_of(parse_name(f"{STEM}_{attributes}"), {}) == (whole if expected is None else expected)


@pytest.mark.parametrize(
    "text",
    [
        f"file_name,d1p,d1v,d2p,d2v\nfan/train/{STEM}_x1.wav,spd,06,mic,A1\n",
        f"\ufeffD2V;d2p;d1v;d1p;file_name;\r\nA1;mic;06;spd;{STEM}_x1;\r\n",
    ],
)
def test_the_attributes_file_outranks_the_name(tmp_path, text):
    (tmp_path / "attributes_00.csv").write_bytes(text.encode())
    assert conditions_of(parse_name(f"{STEM}_x1"), read_attribute_tables(tmp_path)) == (("spd", "06"), ("mic", "A1"))


@pytest.mark.parametrize(("header", "message"), [("", "no heading row"), ("file_name,d1v,d2p,d2v", "in pairs")])
def test_an_ambiguous_attributes_file_is_refused(tmp_path, header, message):
    (tmp_path / "attributes_00.csv").write_text(f"{header}\n{STEM},06,mic,A1\n")
    with pytest.raises(InputError, match=message):
        read_attribute_tables(tmp_path)


def clip_of(machine, **conditions):
    return Clip(None, machine=machine, section="00", conditions=tuple(conditions.items()))


def test_heads_belong_to_one_machine_and_need_two_values():
    clips = [
        clip_of("a", spd="1", mic="x"),
        clip_of("a", spd="2", mic="x"),
        clip_of("b", spd="2"),
        clip_of("b", spd="3"),
    ]
    assert condition_heads(clips) == [("a", "spd"), ("b", "spd")]
    labels = ManLoss(clips, 2, 0).labels([*clips, clip_of("a", spd="new")])
    assert labels.tolist() == [
        [0, 0, UNKNOWN],
        [0, 1, UNKNOWN],
        [1, UNKNOWN, 0],
        [1, UNKNOWN, 1],
        [0, UNKNOWN, UNKNOWN],
    ]


def test_training_units_have_one_order_whichever_set_is_run(edition):
    folders = [(path.name, path) for path in edition.glob("*_data/raw/*")]
    units = load_training_units(folders)
    assert units == load_training_units(folders[::-1])
    assert [name for name, _ in units[0].train[0].conditions] == ["spd", "hall"]


def test_equations_1_to_3_by_hand():
    clips = [clip_of("b"), *(clip_of("a", load=load, mic=mic) for load, mic in ("1x", "2y", "2z"))]
    loss = ManLoss(clips, 2, centre_weight=0.5)
    with torch.no_grad():
        loss.outputs[0].weight.copy_(torch.eye(2) * math.log(3))
        loss.outputs[1].weight.copy_(torch.eye(2) * math.log(7))
        loss.outputs[2].weight.zero_()
        loss.centres.copy_(torch.tensor([[1.0, 2.0], [0.0, 0.0]]))
    labels = torch.tensor([[0, 1, 2], [0, UNKNOWN, UNKNOWN]])
    machine = (math.log(4 / 3) + math.log(4)) / 2 + 0.5 * (4 + 2) / 2
    condition = (math.log(8) + math.log(3) + 0) / 2  # the second clip has no conditions, and still counts in n
    assert loss(torch.eye(2), labels).mean().item() == pytest.approx(machine + condition)
    assert loss.accuracies(torch.eye(2), labels) == {"machine_accuracy": 0.5, "condition_accuracy": 0}


@pytest.mark.parametrize("changes", [{}, {"fft_size": 400, "frames": 37, "width": 4}])
def test_gradients_reach_every_weight(changes):
    settings = ManSettings(**changes)
    network = MobileFaceNet(settings)
    embeddings = network(torch.randn(3, settings.segment_length), Compute.choose("cpu", "fp32"))
    assert embeddings.shape == (3, 128)
    embeddings.pow(3).sum().backward()
    assert all(weight.grad is not None for weight in network.parameters())


def test_our_prelu_has_torchs_values_and_gradients():
    maps, slopes = torch.randn(2, 3, 4, 5, requires_grad=True), torch.tensor([0.25, -1.0, 0.0])
    found = []
    for module in (PReLU(3), torch.nn.PReLU(3)):
        module.weight.data = slopes
        output = module(maps)
        found.append((output, *torch.autograd.grad(output.sin().sum(), [maps, module.weight])))
    torch.testing.assert_close(*found)
