"""A run, `Detector` and `fit` give the same scores and threshold, whatever is wrong with the training clips."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
from hums import hum, write

from firstshot.common.dcase.run_record import read_record
from firstshot.common.dcase.score_files import read_folder
from firstshot.detector import Detector, fit
from firstshot.options import Options
from firstshot.run import run

SYSTEMS = ("multiview", "gisp_max_gmm", "swapped", "both")
CONFIG = "ae: {epochs: 1}\nsystems: {swapped: {features: multiview}}\nensembles: {both: [multiview, gisp_max_gmm]}"


def dropouts(clips, rng):
    for row in rng.choice(len(clips), 2, replace=False):
        clips[row][4000 : rng.integers(6000, 16000)] = 0
    return clips


def copies(clips, rng):
    return [*clips, clips[0], clips[1] * rng.uniform(0.5, 0.9), np.roll(clips[2], 777)]


def pieces(clips, rng):
    takes = [rng.uniform(0.3, 2) * hum(900 + take, 4, pitch=rng.uniform(400, 500)) for take in range(4)]
    return [*(piece for take in takes for piece in np.split(take, 4)), *clips[:12]]


def silence(clips, rng):
    return [np.zeros(16000), *clips, rng.normal(0, 2e-4, 16000)]


def faults(clips, rng):
    return [*clips, hum(800, whine=rng.uniform(0.02, 0.2))]


def spoilt_clips(seed):
    rng = np.random.default_rng(seed)
    clips, spoilers = [hum(100 * seed + row) for row in range(20)], [pieces, dropouts, copies, silence, faults]
    for number, spoil in enumerate(spoilers):
        if number == seed % len(spoilers) or rng.random() < 0.4:
            clips = spoil(clips, rng)
    return clips


@pytest.mark.parametrize(("seed", "systems"), [*((seed, SYSTEMS) for seed in range(5)), (5, ("ae_mse",))])
def test_every_path_agrees_on_a_spoilt_training_set(seed, systems):
    train = [write(f"data/fan/train/normal_id_00_{row:08d}.wav", clip) for row, clip in enumerate(spoilt_clips(seed))]
    for row in range(6):
        write(
            f"data/fan/test/{'anomaly' if row % 2 else 'normal'}_id_00_{row:08d}.wav",
            hum(700 + row, whine=row % 2 / 50),
        )
    Path("c.yaml").write_text(CONFIG)
    common, test = {"config": "c.yaml", "preset": "tiny"}, sorted(Path("data/fan/test").iterdir())
    assert not run(Options("dev", "data", systems=systems, seeds=seed, out="out", cores=1, **common)).failures
    for system in systems:
        scores = list(read_folder(Path("out", system)).units[0].scores.values())
        expected = scores, read_record(Path("out", system)).units["fan_id_00"].threshold
        settings = common | {"keep_outliers": True, "seed": seed}
        on_arrays = Detector(system, **settings).fit([soundfile.read(path)[0] for path in train], 16000)
        assert (on_arrays.decision_function(test).tolist(), on_arrays.threshold_) == expected
        model = fit("data/fan/train", system, **settings)
        assert ([each.score for each in model.detect(test)], model.threshold_) == expected


@pytest.mark.parametrize("keep_outliers", [False, True])
def test_one_dropout_does_not_lift_the_threshold(keep_outliers):
    clips = [hum(seed) for seed in range(40)]
    clean = Detector().fit(clips, 16000).threshold_
    clips[7][5000:7000] = 0
    detector = Detector(keep_outliers=keep_outliers).fit(clips, 16000)
    assert detector.threshold_ < clean + 0.15
    assert detector.predict([hum(seed, whine=0.01) for seed in range(50, 60)]).all()
