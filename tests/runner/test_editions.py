"""A year that the kit does not know, and a user's own benchmark, from the data to the zip or the report."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import pytest
import soundfile
from made_up import LABEL, TEAM, pdf, write
from sklearn.metrics import roc_auc_score

from firstshot.common.dcase.run_record import read_record
from firstshot.common.dcase.score_files import read_folder
from firstshot.common.generator import Size, generate
from firstshot.options import Options
from firstshot.run import run

QUICK = ("--systems", "gisp_max_gmm", "--cores", 1)
EDITION = """\
year: 2027
like: 2026
title: DCASE 2027 Spring
eval_machines: [GenBlower, GenCompressor]
test_clips: 12
names:
  - "s{section}-{domain:src|tgt}-{part}-{label:ok|ng}-{number}[-{attributes}].flac"
  - "s{section}-{number}.flac"
score_files: "{machine}-s{section}"
zip_names: {train: "{machine}-a", test: "{machine}-b"}
downloads: {train: URL/files, test: URL/files}
"""


def recorded(source, folder):
    return shutil.copytree(source, folder, ignore=shutil.ignore_patterns("GENERATED.txt"))


def final_zip(cli, *systems):
    write("team.yaml", TEAM)
    write("report.pdf", pdf())
    outcome = cli("package", *systems, "--team", "team.yaml", "--report", "report.pdf")
    assert (outcome.status, "draft" in outcome.out.lower()) == (0, False), outcome
    return Path(f"results/2027/eval/submission/{LABEL}.zip")


def test_a_later_year_needs_no_file(cli, edition):
    recorded(edition, "data/dcase2027t2")
    dev = cli("run", "dev", "--data", "data/dcase2027t2", *QUICK)
    assert (dev.status, dev.err.count("takes the rules of 2026")) == (0, 1)
    assert "DCASE 2027 development" in dev.out
    assert "2023" not in dev.out + dev.err + Path("results/2027/dev/results.md").read_text()

    part = cli("run", "eval", "--year", 2027, "--machines", "GenBlower", "--out", "part", *QUICK)
    assert "it has 1 of the 2 machines in the 2027 set" in part.out
    assert cli("run", "eval", "--year", 2027, *QUICK).status == 0
    path = final_zip(cli, "results/2027/eval/gisp_max_gmm")
    assert "is valid, with 1 system for DCASE 2027" in cli("validate", path).out
    assert json.loads(cli("score", path, "--ground-truth", edition / "ground_truth", "--json").out)["year"] == 2027

    shutil.unpack_archive(path, "unzipped")
    assert "For a later one, give --year" in cli("validate", "unzipped").out
    assert cli("validate", "unzipped", "--year", 2027).status == 0


def test_a_file_gives_other_names_and_downloads(cli, edition, server):
    words = {"section_": "s", "source": "src", "target": "tgt", "normal": "ok", "_": "-", ".wav": ".flac"}
    for machine in (edition / "eval_data/raw").iterdir():
        for part, letter in (("train", "a"), ("test", "b")):
            with zipfile.ZipFile("a.zip", "w") as archive:
                for clip in (machine / part).iterdir():
                    soundfile.write("a.flac", *soundfile.read(clip))
                    name = re.sub("|".join(words), lambda word: words[word[0]], clip.name)
                    archive.write("a.flac", f"{machine.name}/{part}/{name}")
            server.replies[f"/files/{machine.name}-{letter}.zip"] = [Path("a.zip").read_bytes()]
    write("2027.yaml", EDITION.replace("URL", server.url))
    assert "No downloads are known for the dev set" in cli("run", "dev", "--edition", "2027.yaml", *QUICK).err
    outcome = cli("run", "eval", "--edition", "2027.yaml", *QUICK)
    assert (outcome.status, "DCASE 2027 Spring, eval" in outcome.err) == (0, True), outcome.err

    Path("2027.yaml").unlink()
    path = final_zip(cli, "results/2027/eval/gisp_max_gmm")
    assert cli("validate", path, "--data", "data/dcase2027t2").status == 0
    member = f"task2/{LABEL}_1/anomaly_score_GenBlower-s00.csv"
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile("short.zip", "w") as short:
        assert archive.read(member).startswith(b"s00-0000.flac,")
        assert b"127.0.0.1" not in archive.comment
        short.comment = archive.comment
        for name in archive.namelist():
            content = archive.read(name)
            short.writestr(name, content.partition(b"\n")[2] if "GenBlower" in name else content)
    assert "List all 12" in cli("validate", "short.zip").out


def test_unknown_machines_take_neither_a_years_title_nor_its_folder(cli, edition):
    recorded(edition / "eval_data/raw", "2023")
    outcome = cli("run", "eval", "--data", "2023", *QUICK)
    assert (outcome.status, "DCASE" in outcome.out + outcome.err, "No zip" in outcome.err) == (0, False, True)
    assert [path.name for path in Path("results").iterdir()] == ["own-2023"]
    assert "no known year" in cli("package", "results/own-2023/eval/gisp_max_gmm").err
    assert "DRAFT" in cli("package", "results/own-2023/eval/gisp_max_gmm", "--year", 2027).out


@pytest.fixture
def plain(edition):
    """The generated fan under any names, with the same ones in both test folders."""
    for part, pattern in (("train", "train/*"), ("test/normal", "test/*_normal_*"), ("test/anomaly", "test/*anomaly*")):
        folder = Path("my bench", "fan 1", part)
        folder.mkdir(parents=True)
        for number, clip in enumerate(sorted((edition / "dev_data/raw/GenFan").glob(pattern))):
            soundfile.write(folder / f"täke {number}; a, b.{'flac' if number % 2 else 'WAV'}", *soundfile.read(clip))
    return Path("my bench")


def test_plain_folders_are_a_benchmark_under_their_name(cli, plain):
    (result,) = run(Options("dev", plain, systems="multiview", cores=1)).results[0]
    folder = Path("results/my bench/dev/multiview")
    assert (result.folder.path, result.edition.title, result.edition.official) == (folder, "my bench", False)
    (unit,) = read_folder(folder).units
    by_name = {clip.name: (clip.anomalous, score) for clip, score in unit.scores.items()}
    normal, anomaly = (by_name[f"test/{label}/täke 1; a, b.flac"] for label in ("normal", "anomaly"))
    assert (len(by_name), normal[0], anomaly[0], normal[1] != anomaly[1]) == (12, False, True, True)
    assert result.ranking_score() == pytest.approx(roc_auc_score(*zip(*by_name.values(), strict=True)))
    assert cli("score", folder, "--data", plain, "--out", "again").status == 0


def test_plain_folders_take_own_labels_and_need_no_anomalies(plain):
    shutil.rmtree(plain / "fan 1/test/anomaly")
    write(plain / "fan 1/attributes_00.csv", 'file_name,load\n"täke 0; a, b.WAV",high\n"täke 1.flac",low\n')
    finished = run(Options("dev", plain, systems="gisp_max_gmm", cores=1))
    assert "has no row for 33 of the training clips" in " ".join(finished.notices)
    assert read_record(finished.out / "gisp_max_gmm").units["fan 1"].test_clips == 6


def test_a_clip_outside_both_test_folders_is_named(cli, plain):
    (plain / "fan 1/test/anomaly").rename(plain / "fan 1/test/broken")
    assert "broken/täke 0; a, b.WAV is not named like train/a.flac" in cli("run", "dev", "--data", plain, *QUICK).err


def test_a_two_microphone_year_ends_in_a_valid_draft_with_macs(cli):
    generate(Path("dcase2026t2"), size=Size(source_clips=12, target_clips=2, test_clips=1, seconds=1, machines=1))
    write("c.yaml", "ensembles: {all: [ae_mse, beats_bands, multiview]}")
    options = ("--systems", "all", "--config", "c.yaml", "--preset", "tiny", "--cores", 1, "--out", "out")
    assert cli("run", "eval", "--data", "dcase2026t2", *options).status == 0
    vectors = 1 + 16_000 // 512 - 4
    by_hand = vectors * 2 * (5 * 64 * 32 + 3 * 32 * 32 + 32 * 8)  # the tiny encoder, and its mirror image
    macs = {name: read_record(Path("out", name)).macs for name in ("ae_mse", "beats_bands", "multiview", "all")}
    assert (macs["ae_mse"], macs["multiview"], macs["beats_bands"] > 0) == (by_hand, 0, True)
    assert macs["all"] == by_hand + macs["beats_bands"]
    (path,) = Path("out/submission").iterdir()
    verdict = cli("validate", path).out
    assert ("is a valid draft, with 4 systems for DCASE 2026" in verdict, "MACS" in verdict) == (True, False)
