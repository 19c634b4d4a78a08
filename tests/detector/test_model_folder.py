import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hums import hum, normal_folder, write

from firstshot.common.errors import InputError
from firstshot.detector import Model, fit

STORED = Path(__file__).parents[1] / "stored" / "model_v1"


def test_a_failure_leaves_the_earlier_model_and_csv_whole(cli, monkeypatch):
    fit(normal_folder(6)).save("model")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("firstshot.detector.model_folder.write_text", lambda *given: 1 / 0)
        fit(normal_folder(8)).save("model")
    assert len(Model.load("model").profile_.names) == 6
    fit("normal").save("model")
    assert len(list(Path("model").glob("[!.]*"))) == 2


def test_a_version_1_model_still_gives_its_scores():
    model = Model.load(STORED)
    scores = [next(model.detect(write("new.wav", hum(50, whine=whine)))).score for whine in (0, 0.05)]
    assert [*scores, model.threshold_] == pytest.approx([0.1789, 0.775, 0.0756], abs=1e-3)


def test_a_version_1_model_cuts_a_long_file_as_it_did_also_once_saved_again():
    write("new.wav", np.r_[hum(50, 2), hum(51, 1.4, whine=0.05)])
    Model.load(STORED).save("again")
    for folder in (STORED, "again"):
        found = [(each.start, each.score) for each in Model.load(folder).detect("new.wav")]
        np.testing.assert_allclose(found, [(0, 0.1428), (1.133, 0.5347), (2.267, 0.7499)], atol=1e-3)


def test_a_damaged_or_later_model_is_named():
    folder = shutil.copytree(STORED, Path("model"))
    record = json.loads((folder / "model.json").read_text())
    for change, message in [
        ({"firstshot_model_format": 4}, "later firstshot"),
        ({"window": 0.02}, "was edited"),
        ({"arrays": "1"}, "damaged"),
    ]:
        (folder / "model.json").write_text(json.dumps(record | change))
        with pytest.raises(InputError, match=message):
            Model.load(folder)
