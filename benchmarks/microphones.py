"""`multiview` with the near microphone, with the published subtraction, and with both: its scores and its time.

Scores are means over the editions, for machines of one name. The time is the processor's, from the files to the scores.
"""

import argparse
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from firstshot.common import metrics
from firstshot.common.audio.clip import target_mask
from firstshot.common.dcase.dataset import load_dataset
from firstshot.common.dcase.layout import machine_folders
from firstshot.detector import Detector

FRONT_ENDS = ("near", "far_subtracted", "both")


def official_score(unit, front_end):
    train, test = ([each.audio.source for each in clips] for clips in (unit.train, unit.test))
    detector = Detector(front_end=front_end, channel=0, keep_outliers=True).fit(train)
    anomalous = np.array([each.anomalous for each in unit.test])
    areas = metrics.official_areas(anomalous, target_mask(unit.test), detector.decision_function(test))
    return 100 / np.mean(1 / np.array(areas))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help="edition folders with a near and a far microphone")
    args = parser.parse_args()
    scores, seconds = defaultdict(list), Counter()
    for edition in args.data:
        for unit in load_dataset(machine_folders(edition, "dev"), "dev").units:
            row = []
            for front_end in FRONT_ENDS:
                started = time.process_time()
                row.append(official_score(unit, front_end))
                seconds[front_end] += time.process_time() - started
            scores[unit.machine].append(row)

    print(f"| `front_end` | {' | '.join(scores)} | Mean | Worst change | Time |\n|---|{'--:|' * (len(scores) + 3)}")
    means, rows = np.array([np.mean(own, axis=0) for own in scores.values()]), np.concatenate(list(scores.values()))
    for column, front_end in enumerate(FRONT_ENDS):
        cells = [f"{each:.1f}" for each in (*means[:, column], means[:, column].mean())]
        cells += [f"{(rows[:, column] - rows[:, 0]).min():+.1f}", f"{seconds[front_end] / seconds['near']:.1f}x"]
        print(f"| `{front_end}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
