"""How often `Detector.fit` sets the right training clips aside, on labelled recordings.

    python benchmarks/screening.py FOLDER [FOLDER ...] [--sizes 7,20,40] [--draws 30]

Each folder holds one machine's clips under DCASE's names, in any subfolders. Every draw takes normal clips of one
section or id and fits them, and then fits them again with one anomalous clip added.
"""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile

from firstshot.common.dcase.clip_names import parse_name
from firstshot.detector import Detector


def labelled_clips(folder: Path) -> dict[str, tuple[list[Path], list[Path]]]:
    """For each section, its normal and its anomalous clips of the source domain."""
    sections: dict[str, tuple[list[Path], list[Path]]] = {}
    for path in sorted(folder.rglob("*.wav")):
        if (name := parse_name(path.name)) and name.domain != "target":
            sections.setdefault(name.section, ([], []))[bool(name.anomalous)].append(path)
    return sections


def kept(paths: Sequence[Path]) -> np.ndarray:
    """As arrays, so that no name tells the label."""
    samples, rates = zip(*map(soundfile.read, paths), strict=True)
    return Detector().fit(list(samples), rates[0]).kept_


def shares(normal: Sequence[Path], faulty: Sequence[Path], size: int, draws: int) -> str:
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(draws):
        drawn = [normal[row] for row in rng.permutation(len(normal))[:size]]
        outcomes.append([not kept([*drawn, faulty[rng.integers(len(faulty))]])[-1], 1 - kept(drawn).mean()])
    return " | ".join(f"{share:.1%}" for share in np.mean(outcomes, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--sizes", default="7,20,40,300")
    parser.add_argument("--draws", type=int, default=30)
    arguments = parser.parse_args()
    logging.disable()
    print("| Machine | Clips | The fault is set aside | Healthy clips set aside |\n|---|--:|--:|--:|")
    for folder in arguments.folders:
        for section, (normal, faulty) in labelled_clips(folder).items():
            for size in map(int, arguments.sizes.split(",")):
                if faulty and size <= len(normal):
                    found = shares(normal, faulty, size, arguments.draws)
                    print(f"| {folder.name} {section} | {size} | {found} |", flush=True)


if __name__ == "__main__":
    main()
