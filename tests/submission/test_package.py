import json
import re
import zipfile
from pathlib import Path

import pytest
import typst
import yaml
from made_up import LABEL, TEAM, pdf, squeezed, squeezed_text_of, write, write_system

from firstshot.common.dcase.editions import EDITIONS, edition_of
from firstshot.common.dcase.run_record import read_record
from firstshot.runner import entries
from firstshot.systems.registry import ENSEMBLES, ENTRIES, SYSTEMS, Entry


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name.rpartition("/")[2].removeprefix(LABEL): archive.read(name) for name in archive.namelist()}


@pytest.fixture
def entry():
    """Someone's own system on the whole 2023 evaluation set, saved by a spreadsheet."""
    Path("mine").mkdir()
    for machine in EDITIONS[2023].eval_machines:
        for kind, value in (("anomaly_score", "0,5"), ("decision_result", "1")):
            rows = "".join(f"test/section_00_{index:04d}.wav;{value}\r\n" for index in reversed(range(200)))
            Path(f"mine/{kind}_{machine}_section_00.csv").write_bytes(f"\ufefffile;value\r\n{rows}".encode())
    Path("team.yaml").write_text(TEAM, encoding="utf-8")
    Path("report.pdf").write_bytes(pdf())
    return ["package", "mine", "--team", "team.yaml", "--report", "report.pdf"]


def test_a_whole_entry_is_canonical_reproducible_and_no_draft(cli, entry):
    assert "draft" not in cli(*entry).out
    cli(*entry, "--out", "again")
    path = Path(f"submission/{LABEL}.zip")
    assert path.read_bytes() == Path("again", path.name).read_bytes()
    with zipfile.ZipFile(path) as archive:
        assert len(archive.namelist()) == 16
        assert archive.read(f"task2/{LABEL}.technical_report.pdf") == pdf()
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
        ("report.pdf", "%PDF-1.7", "cut off"),
        ("team.yaml", TEAM + "systems: {mine: {description: {frontend: a}}}", "'frontend' is none of"),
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


def test_a_team_file_from_windows_gives_the_same_zip(cli, entry):
    cli(*entry)
    write("team.yaml", "\ufeff# our team\r\n\r\n" + TEAM.replace("\n", "  \r\n"))
    cli(*entry, "--out", "again")
    assert Path(f"again/{LABEL}.zip").read_bytes() == Path(f"submission/{LABEL}.zip").read_bytes()


def test_wrong_clip_names_make_a_draft(cli, entry):
    for path in Path("mine").glob("*shaker*"):
        path.write_bytes(path.read_bytes().replace(b"_0000", b"_0200"))
    assert "the evaluation set has no section_00_0200.wav of shaker" in cli(*entry).out


def test_the_drafted_report_keeps_names_as_text_and_has_the_results(cli, entry):
    title = r'''#panic("x") $a$ *b* <c> @d \ // Zoë: "e"'''
    write_system("team/dev", labelled=True, count=20)
    notes = {
        "name": "Mine <1>: #2",
        "parameters": 1234567,
        "description": {"machine_learning_method": "KNN"},
        "external_datasets": [{"name": "AudioSet"}],
        "development": "dev",
    }
    write("team/team.yaml", TEAM + yaml.safe_dump({"title": title, "systems": {"mine": notes}}))
    command = ["package", "mine", "--team", "team/team.yaml", "--report-source", "report.typ"]
    assert "only drafted" in cli(*command).out
    assert "may hold your edits" in cli(*command).err
    cli(*command[:4], "--out", "again")
    path = Path(f"submission/DRAFT_{LABEL}.zip")
    assert path.read_bytes() == Path("again", path.name).read_bytes()
    assert cli("validate", path).status == 0

    members = members_of(path)
    assert typst.compile("report.typ", ignore_system_fonts=True) == members[".technical_report.pdf"]
    text = squeezed_text_of(members[".technical_report.pdf"])
    result = json.loads(cli("score", "team/dev", "--json").out)
    expected = [title, "Zoë de la Sécond-Name", "<Lab> #1: Acoustics", "Mine <1>: #2", "1,234,567", "AudioSet"]
    expected.append(f"{100 * result['official_score']:.1f}")
    assert [part for part in expected if squeezed(part) not in text] == []
    meta = yaml.safe_load(members["_1.meta.yaml"])
    assert (meta["submission"]["name"], meta["system"]["complexity"]) == ("Mine <1>: #2", {"total_parameters": 1234567})
    assert meta["results"]["development_dataset"]["shaker"]["pauc"] == round(100 * result["units"][-1]["pauc"], 2)


def test_a_named_entry_takes_its_systems_from_the_run(cli, edition, monkeypatch):
    monkeypatch.setitem(ENTRIES, "whole", Entry(("ae_mse", "gisp_max_gmm")))
    monkeypatch.setitem(ENTRIES, "some", Entry(("ae_mse", "gisp_max_gmm"), needs_all=False))
    assert "Give --results" in cli("package", "some").err
    cli("run", "eval", "--data", edition, "--systems", "gisp_max_gmm")
    assert "run eval --systems ae_mse" in cli("package", "whole").err
    assert "neither a folder nor an entry" in cli("package", "sume").err

    folder = Path("results/generated/eval/gisp_max_gmm")
    read_record(folder).model_copy(update={"models": {"Cnn14_mAP=0.431.pth": "1", "a/b": "2"}}).write(folder)
    write("team.yaml", TEAM)
    assert cli("package", "some", "--team", "team.yaml").status == 0
    meta = yaml.safe_load(members_of(folder.parent / f"submission/DRAFT_generated_{LABEL}_some.zip")["_1.meta.yaml"])
    addresses = [each["url"] for each in meta["system"]["external_datasets"]]
    assert addresses == ["https://zenodo.org/records/3987831", "https://huggingface.co/a/b"]


@pytest.mark.parametrize(
    ("year", "lacking", "expected"),
    [
        (2025, "nothing", "eat_lora beats_lora multires firstshot_ensemble3"),
        (2026, "nothing", "beats_lora_bands beats_bands firstshot_ensemble3 eat_lora"),
        (2027, "beats", "firstshot_ensemble3 eat_lora multires firstshot_ensemble1"),
        (2026, "beats|lora|ensemble[23]", "multires firstshot_ensemble1 multiview"),
    ],
)
def test_our_entry_takes_the_best_systems_that_ran(year, lacking, expected):
    finished = [name for name in (*SYSTEMS, *ENSEMBLES) if not re.search(lacking, name)]
    assert entries.members_of("firstshot", finished, edition_of(year))[0] == expected.split()
