"""A large run shares its machines out among processes."""

import os
from pathlib import Path

import pytest

from firstshot.common.errors import InputError
from firstshot.options import Options
from firstshot.run import run
from firstshot.runner.processes import side_by_side


def as_if_large(monkeypatch):
    monkeypatch.setattr("firstshot.runner.processes.MIN_CORE_SECONDS", 0)
    monkeypatch.setattr("firstshot.runner.read_ahead.MIN_CLIPS", 0)


def csvs_of_run(edition, out):
    run(Options("dev", data=edition, systems="multiview,gisp_max_gmm", out=out, cores=2))
    return {path.relative_to(out): path.read_bytes() for path in Path(out).rglob("*.csv")}


def test_processes_give_the_same_files_and_leave_the_samples_to_the_workers(edition, monkeypatch, tmp_path):
    in_one_process = csvs_of_run(edition, "one")
    as_if_large(monkeypatch)
    monkeypatch.setenv("FIRSTSHOT_CACHE", str(tmp_path / "another cache"))
    monkeypatch.setattr("firstshot.eval.report._media_of", lambda *clip: None)
    monkeypatch.setattr("firstshot.common.audio.file_tracks.WavTrack.read", lambda *_: pytest.fail("read here"))
    assert csvs_of_run(edition, "several") == in_one_process != {}


def test_a_faulty_file_is_still_named(own_edition, monkeypatch):
    as_if_large(monkeypatch)
    clip = min(own_edition.glob("dev_data/raw/GenFan/test/*.wav"))
    clip.write_bytes(b"")
    with pytest.raises(InputError, match=f"{clip.name} cannot be read as audio"):
        csvs_of_run(own_edition, "out")


def test_results_come_in_order_from_other_processes():
    results = list(side_by_side(lambda item: (item, os.getpid()), range(5), processes=2))
    assert [item for item, _ in results] == list(range(5))
    assert os.getpid() not in {process for _, process in results}
