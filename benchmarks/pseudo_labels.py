"""What labels are worth to a classifier: the true attributes, pseudo-labels with the attributes hidden, and none.

Each data set is one draw of training clips, and its place on the command line is the seed. Without labels, the classes
are the machines and their domains. Each figure is a machine's official score.
"""

import argparse
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from firstshot.common import metrics
from firstshot.common.audio.clip import target_mask
from firstshot.common.audio.parallel import tune_process
from firstshot.common.backends.calibration import held_out
from firstshot.common.dcase.dataset import load_dataset
from firstshot.common.dcase.layout import machine_folders
from firstshot.common.storage.cache import NoCache
from firstshot.common.system import Context
from firstshot.detector.member import training_data
from firstshot.systems.registry import SYSTEMS

LABELS = {"true": "attributes", "pseudo": "auto", "none": "attributes"}


def official_scores(system, units, hidden):
    hide = {"attributes": "", "conditions": ()} if hidden else {}
    training = [[replace(clip, **hide) for clip in unit.train] for unit in units]
    network = system.train(training_data(training))
    figures = {"classes": network.notes["classes"]}
    for unit, clips in zip(units, training, strict=True):
        detector = system.fit(network, clips, held_out(clips)).detector
        scores = system.score(network, detector, [each.audio for each in unit.test])[system.name]
        areas = metrics.official_areas(np.array([each.anomalous for each in unit.test]), target_mask(unit.test), scores)
        figures[unit.machine] = 100 * metrics.harmonic_mean(areas)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help="editions' folders, with attributes in the clips' names")
    parser.add_argument("--system", default="multires")
    parser.add_argument("--preset", default="fast")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    tune_process()

    method, found = SYSTEMS[args.system], defaultdict(list)
    for seed, folder in enumerate(args.data):
        units = load_dataset(machine_folders(folder, "dev"), "dev").units
        for kind, labels in LABELS.items():
            settings = method.preset(args.preset).model_copy(update={"labels": labels})
            system = method.system(settings, Context(seed, NoCache(), args.threads, args.device))
            found[kind].append(official_scores(system, units, hidden=kind != "true"))
            shown = ", ".join(f"{name} {value:.3g}" for name, value in found[kind][-1].items())
            print(f"seed {seed}, {kind}: {shown} ({time.process_time() / 60:.1f} CPU-minutes so far)", flush=True)
    for kind, runs in found.items():
        columns = {name: [each[name] for each in runs] for name in runs[0]}
        print(f"{kind}:", ", ".join(f"{name} {np.mean(own):.1f} +- {np.std(own):.1f}" for name, own in columns.items()))


if __name__ == "__main__":
    main()
