import csv
import io
import json
import shutil
import statistics
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from made_up import files_of, write, write_rows, write_system, write_truth
from rich.console import Console

from firstshot.eval.table_formats import Table

SMALL = {"count": 20, "machines": ["shaker", "fan", "Sander"]}
SCORES = "anomaly_score_shaker_section_00_test.csv"


@pytest.fixture
def score(cli):
    def as_json(*arguments):
        outcome = cli("score", *arguments, "--json")
        assert outcome.status == 0, outcome.err
        return json.loads(outcome.out)

    return as_json


def write_list(path, year, ending="\n"):
    lines = []
    for machine, _, indices, names in files_of(year, **SMALL):
        lines += [] if machine in lines else [machine]
        labels = [f",{index % 2}" if year == 2020 else "" for index in indices]
        lines += [",".join(pair) + label for pair, label in zip(names, labels, strict=True)][::-1]
    write(path, ending.join(lines) + ending)


@pytest.mark.parametrize("year", [2020, 2021, 2022, 2023, 2026])
def test_every_form_of_ground_truth_gives_the_labelled_names_result(score, year):
    expected = score(write_system("labelled", year=year, labelled=True, **SMALL))
    write_system("a", year=year, **SMALL)
    write_truth("evaluator", year, **SMALL)
    write_list(f"baseline/datasets/eval_data_list_{year}.csv", year, "\r\n")
    write_list("any name.csv", year)
    sources = ["evaluator", "evaluator/ground_truth_data", "baseline", "baseline/datasets", "any name.csv"]
    for _, file, _, names in files_of(year, **SMALL) if year >= 2023 else ():
        stems = [f"{name[:-4]},revealed_name" for name in names[:, 1]]
        write_rows(f"attributes/ground_truth_attributes/ground_truth_{file}", names[:, 0], stems)
        sources.append("attributes")
    for source in sources:
        result = score("a", "--ground-truth", source)
        assert (result["year"], result["units"]) == (year, expected["units"]), source


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fan\nsection_00_0000.wav,section_00_source_test_normal_0000.wav\n", "lists no clips of shaker_section_00"),
        ("shaker\nsection_00_0000.wav,1\n", "line 2: no labelled name follows"),
        ("shaker\nsection_00_0000.wav,section_00_source_test_normal_0000.wav,1\n", "line 2: the label 1 contradicts"),
        ("shaker\nsection_00_0000.wav,section_00_source_test_normal_0000.wav\n", f"(see {Path('a', SCORES)}, line 2)"),
        ("shaker\nother.wav,another.wav\n", "line 2: 'other.wav' is no clip name"),
    ],
)
def test_a_faulty_list_is_named(cli, text, message):
    write("list.csv", text)
    assert (
        message in cli("score", write_system("a", **SMALL | {"machines": ["shaker"]}), "--ground-truth", "list.csv").err
    )


@pytest.mark.parametrize("machine", ["ToyCar", "ToyTrain"])
def test_the_labelled_names_of_two_machines_of_2022_are_refused_wherever_they_come_from(score, cli, machine):
    options = {"year": 2022, "count": 8, "machines": [machine]}
    write_system("anonymous", **options)
    write_system("renamed", labelled=True, **options)
    write_truth("evaluator", **options)
    pairs = [pair for *_, names in files_of(**options) for pair in names]
    write("baseline/datasets/eval_data_list_2022.csv", "\n".join([machine, *map(",".join, pairs)]))
    write("saved again.csv", "\r\n".join([f"\ufeff{machine};", *map(";".join, pairs[::-1])]))
    for folder, truth in [("anonymous", "baseline"), ("anonymous", "saved again.csv"), ("renamed", "evaluator")]:
        outcome = cli("score", folder, "--ground-truth", truth)
        assert (outcome.status, "contradict" in outcome.err, "dcase2022_evaluator" in outcome.err) == (1, True, True)
    assert "contradict" in cli("score", "renamed", "--year", 2022).err
    assert "eval_data_list" not in cli("score", "anonymous").err
    assert score("anonymous", "--ground-truth", "evaluator")["year"] == 2022

    for path in Path("renamed").glob("*section_03*"):  # the development sections' names are sound
        write(f"dev/{path.name.replace('_03_', '_00_')}", path.read_text().replace("_03_", "_00_"))
    assert score("dev", "--year", 2022)["split"] == "dev"


@pytest.mark.parametrize("labelled", [False, True])
def test_a_missing_clip_is_an_error(cli, labelled):
    path = write_system("a", count=20, machines=["shaker"], labelled=labelled, threshold=None) / SCORES
    path.write_text("".join(path.read_text().splitlines(keepends=True)[1:]))
    write_list("list.csv", 2023)
    outcome = cli("score", "a", "--ground-truth", "list.csv")
    assert (outcome.status, "is missing" in outcome.err) == (1, True)


@pytest.mark.parametrize(("year", "place"), [(2020, "records/3951620"), (2021, "y-kawagu"), (2026, "dcase2026_task2")])
def test_without_ground_truth_it_says_where_that_is(cli, year, place):
    assert place in cli("score", write_system("a", year=year, **SMALL)).err


def test_teams_folders_and_zips_are_searched(score, cli):
    for seed, name in enumerate(["teams/A/one", "teams/A/two", "teams/B/one"]):
        write_system(name, seed=seed, labelled=True, count=20, machines=["shaker"])
    write("teams/__MACOSX/A/one/._" + SCORES, b"\0\5")
    scores = [each["official_score"] for each in score("teams")]
    assert len(set(scores)) == 3
    assert [each["official_score"] for each in score(shutil.make_archive("all", "zip", ".", "teams"))] == scores
    assert [line.split(",")[0] for line in cli("score", "all.zip", "--format", "csv").out.split("\n")[1:4]] == [
        "A/one",
        "two",
        "B/one",
    ]
    shutil.copytree("teams/A/one", "teams/flat")
    assert str(Path("teams/B/one")) in cli("score", "teams").err


def test_a_fault_in_a_zip_names_the_member_and_line(cli):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr(f"task2\\a\\{SCORES}", "section_00_0000.wav,1\nsection_00_0001.wav,inf\n")
    assert f"{Path('a.zip/task2/a', SCORES)}, line 2" in cli("score", "a.zip").err


def test_only_the_whole_set_is_official(score, cli):
    assert score(write_system("whole", labelled=True), "--resamples", 0)["partial"] is None
    assert score(write_system("short", labelled=True, count=20))["partial"] == "ToyDrone has 20 clips, not 200"
    assert cli("score", "short", "--out", "out").status == 0
    assert all("partial" in path.read_text() or "not 200" in path.read_text() for path in Path("out").glob("r*"))
    assert "not 200" in Path("out/short_result.csv").read_text()


def test_the_comparison_is_with_the_better_baseline_or_a_chosen_system(score, cli):
    for seed, (name, gain) in enumerate({"ae_mse": 0, "ae_mahala": 1, "mine": 3}.items()):
        write_system(f"run/{name}", gain, seed, labelled=True, machines=["shaker"])
    mahala, mse, mine = score("run")
    assert (mahala["comparison"], mse["comparison"], mine["comparison"]["against"]) == (None, None, "ae_mahala")
    assert mine["comparison"]["difference"] == mine["official_score"] - mahala["official_score"]
    assert mine["comparison"]["interval"][0] > 0
    assert mine["comparison"]["p_value"] < 0.01
    assert score("run", "--against", "run/mine")[1]["comparison"]["interval"][1] < 0
    assert "Paired comparison with mine" in cli("score", "run", "--against", "mine").out
    assert "Did you mean 'mine'" in cli("score", "run", "--against", "mien").err
    write_system("run/other", labelled=True, machines=["grinder"])
    assert score("run")[3]["comparison"] is None
    assert "different clips" in cli("score", "run", "--against", "mine").err


@pytest.mark.parametrize(
    ("options", "hints"),
    [
        ({}, []),
        ({"gain": -1}, ["wrong_sign"]),
        ({"gain": 0}, ["chance"]),
        ({"threshold": -9}, ["flags_all"]),
        ({"threshold": 9}, ["flags_none"]),
    ],
)
def test_hints(score, cli, options, hints):
    assert list(score(write_system("a", labelled=True, machines=["shaker"], **options))["hints"]) == hints
    assert cli("score", "a").out.count("Hint:") == len(hints)


def test_seeds_give_a_spread_unless_they_are_of_other_settings(score, cli, edition):
    run = ["run", "dev", "--data", edition, "--systems", "gisp_max_gmm", "--out", "out", "--cores", 1]
    cli(*run, "--seeds", 3)
    scores = [score(path)["official_score"] for path in ("out/gisp_max_gmm", "out/seed1", "out/seed2")]
    expected = {"count": 3, "mean": statistics.fmean(scores), "standard_deviation": statistics.stdev(scores)}
    assert {key: score("out")["seeds"][key] for key in expected} == pytest.approx(expected)
    assert "over 3 seeds" in Path("out/report.html").read_text(encoding="utf-8")
    cli(*run, "--set", "gisp_max_gmm.bands=64")
    assert score("out")["seeds"]["count"] == 1

    for path in Path("out/gisp_max_gmm").glob("*GenFan*"):
        path.write_text("".join(path.read_text().splitlines(keepends=True)[1:]))
    assert "lists 11 clips, and its run scored 12" in cli("score", "out").err


def test_result_files_have_the_evaluators_columns(score):
    result = score(write_system("a", labelled=True, count=20, machines=["shaker"]), "--out", "out")
    unit = result["units"][0]
    machine, headings, values, _, _, harmonic, source, *rest = csv.reader(
        Path("out/a_result.csv").read_text().splitlines()
    )
    assert machine == ["shaker"]
    assert ",".join(headings) == (
        "section,AUC (all),AUC (source),AUC (target),pAUC,precision (source),precision (target),"
        "recall (source),recall (target),F1 score (source),F1 score (target)"
    )
    assert (float(values[3]), float(values[7])) == (unit["auc_target"], unit["recall_source"])
    assert float(harmonic[2]) == pytest.approx(statistics.harmonic_mean([unit["auc_source"], unit["auc_target"]]))
    assert list(map(float, source[2:4])) == pytest.approx([unit["auc_source"], unit["pauc"]])
    assert ["official score", "", str(result["official_score"])] in rest


def test_labelled_and_anonymous_names_of_the_same_clips_are_paired(score):
    write_system("run/ae_mse", labelled=True, **SMALL)
    write_system("run/copy", **SMALL)
    write_list("list.csv", 2023)
    _, copy = score("run", "--ground-truth", "list.csv")
    assert copy["comparison"] == {"against": "ae_mse", "difference": 0, "interval": [0, 0], "p_value": 1}


def test_a_name_stays_text_in_every_format(cli):
    write_system("=é_1 & #2 {x} 5%", labelled=True, count=20, machines=["shaker"])
    assert r"=é\_1 \& \#2 \{x\} 5\% & " in cli("score", ".", "--format", "latex").out
    assert r"| =é_1 \& #2 {x} 5% |" in cli("score", ".", "--format", "markdown").out
    assert "\n'=é_1 & #2 {x} 5%,2023," in cli("score", ".", "--format", "csv").out


def test_scoring_loads_only_what_it_needs():
    write_system("a", labelled=True, count=20, machines=["shaker"])
    command = [sys.executable, "-X", "importtime", "-m", "firstshot", "score", "a"]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert loaded & {"numpy", "torch", "sklearn", "scipy", "jinja2", "typst", "pypdf", "yaml"} == {"numpy"}


@pytest.mark.parametrize("width", [60, 80, 200])
def test_a_wide_table_continues_below_with_nothing_folded(width):
    cells = [f"{number}0.0 to {number}5.0" for number in range(1, 9)]
    console = Console(width=width, file=io.StringIO())
    console.print(Table("Title", ["System", *["95% interval"] * 8], [["thuee_unispeech_tf_none", *cells]]))
    lines = [line for line in console.file.getvalue().splitlines() if "thuee_unispeech_tf_none" in line]
    assert [cell for line in lines for cell in cells if cell in line] == cells
    assert (len(lines) == 1) == (width == 200)
