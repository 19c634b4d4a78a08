"""The sounds behind the stored scores. A change to any sample makes those scores wrong."""

from pathlib import Path

import numpy as np
import soundfile

FAULTS = ("none", "whine", "click", "slower", "harder", "hiss", "warble", "louder")


def pump(seed, fault="none", rate=16_000, seconds=2.0):
    """Two tones and a ringing stroke in noise, so that every view of `multiview` has something to find."""
    random = np.random.RandomState(seed)  # NumPy keeps its numbers the same in all versions
    time = np.arange(round(rate * seconds)) / rate
    pitch, force = 440 + 60 * (seed % 2) + random.uniform(-2, 2), random.uniform(0.8, 1.2)
    since_stroke = (time + random.uniform()) % (0.37 if fault == "slower" else 0.25)
    strokes = force * np.exp(-since_stroke / 0.012) * (np.sin(9000 * since_stroke) + random.normal(0, 0.3, len(time)))
    noise = random.normal(0, random.uniform(0.008, 0.012), len(time)) * np.sqrt(rate / 16_000)
    hum = 0.05 * np.sin(2 * np.pi * pitch * time) + 0.01 * np.sin(2 * np.pi * 5 * pitch * time)
    healthy = 0.005 + 0.01 * np.sin(2 * np.pi * 11 * time) + hum + 0.1 * strokes + noise
    added = {
        "whine": 0.01 * np.sin(2 * np.pi * 0.3 * rate * time),
        "click": 0.6 * (np.arange(len(time)) == rate // 3),
        "harder": 0.1 * strokes,
        "hiss": 0.7 * np.diff(noise, prepend=0),
        "warble": 0.8 * (hum + noise) * np.sin(2 * np.pi * 7 * time),
        "louder": healthy,
    }
    return healthy + added.get(fault, 0)


def clips(kind="mono"):
    """New clips, one with each fault, and their rate."""
    rate = {"narrow": 8000, "wide": 48_000}.get(kind, 16_000)
    new = [pump(100 + row, fault, rate, seconds=3.3 if row == 1 else 2) for row, fault in enumerate(FAULTS)]
    if kind == "stereo":  # the fault changes sides from clip to clip
        pairs = [[each, pump(200 + row, seconds=len(each) / rate)] for row, each in enumerate(new)]
        new = [np.column_stack(pair[::-1] if row % 2 else pair) * [1, 0.5] for row, pair in enumerate(pairs)]
    return new, rate


def write(path, samples, rate=16_000):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.round(samples * 2**15).astype(np.int16), rate)
    return path


def recordings():
    """Files for `detect`: one of several windows, and one with a narrower band."""
    long = np.concatenate([pump(100 + row, fault) for row, fault in enumerate(FAULTS)])[:-5000]
    return [write("new/long.wav", long), write("new/narrow.wav", pump(101, "whine", 8000), 8000)]


def edition(folder="dcase2023t2"):
    """One development and one evaluation machine."""
    for first_seed, place in ((300, "dev_data/raw/fan"), (400, "eval_data/raw/grinder")):
        for row in range(24):
            domain = "target" if row % 4 == 3 else "source"
            part, label = "train" if row < 16 else "test", "normal" if row < 20 else "anomaly"
            name = f"section_00_{domain}_{part}_{label}_{row:04d}_spd_{row % 2}.wav"
            if part == "test" and "eval" in place:
                name = f"section_00_{row - 16:04d}.wav"
            write(Path(folder, place, part, name), pump(first_seed + row, FAULTS[max(row - 19, 0)], seconds=1))
    return folder
