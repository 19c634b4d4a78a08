import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from made_up import LABEL, TEAM, pdf, write, write_system

from firstshot.common.storage import zips
from firstshot.submission.package import package
from firstshot.submission.team import read_team
from firstshot.submission.validate import validate

SYSTEM = f"task2/{LABEL}_1"
SCORES, DECISIONS = (f"{SYSTEM}/{kind}_shaker_section_00_test.csv" for kind in ("anomaly_score", "decision_result"))
META, REPORT = f"{SYSTEM}/{LABEL}_1.meta.yaml", f"task2/{LABEL}.technical_report.pdf"
BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60))


def packaged(folder, **options):
    write(folder / "team.yaml", TEAM + "systems: {mine: {parameters: 5}}")
    write(folder / "report.pdf", pdf())
    system = write_system(folder / "mine", **options)
    path = package([system], folder, read_team(folder / "team.yaml"), folder / "report.pdf").path
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return packaged(tmp_path_factory.mktemp("entry"))


def checked(members, *changes, **options):
    for change in changes:
        members = change(members)
    with zipfile.ZipFile("entry.zip", "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return validate(Path("entry.zip"), **options)


def edit(name, pattern, new, count=1):
    return lambda members: members | {name: re.sub(pattern.encode(), new.encode(), members[name], count=count)}


def put(name, content):
    return lambda members: members | {name: content}


def drop(part):
    return lambda members: {name: content for name, content in members.items() if part not in name}


def rename(old, new):
    return lambda members: {name.replace(old, new): content for name, content in members.items()}


def relabel(old, new, keep=False):
    def change(members):
        renamed = {name.replace(old, new): each.replace(old.encode(), new.encode()) for name, each in members.items()}
        return members | renamed if keep else renamed

    return change


FAULTS = {
    "no task2 folder": rename("task2/", "entry/"),
    "no task2 folder at the top": rename("task2/", "a/b/task2/"),
    "several task2 folders": put("zz/task2/notes.txt", b""),
    "backslashes": rename("/", "\\"),
    "no system": drop(SYSTEM),
    "CSVs outside": put("task2/anomaly_score_fan_section_00_test.csv", b""),
    "name is no label": relabel(f"{LABEL}_1", "van_Dyk_ABU_task2_1"),
    "is no label": relabel(f"{LABEL}_1", f"{LABEL}_5"),
    "several teams": relabel(f"{LABEL}_1", "Other_ABU_task2_2", keep=True),
    "placeholder": relabel(LABEL, "Placeholder_Draft_task2"),
    "no technical report": drop(REPORT),
    "not the report's name": rename(REPORT, "task2/report.pdf"),
    "not a PDF": put(REPORT, b"text"),
    "cut off": put(REPORT, pdf()[:200]),
    "6 pages": put(REPORT, pdf(6)),
    "DRAFT.json: is damaged": put("task2/DRAFT.json", b"{}"),
    "no decision_result_shaker": drop(DECISIONS),
    "must be named anomaly_score_shaker_section_00_test.csv": rename(SCORES, SCORES.replace("_test", "")),
    "must be named decision_result_shaker": rename(DECISIONS, DECISIONS.replace("shaker", "DCASE2023T2Shaker")),
    "no file that 2023 asks for": put(SCORES.replace("shaker", "fan"), b""),
    "byte-order mark": edit(SCORES, "^", "\ufeff"),
    "not UTF-8": put(SCORES, "a".encode("utf-16")),
    "no clips": put(SCORES, b""),
    "field larger": put(SCORES, b"a" * 200_000),
    "heading, which stops the evaluator (line 1)": edit(SCORES, "^", "file,score\n"),
    "blank row, which stops the evaluator (line 201)": edit(SCORES, r"\n$", "\n\n"),
    "separator than the comma (lines 1, 2, 3 and 197 more)": edit(SCORES, ",", ";", count=0),
    "two cells (line 1)": edit(SCORES, "\n", ",1\n"),
    "no clip name (line 201)": edit(SCORES, r"\n$", "\nmean,1\n"),
    "clip's file name (line 1)": edit(SCORES, "^", "test/"),
    "clip's file name (line 2)": edit(SCORES, "0001.wav", "0001"),
    "labelled": edit(SCORES, "_0000", "_source_test_normal_0000"),
    "listed before (line 2)": edit(SCORES, "^", "section_00_0000.wav,1\n"),
    "no finite number (line 1)": edit(SCORES, ",.*", ",nan"),
    "other than 0 or 1 (line 1)": edit(DECISIONS, ",.*", ",0.9"),
    "lacks 1 clip: section_00_0000.wav": edit(SCORES, ".*\n", ""),
    "has 1 clip too many": edit(SCORES, "^", "section_00_0200.wav,1\n"),
    f"no {LABEL}_1.meta.yaml": drop(META),
    "_1.meta.yaml": rename(META, f"{SYSTEM}/meta.yaml"),
    "line 3: mapping values are not allowed": edit(META, "name: mine", "name: a: b"),
    "given twice": edit(META, "name: mine", "name: a\n  name: b"),
    "python/name": edit(META, "name: mine", "name: !!python/name:os.name ''"),
    "month must be": edit(META, "name: mine", "name: 2023-13-45"),
    "10,000 values": put(META, BOMB),
    "20 levels": put(META, "[" * 100_000),
    "must hold `key: value` lines": put(META, "- a"),
    "submission.name: Field required": edit(META, "  name: mine\n", ""),
    "authors.1.firstname": edit(META, "'No'", "No"),
    "authors.1.email": edit(META, "first@", "first at "),
    "at most 10 characters": edit(META, "abbreviation: mine", "abbreviation: elevenchars"),
    "the label is other": edit(META, "label: .*", "label: other"),
    "0 corresponding": edit(META, "corresponding: true", "corresponding: false"),
    "total_parameters": edit(META, "total_parameters: 5", "total_parameters: 1.2M"),
    "system.complexity: must hold": edit(META, "total_parameters: 5", "5"),
    "fan.pauc": edit(META, "development_dataset: null", "development_dataset: {fan: {pauc: 512}}"),
}
WARNINGS = {
    "LF alone": edit(SCORES, "\n", "\r\n", count=0),
    "every clip has the value 1": edit(DECISIONS, ",0", ",1", count=0),
    "also holds model.pt": put(f"{SYSTEM}/model.pt", b""),
    "also holds code": put("task2/code/train.py", b""),
    "have a gap": relabel(f"{LABEL}_1", f"{LABEL}_2"),
    "lacks front_end": edit(META, " *front_end: null\n", ""),
    "total_parameters is not given": edit(META, "total_parameters: 5", "total_parameters: !!null"),
    "look like fractions": edit(META, "development_dataset: null", "development_dataset: {fan: {pauc: 0.51}}"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_each_slip_is_one_fault_with_a_fix(clean, message):
    (fault,) = checked(clean, FAULTS[message]).faults
    assert message in f"{fault.place}: {fault.problem}"
    assert re.fullmatch(r"[A-Z].{10,}\.", fault.fix)


@pytest.mark.parametrize("message", WARNINGS)
def test_what_the_evaluator_can_read_is_only_a_warning(clean, message):
    found = checked(clean, WARNINGS[message])
    assert (found.faults, [message in each.problem for each in found.warnings]) == ([], [True])


@pytest.mark.parametrize(
    "change",
    [
        rename("task2/", "wrapped/task2/"),
        rename(REPORT, REPORT.replace("task2.", "task2_1.")),
        put("task1/notes.txt", b""),
        put(f"__MACOSX/{SYSTEM}/._a.csv", b""),
        edit(SCORES, "(section_00_0000.wav)", r'"\1"'),
        edit(META, "institution:", "institute:"),
    ],
)
def test_forms_of_real_entries_pass(clean, change):
    found = checked(clean, change)
    assert (found.faults, found.warnings, found.year, found.systems) == ([], [], 2023, 1)


def test_all_faults_come_at_once_for_a_zip_and_its_folder(clean, cli):
    messages = ["byte-order mark", "other than 0 or 1 (line 1)", "the label is other", "authors.1.email", "6 pages"]
    checked(clean, *map(FAULTS.get, messages))
    outcome = cli("validate", "entry.zip")
    assert (outcome.status, outcome.out.count("Fix:"), [path.name for path in Path().iterdir()]) == (
        1,
        5,
        ["entry.zip"],
    )
    assert all(message in outcome.out for message in messages)
    shutil.unpack_archive("entry.zip", "entry")
    for folder in ("entry", "entry/task2"):
        assert len(json.loads(cli("validate", folder, "--json").out)["faults"]) == 5


def test_five_systems(clean):
    found = checked(clean, *(relabel(f"{LABEL}_1", f"{LABEL}_{number}", keep=True) for number in range(2, 6)))
    assert [each.problem for each in found.faults] == ["5 systems", "the folder's name is no label"]


@pytest.mark.parametrize("year", [2020, 2021, 2022, 2024, 2026])
def test_other_years_are_recognised(tmp_path, year):
    members = packaged(tmp_path, year=year, count=200 if year > 2021 else 8)
    found = checked(members, put(REPORT, pdf(6)))
    assert (found.year, found.draft_reasons, len(found.faults)) == (year, (), int(year == 2020))


def test_the_audio_tells_the_clips_where_the_rules_do_not(tmp_path):
    members = packaged(tmp_path, year=2020, count=2)
    assert "only compared between files" in str(checked(members))
    for index in range(3):
        write(f"data/fan/test/id_01_{index:08d}.wav", b"")
    (fault,) = checked(members, data=Path("data")).faults
    assert fault.problem == "lacks 1 clip: id_01_00000002.wav"


def test_a_draft_is_checked_against_its_own_clips(tmp_path):
    members = packaged(tmp_path, count=8, machines=["shaker"])
    assert "is a valid draft" in str(checked(members))
    assert len(checked(members, edit(SCORES, ".*\n", ""), edit(DECISIONS, ".*\n", "")).faults) == 2
    assert len(checked(members, drop("DRAFT.json")).faults) == 14


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"../a": b""}, "outside its folder"),
        ({"a/" * 11: b""}, "10 folders deep"),
        ({"a/b": b"", "a\\b": b""}, "twice"),
        ({"a": b"", "a/b": b""}, "twice"),
        (dict.fromkeys(map(str, range(21)), b""), "over 20 files"),
        ({"a": bytes(2**20 + 1)}, "1 MB"),
    ],
)
def test_zips_past_the_limits_are_refused(monkeypatch, members, message):
    monkeypatch.setattr(zips, "SCORE_LIMITS", zips.SCORE_LIMITS._replace(files=20, megabytes=1))
    (fault,) = checked(members).faults
    assert message in fault.problem


def test_a_damaged_zip_is_never_a_crash(tmp_path):
    packaged(tmp_path, count=4, machines=["shaker"])
    content, rng = next(tmp_path.glob("*.zip")).read_bytes(), np.random.default_rng(0)
    write("cut.zip", content[:-30])
    assert "not a whole zip" in str(validate(Path("cut.zip")))
    refused = 0
    for _ in range(100):
        damaged = bytearray(content)
        damaged[rng.integers(len(content))] ^= int(rng.integers(1, 256))
        write("damaged.zip", bytes(damaged))
        refused += bool(validate(Path("damaged.zip")).faults)
    assert refused > 60
