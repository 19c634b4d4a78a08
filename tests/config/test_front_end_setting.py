"""`front_end`, from a run to a stream."""

import io
import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hums import hum
from own_project import CODED, new_project, scores

from firstshot.common.audio import front_ends
from firstshot.common.audio.file_tracks import WavTrack
from firstshot.common.audio.front_ends import subtract_far
from firstshot.common.dcase.run_record import read_record
from firstshot.common.errors import InputError
from firstshot.detector import Detector, fit
from firstshot.systems.multiview.settings import MultiviewSettings

CLEAN = "def clean(samples, rate):\n    return samples[0] - samples[1]\n"


def stereo(seed, whine=0.0):
    """A noise of any level, which the far microphone has alone."""
    noise = np.random.default_rng(seed).normal(0, 0.02 + 0.02 * (seed % 7), 16_000)
    return np.float32([hum(seed, whine=whine) + noise, noise]).T


def write(path, samples):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, 16_000, "FLOAT")
    return path


def subtracted(clips):
    return [subtract_far(*each.T, 16_000) for each in clips]


def difference(samples, rate):
    return samples[0] - samples[1]


TRAIN, NEW = [stereo(seed) for seed in range(12)], [stereo(20), stereo(21, whine=0.05)]


@pytest.fixture
def project():
    for part, label, seeds in [
        ("train", "normal", range(12)),
        ("test", "normal", (20, 21)),
        ("test", "anomaly", (22, 23)),
    ]:
        for seed in seeds:
            name = (
                f"section_00_{'target' if seed % 2 and part == 'test' else 'source'}_{part}_{label}_{seed:04}_a_1.wav"
            )
            write(f"dcase2026t2/dev_data/raw/fan/{part}/{name}", stereo(seed, 0.05 * (label == "anomaly")))
    project = new_project(Path("dcase2026t2"))
    (project.folder / "clean.py").write_text(CLEAN)
    return project


@pytest.mark.parametrize("system", ["multiview", "gisp_max_gmm", "ae_mse"])
def test_a_system_gets_the_subtracted_sound_in_both_stages_and_when_loaded(system):
    plain = Detector(system, preset="tiny", keep_outliers=True).fit(subtracted(TRAIN), 16_000)
    detector = Detector(system, preset="tiny", keep_outliers=True, front_end="far_subtracted").fit(TRAIN, 16_000)
    detector.save("model")
    expected = plain.decision_function(subtracted(NEW), 16_000)
    np.testing.assert_allclose(Detector.load("model").decision_function(NEW, 16_000), expected, rtol=1e-5)
    assert detector.fitted_.channels == [0]
    with pytest.raises(InputError, match="one channel"):
        detector.decision_function(NEW[0][:, 0], 16_000)


def test_files_are_read_once_and_a_stream_scores_as_they_do(monkeypatch):
    for number, each in enumerate(TRAIN):
        write(f"normal/{number}.wav", each)
    counts, read = Counter(), WavTrack.read
    monkeypatch.setattr(WavTrack, "read", lambda track, *rest: counts.update([track.source.stem]) or read(track, *rest))
    monkeypatch.setattr(
        front_ends, "subtract_far", lambda *given: counts.update(["subtracted"]) or subtract_far(*given)
    )
    detector = fit("normal", front_end="far_subtracted")
    assert (counts["subtracted"], counts["5"], counts["6"]) == (12, 1, 1)
    stream = io.BytesIO(Path(write("new.wav", np.concatenate(NEW))).read_bytes())
    assert [each.score for each in detector.detect(stream)] == list(detector.decision_function(NEW, 16_000))
    with pytest.raises(InputError, match=r"mono.wav has one channel.*front_end=near"):
        detector.decision_function(write("mono.wav", NEW[0][:, 0]))


def test_a_stereo_file_is_not_taken_for_near_and_far_unless_the_user_says_so(monkeypatch):
    monkeypatch.setattr(MultiviewSettings, "with_far_microphone", "far_subtracted")
    assert Detector().fit(TRAIN, 16_000).fitted_.channels == [0, 1]
    with pytest.raises(InputError, match="takes one sound, so give far_subtracted"):
        Detector("gisp_max_gmm", front_end="both").fit(TRAIN, 16_000)
    Path("c.yaml").write_text("ensembles:\n  pair: [multiview, gisp_max_gmm]\n")
    members = Detector("pair", config="c.yaml", front_end="both").fit(TRAIN, 16_000).fitted_.members
    assert [each.recipe.settings.front_end for each in members] == ["far_subtracted", "near"]


def test_a_run_takes_each_systems_default_and_compares_front_ends_on_the_same_clips(project, monkeypatch):
    monkeypatch.setattr(MultiviewSettings, "with_far_microphone", "far_subtracted")
    sweep = {"multiview.front_end": ["near", "far_subtracted", f"{project.folder}/clean.py:clean"]}
    finished = project("multiview,gisp_max_gmm", "", sweep=sweep, against="multiview")
    records = {each.name: read_record(each) for each in Path("dev").glob("*/")}
    near, own = "multiview-front_end-near", next(name for name in records if "clean" in name)
    assert not finished.failures and len({each.data_digest for each in records.values()}) == 1
    assert scores("multiview") == scores("multiview-front_end-far_subtracted") != scores(near) != scores(own)
    assert (records["multiview"].settings["front_end"], records["multiview"].changed_settings) == ("far_subtracted", [])
    assert records[near].changed_settings == ["multiview.front_end=near"]
    assert "front_end" not in records["gisp_max_gmm"].settings
    project("multiview", "", channel=1, out="far")
    assert "front_end" not in read_record(Path("far/multiview")).settings


def test_mono_clips_leave_out_only_the_system_that_needs_two(edition):
    finished = new_project(edition)(
        "multiview,coded", CODED + "multiview: {front_end: far_subtracted}\n", machines="GenFan"
    )
    assert list(finished.failures) == ["multiview"] and "has one channel" in finished.failures["multiview"]


def test_an_edit_to_ones_own_front_end_or_its_weights_is_noticed(project):
    config, seen = CODED + "coded: {front_end: 'clean.py:clean'}\n", []
    weighted = CLEAN.replace("- ", "- float(open('weight').read()) * ")
    for code, weight in [(CLEAN, "1"), (weighted, "0.5"), (weighted, "0.25"), (weighted, "1")]:
        (project.folder / "clean.py").write_text(code)
        Path("weight").write_text(weight)
        assert not project("coded", config).failures
        seen.append(tuple(scores("coded")))
    assert len(set(seen)) == 3 and seen[0] == seen[3]


def test_a_model_takes_its_front_end_only_from_the_caller():
    Path("clean.py").write_text("open('imported', 'w').close()\n" + CLEAN)
    detector = Detector(front_end="clean.py:clean").fit(TRAIN, 16_000)
    detector.save("model")
    Path("imported").unlink()
    with pytest.raises(InputError, match=r"needs your own front_end, clean.py:clean. Hand it in again"):
        Detector.load("model")
    assert not Path("imported").exists() and "clean" not in sys.modules
    assert json.loads(Path("model/model.json").read_text())["members"][0]["systems"]["multiview"]["own"]
    Path("c.yaml").write_text("multiview: {front_end: 'clean.py:clean'}")
    for given in ({"front_end": difference}, {"config": "c.yaml"}):
        loaded = Detector.load("model", **given)
        np.testing.assert_array_equal(loaded.decision_function(NEW, 16_000), detector.decision_function(NEW, 16_000))
    with pytest.raises(InputError, match="gives other sound than when the model was fitted"):
        Detector.load("model", front_end=lambda samples, rate: samples[0])


@pytest.mark.parametrize(
    ("front_end", "message"),
    [
        (lambda samples, rate: samples, r"the shape \(2, 16000\).*here \(16000,\)"),
        (lambda samples, rate: None, "gave object"),
        (lambda samples, rate: samples[0] * np.nan, "NaN"),
        (lambda samples: samples[0], r"no function of \(samples, rate\)"),
        (lambda samples, rate: np.random.default_rng().normal(samples[0], 0.1), "another score each time"),
        ("far", "give auto, near, far_subtracted, both, or your own"),
        ("absent.py:clean", "does not exist"),
    ],
)
def test_a_faulty_front_end_is_named(front_end, message):
    with pytest.raises(InputError, match=message):
        Detector(front_end=front_end).fit(TRAIN, 16_000)
