"""`far_subtracted` beside the public code that it follows: their largest difference, and their CPU time.

    python benchmarks/subtraction.py CHECKOUT FOLDER...

CHECKOUT is one of GitHub's kasahart/asd-experiments, and each FOLDER holds stereo WAV files at 16 kHz. It needs torch.
The exit status is 1 if a sample differs by more than 1e-5 of its clip's peak.
"""

import runpy
import sys
import time
from pathlib import Path

import numpy as np
import torch

from firstshot.common.audio.front_ends import FAR_SUBTRACTED
from firstshot.common.audio.parallel import tune_process
from firstshot.common.audio.reading import open_audio

TOLERANCE = 1e-5


def main(checkout: Path, folders: list[Path]) -> int:
    public = runpy.run_path(str(checkout / "src" / "asd_min" / "waveform.py"))
    torch.set_num_threads(1)
    tune_process()
    differences, seconds = [], []
    for path in sorted(path for folder in folders for path in folder.rglob("*.wav")):
        started = time.process_time()
        ours = FAR_SUBTRACTED([open_audio(path)])[0].read(16_000)
        halfway = time.process_time()
        theirs = public["w1"](public["load_audio"](path))
        seconds.append([halfway - started, time.process_time() - halfway])
        differences.append(abs(ours - theirs).max() / abs(theirs).max())
    own_ms, public_ms = 1000 * np.median(seconds, axis=0)
    print(f"{len(differences):,} clips. The largest difference is {max(differences):.1e} of a clip's peak.")
    print(f"A clip takes {own_ms:.2f} ms, and {public_ms:.2f} ms in the public code: {public_ms / own_ms:.1f}x.")
    return int(max(differences) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), list(map(Path, sys.argv[2:]))))
