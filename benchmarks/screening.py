"""How often the screening of a training set is right on labelled recordings, and what it costs.

    python benchmarks/screening.py FOLDER [FOLDER ...] [--sizes 7,20,40] [--draws 100]

Each folder holds one machine's clips under DCASE's names, in any subfolders. Every draw takes normal clips of one
section or id, screens them, and screens them again with one anomalous clip added.
"""

import argparse
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np

from firstshot.common.audio import screening
from firstshot.common.audio.reading import Audio, open_audio
from firstshot.common.audio.spectral import LogMel
from firstshot.common.dcase.clip_names import parse_name


def labelled_clips(folder: Path) -> dict[str, tuple[list[Audio], list[Audio]]]:
    """For each section, its normal and its anomalous clips."""
    sections: dict[str, tuple[list[Audio], list[Audio]]] = {}
    for path in sorted(folder.rglob("*.wav")):
        if clip := parse_name(path.name):
            sections.setdefault(clip.section, ([], []))[bool(clip.anomalous)].append(open_audio(path))
    return sections


def rates(normal: Sequence[Audio], faulty: Sequence[Audio], size: int, draws: int) -> str:
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(draws):
        drawn = [normal[row] for row in np.sort(rng.permutation(len(normal))[:size])]
        clean = screening.screen(drawn)
        with_fault = screening.screen([*drawn, faulty[rng.integers(len(faulty))]])
        outcomes.append(
            [
                with_fault.alone[-1],
                clean.alone.any(),
                (clean.silent | (clean.copy_of >= 0)).any(),
                (clean.rare_mode >= 0).any(),
                clean.groups.max() + 1 < size,
            ]
        )
    return " | ".join(f"{share:.0%}" for share in np.mean(outcomes, axis=0))


def cost(clips: Sequence[Audio]) -> str:
    """Beside the log-mel spectrogram that most systems begin with."""
    log_mel = LogMel(16_000, 1024, 512, 128, "htk", "reflect", 1e-10)
    screening.screen(clips[:20])  # for the imports
    started = time.process_time()
    screening.screen(clips)
    between = time.process_time()
    for clip in clips:
        log_mel.of(clip)
    own, reference = between - started, time.process_time() - between
    return f"{1000 * own / len(clips):.2f} ms of CPU a clip, {own / reference:.2f} times a log-mel spectrogram"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--sizes", default="7,20,40,60,300")
    parser.add_argument("--draws", type=int, default=100)
    arguments = parser.parse_args()
    units = {
        f"{folder.parent.name}/{folder.name} {section}": clips
        for folder in arguments.folders
        for section, clips in labelled_clips(folder).items()
    }
    print(cost(max((normal for normal, _ in units.values()), key=len)))
    print("| Machine | Clips | Fault set aside | Clean set: set aside | silent or copy | rare mode | merged |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with mock.patch.object(screening, "sketch", cache(screening.sketch)):  # the draws repeat their clips
        for name, (normal, faulty) in units.items():
            for size in map(int, arguments.sizes.split(",")):
                if faulty and size <= len(normal):
                    print(f"| {name} | {size} | {rates(normal, faulty, size, arguments.draws)} |", flush=True)


if __name__ == "__main__":
    main()
