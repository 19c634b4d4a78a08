"""What earlier versions wrote opens whole, with the same scores. See stored/README.md."""

import csv
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
import yaml
from stored import sounds
from stored.own.idea import embed

from firstshot.detector import Detector, Model

STORED = Path(__file__).parent / "stored"
EXPECTED = json.loads((STORED / "expected.json").read_text())
DRAFT = STORED / "DRAFT_Label_EX_task2.zip"
TOLERANCE = 2e-4  # other processors and library versions round differently


def own_parts(name):
    """What a user hands in again."""
    if name.startswith("models_v2/function"):
        return {"features": embed}
    return {"config": STORED / "own/config.yaml"} if name in ("models_v2/whole_system", "models_v2/ensemble") else {}


def assert_same(found, expected, tolerance=TOLERANCE):
    """Also relative to the typical score, since one near 0 is a difference of larger numbers."""
    expected = np.array(expected, dtype=float)
    np.testing.assert_allclose(found, expected, tolerance, tolerance * np.nanmedian(abs(expected)))


def test_every_stored_model_has_expected_scores():
    assert {path.relative_to(STORED).as_posix() for path in STORED.glob("models_v*/*")} == set(EXPECTED)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_model_keeps_its_threshold_and_scores_also_once_saved_again(name, monkeypatch):
    if name == "models_v2/thuee_man":  # its precision is `auto`, and its scores are from a processor without bf16
        monkeypatch.setattr("firstshot.common.nets.device._gains_from_bf16", lambda device: False)
    Detector.load(STORED / name, **own_parts(name)).save("again")
    for folder in (STORED / name, "again"):
        detector, expected = Detector.load(folder, **own_parts(name)), EXPECTED[name]
        assert_same(detector.threshold_, expected["threshold"])
        assert_same(detector.calibration_scores_, expected["calibration"])
        for kind, scores in expected.get("scores", {}).items():
            assert_same(detector.decision_function(*sounds.clips(kind)), scores)
        if "windows" in expected:
            assert_same_windows(Model.load(folder), expected["windows"])


def assert_same_windows(model, expected):
    """Not all models were given the later files."""
    findings = [each for path in [*sounds.recordings(), STORED / "whine.mp3"] for each in model.detect(path)]
    starts, channels, scores, explanations = zip(*expected, strict=True)
    findings = findings[: len(expected)]
    assert [each.start for each in findings] == pytest.approx(starts, abs=1e-4)
    assert tuple(each.channel for each in findings) == channels
    assert_same([each.score for each in findings], scores)
    # Since 0.3.0, a louder window is explained with its gain undone.
    louder = sounds.FAULTS.index("louder")
    reasons = [each.explanation for each in findings[:louder]]
    assert tuple(why and [why.view, why.nearest] for why in reasons) == explanations[:louder]


def test_multiview_of_version_1_keeps_its_features_and_its_explanations():
    model = Model.load(STORED / "models_v1/multiview")
    whining = sounds.pump(3) + 0.1 * np.sin(2 * np.pi * 2530 * np.arange(32_000) / 16_000)
    (finding,) = model.detect(sounds.write("whining.wav", whining))
    why = finding.explanation
    assert (why.view, why.low_hz, why.high_hz, why.nearest) == ("steady", 2000, 3000, 4)
    assert why.change_db > 5
    assert Detector.load(STORED / "models_v1/multiview").transform("whining.wav").shape == (1, 32, 16)


@pytest.mark.parametrize(
    ("name", "scores"),
    [
        ("thuee_man", [0.33878, 0.35208]),
        ("thuee_hubert_tf_min", [0.0029214, 0.012053]),
        ("encoder_knn", [-0.01342, 0.67223]),
    ],
)
def test_a_network_of_version_1_keeps_its_scores(name, scores):
    """As 0.2.0 gave them, under transformers 5.27."""
    for seed, step in ((20, 0.2), (21, 0.6)):
        noise = 0.05 * np.random.default_rng(seed).normal(size=8000)
        soundfile.write(f"{seed}.wav", noise + 0.1 * np.sin(step * np.arange(8000)) + 0.01, 16000)
    Model.load(STORED / "networks_v1" / name).save("again")
    for folder in (STORED / "networks_v1" / name, "again"):
        findings = Model.load(folder).detect(["20.wav", "21.wav"])
        assert [each.score for each in findings] == pytest.approx(scores, rel=5e-3)


def test_a_run_is_scored_with_its_marks(cli):
    outcome = cli("score", STORED / "run_v1/dev", "--json", "--resamples", 0)
    found = {
        each["system"]: (each["year"], each["official_score"], each["caveats"]) for each in json.loads(outcome.out)
    }
    assert found == {"multiview": (2023, 1, []), "gisp_panns": (2023, pytest.approx(0.752727), ["not pretrained"])}


def test_a_draft_is_valid_and_keeps_its_reasons(cli):
    verdict = json.loads(cli("validate", DRAFT, "--json").out)
    reasons = ["it has 1 of the 7 machines in the 2023 set", "the technical report is only drafted (--report)"]
    assert (verdict["valid"], verdict["year"], verdict["draft_reasons"]) == (True, 2023, reasons)


def test_a_run_and_a_team_file_are_packaged_as_they_were(cli):
    shutil.copytree(STORED / "run_v1", "run_v1")
    shutil.copy(STORED / "team_v1.yaml", "team.yaml")
    assert cli("package", "run_v1/eval/multiview", "--team", "team.yaml", "--out", "entry").status == 0
    with zipfile.ZipFile(DRAFT) as old, zipfile.ZipFile(Path("entry", DRAFT.name)) as new:
        assert new.namelist() == old.namelist()
        for name in old.namelist():
            if name.endswith(".csv"):
                assert new.read(name) == old.read(name)
            elif name.endswith(".yaml"):
                assert yaml.safe_load(new.read(name)) == yaml.safe_load(old.read(name))


def test_embeddings_keep_their_scores_their_marks_and_their_held_out_clips(cli):
    shutil.copytree(STORED / "embeddings_v1", "vectors")
    Path("mine.yaml").write_text("systems:\n  stored: {features: vectors, backend: density_knn}\n")
    outcome = cli(
        "run", "dev", "--data", sounds.edition(), "--config", "mine.yaml", "--systems", "stored", "--out", "."
    )
    assert outcome.status == 0
    rows = csv.reader(Path("stored/anomaly_score_fan_section_00_test.csv").read_text().splitlines())
    expected = [0.2060416, 0.0469558, -0.0359808, 0.266942, -0.1963306, -0.0755932, 1.0862577, 0.0097606]
    assert_same([float(score) for _, score in sorted(rows)], expected)
    record = json.loads(Path("stored/run.json").read_text())
    assert (record["caveats"], record["units"]["fan_section_00"]["calibration_clips"]) == (["not pretrained"], 4)
