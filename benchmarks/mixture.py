"""`multiview` at the size that users have: 1,000 training clips, of which 10 are from the target domain.

The clips are mixtures: a real recording of the machine, plus a real recording of another machine as noise. No
recording, of either kind, is in both the training and the test set.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from firstshot.common import metrics
from firstshot.common.audio.clip import target_mask
from firstshot.common.audio.reading import audio_from
from firstshot.common.backends.calibration import Calibration
from firstshot.common.dcase.dataset import load_dataset
from firstshot.common.dcase.layout import machine_folders
from firstshot.common.state import State
from firstshot.common.storage.cache import NoCache
from firstshot.common.system import Context
from firstshot.systems.multiview.settings import MULTIVIEW, MultiviewSettings

RATE = 16_000
SOURCE_CLIPS, TARGET_CLIPS, GROUPS = 990, 10, 10
NOISE_DB = (-15, -3)  # against the machine's recording, which has noise of its own
WHITENED = MultiviewSettings(views="spectrum,quiet,onsets")
VARIANTS = {  # settings, and whether the target clips are among the training clips
    "`multiview`": (MultiviewSettings(), True),
    "without the 10 target clips": (MultiviewSettings(), False),
    "the whitened experts alone": (WHITENED, True),
    "those without the 10": (WHITENED, False),
    "band-wise experts alone": (MultiviewSettings(views="steady,loud,transients,flutter"), True),
    "all eight experts": (MultiviewSettings(views=f"{MultiviewSettings().views},steady,loud"), True),
}


def units_of(edition):
    return load_dataset(machine_folders(edition, "dev"), "dev").units


def mixed(recording, noises, rng):
    samples, noise = recording.audio.read(RATE), noises[rng.integers(len(noises))].audio.read(RATE)
    noise = np.resize(np.roll(noise, rng.integers(len(noise))), len(samples))
    gain = 10 ** (rng.uniform(*NOISE_DB) / 20) * samples.std() / noise.std()
    return replace(recording, audio=audio_from(samples + gain * noise, RATE))


def split(recordings, noises, rng):
    """The training and the test clips. No two groups of training clips share a recording either."""
    recordings, noises = ([each[row] for row in rng.permutation(len(each))] for each in (recordings, noises))
    source = [each for each in recordings if not each.anomalous and not each.is_target]
    target = [each for each in recordings if not each.anomalous and each.is_target]
    source, target = source[: len(source) * 2 // 3], target[:TARGET_CLIPS]
    own_noises, new_noises = noises[: len(noises) * 2 // 3], noises[len(noises) * 2 // 3 :]
    rows = [number % len(source) for number in range(SOURCE_CLIPS)]
    chosen = [replace(source[row], group=row % GROUPS) for row in rows]
    chosen += [replace(each, group=row % GROUPS) for row, each in enumerate(target)]
    train = [mixed(each, own_noises[each.group :: GROUPS], rng) for each in chosen]
    used = {each.audio for each in chosen}
    return train, [mixed(each, new_noises, rng) for each in recordings if each.audio not in used]


def figures(train, test):
    """For each variant: AUC source, AUC target, pAUC, and the false alarms in each domain."""
    context, rows = Context(0, NoCache(), memo={}), []
    anomalous, is_target = np.array([each.anomalous for each in test]), target_mask(test)
    for settings, with_target in VARIANTS.values():
        system, own = MULTIVIEW.system(settings, context), train if with_target else train[:SOURCE_CLIPS]
        fit = system.fit(State(), own, np.zeros(len(own), dtype=bool))
        scores = system.score(State(), fit.detector, [each.audio for each in test])["multiview"]
        flagged = Calibration.from_scores(fit.calibration["multiview"]).decide(scores)
        false_alarms = [flagged[~anomalous & domain].mean() for domain in (~is_target, is_target)]
        rows.append([*metrics.official_areas(anomalous, is_target, scores), *false_alarms])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("noise", type=Path, help="an edition folder, whose normal clips are the noise")
    parser.add_argument("machines", type=Path, help="an edition folder with both domains")
    parser.add_argument("--pair", type=Path, nargs=2, help="editions of one machine each, as source and as target")
    parser.add_argument("--draws", type=int, default=3)
    args = parser.parse_args()
    machines = {unit.machine: [*unit.train, *unit.test] for unit in units_of(args.machines)}
    if args.pair:
        source, target = (units_of(edition)[0] for edition in args.pair)
        targets = [replace(each, is_target=True) for each in (*target.train, *target.test)]
        machines[source.machine] = [*source.train, *source.test, *targets]
    others = [unit for unit in units_of(args.noise) if unit.machine not in machines]
    noises = [each for unit in others for each in (*unit.train, *unit.test) if not each.anomalous]

    print("| Machine | Variant | AUC source | AUC target | pAUC | False alarms, source | target |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for machine, recordings in machines.items():
        draws = [figures(*split(recordings, noises, np.random.default_rng(draw))) for draw in range(args.draws)]
        for name, row in zip(VARIANTS, 100 * np.mean(draws, axis=0), strict=True):
            print(f"| {machine} | {name} | {' | '.join(f'{value:.1f}' for value in row)} |", flush=True)


if __name__ == "__main__":
    main()
