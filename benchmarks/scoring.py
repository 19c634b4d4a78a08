"""`firstshot score` and `weigh` as whole commands on made-up 2023 systems, against loops over scikit-learn.

With --coverage, how often the intervals over seeds hold the true score and the true difference, in a simulation.
"""

import argparse
import math
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import measure
from scipy.stats import hmean, norm
from sklearn.metrics import roc_auc_score

from firstshot.common.dcase.clip_names import parse_name
from firstshot.common.dcase.editions import EDITIONS
from firstshot.common.dcase.ground_truth import Truth, write_truth
from firstshot.common.dcase.run_record import RunRecord, UnitRecord
from firstshot.common.dcase.score_files import ScoreFolder, UnitScores, official_files
from firstshot.common.storage.files import write_text
from firstshot.eval.ranking import Standing
from firstshot.eval.scoring import Result, UnitResult
from firstshot.eval.weighing import SHARES

EDITION = EDITIONS[2023]
RESAMPLES = 1000
WEIGHED = 5  # systems
STRATA = np.arange(200) % 4
ANOMALOUS, TARGET = STRATA % 2 == 1, STRATA >= 2
SEED_COUNTS = (2, 3, 4, 5)
SEED_DEVIATIONS = (0.0, 0.1, 0.3)  # of the anomalies' gain, which is 1 standard deviation of the scores on average
OWN_SHARE = 0.3  # of a clip's variance, which each training draws anew; the rest is the clip's own
SIMULATED_MACHINES = 2


def write_systems(folder: Path, count: int) -> list[str]:
    names = ["ae_mse", *(f"system{number}" for number in range(1, count))]
    rng = np.random.default_rng(0)
    clips = [clip for index in range(len(STRATA)) if (clip := parse_name(f"section_00_{index:04d}"))]
    truth = dict(zip(clips, map(Truth, ANOMALOUS.tolist(), TARGET.tolist()), strict=True))
    for machine in EDITION.eval_machines:
        write_truth(folder / "truth", EDITION, machine, "00", truth)
        for name in names:
            scores = dict(zip(clips, (rng.normal(size=len(clips)) + ANOMALOUS).tolist(), strict=True))
            unit = UnitScores(machine, "00", scores, {clip: score > 1 for clip, score in scores.items()})
            for file, text in official_files(EDITION, [unit]).items():
                write_text(folder / "systems" / name / file, text)
    for name in names:
        record_of(name).write(folder / "systems" / name)
    return names


def record_of(system: str) -> RunRecord:
    unit = UnitRecord(
        training_clips=1000, calibration_clips=100, test_clips=len(STRATA), location=0, spread=1, threshold=1, notes={}
    )
    empty = {"settings": {}, "versions": {}, "models": {}, "description": {}}
    empty |= {"training_data": [], "changed_settings": [], "caveats": [], "files": []}
    return RunRecord(
        system=system,
        summary="Made up",
        year=EDITION.year,
        split="dev",
        generated=False,
        data_digest="made up",
        channel=0,
        preset="fast",
        seed=0,
        false_alarm_rate=0.1,
        parameters=0,
        units={EDITION.unit_name(machine, "00"): unit for machine in EDITION.eval_machines},
        **empty,
    )


def plain_loop() -> float:
    """Seconds for the official areas of one system's resamples, without start-up or files."""
    rng = np.random.default_rng(0)
    scores = rng.normal(size=len(STRATA)) + ANOMALOUS
    started = time.perf_counter()
    for _ in range(RESAMPLES * len(EDITION.eval_machines)):
        drawn = np.concatenate([rng.choice(np.flatnonzero(each == STRATA), 50) for each in range(4)])
        roc_auc_score(ANOMALOUS[drawn], scores[drawn], max_fpr=0.1)
        for domain in (TARGET, ~TARGET):
            members = drawn[(domain | ANOMALOUS)[drawn]]
            roc_auc_score(ANOMALOUS[members], scores[members])
    return time.perf_counter() - started


def true_score(gain: float) -> float:
    """The official score on endless clips, where anomalies score `gain` standard deviations higher."""
    false_rate = np.linspace(0, 0.1, 2001)
    area = np.trapezoid(norm.sf(norm.isf(false_rate) - gain), false_rate)
    return hmean([*[norm.cdf(gain / np.sqrt(2))] * 2, 0.5 * (1 + (area - 0.005) / 0.095)])


def trained(rng: np.random.Generator, clips: np.ndarray, deviation: float, trial: int) -> Result:
    """One seed's scores for `clips`, which are (machines, clips)."""
    noise = np.sqrt(1 - OWN_SHARE) * clips + np.sqrt(OWN_SHARE) * rng.normal(size=clips.shape)
    by_machine = noise + rng.normal(1, deviation) * ANOMALOUS
    units = [
        UnitResult(EDITION.task, ANOMALOUS, TARGET, scores, machine=str(number), name=f"{trial} {number}")
        for number, scores in enumerate(by_machine)
    ]
    return Result(ScoreFolder(Path(), EDITION, [], None), units, resamples=400)


def coverage(trials: int) -> None:
    """Each trial draws new clips, and new seeds of two systems that are equally good."""
    print("Seeds' deviation in points | seeds | covers the score | the difference | the first seed's interval does")
    for deviation in SEED_DEVIATIONS:
        rng = np.random.default_rng(0)
        by_seed = [true_score(gain) for gain in 1 + deviation * norm.ppf((np.arange(500) + 0.5) / 500)]
        covered: dict[int, list[list[bool]]] = {count: [] for count in (1, *SEED_COUNTS)}
        for trial in range(trials):
            clips = rng.normal(size=(SIMULATED_MACHINES, len(STRATA)))
            systems = [[trained(rng, clips, deviation, trial) for _ in range(max(covered))] for _ in "ab"]
            for count, found in covered.items():
                one, other = (Standing("", seeds[:count], 1) for seeds in systems)
                low, high = one.interval()
                found.append([low <= np.mean(by_seed) <= high, not one.compared_with(other).is_clear])
        shares = {count: " | ".join(f"{share:.1%}" for share in np.mean(own, axis=0)) for count, own in covered.items()}
        for count in SEED_COUNTS:
            print(f"{100 * np.std(by_seed):.1f} | {count} | {shares[count]} | {shares[1]}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", type=int, default=100, help=f"at least {WEIGHED}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--coverage", type=int, metavar="TRIALS", help="simulate so many test sets, and time nothing")
    args = parser.parse_args()
    if args.coverage:
        coverage(args.coverage)
        return

    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        names = write_systems(Path(folder), args.systems)
        score = ["score", "--resamples", str(RESAMPLES)]
        cases = {
            "score, 1 system": [*score, "systems/ae_mse"],
            f"score, {args.systems} systems": [*score, "systems"],
            f"score, {args.systems} systems, with the report and all files": [*score, "systems", "--out", "out"],
            "weigh": ["weigh", "systems", "--systems", ",".join(names[:WEIGHED])],
        }
        for name, arguments in cases.items():
            command = [sys.executable, "-m", "firstshot", *arguments, "--ground-truth", "truth"]
            costs = [measure(command, Path(folder)) for _ in range(args.repeats)]
            seconds[name] = statistics.median(cost.seconds for cost in costs)
            print(f"{name}: median {seconds[name]:.2f} s; {'; '.join(map(str, costs))}", flush=True)
    plain = plain_loop()
    print(f"scikit-learn, {RESAMPLES} resamples: {plain:.1f} s, or {plain / seconds['score, 1 system']:.0f}x `score`")
    # A candidate's areas cost a plain loop as much as a resample's.
    candidates = math.comb(WEIGHED + SHARES - 1, SHARES)
    ratio = plain * candidates / RESAMPLES / seconds["weigh"]
    print(f"At that pace, the {candidates} candidate weights of {WEIGHED} systems take {ratio:.0f}x `weigh`")


if __name__ == "__main__":
    main()
