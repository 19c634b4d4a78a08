"""What every back end promises."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.covariance import LedoitWolf

from firstshot.common.backends.backend import NormalFeatures
from firstshot.common.backends.gaussian import Whitening, ledoit_wolf
from firstshot.common.state import State
from firstshot.common.storage.files import load_state, save_state
from firstshot.config.recipe import BACKENDS


@pytest.fixture(params=BACKENDS)
def backend(request):
    return BACKENDS[request.param]()


def cloud(*shape, seed=0):
    return 3 + np.random.default_rng(seed).normal(size=shape)


def faults(*shape):
    return cloud(*shape, seed=2) - 12 * (np.arange(shape[-1]) % 2 == 0)


@pytest.mark.parametrize("shape", [(6,), (3, 4), (600,)])
def test_a_score_is_the_same_alone_in_company_and_after_saving(backend, shape, tmp_path):
    model, new = backend.fit(NormalFeatures.of(cloud(20, *shape))).model, cloud(7, *shape, seed=1)
    save_state(State(model), tmp_path / "model")
    alone = [backend.score(load_state(tmp_path / "model").arrays, clip[None])[0] for clip in new]
    assert backend.score(model, new, threads=2).tolist() == alone
    assert backend.score(model, new[:0]).shape == (0,)


@pytest.mark.parametrize(
    ("clips", "width", "scale", "constant"),
    [(30, 6, 1, 3), (10, 2048, 1, 0), (30, 1, 1, 0), (4, 6, 1, 0), (30, 6, 1e30, 0), (30, 6, 1e-30, 0)],
)
def test_odd_features_still_show_a_fault(backend, clips, width, scale, constant):
    if width == 1 and type(backend).__name__ in ("Knn", "VarminKnn"):
        constant = 1  # they refuse a single value

    def odd(features):
        return (scale * np.pad(features, [(0, 0), (0, constant)], constant_values=1)).astype(np.float32)

    fitted = backend.fit(NormalFeatures.of(odd(cloud(clips, width))))
    assert np.isfinite(fitted.calibration).all()
    assert backend.score(fitted.model, odd(faults(3, width))).min() > fitted.calibration.max()


def test_clips_that_are_all_the_same_give_finite_scores(backend):
    fitted = backend.fit(NormalFeatures.of(np.ones((5, 3))))
    same, other = backend.score(fitted.model, np.array([[1.0, 1, 1], [1, 2, 3]]))
    assert fitted.calibration == pytest.approx([same] * 5)
    assert same < other < np.inf


def test_near_copies_in_one_group_do_not_calibrate_each_other(backend):
    groups = np.arange(90) // 3
    features = cloud(30, 24)[groups] + cloud(90, 24, seed=3) / 50

    def share_above_the_median(groups):
        fitted = backend.fit(replace(NormalFeatures.of(features), groups=groups))
        return (backend.score(fitted.model, cloud(400, 24, seed=1)) > np.median(fitted.calibration)).mean()

    assert 0.3 < share_above_the_median(groups) < 0.7 < 0.9 < share_above_the_median(np.arange(90))


def test_a_group_that_is_all_the_clips_has_no_calibration(backend):
    fitted = backend.fit(replace(NormalFeatures.of(cloud(8, 3)), groups=np.zeros(8, dtype=int)))
    assert np.isnan(fitted.calibration).all()
    assert np.isfinite(backend.score(fitted.model, cloud(2, 3, seed=1))).all()


def test_held_out_clips_get_a_score_and_leave_the_model_alone(backend, monkeypatch):
    monkeypatch.setattr("firstshot.common.backends.calibration.MAX_CALIBRATION_CLIPS", 10)
    normal, held_out = NormalFeatures.of(cloud(40, 2, 3)), np.arange(40) % 3 == 1
    plain, other = backend.fit(normal), backend.fit(replace(normal, held_out=held_out))
    assert np.isfinite(other.calibration[held_out]).all()
    np.testing.assert_equal(plain.model, other.model)


@pytest.mark.parametrize("name", ["density_knn", "whitened_knn"])
def test_a_full_memory_keeps_rare_modes_and_the_false_alarm_rate(name):
    backend, features = BACKENDS[name](), cloud(6000, 2, 4)
    modes = 15 * np.eye(8).reshape(8, 2, 4)
    features[100:108] += modes
    fitted = backend.fit(NormalFeatures.of(features))
    assert len(fitted.model["memory"]) == 3000
    assert set(range(100, 108)) <= set(fitted.model["rows"].tolist())
    new = backend.score(fitted.model, cloud(1000, 2, 4, seed=1))
    assert 0.07 < (new > np.nanquantile(fitted.calibration, 0.9)).mean() < 0.13


def test_whitening_hears_what_loud_noise_hides_from_plain_distances():
    def noisy(clips, seed):
        return cloud(clips, 20, seed=seed) / 10 + 5 * cloud(clips, 3, seed=seed + 1) @ cloud(3, 20, seed=9)

    found = {}
    for name in ("density_knn", "whitened_knn"):
        fitted = BACKENDS[name]().fit(NormalFeatures.of(noisy(200, 0)))
        scores = BACKENDS[name]().score(fitted.model, noisy(100, 2) + 20 * np.eye(20)[0])
        found[name] = (scores > np.quantile(fitted.calibration, 0.9)).mean()
    assert found["density_knn"] < 0.8 < 0.99 < found["whitened_knn"]


@pytest.mark.parametrize(("clips", "width"), [(50, 6), (12, 40), (12, 520)])
def test_the_gaussian_is_scikit_learns_ledoit_wolf(clips, width):
    features, new = np.split(cloud(clips + 3, width) * np.linspace(1, 4, width), [clips])
    expected = LedoitWolf().fit(features)
    assert ledoit_wolf(features) == pytest.approx(expected.shrinkage_)
    model = BACKENDS["gaussian"]().fit(NormalFeatures.of(features)).model
    density = multivariate_normal(expected.location_, expected.covariance_)
    np.testing.assert_allclose(BACKENDS["gaussian"]().score(model, new), -density.logpdf(new))
    whitened, difference = Whitening(**model).apply(np.stack([new[0], features[0]])), new[0] - features[0]
    assert np.square(whitened[0] - whitened[1]).sum() == pytest.approx(difference @ expected.precision_ @ difference)


def test_the_back_ends_do_not_load_scikit_learn():
    code = "import sys, firstshot.config.recipe; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
