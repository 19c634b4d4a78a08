from pathlib import Path

import numpy as np
import pytest
import soundfile
from imblearn.over_sampling import SMOTE
from sklearn.mixture import GaussianMixture

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import open_audio
from firstshot.common.backends.calibration import held_out
from firstshot.common.backends.gaussian import Gaussian, fit_gaussian
from firstshot.common.backends.knn import blend_count, plan_blends
from firstshot.common.state import State
from firstshot.systems.gisp_twfr_gmm.settings import GaussianSettings, SearchSettings
from firstshot.systems.gisp_twfr_gmm.system import GaussianSystem


@pytest.mark.parametrize(("source", "target", "expected"), [(990, 10, 188), (30, 10, 0), (990, 3, 0), (990, 0, 0)])
def test_how_many_clips_smote_adds(source, target, expected):
    assert blend_count(source, target, 0.2, 3) == expected


def test_blends_are_what_smote_makes_of_all_the_waveforms():
    rng = np.random.default_rng(0)
    waveforms = (rng.normal(size=(210, 500)) * rng.uniform(0.5, 2, (210, 1))).astype(np.float32)
    is_target = np.arange(210) >= 200
    expected = SMOTE(sampling_strategy=0.2, k_neighbors=3, random_state=5).fit_resample(waveforms, is_target)[0][210:]
    targets = list(waveforms[is_target])
    blends = plan_blends(targets, blend_count(200, 10, 0.2, 3), 3, seed=5)
    np.testing.assert_allclose([blend.of(targets) for blend in blends], expected, atol=1e-5)


def test_blends_of_duplicates_and_of_mixed_lengths():
    waveforms = [np.ones(length, np.float32) for length in (100, 100, 150, 200)]
    for blend in plan_blends(waveforms, 20, 3, seed=0):
        assert blend.first != blend.second
        assert (blend.of(waveforms) == 1).all()


@pytest.mark.parametrize("settings", [GaussianSettings(smote_ratio=1), SearchSettings(smote_ratio=1, r_step=0.5)])
def test_the_features_of_blends_are_those_of_the_blended_waveforms(dataset, context, settings):
    clips, system = dataset.units[0].train, GaussianSystem("gmm", settings, context)
    waveforms = [each.audio.read(16_000) for each in clips if each.is_target]
    blends = plan_blends(waveforms, 26, 3, context.seed)
    expected = [system.feature.of_waveform(blend.of(waveforms)) for blend in blends]
    np.testing.assert_allclose(np.sort(system._oversample(clips)[0], axis=0), np.sort(expected, axis=0), atol=0.01)


def test_the_score_is_minus_the_log_density_of_a_one_component_mixture():
    rng = np.random.default_rng(0)
    train, test = np.split(rng.normal(size=(120, 6)) @ rng.normal(size=(6, 6)), [100])
    expected = -GaussianMixture(1, covariance_type="full", reg_covar=1e-6).fit(train).score_samples(test)
    model = fit_gaussian(train, np.arange(100), 0, 1e-6).model
    np.testing.assert_allclose(Gaussian().score(model, test), expected, rtol=1e-9)


@pytest.mark.parametrize("clips", [40, 400])
def test_a_clips_own_blends_do_not_lower_its_calibration_score(clips):
    real = np.random.default_rng(0).normal(size=(clips, 4))
    real[0] = 10
    parents = np.array([[0, 1], [2, 0]] * 10)
    features = np.vstack([real, real[parents].mean(axis=1)])

    def first_clips_distance(features, parents):
        fitted = fit_gaussian(features, np.arange(clips), 0, 1e-6, parents)
        return fitted.calibration[0] - fitted.model["log_normaliser"]

    without_blends = first_clips_distance(real, parents[:0])
    assert first_clips_distance(features, parents) == pytest.approx(without_blends)
    assert first_clips_distance(features, np.full_like(parents, 3)) < without_blends / 3


def test_the_system_traces_blends_to_the_target_recordings(dataset, context):
    unit = dataset.units[0]
    system = GaussianSystem("gisp_max_gmm", GaussianSettings(smote_ratio=1), context)
    features, parents = system._oversample(unit.train)
    assert len(features) == 26
    assert {unit.train[index].is_target for index in parents.flat} == {True}
    assert system.fit(State(), unit.train, held_out(unit.train)).detector.notes == {
        "r": 0,
        "synthetic_clips": 26,
        "shrinkage": 0.1,
    }


@pytest.mark.parametrize("windows", [5, 7, 8])
def test_few_long_recordings_keep_the_false_alarm_rate_on_both_sides_of_the_shrinkage_switch(context, windows):
    def hum(name, seconds, rng):
        tone = 0.1 * np.sin(2 * np.pi * 440 * np.arange(round(16_000 * seconds)) / 16_000)
        soundfile.write(name, tone + rng.normal(0, 0.02, len(tone)), 16_000)
        return open_audio(Path(name)).windows(0.25)

    system, rates = GaussianSystem("gmm", GaussianSettings(bands=16), context), []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        train = [Clip(each, group=take) for take in range(5) for each in hum(f"{take}.wav", windows / 4, rng)]
        fit = system.fit(State(), train, held_out(train))
        scores = system.score(State(), fit.detector, hum("new.wav", 25, rng))["gmm"]
        rates.append((scores > np.quantile(fit.calibration["gmm"], 0.9, method="weibull")).mean())
    assert 0.05 < np.mean(rates) < 0.15


def test_the_embeddings_are_what_the_gaussian_scores(dataset, context):
    unit, system = dataset.units[0], GaussianSystem("gmm", GaussianSettings(), context)
    detector, audio = system.fit(State(), unit.train, held_out(unit.train)).detector, [unit.test[0].audio]
    assert set(detector.arrays) == {"mean", "factor", "log_normaliser"}
    expected = system.feature.log_mel.of(audio[0]).max(axis=0)
    np.testing.assert_array_equal(system.embed(State(), detector, audio)["gmm"], [expected])
