from dataclasses import replace

import numpy as np
import pytest

from firstshot.common.backends.backend import NormalFeatures
from firstshot.common.backends.varmin_knn import VarminKnn
from firstshot.common.errors import InputError


def clips(count, offset=1.0, seed=0):
    rng = np.random.default_rng(seed)
    return (offset + rng.normal(size=(count, 2, 12)) * rng.uniform(0.2, 1, (count, 1, 1))).astype(np.float32)


def distances(queries, memory):
    queries, memory = (each / np.linalg.norm(each.astype(float), axis=1, keepdims=True) for each in (queries, memory))
    return (1 - queries @ memory.T) / 2


def by_the_formula(queries, normal, usable=slice(None)):
    """alpha is that of all normal clips, and the rest is of the `usable` ones."""
    scores = []
    for band in range(normal.shape[1]):
        between = distances(normal[:, band], normal[:, band]) + np.diag([np.inf] * len(normal))
        v = np.sort(between)[:, :4].mean(axis=1)[between.argmin(axis=1)]
        alpha = np.polyfit(v, between.min(axis=1), 1)[0]
        b = np.sort(between[usable][:, usable])[:, :4].mean(axis=1)
        scores.append((distances(queries[:, band], normal[usable, band]) - alpha * b).min(axis=1))
    return np.mean(scores, axis=0)


def test_scores_are_the_formulas():
    model = VarminKnn().fit(NormalFeatures.of(clips(40))).model
    expected = by_the_formula(clips(300, seed=1), clips(40))
    np.testing.assert_allclose(VarminKnn().score(model, clips(300, seed=1)), expected, atol=1e-6)


def test_directions_that_hardly_differ_keep_their_distances():
    """Levels in dB are like this. In fp32, 1 - cos of them would be little but rounding."""
    normal, new = clips(40, offset=200), clips(20, offset=200, seed=1)
    scores, expected = VarminKnn().score(VarminKnn().fit(NormalFeatures.of(normal)).model, new), []
    for band in range(2):  # the variance of v is under its limit, so alpha is 0
        expected.append(distances(new[:, band], normal[:, band]).min(axis=1))
    np.testing.assert_allclose(scores, np.mean(expected, axis=0), rtol=1e-3)


@pytest.mark.parametrize("size", [1, 3, 70])
def test_a_clip_is_calibrated_without_its_group_in_the_memory_or_the_densities(size):
    normal, groups = clips(90), np.arange(90) // size
    calibration = VarminKnn().fit(replace(NormalFeatures.of(normal), groups=groups)).calibration
    expected = [by_the_formula(normal[groups == each], normal, groups != each) for each in np.unique(groups)]
    np.testing.assert_allclose(calibration, np.concatenate(expected), atol=1e-6)


def test_a_full_memory_keeps_the_false_alarm_rate(monkeypatch):
    monkeypatch.setattr("firstshot.common.backends.neighbours.MAX_MEMORY", 300)
    fitted = VarminKnn().fit(NormalFeatures.of(clips(900)))
    assert fitted.model["memory"].shape == (2, 300, 12)
    new = VarminKnn().score(fitted.model, clips(1000, seed=1))
    assert 0.07 < (new > np.nanquantile(fitted.calibration, 0.9)).mean() < 0.14


def test_one_value_has_no_direction():
    with pytest.raises(InputError, match="varmin_knn compares directions"):
        VarminKnn().fit(NormalFeatures.of(np.arange(8.0)[:, None]))
