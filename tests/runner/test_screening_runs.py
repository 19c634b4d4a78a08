"""Training folders as they come: with copies, silence, test clips and other rates."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

from firstshot.common.errors import InputError
from firstshot.common.storage.files import locked
from firstshot.options import Options
from firstshot.run import run
from firstshot.runner.jobs import Job


def fan_run(data, out="out", systems="gisp_max_gmm", **options):
    settings = {"ae.epochs": 1}
    return run(
        Options("dev", data, systems=systems, machines="GenFan", out=out, preset="tiny", settings=settings, **options)
    )


def csvs(out):
    return {path.relative_to(out): path.read_bytes() for path in Path(out).rglob("*.csv")}


@pytest.fixture
def fan(own_edition):
    return own_edition / "dev_data/raw/GenFan"


def add_training_clip(fan, number):
    return fan / f"train/section_00_target_train_normal_{9000 + number}_spd_120_hall_C.wav"


def test_copies_and_silence_change_no_system(edition, own_edition, fan):
    systems = "gisp_max_gmm,ae_mse,multiview"
    fan_run(edition, "clean", systems)
    for number, path in enumerate(sorted(fan.glob("train/*"))):
        shutil.copy(path, add_training_clip(fan, number))
    soundfile.write(add_training_clip(fan, 99), np.zeros(16000), 16000)
    notices = " ".join(fan_run(own_edition, "untidy", systems).notices)
    assert csvs("untidy") == csvs("clean") != {}
    assert f"silent: {add_training_clip(fan, 99).name}" in notices
    assert "leaves out 34 of the clips" in notices


def test_test_clips_in_the_training_set_are_refused_unless_they_are_very_few(own_edition, fan, monkeypatch):
    leaked = sorted(fan.glob("test/*normal*"))[0]
    soundfile.write(add_training_clip(fan, 0), soundfile.read(leaked)[0] * 0.9, 16000, "PCM_24")
    with pytest.raises(InputError, match=f"{add_training_clip(fan, 0).name} is the test clip {leaked.name}"):
        fan_run(own_edition)
    monkeypatch.setattr("firstshot.runner.data.MAX_SHARED_SHARE", 0.1)
    assert any(leaked.name in notice for notice in fan_run(own_edition).notices)


def test_a_run_names_a_clip_that_stands_alone_and_keeps_it(own_edition, fan):
    fan_run(own_edition, "clean")
    soundfile.write(add_training_clip(fan, 0), np.sin(np.arange(16000) ** 1.5 / 99) / 3, 16000)
    assert fan_run(own_edition).notices == []  # the target domain is rare by design
    scores = Path("gisp_max_gmm/anomaly_score_GenFan_section_00_test.csv")
    assert csvs("out")[scores] != csvs("clean")[scores]
    source = add_training_clip(fan, 0).rename(fan / "train/section_00_source_train_normal_9000_spd_120_hall_C.wav")
    (notice,) = fan_run(own_edition).notices
    assert notice.endswith(f"and kept: {source.name}.")


def test_other_rates_ignored_folders_and_too_low_a_false_alarm_rate_are_told(own_edition, fan):
    assert fan_run(own_edition).notices == []
    path = next(fan.glob("test/*"))
    soundfile.write(path, soxr.resample(soundfile.read(path)[0], 16000, 44100), 44100)
    (fan / "supplemental").mkdir()
    rates, supplemental, too_low = fan_run(own_edition, false_alarm_rate=0.01).notices
    assert f"{path.name} at 44,100 Hz" in rates
    assert "supplemental/" in supplemental
    assert "34 clips supports about 2.9%" in too_low
    assert "supports about 2.9%" in Path("out/report.html").read_text()


def test_a_classifier_on_one_machine_says_what_that_costs(fan):
    finished = run(Options("dev", fan, systems="thuee_man", preset="tiny", settings={"thuee_man.steps": 1}))
    assert any("hears only GenFan" in notice for notice in finished.notices)


def test_a_network_that_lacks_the_additional_set_says_so(own_edition):
    def told():
        finished = run(Options("dev", own_edition, systems="thuee_man", preset="tiny", settings={"thuee_man.steps": 1}))
        record = finished.results[0][0].folder.record
        is_told = any("holds only the dev set" in notice for notice in finished.notices)
        return is_told, record.settings["training_sets"], len(record.training_data)

    assert told() == (False, "both", 4)
    shutil.rmtree(own_edition / "eval_data")
    assert told() == (True, "own", 2)


def test_a_copy_of_the_data_is_the_same_data(edition, own_edition, fan, monkeypatch):
    fan_run(edition, systems="gisp_max_gmm,ae_mse")
    os.chmod(next(fan.glob("train/*")), 0o444)  # noqa: PTH101
    monkeypatch.delattr(Job, "run")
    finished = fan_run(own_edition, systems="ae_mse")
    assert (finished.failures, len(finished.results[0])) == ({}, 2)


@pytest.mark.parametrize("name", ["results.md", "report.html", "gisp_max_gmm/run.json"])
def test_a_users_file_in_the_output_folder_is_kept_and_nothing_is_computed(edition, monkeypatch, name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("mine")
    monkeypatch.delattr(Job, "run")
    with pytest.raises(InputError, match="not written by firstshot"):
        fan_run(edition, ".")
    with pytest.raises(InputError, match="cannot be written to"):
        fan_run(edition, f"{name}/below")
    assert Path(name).read_text() == "mine"


def test_a_second_run_into_a_folder_waits_for_the_first(edition):
    command = [
        sys.executable,
        "-m",
        "firstshot",
        "run",
        "dev",
        "--data",
        edition,
        "--systems",
        "multiview",
        "--out",
        "out",
    ]
    with locked(Path("out")):
        second = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        assert "Waiting until it has finished" in second.stderr.readline()
        assert csvs("out") == {}
    second.communicate()
    assert (second.returncode, len(csvs("out"))) == (0, 6)


def test_against_brings_its_system_along(edition):
    finished = fan_run(edition, against="multiview")
    assert [row.comparison and row.comparison.against for row in finished.standings] == ["multiview", None]


def test_a_dropout_among_the_training_clips_does_not_lift_the_threshold(own_edition):
    def threshold():
        finished = run(Options(data=own_edition, systems="multiview", machines="GenFan", out="out"))
        return finished.results[0][0].folder.record.units["GenFan_section_00"].threshold

    before = threshold()
    path = min(own_edition.glob("dev_data/raw/GenFan/train/*.wav"))
    samples, rate = soundfile.read(path)
    samples[round(0.6 * len(samples)) :] = 0
    soundfile.write(path, samples, rate)
    assert threshold() < 1.3 * before
