"""A large run shares its machines out among processes."""

import os
from collections import Counter
from pathlib import Path

import pytest

from firstshot.common.audio.file_tracks import WavTrack
from firstshot.common.audio.parallel import side_by_side
from firstshot.common.errors import InputError
from firstshot.detector import Detector
from firstshot.options import Options
from firstshot.run import run


def as_if_large(monkeypatch):
    monkeypatch.setattr("firstshot.runner.workers.MIN_CORE_SECONDS", 0)
    monkeypatch.setattr("firstshot.common.dcase.known_clips.MIN_CLIPS_FOR_PROCESSES", 0)


def without_further_reads(monkeypatch):
    """Only the report's few clips, and those that are suspected copies, are read again."""
    monkeypatch.setattr("firstshot.eval.report._media_of", lambda *clip: None)
    monkeypatch.setattr("firstshot.common.screening.copies.is_same_recording", lambda *clips: False)


def csvs_of_run(edition, out):
    run(Options("dev", data=edition, systems="multiview,gisp_max_gmm", out=out, cores=2))
    return {path.relative_to(out): path.read_bytes() for path in Path(out).rglob("*.csv")}


def test_processes_give_the_same_files_and_leave_the_samples_to_the_workers(edition, monkeypatch, tmp_path):
    in_one_process = csvs_of_run(edition, "one")
    as_if_large(monkeypatch)
    monkeypatch.setenv("FIRSTSHOT_CACHE", str(tmp_path / "another cache"))
    without_further_reads(monkeypatch)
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


def test_a_killed_worker_gives_one_line_with_the_remedy():
    with pytest.raises(InputError, match=r"^A worker was killed.*--cores\.$"):
        list(side_by_side(os._exit, [1, 1], processes=2))


def test_a_first_run_and_a_fit_read_each_clip_once(edition, monkeypatch):
    reads, read = Counter(), WavTrack.read
    monkeypatch.setattr(WavTrack, "read", lambda track, *given: reads.update([track.source]) or read(track, *given))
    without_further_reads(monkeypatch)
    run(Options("dev", edition, systems="multiview,gisp_max_gmm", out="out", settings={"gisp_max_gmm.smote_ratio": 0}))
    assert reads == dict.fromkeys(edition.glob("dev_data/raw/*/*/*.wav"), 1)
    reads.clear()
    *others, last = sorted(edition.glob("dev_data/raw/GenFan/train/*"))
    Detector().fit([*others, last])
    assert [reads[each] for each in others] == [1] * len(others)
