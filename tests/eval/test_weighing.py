import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from made_up import names_of, write, write_record, write_rows, write_system

from firstshot.common import metrics
from firstshot.eval import weighing as module
from firstshot.eval.weighing import weigh

ANOMALOUS, TARGET = np.arange(80) % 2 == 1, np.arange(80) // 2 % 2 == 1
SCALES = {"a": (0, 1), "b": (500, 100), "c": (-3, 0.01)}  # location and spread


def write_run(gains):
    """`gains` has each member's gain on each machine. Returns the standardised scores by machine."""
    rng, names = np.random.default_rng(0), [labelled for _, labelled in names_of(2023, "00", 80)]
    standardised = {machine: rng.normal(size=(3, 80)) + np.outer(own, ANOMALOUS) for machine, own in gains.items()}
    for member, (name, (location, spread)) in enumerate(SCALES.items()):
        for machine, scores in standardised.items():
            write_rows(
                f"run/{name}/anomaly_score_{machine}_section_00_test.csv", names, location + spread * scores[member]
            )
        write_record(f"run/{name}", location, spread)
    return standardised


def official(*fused):
    return metrics.harmonic_mean(area for each in fused for area in metrics.official_areas(ANOMALOUS, TARGET, each))


@pytest.mark.parametrize("largest_grid", [module.MAX_GRID, 0], ids=["whole grid", "climbing"])
def test_the_weights_are_the_best_of_the_grid(monkeypatch, largest_grid):
    monkeypatch.setattr(module, "MAX_GRID", largest_grid)
    fan, valve = write_run({"fan": [2, 1, -1], "valve": [1, 2, -1]}).values()
    grid = [np.array(each) / 10 for each in itertools.product(range(11), repeat=3) if sum(each) == 10]
    best = max(grid, key=lambda weights: official(weights @ fan, weights @ valve))
    on_fan, on_valve = (max(grid, key=lambda weights: official(weights @ scores)) for scores in (fan, valve))
    found = weigh(Path("run"))
    assert found.weights == {"a": best[0], "b": best[1]}
    assert found.tuned == pytest.approx(official(best @ fan, best @ valve), abs=1e-12)
    assert found.equal == pytest.approx(official(fan.mean(axis=0), valve.mean(axis=0)), abs=1e-12)
    assert found.left_out == pytest.approx(official(on_valve @ fan, on_fan @ valve), abs=1e-12)
    assert found.left_out < found.tuned


def test_weights_that_do_not_carry_over_are_pointed_out(cli):
    write_run({"fan": [3, 0, 0], "valve": [0, 3, 0]})
    text = cli("weigh", "run", "--systems", "a,b").out
    assert "no better than equal ones" in text
    assert yaml.safe_load(text)["ensembles"]["weighed"]["tuned_on"] == ["2023/fan_section_00", "2023/valve_section_00"]


def test_where_nothing_is_gained_the_weights_stay_equal():
    write_run({"fan": [20, 20, 20]})
    found = weigh(Path("run"))
    assert (found.weights, found.left_out) == (dict.fromkeys("abc", 1), None)


def test_2020_is_weighed_by_its_mean_auc(cli):
    for name, gain in {"good": 2, "wrong": -9}.items():
        write_record(write_system(f"run/{name}", gain, year=2020, count=12, labelled=True))
    found = weigh(Path("run"))
    assert (found.weights, found.tuned_on[0]) == ({"good": 1}, "2020/ToyCar_id_05")
    assert found.tuned == pytest.approx(json.loads(cli("score", "run/good", "--json").out)["mean_auc"])


def test_an_ensemble_stands_for_its_members_and_names_stay_in_their_comments():
    write_run({"fan": [1, 1, 1]})
    write_record("run/a", caveats=["odd\nensembles: 1"], changed_settings=["a.b=\rc: d"])
    write_record("run/c", settings={"weights": {"a": 1, "b": 1}, "members": {"a": {}, "b": {}}})
    for systems in ([], ["c"]):
        found = weigh(Path("run"), systems)
        assert sorted(row.name for row in found.members.rows) == ["a", "b"]
        assert list(yaml.safe_load(found.config("no"))["ensembles"]) == ["no"]
        assert list(yaml.safe_load(found.config("no"))) == ["ensembles"]


@pytest.mark.parametrize(
    ("record", "systems", "message"),
    [
        ({}, "a", "2 to 50 systems, not 1"),
        ({}, "a,bb", "Did you mean 'b'"),
        ({"split": "eval"}, "a,b", "allow no tuning"),
        ({"data_digest": "content-2"}, "a,b", "different clips"),
        ({"swept": {"b.k": "1"}}, "a,b", "a sweep's variant"),
        ({"units": {}}, "a,b", "no scale for fan_section_00"),
        ({"settings": {"members": {"a": {}, "gone": {}}}}, "b", "lacks the ensemble's member gone"),
    ],
)
def test_what_cannot_be_weighed_is_refused(cli, record, systems, message):
    write_run({"fan": [1, 1, 1]})
    write_record("run/b", **record)
    outcome = cli("weigh", "run", "--systems", systems)
    assert (outcome.status > 0, outcome.out, message in outcome.err) == (True, "", True)


def test_a_run_with_the_weights_gives_the_tuned_score(cli, edition):
    run = ["run", "dev", "--data", edition, "--cores", 1, "--out", "run", "--systems"]
    assert cli(*run, "multiview,gisp_max_gmm").status == 0
    found = weigh(Path("run"))
    write("config.yaml", cli("weigh", "run").out)
    assert cli(*run, "weighed", "--config", "config.yaml").status == 0
    result = json.loads(cli("score", "run/weighed", "--json").out)
    assert (result["official_score"], result["caveats"]) == (pytest.approx(found.tuned), ["tuned on these test labels"])
