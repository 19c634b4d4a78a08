"""Every system and ensemble flags about a tenth of new normal clips, through `run` and through `fit`."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.signal import lfilter

from firstshot.common.audio.reading import open_audio
from firstshot.common.backends.fusion import Scored, fuse
from firstshot.common.dcase.score_files import read_folder
from firstshot.detector import fit
from firstshot.options import Options
from firstshot.run import run
from firstshot.systems.registry import ENSEMBLES, METHODS, SYSTEMS

RATE = 16_000
POOL, SECTIONS = 120, 84
# The threshold's promise does not rest on how well a network has learnt.
QUICK = {
    f"{method.name}.{key}": 1
    for method in METHODS
    for key in ("steps", "max_steps", "epochs", "aggregator_steps", "proxy_pairs", "min_segments")
    if key in method.settings.model_fields
}


def machine(rng, colour, seconds=0.3):
    """Noise whose tilt and level follow `colour`, which is what differs from day to day."""
    tilt, level = 0.4 + 0.1 * colour[0], 0.03 * 10 ** (colour[1] / 20)
    return level * lfilter([1], [1, -np.clip(tilt, 0, 0.9)], rng.normal(size=round(seconds * RATE)))


def write(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, RATE)


def test_a_run_flags_a_tenth_with_every_system():
    """Sections of 30 clips are the hard case: a network has 8 to set its threshold on.

    All sections draw on one pool of clips, whose own luck then cancels, and whose embeddings are computed once.
    That leaves each system's rate a standard error of about 0.012.
    """
    rng = np.random.default_rng(0)
    for number in range(POOL):
        write(Path(f"pool/{number}.wav"), machine(rng, rng.normal(size=2)))
    for section in range(SECTIONS):
        for index, number in enumerate(rng.permutation(POOL)[:52]):
            part = "train" if index < 30 else "test"
            label = "anomaly" if index == 51 and section < 2 else "normal"  # one system learns from labelled clips
            path = Path("data", "fan" if section % 2 else "pump", part)
            path.mkdir(parents=True, exist_ok=True)
            name = f"section_{section:02d}_source_{part}_{label}_{index:04d}_speed_{index % 2}.wav"
            (path / name).hardlink_to(f"pool/{number}.wav")
    finished = run(Options("dev", "data", year=2022, preset="tiny", settings=QUICK, out="out", cores=1))
    rates = {}
    for system in [*SYSTEMS, *ENSEMBLES]:
        rates[system] = np.mean([list(unit.decisions.values()) for unit in read_folder(finished.out / system).units])
    assert {system: rate for system, rate in rates.items() if not 0.05 <= rate <= 0.15} == {}


@pytest.mark.parametrize("has_long_tail", [False, True])
@pytest.mark.parametrize(("members", "correlation"), [(2, 0), (2, 0.9), (6, 0), (6, 0.5)])
def test_an_ensemble_keeps_the_rate_from_eight_clips(members, correlation, has_long_tail):
    rng, rates = np.random.default_rng(0), []
    for _ in range(300):
        shared, own = rng.normal(size=208), rng.normal(size=(members, 208))
        scores = np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own
        if has_long_tail:
            scores = np.exp(0.6 * scores)
        fused = fuse([Scored(each[8:], each[:8]) for each in scores], [1] * members)
        rates.append(fused.calibrate(0.1).decide(fused.test).mean())
    assert 0.05 <= np.mean(rates) <= 0.13


def days(rng, count, windows):
    return [machine(rng, 4 * rng.normal(size=2), seconds=windows / 2) for _ in range(count)]


@pytest.mark.parametrize(("system", "fits"), [("multiview", 16), ("gisp_max_gmm", 24), ("both", 80)])
def test_fit_is_not_fooled_by_windows_of_one_day_that_are_alike(system, fits):
    """With a threshold from within the days, most new days would be flagged.

    With the members of `both`, every way of calibrating is here, with fits enough for a standard error of about 0.015.
    """
    rng, rates = np.random.default_rng(0), defaultdict(list)
    Path("c.yaml").write_text(
        "systems: {knn: {features: gisp_max_gmm, backend: knn}}\nensembles: {both: [knn, ae_mse]}"
    )
    for number, day in enumerate(days(rng, 60, windows=3)):
        write(Path(f"pool/{number}.wav"), day)
        write(Path(f"starts/{number}.wav"), day[: RATE // 2])
    for _ in range(fits):
        order = rng.permutation(60)
        normal = [f"pool/{each}.wav" for each in order[:30]]
        model = fit(normal, system, window=0.5, preset="tiny", config="c.yaml", assignments=QUICK, keep_outliers=True)
        new = [open_audio(f"starts/{each}.wav") for each in order[30:]]
        for name, scored in model.system_scores(new, 0, model.new_context()).items():
            rates[name].append(scored.calibrate(0.1).decide(scored.test))
    assert {name: np.mean(flags) for name, flags in rates.items() if not 0.05 <= np.mean(flags) <= 0.15} == {}


def test_how_a_drifting_recording_is_cut_into_files_does_not_matter():
    rng = np.random.default_rng(0)
    rates = {10: [], 300: []}
    for trial in range(4):
        drift = lfilter([0.5], [1, -0.85], rng.normal(size=(500, 2)), axis=0)
        windows = [machine(rng, 2 * colour, seconds=0.5) for colour in drift]
        write(Path("new.wav"), np.hstack(windows[300:]))
        for count, found in rates.items():
            for number, piece in enumerate(np.split(np.hstack(windows[:300]), count)):
                write(Path(f"{trial}/{count}/take {number}.wav"), piece)
            found.append(np.mean([each.flagged for each in fit(f"{trial}/{count}", window=0.5).detect("new.wav")]))
    assert np.mean(rates[300]) == pytest.approx(np.mean(rates[10]), abs=0.02)
    assert np.mean(rates[300]) <= 0.15
