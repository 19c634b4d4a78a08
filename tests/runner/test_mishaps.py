"""What can happen to a run: a kill, a second run beside it, a full disk, and data as people have it."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

from firstshot.common.dcase.score_files import read_folder
from firstshot.common.nets.hardware import Gpu
from firstshot.options import Options
from firstshot.run import run
from firstshot.runner.jobs import Job
from firstshot.runner.plan import make_plan

# Dies as SIGKILL would have it, just before it puts its n-th file of a kind into place.
DYING = """
import os, sys
from firstshot import cli
from firstshot.common.nets import training
training.CHECKPOINT_SECONDS = training.CHECK_SECONDS = 0
training.MAX_CHECKPOINT_SHARE = 1e9
kind, left = sys.argv.pop(1), int(sys.argv.pop(1))
def die(event, arguments):
    global left
    if event == "os.rename" and kind in str(arguments[1]) and not (left := left - 1):
        os._exit(137)
sys.addaudithook(die)
cli.main()
"""


def command(edition, systems, out="out", split="eval"):
    options = ["--preset", "tiny", "--set", "ae.epochs=1", "--cores", "1", "--device", "cpu"]
    return ["run", split, "--data", str(edition), "--systems", systems, "--out", out, *options]


def outputs(out):
    paths = [*Path(out).glob("*/[!.]*.csv"), *Path(out).glob("submission/[!.]*.zip")]
    return {path.relative_to(out): path.read_bytes() for path in paths}


def kill_at(kind, count, arguments):
    light = DYING if "ae_mse" in arguments else "\n".join(line for line in DYING.splitlines() if "training" not in line)
    done = subprocess.run([sys.executable, "-c", light, kind, str(count), *arguments], capture_output=True, text=True)
    assert done.returncode == 137, done.stderr


def test_killed_at_every_stage_in_turn_the_same_command_finishes_the_same(cli, edition):
    assert cli(*command(edition, "multiview", "whole")).status == 0
    shutil.rmtree("cache")
    stages = [
        ("features", 1),
        ("detectors", 1),
        ("scores", 2),
        ("run.json", 1),
        (".csv", 2),
        ("run.json", 2),
        (".zip", 1),
    ]
    for kind, count in stages:
        kill_at(kind, count, command(edition, "multiview"))
    assert cli(*command(edition, "multiview")).status == 0
    assert outputs("out") == outputs("whole") != {}


def test_killed_in_training_it_resumes_from_its_checkpoint(cli, edition, monkeypatch):
    from firstshot.common.nets import training

    assert cli(*command(edition, "ae_mse", "whole")).status == 0
    shutil.rmtree("cache")
    kill_at("checkpoints", 4, command(edition, "ae_mse"))
    steps, step = [], training._step
    monkeypatch.setattr(training, "_step", lambda *given: steps.append(given[-1]) or step(*given))
    assert cli(*command(edition, "ae_mse")).status == 0
    assert (steps[0], outputs("out")) == (3, outputs("whole"))


def test_what_earlier_runs_left_is_named_and_kept(cli, edition, caplog):
    assert cli(*command(edition, "multiview,gisp_max_gmm"), "--seeds", 2).status == 0
    assert cli(*command(edition, "multiview")).status == 0
    assert "earlier runs" not in caplog.text
    Path("out/submission/final.zip").touch()
    assert cli(*command(edition, "multiview"), "--machines", "GenBlower").status == 0
    named = caplog.text.partition("no part of this one:")[2].split()
    assert named == ["out/gisp_max_gmm", "out/seed1/multiview", "out/submission/final.zip"]
    assert all(Path(each).exists() for each in named)


def test_two_runs_share_a_cache(edition):
    runs = [subprocess.Popen([sys.executable, "-m", "firstshot", *command(edition, "multiview", out)]) for out in "ab"]
    assert [each.wait() for each in runs] == [0, 0]
    assert outputs("a") == outputs("b") != {}


def test_a_full_disk_loses_no_finished_work(cli, edition, monkeypatch):
    def full(*given):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    assert cli(*command(edition, "multiview")).status == 0
    before = outputs("out")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        outcome = cli(*command(edition, "multiview,gisp_max_gmm"))
        assert (outcome.status, "run.json'. Check the path" in outcome.err, outputs("out")) == (1, True, before)
    with monkeypatch.context() as patch:
        patch.setattr("firstshot.common.storage.cache.save_state", full)
        assert cli(*command(edition, "gisp_max_gmm", "uncached"), "--seed", 1).status == 0
    monkeypatch.delattr(Job, "run")
    assert cli(*command(edition, "multiview")).status == 0


def test_audio_as_people_have_it_scores_as_the_clean_files_do(edition, own_edition):
    def scores(data):
        assert not run(Options("dev", data, systems=["multiview"], machines=["GenFan"], out=Path("out"))).failures
        return np.array(
            [
                score
                for _, score in sorted(
                    (clip.name, score) for clip, score in read_folder(Path("out/multiview")).units[0].scores.items()
                )
            ]
        )

    forms = [("PCM_24", 1), ("FLOAT", 2), ("PCM_32", 8), ("DOUBLE", 1)]
    paths = sorted(own_edition.glob("dev_data/raw/GenFan/*/*.wav"))
    for index, path in enumerate(paths):
        subtype, channels = forms[index % len(forms)]
        samples = soundfile.read(path)[0]
        path.unlink()
        paths[index] = path.with_suffix(".WAV") if index % 3 else path
        soundfile.write(paths[index], np.outer(samples, np.eye(channels)[0]), 16000, subtype)
    clean = scores(edition)
    np.testing.assert_array_equal(scores(own_edition), clean)
    for index, path in enumerate(paths):
        rate = (44100, 48000)[index % 2]
        soundfile.write(path, soxr.resample(soundfile.read(path)[0], 16000, rate, "VHQ"), rate, "PCM_24")
    np.testing.assert_allclose(scores(own_edition), clean, atol=0.03)


def test_linked_data_under_an_odd_name_is_read_and_never_written_to(edition, own_edition):
    def listing():
        return {path: path.stat().st_mtime_ns for path in [own_edition, *own_edition.rglob("*")]}

    Path("vérknüpft [1]").mkdir()
    Path("vérknüpft [1]/GenFan").symlink_to(own_edition / "dev_data/raw/GenFan")
    before = listing()
    for data, out in ((Path("vérknüpft [1]"), "linked"), (edition, "plain")):
        run(Options("dev", data, systems=["multiview"], machines=["GenFan"], out=Path(out)))
    assert outputs("linked") == outputs("plain") != {}
    assert listing() == before


def test_with_two_gpus_each_job_gets_a_process_that_sees_one(edition, monkeypatch):
    from joblib.externals import loky

    options = {"systems": ["ae_mse", "multiview"], "preset": "tiny", "settings": ["ae.epochs=1"]}
    run(Options("dev", edition, out=Path("one"), device="cpu", cores=1, **options))
    seen, pool = [], loky.ProcessPoolExecutor
    # No GPU has these names, so the jobs fall back on the CPU.
    monkeypatch.setattr("firstshot.runner.plan.usable_gpus", lambda: (Gpu("98", 8), Gpu("99", 8)))
    monkeypatch.setattr(loky, "ProcessPoolExecutor", lambda count, env: seen.append(env) or pool(count, env=env))
    assert not run(Options("dev", edition, out=Path("two"), **options)).failures
    assert sorted(each["CUDA_VISIBLE_DEVICES"] for each in seen) == ["98", "99"]
    assert outputs("two") == outputs("one")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--slurm"], "no sbatch"),
        (["--sbatch", "cpus-per-task=2"], "--cores"),
        (["--sbatch", "time=1\nrm x"], "long name"),
    ],
)
def test_a_slurm_request_that_cannot_work_is_refused(cli, edition, monkeypatch, options, message):
    monkeypatch.setenv("PATH", "")
    assert message in cli(*command(edition, "multiview"), *options).err


@pytest.mark.parametrize(
    ("gigabytes", "told", "untold"),
    [
        (16, "large enough for --preset paper with multires, thuee_man.", "smaller"),
        (6.4, "thuee_man (about 7 GB)", "16"),
    ],
)
def test_a_gpu_is_told_what_it_can_hold_at_paper(edition, monkeypatch, caplog, gigabytes, told, untold):
    monkeypatch.setattr("firstshot.runner.plan.usable_gpus", lambda: (Gpu("0", gigabytes),))
    caplog.set_level("INFO", "firstshot")
    make_plan(Options("dev", edition, systems=["multires", "thuee_man"])).announce()
    advice = " ".join(line for line in caplog.text.splitlines() if "--preset paper" in line)
    assert told in advice and untold not in advice
