import json
import zipfile
from pathlib import Path

import pytest
import yaml

from firstshot.common.editions import EDITIONS

TEAM = """\
institute: A_B.U
authors:
  - {firstname: No, lastname: First, email: first@example.org, institution: "<Lab> #1: Acoustics"}
  - {firstname: Zoë, lastname: de la Sécond-Name, email: second@example.org, institution: Lab, corresponding: yes}
"""
LABEL = "delaSecond-Name_ABU_task2"


@pytest.fixture
def entry():
    """Someone's own system on the whole 2023 evaluation set, saved by a spreadsheet."""
    Path("mine").mkdir()
    for machine in EDITIONS[2023].eval_machines:
        for kind, value in (("anomaly_score", "0,5"), ("decision_result", "1")):
            rows = "".join(f"test/section_00_{index:04d}.wav;{value}\r\n" for index in reversed(range(200)))
            Path(f"mine/{kind}_{machine}_section_00.csv").write_bytes(f"\ufefffile;value\r\n{rows}".encode())
    Path("team.yaml").write_text(TEAM, encoding="utf-8")
    Path("report.pdf").write_bytes(b"%PDF-1.7\n")
    return ["package", "mine", "--team", "team.yaml", "--report", "report.pdf"]


def test_a_whole_entry_is_canonical_reproducible_and_no_draft(cli, entry):
    assert "draft" not in cli(*entry).out
    cli(*entry, "--out", "again")
    path = Path(f"submission/{LABEL}.zip")
    assert path.read_bytes() == Path("again", path.name).read_bytes()
    with zipfile.ZipFile(path) as archive:
        assert len(archive.namelist()) == 16
        assert archive.read(f"task2/{LABEL}.technical_report.pdf") == b"%PDF-1.7\n"
        scores = archive.read(f"task2/{LABEL}_1/anomaly_score_shaker_section_00_test.csv")
        meta = yaml.safe_load(archive.read(f"task2/{LABEL}_1/{LABEL}_1.meta.yaml"))["submission"]
    assert scores.startswith(b"section_00_0000.wav,0.5\nsection_00_0001.wav,0.5\n")
    assert meta["label"] == f"{LABEL}_1"
    first, second = meta["authors"]
    assert (first["firstname"], first["affiliation"]["institution"]) == ("No", "<Lab> #1: Acoustics")
    assert (second["firstname"], second["corresponding"], "corresponding" in first) == ("Zoë", True, False)


def test_a_missing_machine_or_team_makes_a_draft(cli, entry):
    assert "DRAFT_Placeholder" in cli("package", "mine").out
    for path in Path("mine").glob("*shaker*"):
        path.unlink()
    assert "6 of the 7 machines" in cli(*entry).out
    assert Path(f"submission/DRAFT_{LABEL}.zip").exists()


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("mine/decision_result_shaker_section_00.csv", None, "has no decision_result file"),
        ("mine/decision_result_shaker_section_00.csv", "section_00_0000.wav,1", "section_00_0199.wav is missing"),
        ("report.pdf", "a text", "not a PDF"),
        ("team.yaml", TEAM.replace("email: first@example.org, ", ""), "authors.1.email: Field required"),
        ("team.yaml", TEAM.replace("firstname: No", "firstname: A, corresponding: true"), "only one author"),
        ("team.yaml", TEAM.replace("de la Sécond-Name", "名"), "set `label_name`"),
        ("team.yaml", f"format: 2\n{TEAM}", "format"),
    ],
)
def test_faults_stop_it_before_anything_is_written(cli, entry, file, content, message):
    Path(file).unlink()
    if content is not None:
        Path(file).write_text(content, encoding="utf-8")
    outcome = cli(*entry)
    assert outcome.status == 1
    assert message in outcome.err
    assert not Path("submission").exists()


def test_five_systems_are_refused(cli, entry):
    assert cli("package", *["mine"] * 5).status == 2


def test_development_results_come_from_the_same_system_only(cli, edition):
    def run(split, *options):
        cli("run", split, "--data", edition, "--systems", "gisp_max_gmm", *options)

    def meta():
        with zipfile.ZipFile(next(Path("results/generated/eval/submission").iterdir())) as archive:
            return yaml.safe_load(archive.read(next(name for name in archive.namelist() if name.endswith(".yaml"))))

    run("dev")
    run("eval")
    fan = json.loads(cli("score", "results/generated/dev", "--json").out)["units"][0]
    assert meta()["results"]["development_dataset"]["GenFan"]["auc_target"] == round(100 * fan["auc_target"], 2)
    assert meta()["system"]["complexity"]["total_parameters"] == 128 + 128 * 129 // 2
    run("eval", "--set", "gisp_max_gmm.bands=64")
    assert meta()["results"]["development_dataset"] is None
    assert "Package the scores of an `eval` run" in cli("package", "results/generated/dev/gisp_max_gmm").err
