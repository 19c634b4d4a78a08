import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import yaml

from firstshot.common.backends.fusion import Scored, fuse
from firstshot.common.dcase.run_record import read_record
from firstshot.common.dcase.score_files import read_folder
from firstshot.systems.registry import ENCODER_KNN, ENCODERS, ENSEMBLES

ENCODER_NAMES = ["thuee_wav2vec2", "thuee_hubert", "thuee_unispeech", "thuee_wavlm"]
SHORT = [
    f"--set={name}.steps=2" for name in ("gisp_twfr_gmm", "gisp_panns", "thuee_man", "thuee_nfcdee", *ENCODER_NAMES)
]
TINY = ["--preset", "tiny", "--cores", "1", "--out", "out", "--set", "ae.epochs=1", *SHORT]


def test_fusion_by_hand():
    one = Scored(np.array([2.0, 12.0]), np.array([1.0, 2.0, 3.0]))
    other = Scored(np.array([100.0, 0.0]), np.array([np.nan, -(50**0.5), 50**0.5]))
    fused = fuse([one, other], [3, 1])
    np.testing.assert_allclose(fused.test, [(3 * 0 + 10) / 4, (3 * 10 + 0) / 4])
    np.testing.assert_allclose(fused.calibration, [np.nan, -(0.5**0.5) / 4, (3 + 0.5**0.5) / 4])


@pytest.mark.parametrize(("number", "ending"), [(1, None), (2, "_tf_none"), (3, "_tf_min"), (4, "")])
def test_the_members_are_those_of_section_5(number, ending):
    encoders = [] if ending is None else [name + ending for name in ENCODER_NAMES]
    assert ENSEMBLES[f"thuee_ensemble{number}"].weights == dict.fromkeys(["thuee_man", "thuee_nfcdee", *encoders], 1)


def test_eval_ends_in_the_entries(cli, edition):
    assert cli("run", "eval", "--data", edition, *TINY).status == 0
    with zipfile.ZipFile(next(Path("out/submission").glob("*_gisp.zip"))) as archive:
        metas = [yaml.safe_load(archive.read(name)) for name in archive.namelist() if name.endswith(".yaml")]
    assert [meta["submission"]["name"].split(":")[0] for meta in metas] == [
        f"gisp_{name}" for name in ("max_gmm", "twfr_gmm", "panns", "ensemble")
    ]
    (path,) = Path("out/submission").glob("*_thuee.zip")
    assert path.name == "DRAFT_generated_Placeholder_Draft_task2_thuee.zip"
    with zipfile.ZipFile(path) as archive:
        metas = [yaml.safe_load(archive.read(name)) for name in archive.namelist() if name.endswith(".yaml")]
        assert len(archive.namelist()) == 4 * 5 + 2  # with the report and DRAFT.json
    assert [meta["submission"]["name"].split(":")[0] for meta in metas] == [f"thuee_ensemble{n}" for n in "1234"]
    assert ["not pretrained" in meta["submission"]["name"] for meta in metas] == [False, True, True, True]
    assert [meta["system"]["description"]["ensemble_method_subsystem_count"] for meta in metas] == [2, 6, 6, 6]
    assert metas[3]["system"]["description"]["input_sampling_rate"] == "16kHz"
    members = sum(read_record(Path("out", name)).parameters for name in ENSEMBLES["thuee_ensemble3"].weights)
    assert metas[2]["system"]["complexity"]["total_parameters"] == members
    assert read_record(Path("out/thuee_man")).training_data == ["GenBlower", "GenCompressor", "GenFan", "GenPump"]


def test_a_shared_network_can_keep_to_the_set_being_run(cli, edition):
    options = ["--systems", "thuee_man", "--machines", "GenFan", "--set", "thuee_man.training_sets=own"]
    assert cli("run", "dev", "--data", edition, *TINY, *options).status == 0
    assert read_record(Path("out/thuee_man")).training_data == ["GenFan", "GenPump"]


def test_a_users_own_ensemble_with_weights(cli, edition):
    Path("c.yaml").write_text("ensembles:\n  both: [ae_mse, ae_mahala]\n  mine:\n    both: 1\n    gisp_max_gmm: 2\n")
    options = ["--config", "c.yaml", "--systems", "mine", "--set", "mine.gisp_max_gmm=3"]
    assert cli("run", "dev", "--data", edition, *TINY, *options).status == 0

    def scores(name, standardised):
        folder = read_folder(Path("out", name))
        scale, values = folder.record.units["GenFan_section_00"], np.array(list(folder.units[0].scores.values()))
        return (values - scale.location) / scale.spread if standardised else values

    np.testing.assert_allclose(scores("mine", False), (scores("both", True) + 3 * scores("gisp_max_gmm", True)) / 4)
    assert read_record(Path("out/both")).parameters == read_record(Path("out/ae_mse")).parameters


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mine: [ae_mes]", "Did you mean 'ae_mse'"),
        ("mine: [mine]", "Unknown system 'mine'"),
        ("mine: {ae_mse: -1}", "greater than 0"),
        ("mine: []", "needs a list"),
        ("../mine: [ae_mse]", "cannot name an ensemble"),
        ("thuee_ensemble1: [ae_mse]", "cannot name an ensemble"),
    ],
)
def test_a_faulty_ensemble_is_refused(cli, edition, text, message):
    Path("c.yaml").write_text(f"ensembles:\n  {text}\n")
    outcome = cli("run", "dev", "--data", edition, "--config", "c.yaml")
    assert outcome.status == 2
    assert message in outcome.err


def test_missing_weights_leave_systems_out_and_fail_only_if_named(cli, edition, caplog):
    absent = [f"--set={method.name}.model=nobody/nothing" for method in (*ENCODERS, ENCODER_KNN)]
    assert cli("run", "eval", "--data", edition, *TINY, *absent).status == 0
    assert "--set SYSTEM.model" in caplog.text
    assert "No thuee entry" in caplog.text
    (ours,) = Path("out/submission").glob("*_firstshot.zip")
    assert json.loads(cli("validate", ours, "--json").out).items() >= {"valid": True, "systems": 4}.items()
    assert {path.name for path in Path("out").glob("thuee*")} == {"thuee_man", "thuee_nfcdee", "thuee_ensemble1"}
    named = cli("run", "eval", "--data", edition, *TINY, *absent, "--systems", "thuee_ensemble4")
    assert named.status == 1
    assert "nobody/nothing" in named.err


@pytest.mark.parametrize("has_attributes", [True, False])
def test_a_single_machine_works_unless_it_is_a_single_class(cli, edition, has_attributes):
    machine = shutil.copytree(
        edition / "dev_data/raw/GenFan", Path("alone/fan"), ignore=shutil.ignore_patterns("*.csv")
    )
    if not has_attributes:
        for path in list(machine.glob("*/*.wav")):
            path.rename(path.with_name(path.name.split("_spd")[0] + "_noAttribute.wav"))
    outcome = cli("run", "dev", "--data", "alone", *TINY, "--systems", "thuee_man,thuee_nfcdee,thuee_wavlm")
    assert outcome.err.partition("Error:")[2].count("A classifier needs two classes") == (0 if has_attributes else 2)
    assert len(list(Path("out").glob("*/run.json"))) == (3 if has_attributes else 1)
