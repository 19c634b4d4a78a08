import csv
import io
import json
import statistics
from pathlib import Path

import numpy as np
import pytest
from made_up import write_record, write_system

from firstshot.eval.intervals import Trials, estimate, interval_of, resample_weights
from firstshot.eval.ranking import read_standings
from firstshot.eval.report import report_html
from firstshot.eval.tables import brief_tables, result_tables

MACHINES = ["grinder", "shaker"]


def write_seeds(name, gains, draws=None):
    """`draws` has the generator's seed for each training. With equal ones, only the gains differ."""
    for seed, (gain, draw) in enumerate(zip(gains, draws or [0] * len(gains), strict=True)):
        folder = f"run/seed{seed}/{name}" if seed else f"run/{name}"
        write_record(write_system(folder, gain, draw, count=80, machines=MACHINES, labelled=True), seed=seed)


def rows(against=None):
    return {row.name: row for row in read_standings([Path("run")], against=against, resamples=200)}


@pytest.mark.parametrize("seeds", [2, 3, 5])
@pytest.mark.parametrize("deviation", [0, 0.15, 1], ids=["the clips decide", "both", "the seeds decide"])
def test_the_interval_covers_the_mean_over_seeds_and_clips_95_times_in_100(seeds, deviation):
    """For a mean over 50 clips, whose standard error is 0.14. benchmarks/scoring.py has the official score."""
    rng, covered = np.random.default_rng(seeds), []
    weights = np.hstack(list(resample_weights(np.zeros(50), 1000, "clips"))) / 50
    for _ in range(500):
        scores = 0.7 * rng.normal(size=50) + 0.7 * rng.normal(size=(seeds, 50)) + rng.normal(0, deviation, (seeds, 1))
        figures = 0.5 + scores / 1000
        low, high = interval_of(*estimate(Trials(figures.mean(axis=1), figures @ weights)))
        covered.append(low <= 0.5 <= high)
    assert np.mean(covered) >= 0.93
    assert np.mean(covered) <= 0.985 or seeds == 2  # two seeds that happen to agree must not be trusted


def test_one_lucky_seed_is_no_clear_lead():
    write_seeds("plain", [1])
    write_seeds("idea", [1.6])
    assert rows("plain")["idea"].comparison.is_clear
    write_seeds("plain", [1, 1, 1, 1])
    write_seeds("idea", [1.6, 1, 1.05, 1.2])
    idea, plain = rows("plain").values()
    assert idea.comparison.difference == pytest.approx(statistics.fmean(idea.scores()) - plain.score)
    assert (idea.comparison.is_clear, idea.comparison.p_value > 0.05) == (False, True)


def test_the_luck_that_two_systems_share_cancels_and_a_single_seed_is_taken_as_it_is():
    write_seeds("a", [0.6, 1.0, 1.4])
    write_seeds("b", [0.9, 1.3, 1.7])
    write_seeds("single", [1.0])
    assert rows("a")["b"].comparison.is_clear
    assert not rows("single")["b"].comparison.is_clear
    assert "over 3 seeds (single has 1)" in result_tables(list(rows().values()))[0].markdown()


def test_a_seeds_own_folder_stands_for_that_seed_alone():
    write_seeds("a", [1, 2, 3])
    assert [len(row.seeds) for row in read_standings([Path("run"), Path("run/seed1")], resamples=0)] == [3, 1]


def test_seeds_that_agree_leave_the_interval_as_it_is():
    write_seeds("a", [1])
    write_seeds("b", [1, 1, 1])
    assert rows()["a"].interval() == pytest.approx(rows()["b"].interval())


def test_tables_and_exports_give_each_machines_mean_and_deviation(cli):
    write_seeds("lucky", [2, 0.5, 0.5], draws=[0, 1, 2])
    write_seeds("steady", [1.5, 1.5, 1.5], draws=[3, 4, 5])
    found = list(rows().values())
    scores = [
        json.loads(cli("score", f"run/{seed}lucky", "--json", "--resamples", 0).out)
        for seed in ("", "seed1/", "seed2/")
    ]
    areas = ("auc_source", "auc_target", "pauc")
    on_shaker = [statistics.harmonic_mean([each["units"][1][area] for area in areas]) for each in scores]
    mean, deviation = statistics.fmean(on_shaker), statistics.stdev(on_shaker)
    leaders, by_machine = brief_tables(found)
    assert [row[0] for row in leaders.rows] == ["steady", "lucky"]
    assert by_machine.rows[1][2] == f"{100 * mean:.1f} ± {100 * deviation:.1f}"
    assert by_machine in result_tables(found)
    assert rf"{100 * mean:.1f} $\pm$ {100 * deviation:.1f} \\" in by_machine.latex()
    assert all(part in report_html(found) for part in (f"± {100 * deviation:.1f}", "<dd>0, 1, 2</dd>"))
    assert scores[0]["seeds"]["machines"]["shaker"] == pytest.approx({"mean": mean, "standard_deviation": deviation})
    line = next(csv.DictReader(io.StringIO(cli("score", "run", "--format", "csv", "--resamples", 200).out)))
    assert float(line["official_score"]) == scores[0]["official_score"] > float(line["seed_mean"])
    assert (float(line["seed_low"]), float(line["seed_high"])) == found[0].interval()
