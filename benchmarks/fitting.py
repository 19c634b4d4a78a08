"""How `multiview` grows from 2,000 to 20,000 windows, in CPU seconds and peak memory."""

import argparse
import resource
import time
from pathlib import Path

import numpy as np

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import audio_from, open_audio
from firstshot.common.backends.calibration import held_out
from firstshot.common.state import State
from firstshot.common.storage.cache import NoCache
from firstshot.common.system import Context
from firstshot.systems.multiview.settings import MULTIVIEW, MultiviewSettings

SIZES = (2000, 20_000)


def windows(files, seconds, count):
    """Pieces at random places and gains, so that none is a copy. Those of one file form a group."""
    rng, recordings = np.random.default_rng(0), []
    for number in rng.integers(len(files), size=count).tolist():
        audio = files[number]
        frames = min(round(seconds * audio.native_rate), audio.frames)
        start = int(rng.integers(audio.frames - frames + 1))
        samples = audio.read(audio.native_rate, start, start + frames) * 10 ** (rng.normal() / 20)
        recordings.append(Clip(audio_from(samples, audio.native_rate), group=number))
    return recordings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of WAV files, such as a machine's train/")
    parser.add_argument("--seconds", type=float, nargs="+", default=[1, 10])
    args = parser.parse_args()
    files = [open_audio(path) for path in sorted(args.folder.glob("*.wav"))]
    for seconds in args.seconds:
        costs = []
        for count in SIZES:
            recordings = windows(files, seconds, count)
            system, started = MULTIVIEW.system(MultiviewSettings(), Context(0, NoCache(), memo={})), time.process_time()
            system.fit(State(), recordings, held_out(recordings))
            costs.append(time.process_time() - started)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(
            f"Windows of {seconds:g} s: {costs[0]:.1f} s, {costs[1]:.1f} s ({costs[1] / costs[0]:.1f}x), {peak:.2f} GB"
        )


if __name__ == "__main__":
    main()
