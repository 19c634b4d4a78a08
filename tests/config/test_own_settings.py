"""One's own back end, keywords and batches for a feature function, seeds, and what a whole system is given."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from hums import hum, write
from own_project import IDEA, METHOD, new_project, scores
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import LocalOutlierFactor

from firstshot.common.backends.backend import NormalFeatures
from firstshot.common.backends.fusion import fuse
from firstshot.common.dcase.run_record import read_record
from firstshot.common.errors import InputError
from firstshot.config import resolve_config
from firstshot.config.recipe import backend_named
from firstshot.detector import Detector

TRAIN, NEW = [hum(seed, 0.5) for seed in range(16)], [hum(20, 0.5), hum(21, 0.5, whine=0.1)]
MINE = """\
import numpy as np

class Mine:
    def __init__(self, power=2):
        self.power = power

    def fit(self, features):
        self.mean = features.mean(axis=0)

    def score(self, features):
        return (abs(features - self.mean) ** self.power).sum(axis=1)
"""
TRAINED = """
from firstshot.common.method import NetworkSettings

class Trained(Level):
    def train(self, data):
        open("trainings", "a").write(f"{self.context.seed} {sorted({each.machine for each in data.fitted})}\\n")
        return State({"offset": np.random.default_rng(self.context.seed).normal(size=8000)})

    def score(self, network, detector, audio):
        return {self.name: np.array([each.read(16000)[:8000] @ network.arrays["offset"] for each in audio])}

TRAINED = Method("trained", Trained, {"trained": "A random projection"}, NetworkSettings)
"""


def embed(samples, rate):
    return np.log(abs(np.fft.rfft(samples.reshape(*samples.shape[:-1], -1, 16))).mean(axis=-2))


class Nearest:
    """With PyOD's sign."""

    def fit(self, features):
        self.normal = features

    def decision_function(self, features):
        return np.linalg.norm(features[:, None] - self.normal, axis=2).min(axis=1)


class Ranking(Nearest):
    def decision_function(self, features):
        distances = super().decision_function(features)
        return distances / (1 + distances.mean() / 100)


class Upturned(Nearest):
    def decision_function(self, features):
        return -super().decision_function(features)


class Unseeded(Nearest):
    def fit(self, features):
        self.normal = np.random.default_rng().normal(features)


class OneNumber(Nearest):
    def decision_function(self, features):
        return 1.0


@pytest.fixture
def project(edition):
    project = new_project(edition)
    (project.folder / "mine.py").write_text(MINE)
    (project.folder / "level.py").write_text(METHOD + TRAINED)
    return project


@pytest.mark.parametrize("backend", [Nearest, IsolationForest(n_estimators=8), LocalOutlierFactor(5, novelty=True)])
def test_an_estimator_scores_anomalies_higher_and_is_handed_in_again_to_load(backend):
    detector = Detector(features=embed, backend=backend).fit(TRAIN, 16_000)
    found = detector.decision_function(NEW, 16_000)
    assert found[1] > max(found[0], np.median(detector.calibration_scores_))
    detector.save("model")
    loaded = Detector.load("model", features=embed, backend=backend)
    np.testing.assert_array_equal(loaded.decision_function(NEW, 16_000), found)
    with pytest.raises(InputError, match="needs your own backend"):
        Detector.load("model", features=embed)
    with pytest.raises(InputError, match="gives other scores when it is fitted again"):
        Detector.load("model", features=embed, backend=Upturned).predict(NEW, 16_000)


def test_a_clip_is_calibrated_without_its_group_and_scored_without_the_others():
    twins = np.random.default_rng(0).normal(size=(12, 3)).repeat(2, axis=0)
    nothing = np.zeros(24, dtype=bool)
    normal = NormalFeatures(twins, np.arange(24) // 2, nothing, nothing)
    assert backend_named(Nearest, Path()).fit(normal).calibration.min() > 0.1
    backend = backend_named(Ranking, Path())
    model = backend.fit(normal).model
    assert backend.score(model, -twins)[0] == pickle.loads(pickle.dumps(backend)).score(model, -twins[:1])[0]


@pytest.mark.parametrize(
    ("backend", "message"),
    [
        (Upturned, "Turn the sign"),
        (Unseeded, "Seed anything random"),
        (OneNumber, r"gave the shape \(\) for \d+ clips"),
        (LocalOutlierFactor(), "needs novelty=True"),
        (Nearest.fit, "is no back end"),
    ],
)
def test_a_faulty_back_end_is_named(backend, message):
    with pytest.raises(InputError, match=message):
        Detector(features=embed, backend=backend).fit(TRAIN, 16_000)


def test_keywords_of_a_function_and_a_back_end_are_swept_and_an_edit_is_noticed(project):
    (project.folder / "idea.py").write_text(IDEA.replace("rate)", "rate, bands=4)").replace(":BANDS", ":bands"))
    config = "systems:\n  coded: {features: 'idea.py:embed', backend: 'mine.py:Mine', bands: 6}\n"
    finished = project("coded", config, sweep=["coded.bands=6,9", "coded.power=2,1"], machines="GenFan")
    swept = [tuple(scores(f"coded-bands-{bands}-power-{power}")) for bands in (6, 9) for power in (2, 1)]
    assert not finished.failures and len(set(swept)) == 4 and swept[0] == tuple(scores("coded"))
    settings = read_record(Path("dev/coded-bands-9-power-1")).settings
    assert (settings["bands"], settings["backend"]) == (9, {"name": "mine.py:Mine", "power": 1})
    (project.folder / "mine.py").write_text(MINE.replace("sum", "max"))
    project("coded", config, machines="GenFan")
    assert tuple(scores("coded")) != swept[0]
    for wrong, message in [("band=3", "Did you mean 'bands'"), ("bands=1,5", "a value like its default, 4")]:
        with pytest.raises(InputError, match=message):
            resolve_config("tiny", project.folder / "c.yaml", [f"coded.{wrong}"])


def test_another_back_end_keeps_the_network(project):
    Path("c.yaml").write_text(f"systems:\n  swapped: {{features: multiview, backend: '{project.folder}/mine.py:Mine'}}")
    recipes = pickle.loads(pickle.dumps(resolve_config("tiny", Path("c.yaml")).recipes))
    assert recipes["swapped"].network_identity == recipes["multiview"].network_identity
    assert recipes["swapped"].detector_identity != recipes["multiview"].detector_identity


def test_batches_hold_clips_of_one_length_and_give_the_same_scores():
    shapes, clips = [], [*TRAIN, hum(30, 0.6), hum(31, 0.6)]

    def batched(samples, rate, centred=False):
        shapes.append(samples.shape)
        return embed(samples, rate) - centred * embed(samples, rate).mean(axis=0)

    detector = Detector(features=batched, batch_size=10, keep_outliers=True).fit(clips, 16_000)
    assert shapes[1:4] == [(10, 8000), (6, 8000), (2, 9600)]
    alone = Detector(features=embed, keep_outliers=True).fit(clips, 16_000)
    detector.save("model")
    found = Detector.load("model", features=batched).decision_function(NEW, 16_000)
    np.testing.assert_allclose(found, alone.decision_function(NEW, 16_000), rtol=1e-4)
    with pytest.raises(InputError, match="beside other clips"):
        Detector(features=batched, batch_size=10, centred=True).fit(TRAIN, 16_000)


def test_seeds_are_an_ensemble_of_the_trainings_also_once_saved():
    singles = [Detector("ae_mse", preset="tiny", seed=seed).fit(TRAIN, 16_000) for seed in (0, 1)]
    expected = fuse([each.assess(each._opened(NEW, 16_000))[0] for each in singles], [1, 1])
    Detector("ae_mse", preset="tiny", seeds=2).fit(TRAIN, 16_000).save("model")
    loaded = Detector.load("model")
    np.testing.assert_allclose(loaded.decision_function(NEW, 16_000), expected.test)
    assert loaded.threshold_ == pytest.approx(expected.calibrate(0.1).threshold, rel=0.05)


def test_a_run_trains_each_seed_once_and_on_all_machines(project):
    config = (
        "systems:\n  one: {method: 'level.py:TRAINED'}\n  three: {from: one, seeds: 3}\nensembles:\n  all: [one, three]"
    )
    assert not project("one", config, seeds=[0, 1]).failures
    assert not project("all", config, machines="GenFan", out="again").failures
    assert Path("trainings").read_text().splitlines() == [f"{seed} ['GenFan', 'GenPump']" for seed in range(3)]
    assert read_record(Path("again/three")).settings["seeds"] == 3
    assert abs(np.corrcoef(scores("one", "again"), scores("three", "again"))[0, 1]) < 0.99


SUPPLEMENTED = """
class Supplemented(Level):
    def train(self, data):
        return State(notes={"trained_with": sorted(each.machine for each in self.context.supplemental)})

    def fit(self, network, recordings, held_out):
        levels = [float(each.audio.read(16000).std()) for each in self.context.supplemental]
        return Fit(State(notes={"levels": levels}), self.held_out_scores(network, recordings, held_out), 0)

SUPPLEMENTED = Method("supplemented", Supplemented, {"supplemented": "The level"}, Scale)
"""


def test_supplemental_clips_reach_both_stages_and_the_key(own_edition):
    project, config = new_project(own_edition), "systems:\n  own: {method: 'level.py:SUPPLEMENTED'}"
    (project.folder / "level.py").write_text(METHOD + SUPPLEMENTED)
    for gain in (1, 2):
        for number, machine in enumerate(["GenFan", "GenPump"], 1):
            path = own_edition / "dev_data" / "raw" / machine / "supplemental" / "section_00_noise_0000.wav"
            write(path, np.tile([0.125, -0.125], 8000) * gain * number)
        assert not project("own", config).failures
        fan, pump = (each.notes for each in read_record(Path("dev/own")).units.values())
        assert fan["trained_with"] == pump["trained_with"] == ["GenFan", "GenPump"]
        assert fan["levels"] + pump["levels"] == [gain / 8, gain / 4]
    (member,) = Detector("own", config=project.folder / "c.yaml").fit(TRAIN, 16_000, supplemental=path).fitted_.members
    assert member.detector.notes["levels"] == [0.5]
