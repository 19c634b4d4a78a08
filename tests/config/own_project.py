"""A user's folder with code and a config file."""

from pathlib import Path

from firstshot.common.dcase.score_files import read_folder
from firstshot.options import Options
from firstshot.run import run

IDEA = """\
import numpy as np
from helper import BANDS

def embed(samples, rate):
    return np.log(abs(np.fft.rfft(samples[:8000].reshape(-1, 80))).mean(axis=0))[:BANDS]
"""
METHOD = """\
import numpy as np
from firstshot.common.method import Method, Settings
from firstshot.common.state import State
from firstshot.common.system import Fit, System

class Scale(Settings):
    factor: float = 1

class Level(System):
    def fit(self, network, recordings, held_out):
        return Fit(State(), self.held_out_scores(network, recordings, held_out), 0)

    def score(self, network, detector, audio):
        return {self.name: np.array([self.settings.factor * each.read(16000).std() for each in audio])}

LEVEL = Method("level", f"{__name__}:Level", {"level": "The level"}, Scale, one_core=True)
"""


def new_project(edition):
    """Runs a config that lies in another folder, beside the user's code."""
    folder = Path("my idéas")
    folder.mkdir()
    for name, text in {"idea.py": IDEA, "helper.py": "BANDS = 20\n", "level.py": METHOD}.items():
        (folder / name).write_text(text)

    def go(systems, config, split="dev", **options):
        (folder / "c.yaml").write_text(config)
        defaults = {"data": edition, "out": split, "cores": 1, "preset": "tiny"}
        return run(Options(split, systems=systems, config=folder / "c.yaml", **defaults | options))

    go.folder = folder
    return go


def scores(system, out="dev"):
    return [score for unit in read_folder(Path(out, system)).units for score in unit.scores.values()]


CODED = "systems:\n  coded: {features: 'idea.py:embed', backend: knn}\n"
