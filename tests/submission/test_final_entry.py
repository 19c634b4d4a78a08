"""What keeps an entry a draft, and what a team is told about it."""

import inspect
import logging
import re
import shutil
import textwrap
import zipfile
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import soundfile
import typst
import yaml
from made_up import LABEL, TEAM, as_development, pdf, squeezed, squeezed_text_of, write, write_record, write_system
from pypdf import PdfReader

from firstshot.commands import scoring
from firstshot.common.dcase.run_record import TUNED_ON_TEST
from firstshot.common.errors import InputError
from firstshot.submission.package import package
from firstshot.submission.team import read_team
from firstshot.submission.validate import validate
from firstshot.systems.registry import SYSTEMS

BLANK_PDF = pdf()
EXAMPLE_TEAM = textwrap.dedent(inspect.getdoc(scoring.package).partition("replace:\n")[2])


def entered(name, seed=0, year=2023, **record):
    return write_record(write_system(f"run/eval/{name}", seed=seed, year=year), split="eval", **record)


def developed(name, gain=1.0, **record):
    return write_record(as_development(write_system(f"run/dev/{name}", gain, labelled=True)), **record)


def packaged(*folders, team=TEAM, report=BLANK_PDF):
    write("team.yaml", team)
    write("report.pdf", report or "")
    return package(folders, Path("out"), read_team(Path("team.yaml")), Path("report.pdf") if report else None)


def member(written, ending):
    with zipfile.ZipFile(written.path) as archive:
        return next(archive.read(name) for name in archive.namelist() if name.endswith(ending))


def meta(written):
    return yaml.safe_load(member(written, "_1.meta.yaml"))


def without_draft_file(written):
    shutil.unpack_archive(written.path, "unpacked")
    Path("unpacked/task2/DRAFT.json").unlink()
    return validate(Path("unpacked"))


def test_null_in_the_team_file_is_unset():
    team = TEAM.replace("Lab, ", "Lab, department: null, location: ~, ") + "label_name: null\nsource_code: NULL\n"
    written = packaged(entered("mine"), team=team + "systems: {mine: {name: null, parameters: null}}")
    content = meta(written)
    assert (written.path.name, content["system"]["source_code"]) == (f"{LABEL}.zip", None)
    assert content["submission"]["authors"][1]["affiliation"]["department"] is None
    assert content["submission"]["name"].startswith("mine")
    with pytest.raises(InputError, match="institute: Field required"):
        packaged(Path("run/eval/mine"), team=TEAM.replace("A_B.U", "null"))


@pytest.mark.parametrize("team", [EXAMPLE_TEAM, TEAM.replace("first@", "name@")], ids=["whole", "one address"])
def test_the_example_team_makes_a_draft(team):
    written = packaged(entered("mine"), team=team)
    (reason,) = written.draft_reasons
    assert (written.path.name[:6], "'name@example.org'" in reason) == ("DRAFT_", True)
    (fault,) = without_draft_file(written).faults
    assert "the example team's" in fault.problem


def test_a_leftover_detail_of_the_example_is_a_warning():
    written = packaged(entered("mine"), team=TEAM + "source_code: https://example.org/code")
    assert (written.draft_reasons, "example team's 'https://example.org/code'" in str(written)) == ([], True)


def test_the_drafted_report_is_a_draft_until_its_last_box_is_gone():
    folder = entered("mine")
    source = packaged(folder, report=None).report_source
    boxes = re.findall(r"(?m)^#to-write\[.*\]$", source)
    for box in boxes[:-1]:
        source = source.replace(box, "Our text.")
    unfinished = packaged(folder, report=typst.compile(source.encode(), ignore_system_fonts=True))
    assert "boxes still to be written" in unfinished.draft_reasons[0]
    assert "draft, unfinished" in without_draft_file(unfinished).faults[0].problem
    finished = typst.compile(source.replace(boxes[-1], "Our text.").encode(), ignore_system_fonts=True)
    assert packaged(folder, report=finished).draft_reasons == []


def test_a_report_that_the_first_release_drafted_is_a_draft():
    source = b"*Draft.* This report was typeset from the run's records."
    assert packaged(entered("mine"), report=typst.compile(source, ignore_system_fonts=True)).draft_reasons


def test_null_development_results_are_explained_with_a_remedy_that_works(cli, edition):
    shared = ["--data", edition, "--cores", 1]
    cli("run", "dev", *shared, "--systems", "gisp_max_gmm", "--set", "gisp_max_gmm.bands=64")
    told = cli("run", "eval", *shared, "--systems", "gisp_max_gmm", "--set", "gisp_max_gmm.bands=32").out
    assert "are null, since its run in" in told
    assert "bands=64 in place of 32" in told
    assert "Repeat the `eval` command with `dev`" in told
    assert cli("run", "dev", *shared, "--systems", "gisp_max_gmm", "--set", "gisp_max_gmm.bands=32").status == 0
    written = package([Path("results/generated/eval/gisp_max_gmm")], Path("out"))
    assert (written.notes, "GenFan" in meta(written)["results"]["development_dataset"]) == ([], True)


@pytest.mark.parametrize(
    ("record", "reason"),
    [(None, "no run of it"), ({"seed": 3}, "seed=3 in place of 0"), ({"complete": False}, "interrupted")],
)
def test_each_reason_for_null_results_is_named(record, reason):
    if record:
        developed("mine", **record)
    written = packaged(entered("mine"))
    assert (meta(written)["results"]["development_dataset"], reason in str(written)) == (None, True)


def test_an_ensemble_tuned_on_the_development_set_is_final_and_says_so():
    developed("weighed", caveats=[TUNED_ON_TEST])
    folder = entered("weighed")
    written = packaged(folder)
    content = meta(written)
    assert (written.draft_reasons, len(content["results"]["development_dataset"])) == ([], 7)
    assert "optimistic" in content["system"]["description"]["development_data_usage"]
    assert "optimistic" in str(written)
    text = squeezed_text_of(member(packaged(folder, report=None), ".pdf"))
    assert text.count(squeezed(f"System 1 ({TUNED_ON_TEST})")) == 3  # the abstract and both tables


def test_a_run_on_silent_audio_shows_the_validators_warning(cli, own_edition):
    for path in own_edition.glob("eval_data/raw/GenBlower/test/*.wav"):
        soundfile.write(path, np.zeros(16_000), 16_000)
    outcome = cli("run", "eval", "--data", own_edition, "--systems", "gisp_max_gmm", "--cores", 1)
    assert re.search(r"Warning: .*anomaly_score_GenBlower.*every clip has the value.*not silent", outcome.out)


def test_two_systems_with_the_same_scores_are_pointed_out():
    written = packaged(entered("a"), entered("b", seed=1), entered("copy"))
    assert [warning.partition(".")[0] for warning in written.warnings] == [
        f"task2/{LABEL}_3: has the same scores as {LABEL}_1"
    ]
    assert written.warnings[0] in str(written)


def test_calibration_scores_stay_out_of_the_zip_and_the_score(cli):
    folder, development = entered("mine"), developed("mine")
    before = packaged(folder).path.read_bytes(), cli("score", "run/dev", "--resamples", 0)
    for each in (folder, development):
        write(each / "calibration/fan_section_00.csv", "section_00_source_train_normal_0000.wav,1\n")
    assert (packaged(folder).path.read_bytes(), cli("score", "run/dev", "--resamples", 0)) == before


@pytest.mark.parametrize("mode", ["w", "a"], ids=["made by the user", "added to by the user"])
def test_a_zip_that_is_not_all_its_own_is_kept(mode):
    folder = entered("mine")
    path = packaged(folder).path
    with zipfile.ZipFile(path, mode) as archive:
        archive.writestr("task2/ours.txt", "A night's work")
    content = path.read_bytes()
    with pytest.raises(InputError, match="was not written by firstshot"):
        packaged(folder)
    assert path.read_bytes() == content


def test_2025_has_macs_and_the_kit_is_credited():
    folder = entered("multiview", year=2025, summary="Ours: four views")
    written = packaged(folder)
    assert meta(written)["system"]["complexity"] == {"total_parameters": 5, "MACS": None}
    assert meta(written)["submission"]["name"] == "multiview: four views (built with the firstshot kit)"
    assert "`macs`" in written.warnings[0]
    written = packaged(folder, team=TEAM + "systems: {multiview: {macs: 1200}}")
    assert (meta(written)["system"]["complexity"]["MACS"], written.warnings) == (1200, [])


def test_the_drafted_report_has_baselines_each_machines_areas_and_the_works_that_are_used(cli):
    developed("ae_mse", 0.3)
    record = {"settings": {"weights": {"multiview": 1, "eat_lora": 1}, "members": {"multiview": {}, "eat_lora": {}}}}
    developed("both", 2, **record)
    text = squeezed_text_of(member(packaged(entered("both", **record), report=None), ".pdf"))
    lines = cli("score", "run/dev/ae_mse", "--format", "markdown").out.splitlines()
    overall, fan = (next(line for line in lines if line.startswith(start)).split(" | ") for start in ("| ae_", "| fan"))
    assert squeezed(f"Baseline MSE {overall[1]} {overall[2]}") in text
    assert re.search(rf"fanAUCsource{fan[1]}[\d.]+AUCtarget{fan[2]}[\d.]+pAUC{fan[3][:4]}", text)
    cited = [
        "firstshot: a kit",
        "2305.07828",
        "2303.00455",
        "2509.10951",
        "ASDKit: A Toolkit",
        "2401.03497",
        "LoRA: Low",
    ]
    assert [work for work in [*cited, "BEATs", "THUEE", "SMOTE"] if squeezed(work) in text] == cited


@pytest.mark.parametrize("year", [2020, 2021, 2026])
def test_a_report_on_every_method_has_all_its_references_and_fits_the_page_limit(year):
    names = [*SYSTEMS, "multires_density", "beats_lora", "eat_lora"]
    settings = {"weights": dict.fromkeys(names, 1), "members": {name: {} for name in names}}
    techniques = ", ".join(sorted({text for method in SYSTEMS.values() for text in method.description.values()}))
    record = {"settings": settings, "description": {"embeddings": f"{techniques}, AST, whitened_knn"}}
    write_record(write_system("run/dev/all", year=year, count=8, labelled=True), **record)
    folder = write_record(write_system("run/eval/all", year=year, count=8), split="eval", **record)
    content = member(packaged(folder, report=None), ".pdf")
    assert (len(PdfReader(BytesIO(content)).pages) <= 4, "[28]" in squeezed_text_of(content)) == (True, True)


def test_reading_a_pdf_leaves_pypdfs_logger_as_it_was(monkeypatch):
    monkeypatch.setattr(logging.getLogger("pypdf"), "level", logging.INFO)
    packaged(entered("mine"))
    assert logging.getLogger("pypdf").level == logging.INFO
