import json
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from own_project import CODED, IDEA, new_project, scores

from firstshot.common.dcase.run_record import read_record
from firstshot.common.errors import InputError
from firstshot.config import resolve_config
from firstshot.detector import Detector
from firstshot.runner.jobs import Job


@pytest.fixture
def project(edition):
    return new_project(edition)


def test_a_function_is_cached_until_it_or_its_helper_is_edited(project, monkeypatch):
    search_path = sys.path[:]
    assert not project("coded", CODED).failures
    first = scores("coded")
    with monkeypatch.context() as patch:
        patch.delattr(Job, "run")
        assert not project("coded", CODED).failures
    (project.folder / "helper.py").write_text("BANDS = 30\n")
    project("coded", CODED)
    assert scores("coded") != first
    assert (sys.path, "helper" in sys.modules, list(project.folder.glob("__pycache__"))) == (search_path, False, [])
    assert read_record(Path("dev/coded")).parameters is None


def test_variants_share_the_features_that_were_computed_once(project):
    (project.folder / "idea.py").write_text(IDEA.replace("    return", "    open('calls', 'a').write('.')\n    return"))
    project("coded", CODED)
    Path("calls").unlink()
    finished = project((), CODED, sweep={"coded.neighbours": [1, 3]})
    # For each of two variants and machines, a few calls check the function, where the clips would take 46.
    assert len(Path("calls").read_text()) == 2 * 2 * 8
    assert [row.swept for row in finished.standings][1:] == [{"coded.neighbours": "1"}, {"coded.neighbours": "3"}]
    assert scores("coded-neighbours-1") != scores("coded-neighbours-3")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / 0", r'idea.py", line 3, in embed(.|\n)*ZeroDivisionError'),
        ("open('weights.bin')", "FileNotFoundError"),
        ("return (", "SyntaxError"),
        ("return [np.nan, 1]", r"idea.py:embed gave NaN or infinity for .*GenFan/train/section_00"),
        ("return np.zeros((2, 3, 4))", r"idea.py:embed gave the shape \(2, 3, 4\)"),
        ("return samples[samples > 0]", "Pool over time"),
        ("pass", "gave None"),
    ],
)
def test_a_faulty_function_is_named_and_the_others_finish(project, body, message):
    (project.folder / "idea.py").write_text(f"import numpy as np\ndef embed(samples, rate):\n    {body}\n")
    finished = project("coded,gisp_max_gmm", CODED, machines="GenFan")
    with pytest.raises(InputError, match=message):
        raise InputError(finished.failures["coded"])
    assert [result.folder.name for result in finished.results[0]] == ["gisp_max_gmm"]


def test_a_method_has_its_settings_runs_in_other_processes_and_loads_only_with_its_config(project, edition):
    config = "systems:\n  whole: {method: 'level.py:LEVEL'}\n  twice: {from: whole, factor: 2}\n"
    assert not project("whole,twice", config, cores=2).failures
    assert scores("twice") == pytest.approx(2 * np.array(scores("whole")))
    file = project.folder / "c.yaml"
    assert pickle.loads(pickle.dumps(resolve_config("fast", file).recipes["twice"])).settings.factor == 2

    machine = edition / "dev_data/raw/GenFan"
    Detector("twice", config=file).fit(machine / "train").save("model")
    with pytest.raises(InputError, match="Give the config file"):
        Detector.load("model")
    assert Detector.load("model", config=file).decision_function(machine / "test").tolist() == scores("twice")[:12]


def test_an_installed_package_offers_a_system_and_a_broken_one_stops_nothing(project, monkeypatch, caplog):
    info = project.folder / "level-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: level\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[firstshot.systems]\nlevel = level:LEVEL\nbroken = nowhere:NOTHING\n")
    monkeypatch.syspath_prepend(project.folder.absolute())
    finished = project("level", "level: {factor: 3}", "eval")
    (info / "entry_points.txt").write_text("[firstshot.systems]\nbare = level:Level\n")
    assert resolve_config("fast").recipes["level"].summary == "The system Level"
    sys.modules.pop("level")
    assert (finished.failures, len(finished.packages)) == ({}, 1)
    assert "The installed system broken" in caplog.text


def test_another_back_end_needs_no_new_training_and_equals_its_stored_embeddings(project, cli, edition, monkeypatch):
    options = {"settings": {"thuee_man.steps": 2}, "machines": "GenFan"}
    project("thuee_man", "", **options)
    monkeypatch.setattr("firstshot.systems.thuee_scratch.man.ManSystem.train", None)
    arguments = ["--data", edition, "--preset", "tiny", "--set", "thuee_man.steps=2", "--machines", "GenFan"]
    for _ in range(2):
        assert cli("embed", "thuee_man", *arguments, "--out", project.folder / "vectors").status == 0
    config = "systems:\n  swapped: {features: thuee_man, backend: knn}\n  stored: {features: vectors, backend: knn}\n"
    assert not project("swapped,stored", config, **options).failures
    assert scores("swapped") == scores("stored") == scores("thuee_man")
    units = [read_record(Path("dev", name)).units["GenFan_section_00"] for name in ("swapped", "stored", "thuee_man")]
    assert len({(unit.threshold, unit.calibration_clips) for unit in units}) == 1

    np.savez(project.folder / "vectors/GenFan/test.npz", mine=1)
    assert (
        "was not written by firstshot" in cli("embed", "thuee_man", *arguments, "--out", project.folder / "vectors").err
    )


def store_vectors(folder, edition, change=lambda names, rows: {"names": names, "embeddings": rows}):
    (folder / "vectors/GenFan").mkdir(parents=True, exist_ok=True)
    for part in ("train", "test"):
        names = [path.name for path in sorted(edition.glob(f"dev_data/raw/GenFan/{part}/*"))]
        rows = np.random.default_rng(0).normal(size=(len(names), 6))
        content = change(names, rows) if part == "test" else {"names": names, "embeddings": rows}
        np.savez(folder / f"vectors/GenFan/{part}.npz", **content)


STORED = "systems:\n  stored: {features: vectors}\n"


def test_stored_names_may_be_paths_or_stems_in_any_order_and_new_values_count(project, edition):
    results = []
    for change in (
        lambda names, rows: {"names": names, "embeddings": rows},
        lambda names, rows: {
            "names": [f"C:\\a\\{name[:-4]}".encode() for name in names[::-1]],
            "embeddings": rows[::-1],
        },
        lambda names, rows: {"names": names, "embeddings": rows + 1},
    ):
        store_vectors(project.folder, edition, change)
        assert not project("stored", STORED, machines="GenFan").failures
        results.append(scores("stored"))
    assert results[0] == results[1] != results[2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda names, rows: {"names": names[1:], "embeddings": rows[1:]}, "is missing"),
        (lambda names, rows: {"names": [*names, names[0]], "embeddings": [*rows, rows[0]]}, "listed 2 times"),
        (lambda names, rows: {"names": names, "embeddings": rows * np.nan}, "NaN or infinity for section_00"),
        (lambda names, rows: {"names": names, "embeddings": rows.T}, "Give each name one row"),
        (lambda names, rows: {"names": names, "embeddings": rows[:, :3]}, "Compute both in the same way"),
        (lambda names, rows: {"names": names, "embeddings": rows[:, 0]}, r"the shape ()"),
        (lambda names, rows: {"names": np.array(names, object), "embeddings": rows}, "Python objects"),
        (lambda names, rows: {"files": names, "embeddings": rows}, "has no `names`"),
    ],
)
def test_faulty_stored_embeddings_are_named_before_any_work(project, edition, change, message):
    store_vectors(project.folder, edition, change)
    reason = project("stored", STORED, machines="GenFan").failures["stored"]
    assert "test.npz" in reason
    assert message in reason


def test_foreign_scores_need_their_training_scores_and_every_clip(project, edition):
    project("gisp_max_gmm", "", "eval")
    theirs = shutil.copytree("eval/gisp_max_gmm", project.folder / "theirs", ignore=shutil.ignore_patterns("run.json"))
    config = "systems:\n  theirs: {scores: theirs}\nensembles:\n  both: [theirs, multiview]\n"
    finished = project("both", config, "eval")
    assert (finished.failures, scores("theirs", "eval")) == ({}, scores("gisp_max_gmm", "eval"))
    assert b"calibration" not in finished.packages[0].path.read_bytes()
    with pytest.raises(InputError, match="and no audio"):
        Detector("both", config=project.folder / "c.yaml").fit(edition / "dev_data/raw/GenFan/train")

    (theirs / "calibration/GenBlower_section_00.csv").unlink()
    assert "GenBlower_section_00.csv does not exist" in project("both", config, "eval").failures["theirs"]
    for path in theirs.glob("*GenBlower*.csv"):
        path.write_text(path.read_text().partition("\n")[2])
    assert "section_00_0000.wav is missing" in project("both", config, "eval").failures["theirs"]


def test_a_variant_hears_another_channel_and_inherits_settings(project, own_edition):
    for path in own_edition.glob("dev_data/raw/GenFan/*/*.wav"):
        samples = soundfile.read(path)[0]
        soundfile.write(path, np.stack([samples, samples[::-1] ** 2 * 9], axis=1), 16000)
    config = "multiview: {neighbours: 2}\nsystems: {far: {from: multiview, channel: 1}}\n"
    config += "ensembles: {two: [multiview, far]}"
    finished = project("two", config, data=own_edition, machines="GenFan")
    assert len(finished.results[0]) == 3
    assert any("Channel 0 of the clips' 2 is used" in notice for notice in finished.notices)
    record = read_record(Path("dev/far"))
    assert (record.channel, record.changed_settings) == (1, ["far.neighbours=2", "far.channel=1"])
    project("multiview", "multiview: {neighbours: 2}", data=own_edition, machines="GenFan", channel=1, out="one")
    assert scores("far") == scores("multiview", "one") != scores("multiview")


def test_weights_from_weigh_are_marked_where_they_were_tuned(project, cli):
    project("multiview,gisp_max_gmm", "")
    config = cli("weigh", "dev").out
    project("weighed", config)
    assert json.loads(cli("score", "dev/weighed", "--json").out)["caveats"] == ["tuned on these test labels"]
    project("weighed", config, "eval")
    assert read_record(Path("eval/weighed")).caveats == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a: {backend: knn}", "exactly one of from, features"),
        ("a: {from: multiview, scores: x}", "exactly one of"),
        ("a: {from: multiveiw}", "Did you mean 'multiview'"),
        ("a: {from: multiview, neighbors: 2}", "Did you mean 'neighbours'"),
        ("a: {features: multiview, backend: gausian}", "Did you mean 'gaussian'"),
        ("a: {features: idea.py}", "such as idea.py:embed"),
        ("a: {features: 'gone.py:embed'}", "gone.py does not exist"),
        ("a: {features: gisp_ensemble}", "is an ensemble"),
        ("a: {method: 'level.py:Scale'}", "neither a Method nor a System"),
        ("a: {method: 'level.py:LEVLE'}", "defines no LEVLE"),
        ("ae: {from: multiview}", "cannot name a system"),
        ("../a: {from: multiview}", "cannot name a system"),
    ],
)
def test_a_faulty_declaration_is_refused(project, line, message):
    with pytest.raises(InputError, match=message):
        project("multiview", f"systems:\n  {line}\n")
