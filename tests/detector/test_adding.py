import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hums import hum, write

from firstshot.common.errors import InputError
from firstshot.detector import Detector, fit


def recordings(folder, seeds, seconds=2, channels=1, **sound):
    for seed in seeds:
        samples = np.column_stack([hum(seed + 1000 * channel, seconds, **sound) for channel in range(channels)])
        write(f"{folder}/take {seed}.wav", samples)
    return folder


@pytest.mark.parametrize(
    ("system", "channels", "settings"),
    [
        ("multiview", 1, {}),
        ("multiview", 2, {}),
        ("multiview", 2, {"front_end": "both"}),
        ("gisp_max_gmm", 1, {}),
    ],
)
def test_adding_without_the_first_audio_scores_as_a_fit_on_all_of_it(system, channels, settings):
    parts = [recordings(f"part{n}", range(9 * n, 9 * n + 6), channels=channels, pitch=440 + 300 * n) for n in range(3)]
    new = recordings("new", range(50, 54), seconds=1, channels=channels, pitch=740, whine=0.002)
    whole = fit(parts, system, window=1, keep_outliers=True, **settings)
    fit(parts[0], system, window=1, **settings).save("model")
    for earlier, more in pairwise(parts):
        shutil.rmtree(earlier)
        Detector.load("model").add(more).save("model")
    added = Detector.load("model")
    assert (len(added.kept_), added.window) == (36, 1)
    assert added.threshold_ == pytest.approx(whole.threshold_, rel=1e-6)
    np.testing.assert_allclose(added.decision_function(new), whole.decision_function(new), rtol=1e-6)


def test_a_few_added_clips_are_not_taken_for_faults():
    detector = Detector().fit([hum(seed) for seed in range(40)], 16_000)
    purge = [hum(seed, whine=0.05) for seed in range(40, 44)]
    before = detector.decision_function(purge[3])
    assert detector.add(purge[:3]).kept_.all()
    assert detector.decision_function(purge[3]) < before / 4


def test_audio_that_was_fitted_before_counts_once():
    detector = fit(recordings("normal", range(6)), window=1)
    threshold = detector.threshold_
    assert (detector.add("normal").kept_.sum(), detector.threshold_) == (12, threshold)


def test_a_system_without_stored_features_reads_the_first_audio_again():
    def level(samples, rate):
        return np.log([samples.std(), np.diff(samples).std()])

    parts = recordings("first", range(6)), recordings("more", range(6, 9), pitch=900)
    detector = fit(parts[0], window=1, features=level)
    assert detector.add(parts[1]).threshold_ == fit(parts, window=1, features=level, keep_outliers=True).threshold_
    Path("first/take 3.wav").unlink()
    with pytest.raises(InputError, match=r"needs the audio that it was fitted on, and take 3.wav at 0 s is not"):
        detector.add(recordings("further", [9]))
    assert len(detector.kept_) == 18


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_model_without_its_audio_says_what_to_do(version):
    detector = Detector.load(Path(__file__).parents[1] / f"stored/models_v{version}/multiview")
    with pytest.raises(InputError, match="Fit a new model on all the healthy audio"):
        detector.add(recordings("more", [0], seconds=4))


def test_unfit_audio_is_refused():
    detector = fit(recordings("normal", range(6)), window=1)
    with pytest.raises(InputError, match="shorter than the model's window of 1 s"):
        detector.add(recordings("short", [7], seconds=0.5))
    with pytest.raises(InputError, match="named as anomalies"):
        detector.add(write("section_00_source_test_anomaly_0000.wav", hum(8)))


def test_too_many_clips_are_sampled_with_room_for_the_new_ones(monkeypatch):
    monkeypatch.setattr("firstshot.detector.adding.MAX_TRAINING_CLIPS", 12)
    detector = fit(recordings("normal", range(6)), window=1).add(recordings("more", range(10, 20)))
    numbers = [int(name.split()[1].removesuffix(".wav")) for name in detector.profile_.names]
    assert (len(numbers), sum(number >= 10 for number in numbers), numbers[0]) == (12, 6, 0)


def test_a_model_holds_its_features_once():
    fit(recordings("normal", range(6)), window=1).save("model")
    fitted = Detector.load("model").fitted_
    stored = [fitted.members[0].detector.arrays["features"], fitted.profile.on(0).previews]
    assert all(any(each is array for each in fitted.clips.arrays.values()) for array in stored)
