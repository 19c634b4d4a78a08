import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sklearn.base
import sklearn.exceptions
import soundfile
import soxr
from hums import hum, write
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.validation import check_is_fitted

from firstshot.common.dcase.run_record import read_record
from firstshot.common.dcase.score_files import read_folder
from firstshot.common.errors import InputError
from firstshot.detector import Detector, Model, fit
from firstshot.options import Options
from firstshot.run import run

RATE = {"sample_rate": 16000}
HUMS = [hum(seed) for seed in range(24)]


def spectrum(samples, rate):
    return np.log(abs(np.fft.rfft(samples[:8000].reshape(-1, 80))).mean(axis=0))


@pytest.mark.parametrize("system", ["multiview", "gisp_max_gmm", "ae_mahala", "both"])
def test_arrays_files_a_run_and_a_saved_detector_give_the_same_scores(edition, system):
    Path("c.yaml").write_text("ae: {epochs: 1}\nensembles: {both: [multiview, gisp_max_gmm]}")
    common = {"config": "c.yaml", "preset": "tiny"}
    run(Options("dev", edition, systems=system, machines="GenFan", out="out", **common))
    expected = list(read_folder(Path("out", system)).units[0].scores.values())
    train, test = (sorted(edition.glob(f"dev_data/raw/GenFan/{part}/*")) for part in ("train", "test"))
    on_files = Detector(system, keep_outliers=True, **common).fit(train)
    on_files.save("model")
    arrays = [soundfile.read(path)[0] for path in test]
    assert on_files.decision_function(test).tolist() == expected
    assert Detector.load("model").decision_function(arrays, **RATE).tolist() == expected
    assert Detector.load("model").threshold_ == read_record(Path("out", system)).units["GenFan_section_00"].threshold
    labels = {"domains": ["target" in each.name for each in train], "conditions": [each.stem[36:] for each in train]}
    on_arrays = Detector(system, keep_outliers=True, **common).fit(
        [soundfile.read(each)[0] for each in train], **labels, **RATE
    )
    assert on_arrays.decision_function(test).tolist() == expected


def test_clips_come_in_any_container():
    detector = Detector(features=spectrum, backend="gaussian").fit(np.stack(HUMS), **RATE)
    new = (hum(50) * 32768).round().astype(np.int16)
    (expected,) = detector.decision_function(new, **RATE)
    soundfile.write("new.flac", new, 16000)
    for clips in ([new / 32768], (new / 32768).tolist(), new[None], np.c_[new, -new], iter([new]), "new.flac", Path()):
        assert detector.decision_function(clips, **RATE).tolist() == [expected]
    assert detector.predict([hum(51, whine=0.3), hum(1)], **RATE).tolist() == [1, 0]
    assert detector.predict([], **RATE).shape == (0,)
    np.testing.assert_allclose(detector.transform(new, **RATE), [spectrum(new / 32768, 16000)], rtol=1e-4)


def test_the_callers_arrays_are_neither_changed_nor_kept():
    clips = np.array([hum(seed) for seed in range(10)], np.float32)
    original = clips.copy()
    detector = Detector("multiview").fit(clips, 16_000)
    scores = detector.decision_function(clips, 16_000)
    np.testing.assert_array_equal(clips, original)
    clips[:] = 0
    np.testing.assert_array_equal(detector.decision_function(original, 16_000), scores)


def test_parameters_follow_scikit_learn():
    detector = Detector("multiview", neighbours=2, false_alarm_rate=0.2)
    assert not hasattr(detector, "threshold_")
    assert repr(detector) == "Detector('multiview', false_alarm_rate=0.2, neighbours=2)"
    other = sklearn.base.clone(detector.fit(HUMS, **RATE))
    assert (other.get_params(), hasattr(other, "threshold_")) == (detector.get_params(), False)
    assert other.set_params(neighbours=5).fit(HUMS, **RATE).threshold_ != detector.threshold_
    assert detector.threshold_ < detector.set_params(false_alarm_rate=0.05).threshold_
    detector.save("model")
    assert sklearn.base.clone(Detector.load("model")).fit(HUMS, **RATE).threshold_ == detector.threshold_


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Detector("multiveiw").fit(HUMS, 16000), "Did you mean 'multiview'"),
        (lambda: Detector(spectrum).fit(HUMS, 16000), "goes in `features`"),
        (lambda: Detector(features="multiveiw").fit(HUMS, 16000), "Did you mean 'multiview'"),
        (lambda: Detector(features=lambda samples: samples).fit(HUMS, 16000), "two parameters"),
        (lambda: Detector(keep_outliers="no").fit(HUMS, 16000), "True or False"),
        (lambda: Detector.load("model", config=3), "path of a config file"),
        (lambda: Detector(neighbors=3).fit(HUMS, 16000), "Did you mean 'neighbours'"),
        (lambda: Detector(neighbours="many").fit(HUMS, 16000), "valid integer"),
        (lambda: Detector(false_alarm_rate="low").fit(HUMS, 16000), "fraction between 0 and 1"),
        (lambda: Detector(channel=1).fit(HUMS, 16000), "no channel 1"),
        (lambda: Detector(seed=None).fit(HUMS, 16000), "whole number"),
        (lambda: Detector(features=3).fit(HUMS, 16000), "must be a function"),
        (lambda: Detector(features=lambda *_: [np.nan]).fit(HUMS, 16000), "NaN"),
        (lambda: Detector().fit(HUMS), "sample_rate=16_000"),
        (lambda: Detector().fit(HUMS, "fast"), "rate"),
        (lambda: Detector().fit(None), "not NoneType"),
        (lambda: Detector().fit([None] * 5, 16000), "clip 0"),
        (lambda: Detector().fit(HUMS[0], 16000), "not 1"),
        (lambda: Detector().fit([*HUMS, HUMS[0] * np.nan], 16000), "clip 24"),
        (lambda: Detector().fit(HUMS, 16000, groups=3), "each of the 24 clips"),
        (lambda: Detector().fit(HUMS, 16000, groups=[0] * 24), "One group"),
        (lambda: Detector().fit(HUMS, 16000, domains=["home"] * 24), "'source' or 'target'"),
        (lambda: Detector().predict(HUMS, 16000), "not been fitted"),
        (lambda: Detector.load(None), "path of the model's folder"),
        (lambda: fit(3), "Give a file"),
        (lambda: Options("dev", sytems="multiview"), "Did you mean 'systems'"),
        (lambda: Options("dev", data=3), "data:"),
        (lambda: Options("dev", seeds=[-1]), "seeds:"),
        (lambda: run("dev"), "takes Options"),
    ],
)
def test_wrong_input_is_an_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_fitted_detector_goes_to_another_process_and_to_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    detector = Detector("gisp_max_gmm", keep_outliers=np.True_).fit(HUMS, **RATE)
    detector.save("~/model")
    for again in (pickle.loads(pickle.dumps(detector)), Detector.load(tmp_path / "home/model")):
        assert again.decision_function(hum(50), **RATE) == detector.decision_function(hum(50), **RATE)


def test_a_saved_function_is_handed_in_again_and_never_imported():
    detector = Detector(features=spectrum, backend="knn", neighbours=1).fit(HUMS, **RATE)
    detector.save("model")
    assert "spectrum" not in Path("model/model.json").read_text()
    with pytest.raises(InputError, match="features="):
        Detector.load("model")
    again = Detector.load("model", features=spectrum)
    assert again.decision_function(hum(50), **RATE) == detector.decision_function(hum(50), **RATE)
    with pytest.raises(InputError, match=r"fitted on \(41,\)"):
        Detector.load("model", features=lambda samples, rate: samples[:5]).predict(hum(50), **RATE)


def test_it_needs_no_torch_writes_no_file_and_leaves_the_process_as_it_was():
    script = """
import gc, logging, os, sys, warnings
import numpy as np, scipy.fft, scipy.special, scipy.sparse, threadpoolctl
sys.modules["torch"] = None
def settings():
    threads = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()][:1]
    return gc.get_threshold(), threads, dict(os.environ), sys.path[:], np.geterr(), logging.root.handlers[:]
before = settings()
from firstshot.detector import Detector
clips = np.random.default_rng(0).normal(size=(12, 8000))
Detector("multiview").fit(clips, 16000).predict(clips, 16000)
assert settings() == before
try:
    Detector("ae_mse").fit(clips, 16000)
except Exception as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stderr, list(Path().iterdir())) == ("", [])
    assert 'pip install ".[networks]"' in done.stdout


def test_groups_never_calibrate_each_other():
    days = [hum(5 * day + take, pitch=400 + 150 * day) for take in range(5) for day in range(5)]
    apart = Detector(features=spectrum, backend="knn").fit(days, groups=list("abcde") * 5, **RATE)
    mixed = Detector(features=spectrum, backend="knn").fit(days, groups=range(25), **RATE)
    assert apart.calibration_scores_.min() > mixed.calibration_scores_.max()


def test_each_distinct_channel_is_heard_and_the_faulty_one_named():
    def recording(seed, whine=0.0):
        return np.c_[hum(seed), 0.5 * hum(seed), np.zeros(16000), hum(seed + 500, whine=whine, pitch=700)]

    for seed in range(20):
        write(f"normal/{seed}.wav", recording(seed))
    fit("normal").save("model")
    model = Model.load("model")
    assert model.fitted_.channels == [0, 3]
    (finding,) = model.detect(write("new.wav", recording(50, whine=0.05)), 0.02)
    assert (finding.flagged, finding.channel) == (True, 3)
    assert not next(model.detect("new.wav", 0.02, channel=0)).flagged
    with pytest.raises(InputError, match="has no channel 3"):
        model.detect(write("mono.wav", hum(50)), channel=3)


@pytest.mark.parametrize("system", ["multiview", "gisp_max_gmm"])
def test_sound_above_the_training_band_is_no_fault(system):
    detector = Detector(system).fit([soxr.resample(hum(seed), 16000, 8000) for seed in range(60)], 8000)
    assert detector.predict([hum(100 + seed) for seed in range(40)], 16000).mean() <= 0.25


def test_a_fault_among_the_normal_clips_is_set_aside_unless_it_is_kept(caplog):
    clips = [*HUMS, hum(30, whine=0.05), np.zeros(16000), HUMS[3]]
    detector = Detector().fit(clips, **RATE)
    assert np.flatnonzero(np.isnan(detector.calibration_scores_)).tolist() == [24, 25, 26]
    assert all(f"clip {number}" in caplog.text for number in (24, 25, 26))
    assert detector.threshold_ == Detector().fit(HUMS, **RATE).threshold_
    assert detector.predict(hum(31, whine=0.05), **RATE) == 1
    assert Detector(keep_outliers=True).fit(clips, **RATE).predict(hum(31, whine=0.05), **RATE) == 0


def test_a_fault_that_only_multiview_hears_is_set_aside_too(caplog):
    def knocking(seed, period=4000):
        rng = np.random.default_rng(seed)
        knocks = np.exp(-((np.arange(32000) + rng.integers(period)) % period) / 60)
        return rng.normal(size=32000) * (0.02 + 0.1 * knocks)

    clips = [*map(knocking, range(50)), knocking(50, period=5000)]
    assert np.flatnonzero(~Detector("gisp_max_gmm").fit(clips, **RATE).kept_).tolist() == [50]
    detector = Detector().fit(clips, **RATE)
    assert (np.flatnonzero(~detector.kept_).tolist(), "others: clip 50" in caplog.text) == ([50], True)
    assert detector.predict([knocking(seed, period=5000) for seed in range(60, 66)], **RATE).all()
    assert Detector(keep_outliers=True).fit(clips, **RATE).kept_.all()
    assert Detector().fit(clips, domains=["source"] * 50 + ["target"], **RATE).kept_.all()


def test_a_clip_of_the_target_domain_is_never_set_aside():
    clips, domains = [*HUMS, hum(30, whine=0.05), hum(31, pitch=2000)], ["source"] * 25 + ["target"]
    for number, (clip, domain) in enumerate(zip(clips, domains, strict=True)):
        write(f"normal/section_00_{domain}_train_normal_{number:04d}_.wav", clip)
    for detector in (Detector().fit(clips, domains=domains, **RATE), fit("normal")):
        assert np.flatnonzero(~detector.kept_).tolist() == [24]


def test_subfolders_are_conditions_also_for_dcase_names():
    for seed in range(8):
        write(f"normal/{'fast' if seed % 2 else 'slow'}/section_00_source_train_normal_{seed:04d}_.wav", hum(seed))
    assert Detector("thuee_man", preset="tiny", steps=1).fit("normal").kept_.all()
    with pytest.raises(InputError, match="two classes"):
        Detector("thuee_man", preset="tiny", steps=1).fit("normal/fast")


@pytest.mark.parametrize(
    ("clips", "rate", "notice"),
    [
        (soxr.resample(hum(50), 16000, 8000), 8000, "the band is narrower"),
        (hum(50, 0.3), 16000, "shorter than the 1 s"),
    ],
)
def test_clips_that_differ_from_training_are_pointed_out_once(caplog, clips, rate, notice):
    detector = Detector().fit(HUMS, **RATE)
    detector.predict(hum(51), **RATE)
    assert caplog.text == ""
    for _ in range(2):
        detector.predict(clips, rate)
    assert caplog.text.count(notice) == 1


def test_an_array_whose_scale_or_shape_cannot_be_meant_is_refused():
    usual, at_integer_scale = (Detector().fit([each * scale for each in HUMS], **RATE) for scale in (1, 32768))
    assert at_integer_scale.decision_function(hum(50) * 32768) == pytest.approx(
        usual.decision_function(hum(50)), abs=1e-3
    )
    for detector, clips in ((usual, (hum(50) * 32768).round()), (at_integer_scale, hum(50))):
        with pytest.raises(InputError, match="such as int16"):
            detector.predict(clips, **RATE)
    with pytest.raises(InputError, match="has 20 channels"):
        usual.predict(np.transpose(HUMS[:20]), **RATE)


def test_a_function_that_draws_or_remembers_is_refused():
    rng, mean = np.random.default_rng(0), np.zeros(41)

    def with_dropout(samples, rate):
        return spectrum(samples, rate) * (rng.random(41) > 0.1)

    def with_running_mean(samples, rate):
        mean[:] = 0.99 * mean + 0.01 * spectrum(samples, rate)
        return spectrum(samples, rate) - mean

    for function in (with_dropout, with_running_mean):
        with pytest.raises(InputError, match=r"\.eval\(\)"):
            Detector(features=function).fit(HUMS, **RATE)


def test_it_works_in_scikit_learns_pipelines_and_searches():
    clips = np.array([*HUMS, *(hum(seed, whine=0.05) for seed in range(30, 36))])
    y = np.arange(30) >= 24
    with pytest.raises(sklearn.exceptions.NotFittedError):
        check_is_fitted(Detector())
    pipeline = make_pipeline(FunctionTransformer(np.negative), Detector(features=spectrum))
    with pytest.raises(InputError, match="detector__sample_rate"):
        pipeline.fit(clips, y)
    check_is_fitted(pipeline.fit(clips, y, detector__sample_rate=16000)[-1])
    assert (pipeline[-1].kept_.tolist(), pipeline.predict(clips[24:]).all()) == ((~y).tolist(), True)
    search = GridSearchCV(Detector(features=spectrum), {"neighbours": [1, 3]}, scoring="roc_auc", cv=StratifiedKFold(2))
    assert search.fit(clips, y, **RATE).best_score_ == 1
    with pytest.raises(InputError, match="0 for a normal clip"):
        Detector().fit(clips, np.where(y, -1, 1), **RATE)


def test_a_model_records_what_it_was_fitted_with():
    Detector(seed=3).fit(HUMS, **RATE).set_params(seed=7, keep_outliers=True, false_alarm_rate=0.2).save("model")
    loaded = Detector.load("model")
    assert (loaded.seed, loaded.keep_outliers, loaded.false_alarm_rate) == (3, False, 0.2)
