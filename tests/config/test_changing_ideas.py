"""An edit, new weights or another function must never meet what the earlier one has left."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from own_project import CODED, IDEA, METHOD, new_project, scores

from firstshot.common.dcase.run_record import read_record
from firstshot.common.errors import InputError
from firstshot.config.own_code import OwnCode
from firstshot.detector import Detector
from firstshot.options import Options
from firstshot.runner.embedding import embed
from firstshot.runner.jobs import Job
from firstshot.submission.package import package

WHOLE = "systems:\n  whole: {method: 'level.py:LEVEL'}\n"
OTHER_METHOD = """
class Other(Level):
    def score(self, *given):
        return {"level": -super().score(*given)["level"]}

OTHER = Method("level", Other, {"level": "Minus the level"}, Scale)
"""
ONE = {"machines": "GenFan"}


@pytest.fixture
def project(edition):
    return new_project(edition)


def test_new_weights_are_noticed_by_a_run_and_by_a_saved_model(project, edition):
    (project.folder / "idea.py").write_text(IDEA.replace("[:BANDS]", " * np.load('weights.npy')"))
    np.save("weights.npy", np.ones(41))
    project("coded", CODED, **ONE)
    first, function = scores("coded"), f"{project.folder}/idea.py:embed"
    Detector(features=function).fit(edition / "dev_data/raw/GenFan/train").save("model")
    assert Detector.load("model", features=function).threshold_ > 0

    np.save("weights.npy", np.linspace(0, 1, 41))
    project("coded", CODED, **ONE)
    assert scores("coded") != first
    with pytest.raises(InputError, match="other features than when the model was fitted"):
        Detector.load("model", features=function)


def test_two_methods_of_one_name_in_one_file_keep_their_own_scores(project):
    (project.folder / "level.py").write_text(METHOD + OTHER_METHOD)
    project("whole,other", WHOLE + "  other: {method: 'level.py:OTHER'}\n", **ONE)
    assert scores("other") == [-score for score in scores("whole")]


def test_a_helper_from_a_folder_that_the_code_puts_on_the_path_is_followed(project):
    Path("elsewhere").mkdir()
    start = "import sys; sys.path.append('elsewhere/../elsewhere')\n"
    lazily = METHOD.replace("        return {self", "        from gain import GAIN\n        return {self")
    (project.folder / "level.py").write_text(start + lazily.replace("self.settings.factor", "GAIN"))
    results = []
    for gain in (1, 2):
        Path("elsewhere/gain.py").write_text(f"GAIN = {gain}\n")
        assert not project("whole", WHOLE, **ONE).failures
        results.append(np.array(scores("whole")))
    assert results[1] == pytest.approx(2 * results[0])
    assert "gain" not in sys.modules


def test_files_that_share_a_helper_s_name_do_not_keep_it_loaded(project):
    for ending in ("yaml", "txt", "json", "csv", "md", "npy", "log"):
        (project.folder / f"helper.{ending}").touch()
    project("coded", CODED, **ONE)
    assert "helper" not in sys.modules


def test_development_results_from_before_an_edit_do_not_enter_a_package(project):
    project("coded", CODED)
    assert not project("coded", CODED, "eval").packages[0].notes
    (project.folder / "helper.py").write_text("BANDS = 30\n")
    project("coded", CODED, "eval")
    assert "has code=idea.py:embed" in package([Path("eval/coded")], Path("zips")).notes[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("factor: float = 1", "factor: float = 1; file: __import__('pathlib').Path | set[int] = {1}", None),
        ("State(),", "State({'a': [1.0]}, {'b': np.float32(1), 'sample_rate': 'any'}),", None),
        ("State(),", "State({'a': object()}),", "keeps `a`, which is no NumPy array"),
        ("State(),", "State({}, {'a': object()}),", "notes that are no JSON values"),
        ("held_out), 0)", "held_out), {'other': 1})", "as its `parameters`"),
        ("factor: float = 1", "factor: float", "`factor` of LEVEL .* needs a default"),
    ],
)
def test_what_a_method_declares_and_returns_is_used_or_named(project, old, new, message):
    (project.folder / "level.py").write_text(METHOD.replace(old, new))
    if message is None:
        assert not project("whole", WHOLE, **ONE).failures
    else:
        with pytest.raises(InputError, match=message):
            raise InputError(project("whole", WHOLE, **ONE).failures["whole"])


def test_embed_keeps_the_other_split_of_a_machine_and_may_use_the_config_that_reads_it(project, own_edition):
    machine = own_edition / "eval_data/raw/GenFan"
    shutil.move(own_edition / "eval_data/raw/GenBlower", machine)
    for path in machine.glob("*/*.wav"):
        path.rename(path.with_name(path.name.replace("section_00", "section_03")))
    config, options = CODED + "  stored: {features: vectors, backend: knn}\n", {"data": own_edition, **ONE}
    assert "vectors is not a folder" in project("stored", config, **options).failures["stored"]
    for split in ("dev", "eval", "eval"):
        embed("coded", Options(split, config=project.folder / "c.yaml", out=project.folder / "vectors", **options))
    for split in ("dev", "eval"):
        assert not project("coded,stored", config, split, **options).failures
        assert scores("stored", split) == scores("coded", split)


def test_stored_embeddings_keep_the_marks_of_their_system(project, edition):
    embed("encoder_knn", Options(data=edition, preset="tiny", out=project.folder / "vectors", **ONE))
    project("stored", "systems:\n  stored: {features: vectors}\n", **ONE)
    assert read_record(Path("dev/stored")).caveats == ["not pretrained"]


def test_a_faulty_own_system_fails_a_run_that_does_not_name_it(project, monkeypatch):
    monkeypatch.setattr("firstshot.config.resolving.METHODS", ())
    monkeypatch.setattr("firstshot.config.resolving.ENSEMBLES", {})
    assert list(project((), CODED + "  stored: {features: vectors}\n", **ONE).failures) == ["stored"]


@pytest.mark.parametrize(
    "statement",
    [
        "from .helper import x",
        "from . import helper",
        "import mine.helper",
        "from mine import (\n    other,\n    helper,\n)",
        "def late():\n    try:\n        import json, helper\n    finally:\n        pass",
        "from bare.deep import x",
    ],
)
def test_editing_a_helper_changes_the_key_however_it_is_imported(statement):
    for folder in ("mine", "bare"):
        Path(folder).mkdir()
    helpers = [Path("helper.py"), Path("mine/helper.py"), Path("bare/deep.py")]
    for path in (*helpers, Path("mine/__init__.py"), Path("mine/other.py"), Path("unused.py")):
        path.write_text("x = 1")
    Path("idea.py").write_text(f"{statement}\nembed = 1")
    before = OwnCode.parse("idea.py:embed", Path()).identity.key
    Path("unused.py").write_text("x = 2")
    assert OwnCode.parse("idea.py:embed", Path()).identity.key == before
    for path in helpers:
        path.write_text("x = 2")
    assert OwnCode.parse("idea.py:embed", Path()).identity.key != before


@pytest.mark.parametrize(
    "reading",
    ["float(open('gain.txt').read())", "np.loadtxt('gain.txt')", "float(__import__('os').environ['GAIN'])"],
)
def test_a_setting_is_noticed_that_only_later_clips_depend_on(project, edition, monkeypatch, reading):
    first = soundfile.read(min(edition.glob("dev_data/raw/GenFan/train/*")), dtype="float32")[0]
    body = f"[:BANDS] + (0 if samples[100] == {float(first[100])!r} else {reading})"
    (project.folder / "idea.py").write_text(IDEA.replace("[:BANDS]", body))
    results = []
    for gain in ("1", "25"):
        Path("gain.txt").write_text(gain)
        monkeypatch.setenv("GAIN", gain)
        assert not project("coded", CODED, **ONE).failures
        results.append(scores("coded"))
    assert results[0] != results[1]
    monkeypatch.delattr(Job, "run")
    assert not project("coded", CODED, **ONE).failures


def test_a_system_may_read_another_channel(project, own_edition):
    (project.folder / "level.py").write_text(METHOD.replace("each.read", "each.on_channel(1).read"))
    results = []
    for gain in (0.5, 0.25):
        for path in own_edition.glob("dev_data/raw/GenFan/*/*.wav"):
            near = soundfile.read(path, always_2d=True)[0][:, 0]
            soundfile.write(path, np.c_[near, gain * near], 16000)
        assert not project("whole", WHOLE, data=own_edition, **ONE).failures
        results.append(np.array(scores("whole")))
    assert results[0] == pytest.approx(2 * results[1], rel=1e-3)


def test_calibration_scores_that_are_all_alike_are_refused(project):
    project("gisp_max_gmm", "", **ONE)
    theirs = shutil.copytree("dev/gisp_max_gmm", project.folder / "theirs")
    path = theirs / "calibration/GenFan_section_00.csv"
    path.write_text("".join(f"{line.partition(',')[0]},0\n" for line in path.read_text().splitlines()))
    assert "are all 0" in project("theirs", "systems: {theirs: {scores: theirs}}", **ONE).failures["theirs"]
