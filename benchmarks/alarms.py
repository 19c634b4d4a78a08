"""False alarms in simulated healthy weeks, and how long a fault takes to raise an alarm."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.signal import lfilter
from scipy.special import ndtri

from firstshot.detector import fit
from firstshot.monitor.healthy_sound import USUAL_BURST, HealthySound
from firstshot.monitor.judge import Judge
from firstshot.monitor.rule import WEEK_SECONDS, AlarmRule
from firstshot.monitor.watching import rule_for

WINDOW = 10
WEEK = WEEK_SECONDS // WINDOW
NORMAL = -np.inf  # the size of a window that is not flagged
TRIALS, LONGEST_DELAY = 400, 4000
rng = np.random.default_rng(0)


def alarms(rule: AlarmRule, sizes: np.ndarray) -> np.ndarray:
    """A mask of (windows, trials). Both sums start anew after an alarm, which counts more of them than `detect`."""
    known = np.arange(0, 200, 0.01)
    table = np.array([rule.weights(size) for size in known])
    quick, patient, raised = np.zeros(sizes.shape[1]), np.zeros(sizes.shape[1]), np.zeros(sizes.shape, dtype=bool)
    for row, own in enumerate(sizes):
        weights = table[np.searchsorted(known[:-1], own)]
        quick = np.where(own > 0, quick + weights[:, 0], 0)
        patient = np.where(own > 0, patient + weights[:, 1], np.maximum(patient - rule.relief, 0))
        raised[row] = np.maximum(quick, patient) >= 1
        quick[raised[row]] = patient[raised[row]] = 0
    return raised


def in_bursts(shape: tuple[int, int], rate: float, burst: float, spell: float, pool: np.ndarray) -> np.ndarray:
    """Sizes from `pool`, each of which lasts `spell` windows on average."""
    sizes = np.full(shape, NORMAL, np.float32)
    for row in range(1, shape[0]):
        luck, was_flagged = rng.random(shape[1]), sizes[row - 1] > 0
        is_flagged = luck < np.where(was_flagged, 1 - 1 / burst, rate / (1 - rate) / burst)
        fresh = np.where(is_flagged, rng.choice(pool, shape[1]), NORMAL)
        sizes[row] = np.where(was_flagged & (luck < 1 - 1 / spell), sizes[row - 1], fresh)
    return sizes


def drifting(shape: tuple[int, int], rate: float, correlation: float) -> np.ndarray:
    """Normally distributed scores, of which each is correlated with the last. Half a deviation is a size of 1."""
    scores = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.standard_normal(shape), axis=0)
    return 2 * (scores - ndtri(1 - rate))


def healthy_weeks(weeks: int) -> Iterator[tuple[str, np.ndarray]]:
    shape, pool = (WEEK, weeks), rng.exponential(size=100_000)
    for rate in (0.1, 0.2, 0.3):
        yield f"{rate:.0%} flagged, independently", in_bursts(shape, rate, 1 / (1 - rate), 1, pool)
    for rate, burst in [(0.1, 3), (0.2, 2), (0.2, 3), (0.1, 5), (0.2, 5)]:
        yield f"{rate:.0%} flagged, in bursts of {burst}", in_bursts(shape, rate, burst, burst / 2, pool)
    yield "20% flagged, in bursts of 3 that keep one size", in_bursts(shape, 0.2, 3, 3, pool)
    for rate, correlation in [(0.2, 0.5), (0.1, 0.8), (0.2, 0.8)]:
        yield f"{rate:.0%} flagged, correlation {correlation}", drifting(shape, rate, correlation)


def delay(rule: AlarmRule, sizes: np.ndarray) -> str:
    raised = alarms(rule, sizes)
    windows = np.where(raised.any(axis=0), raised.argmax(axis=0) + 1, np.inf)
    quantiles = np.quantile(windows, (0.5, 0.9), method="higher")
    return " / ".join(f"{each:.0f}" if each < np.inf else f">{LONGEST_DELAY}" for each in quantiles)


def simulated(weeks: int) -> None:
    rule = AlarmRule.promising(1, HealthySound(0.2, USUAL_BURST, 1), 0, WINDOW)
    print(f"Alarms a week, over {weeks} weeks of {WINDOW} s windows, at the default settings")
    for name, sizes in healthy_weeks(weeks):
        print(f"  {name}: {alarms(rule, sizes).sum() / weeks:.2f}", flush=True)
    print("Windows until the alarm (median / 9 in 10), by the share flagged and their size")
    for share in (1, 0.8, 0.65, 0.5, 0.4, 0.3):
        flags = rng.random((LONGEST_DELAY, TRIALS)) < share
        delays = [f"size {size}: {delay(rule, np.where(flags, size, NORMAL))}" for size in (1, 2, 4, 10)]
        print(f"  {share:.0%}: {'; '.join(delays)}", flush=True)


def from_real_scores(machine: Path, weeks: int) -> None:
    """Weeks drawn from the scores of a machine's test clips."""
    model = fit(machine / "train")
    rule = rule_for(Judge(model, None, None, "auto"), 1)
    findings = list(model.detect(machine / "test"))
    sizes = np.array([rule.size(each.score) for each in findings])
    is_faulty = np.array(["anomaly" in each.file.name for each in findings])
    healthy, faulty = sizes[~is_faulty], sizes[is_faulty]
    shape = (round(WEEK_SECONDS / model.window), weeks)
    independent = alarms(rule, rng.choice(healthy, shape)).sum() / weeks
    print(f"{machine}: {np.mean(healthy > 0):.0%} of healthy clips flagged, {independent:.2f} alarms a week")
    windows = delay(rule, rng.choice(faulty, (LONGEST_DELAY, TRIALS)))
    print(f"  {np.mean(faulty > 0):.0%} of faulty clips flagged, an alarm after {windows} windows", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("machines", type=Path, nargs="*", help="folders with train/ and labelled test/, instead")
    parser.add_argument("--weeks", type=int, default=200)
    args = parser.parse_args()
    for machine in args.machines:
        from_real_scores(machine, args.weeks)
    if not args.machines:
        simulated(args.weeks)


if __name__ == "__main__":
    main()
