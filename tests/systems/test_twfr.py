from pathlib import Path

import numpy as np
import pytest
import soundfile

from firstshot.common.backends.calibration import held_out
from firstshot.common.backends.gaussian import Whitening
from firstshot.common.dcase.run_record import read_record
from firstshot.common.state import State
from firstshot.systems.gisp_twfr_gmm.perturb import FAULTS, PerturbSystem
from firstshot.systems.gisp_twfr_gmm.settings import GaussianSettings, PerturbSettings, SearchSettings
from firstshot.systems.gisp_twfr_gmm.system import GaussianSystem, Proxies, rank_pool, search

GRID = SearchSettings().candidates


def test_the_grid_is_the_papers():
    assert (len(GRID), GRID[0], GRID[46], GRID[100], GRID[-1]) == (111, 0, 0.46, 1, 1.1)
    assert SearchSettings(r_min=0.9, r_max=0).candidates == (0.9,)


def test_r_0_is_the_maximum_and_r_1_the_mean():
    levels = np.random.default_rng(0).normal(-30, 10, (313, 8)).astype(np.float32)
    pooled = rank_pool(levels, GRID)
    np.testing.assert_array_equal(pooled[0], levels.max(axis=0))
    np.testing.assert_allclose(pooled[100], levels.mean(axis=0), atol=1e-4)
    assert (np.diff(pooled, axis=0) < 0).all()


def test_pooling_by_hand_and_on_the_longest_clip():
    assert rank_pool(np.array([[1.0], [4.0], [2.0]]), (0.5, 2.0))[:, 0] == pytest.approx([5.25 / 1.75, 12 / 7])
    assert rank_pool(np.ones((19_000, 2), np.float32), GRID) == pytest.approx(1)


def chosen_r(fault, clips=400, standard_errors=0):
    """Each clip's frames are noise. `fault` changes them in place."""
    rng = np.random.default_rng(0)
    train, normal, anomalous = (rng.normal(size=(count, 200, 2)) for count in (200, clips, clips))
    fault(anomalous)
    train, normal, anomalous = (
        np.stack([rank_pool(each, GRID) for each in part]) for part in (train, normal, anomalous)
    )
    gaussians = (Whitening.fit(train[:, index], 0, 1e-6) for index in range(len(GRID)))
    return GRID[search(gaussians, Proxies(normal, anomalous), standard_errors)[0]]


def test_the_search_finds_the_r_that_a_fault_calls_for():
    def one_click(clips):
        clips[:, 0] = 3.3

    def a_little_louder(clips):
        clips += 0.12

    def dropouts(clips):
        clips[:, :3] = -3.3

    assert chosen_r(one_click) < 0.7
    assert chosen_r(a_little_louder) == pytest.approx(1, abs=0.005)
    assert chosen_r(dropouts) > 1.04


def test_caution_keeps_to_system_1_until_there_is_evidence():
    assert chosen_r(lambda clips: None, clips=30) > 0
    assert chosen_r(lambda clips: None, clips=30, standard_errors=2) == 0
    assert chosen_r(lambda clips: np.add(clips, 0.12, out=clips), standard_errors=2) > 0.95


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_keeps_the_length_and_grows_with_its_severity(fault, dataset):
    samples = dataset.units[1].train[0].audio.read(16000)
    mild, severe = (fault(samples, 16000, severity, np.random.default_rng(0)) - samples for severity in (1e-4, 1))
    assert 0 < 2 * mild.std() < severe.std()
    assert np.isfinite(fault(np.zeros(4000, np.float32), 16000, 1, np.random.default_rng(0))).all()


def test_at_r_0_it_is_max_gmm(dataset, context):
    unit = dataset.units[0]

    def scores(system):
        detector = system.fit(State(), unit.train, held_out(unit.train)).detector
        return system.score(State(), detector, [each.audio for each in unit.test])["name"]

    fixed = PerturbSystem("name", PerturbSettings(r_max=0, proxies_per_kind=1), context)
    np.testing.assert_array_equal(scores(fixed), scores(GaussianSystem("name", GaussianSettings(), context)))


def test_the_search_never_fits_the_clips_that_its_proxies_are_made_from(dataset, context, monkeypatch):
    unit, sizes, fit = dataset.units[0], [], Whitening.fit
    monkeypatch.setattr(
        Whitening, "fit", lambda features, *rest, **named: sizes.append(len(features)) or fit(features, *rest, **named)
    )
    settings = PerturbSettings(r_step=0.5, proxies_per_kind=2, smote_ratio=0)
    notes = PerturbSystem("name", settings, context).fit(State(), unit.train, held_out(unit.train)).detector.notes
    assert sizes[:4] == [26, 26, 26, 34]
    assert list(notes["proxy_score_by_r"]) == ["0.0", "0.5", "1.0"]


def test_a_supplied_folder_chooses_r_at_any_level_and_needs_no_generator(cli, edition, dataset):
    options = ["run", "dev", "--data", edition, "--machines", "GenFan", "--systems", "gisp_twfr_gmm", "--out", "out"]
    options += ["--set", "gisp_twfr_gmm.proxies=mine", "--set", "gisp_twfr_gmm.r_step=0.1"]
    assert "mine/GenFan must hold" in cli(*options).err
    Path("mine/GenFan").mkdir(parents=True)
    curves = []
    for gain in (1, 8):
        for index, each in enumerate(dataset.units[0].test):
            name = f"mine/GenFan/{'Abnormal' if each.anomalous else 'normal'} {index}.wav"
            soundfile.write(name, gain * each.audio.read(16000), 16000, "FLOAT")
        assert cli(*options).status == 0
        record = read_record(Path("out/gisp_twfr_gmm"))
        notes = record.units["GenFan_section_00"].notes
        curves.append(notes["proxy_score_by_r"])
        assert curves[-1][str(notes["r"])] == max(curves[-1].values()) > min(curves[-1].values())
    assert curves[0] == curves[1]
    assert (list(record.models), record.caveats) == (["mine"], [])
