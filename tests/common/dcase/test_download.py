import hashlib
import io
import zipfile
from pathlib import Path

import pytest
from flaky_server import DROP, flaky

from firstshot.common.dcase import download
from firstshot.common.dcase.data_sources import training_folders
from firstshot.common.dcase.dataset import load_training_units
from firstshot.common.dcase.editions import EDITIONS
from firstshot.common.errors import InputError
from firstshot.common.storage import zips

FAN = "/records/7882613/files/dev_fan.zip"
RAW = Path("data/dcase2023t2/dev_data/raw")


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, body in members.items():
            archive.writestr(name, body)
    return content.getvalue()


def machine_zip(folder, name, parts="*"):
    return zipped({f"{name}/{path.relative_to(folder)}": path.read_bytes() for path in folder.glob(f"{parts}/*.wav")})


@pytest.fixture
def fan_zip(edition, monkeypatch):
    content = machine_zip(edition / "dev_data/raw/GenFan", "fan")
    monkeypatch.setitem(EDITIONS[2023].checksums, "dev_fan", hashlib.md5(content).hexdigest())
    return content


@pytest.mark.parametrize(("path", "setbacks"), [(FAN, []), ("/dev_fan.zip", []), (FAN, [429, "cut"])])
def test_a_mirror_is_fetched_and_unpacked_once(cli, server, fan_zip, path, setbacks):
    server.replies[path] = [*setbacks, fan_zip]
    for _ in range(2):  # the second call would get a 404
        assert cli("download", "--machines", "fan", "--mirror", server.url).status == 0
    assert len(list(RAW.glob("fan/*/*.wav"))) == 46
    assert not list(Path("data").rglob("*.zip"))


@pytest.mark.parametrize(
    ("replies", "options", "message"),
    [
        ([], [], "answered 404"),
        ([429] * 3, [], "answered 429"),
        (["cut"] * 3, [], "cut off"),
        ([b"<html>Sign in</html>"], [], "does not have the MD5"),
        ([b"<html>Sign in</html>"], ["--no-checksums"], "not a whole, plain zip"),
        ([zipped({"fan/train/a.wav": "", "../../escaped.wav": ""})], ["--no-checksums"], "outside its folder"),
        ([zipped({"readme.txt": ""})], ["--no-checksums"], "no folder of audio files"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failed_download_leaves_nothing(cli, server, replies, options, message):
    server.replies[FAN] = list(replies)
    outcome = cli("download", "dev", "--machines", "fan", "--mirror", server.url, *options)
    assert outcome.status == 1
    assert message in outcome.err
    assert not [path for path in Path().rglob("*") if path.is_file()]


def test_an_archive_past_the_size_limit_is_refused(fan_zip, monkeypatch):
    Path("dev_fan.zip").write_bytes(fan_zip)
    monkeypatch.setattr(zips, "DATA_LIMITS", zips.DATA_LIMITS._replace(megabytes=1))
    with pytest.raises(InputError, match="files or 1 MB"):
        download.unpack(Path("dev_fan.zip"), RAW / "fan")


def test_an_absolute_name_in_a_zip_stays_inside_the_machines_folder(tmp_path):
    Path("dev_fan.zip").write_bytes(zipped({"/fan/train/a.wav": "", f"{tmp_path}/escaped": ""}))
    download.unpack(Path("dev_fan.zip"), RAW / "fan")
    assert {path for path in Path().rglob("*") if path.is_file()} == {Path("dev_fan.zip"), RAW / "fan/train/a.wav"}


def test_a_revised_archive_is_fetched_under_its_r2_name(cli, server, edition):
    source = edition / "eval_data/raw/GenBlower"
    for record, name, part in ((11259435, "train_r2", "train"), (11363076, "test", "test")):
        server.replies[f"/records/{record}/files/eval_data_3DPrinter_{name}.zip"] = [
            machine_zip(source, "3DPrinter", part)
        ]
    assert cli("download", "eval", "--year", 2024, "--machines", "3DPrinter", "--mirror", server.url).status == 0
    assert len(list(Path("data/dcase2024t2/eval_data/raw/3DPrinter").glob("*/*.wav"))) == 46


def test_a_damaged_member_leaves_no_half_machine(fan_zip):
    Path("dev_fan.zip").write_bytes(fan_zip[:900_000] + b"damage" + fan_zip[900_006:])
    with pytest.raises(InputError, match="Download it again"):
        download.unpack(Path("dev_fan.zip"), RAW / "fan")
    assert not list(RAW.iterdir())


@pytest.mark.parametrize(
    ("year", "split", "machine", "expected"),
    [
        (2020, "eval", "fan", [(3727685, "eval_data_train_fan.zip"), (3841772, "eval_data_test_fan.zip")]),
        (2021, "dev", "pump", [(4562016, "dev_data_pump.zip")]),
        (
            2024,
            "eval",
            "3DPrinter",
            [(11259435, "eval_data_3DPrinter_train_r2.zip"), (11363076, "eval_data_3DPrinter_test.zip")],
        ),
        (2026, "dev", "ToyCar", [(19336329, "dev_ToyCar_r2.zip")]),
    ],
)
def test_zip_names_are_written_and_recognised(year, split, machine, expected):
    assert [(int(each.source), each.name) for each in download.archives_of(EDITIONS[year], split, machine)] == expected
    for _, name in expected:
        Path(name).touch()
    assert {key: len(own) for key, own in download.zips_in(Path(), split).items()} == {machine: len(expected)}


def test_a_run_without_data_downloads_it(cli, server, fan_zip, monkeypatch):
    server.replies[FAN] = [fan_zip]
    monkeypatch.setattr(download, "ZENODO", server.url)
    assert cli("run", "dev", "--machines", "fan", "--systems", "gisp_max_gmm").status == 0
    assert Path("results/2023/dev/gisp_max_gmm/anomaly_score_fan_section_00_test.csv").exists()


def test_a_download_that_fails_stops_the_run(cli, fan_zip, monkeypatch, caplog):
    Path("data/dcase2023t2").mkdir(parents=True)
    Path("data/dcase2023t2/dev_fan.zip").write_bytes(fan_zip)
    with flaky(monkeypatch, b"", [DROP] * 9) as dropping:
        monkeypatch.setattr(download, "ZENODO", dropping.url)
        outcome = cli("run", "dev", "--systems", "gisp_max_gmm")
    assert (outcome.status, len(dropping.requests), Path("results").exists()) == (1, 3, False)
    assert "dev_ToyCar.zip: the connection was cut off" in outcome.err
    assert "offline" not in outcome.err + caplog.text


def test_a_server_that_goes_away_between_two_zips_is_not_offline(cli, fan_zip, monkeypatch):
    monkeypatch.setitem(EDITIONS[2023].checksums, "dev_ToyCar", hashlib.md5(fan_zip).hexdigest())
    with flaky(monkeypatch, fan_zip, [1.0], closes_after=1) as leaving:
        monkeypatch.setattr(download, "ZENODO", leaving.url)
        outcome = cli("run", "dev", "--systems", "gisp_max_gmm")
    assert (outcome.status, "dev_ToyTrain.zip is still missing" in outcome.err) == (1, True)
    assert [path.name for path in RAW.iterdir()] == ["ToyCar"]


def test_a_later_command_resumes_and_leaves_only_the_data(cli, fan_zip, monkeypatch):
    (RAW / ".unpacking-killed").mkdir(parents=True)
    with flaky(monkeypatch, fan_zip, [0.9, 503, 503]) as cutting:
        command = ["download", "dev", "--machines", "fan", "--mirror", cutting.url]
        assert "The same command goes on" in cli(*command).err
        assert cli(*command).status == 0
    assert cutting.sent == len(fan_zip)
    assert not list(Path("data").rglob(".*"))


def test_offline_it_names_the_ways_forward(cli):
    outcome = cli("run", "dev")
    assert outcome.status == 1
    assert all(way in outcome.err for way in ("--data", "dev_ToyCar.zip", "demo"))


def test_offline_it_takes_the_users_zips_and_keeps_them(cli, fan_zip, caplog):
    own = Path("data/dcase2023t2/dev_fan.zip")
    own.parent.mkdir(parents=True)
    own.write_bytes(fan_zip)
    assert "1 of the 7 machines" in cli("run", "dev", "--systems", "gisp_max_gmm", "--verbose").out
    assert "Left out" in caplog.text
    assert own.read_bytes() == fan_zip


def test_data_may_be_a_folder_of_zips_which_stays_as_it_is(cli, edition):
    Path("zips").mkdir()
    fingerprints = []
    for part in ("train", "test"):
        content = machine_zip(edition / "eval_data/raw/GenBlower", "shaker", part)
        Path(f"zips/eval_data_shaker_{part}.zip").write_bytes(content)
        fingerprints.append(load_training_units(training_folders(Path("zips"), ["eval"], 2023))[0].train_digest)
    assert fingerprints[0] == fingerprints[1]  # the later test zip does not make networks train again
    assert cli("run", "eval", "--data", "zips", "--systems", "gisp_max_gmm").status == 0
    assert Path("results/2023/eval/gisp_max_gmm/decision_result_shaker_section_00_test.csv").exists()
    assert len(list(Path("zips").iterdir())) == 2
