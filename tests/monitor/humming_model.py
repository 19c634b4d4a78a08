"""One model of the humming machine for all tests of monitoring, and recordings to play to it."""

import csv
import json
from functools import cache
from pathlib import Path

import numpy as np
from hums import hum, write

from firstshot.detector import Detector

CHANGES = {
    ".": lambda seed: hum(seed),
    "F": lambda seed: hum(seed, whine=0.2),
    "f": lambda seed: hum(seed, whine=0.05),
    "-": lambda seed: hum(seed) / 2,
    "=": lambda seed: hum(seed, whine=0.2) / 2,
    "0": lambda seed: hum(seed, pitch=0) / 300,
    "C": lambda seed: np.clip(hum(seed) * 30, -1, 1),
}


@cache
def humming_model():
    """Fitted on arrays, in windows of one second."""
    return Detector().fit([hum(seed) for seed in range(700, 760)], sample_rate=16000)


def played(script, first_seed=1000):
    """A second for each letter."""
    return np.concatenate([CHANGES[letter](first_seed + second) for second, letter in enumerate(script)])


def endless_wav(samples):
    """As ffmpeg writes it to a pipe."""
    content = bytearray(Path(write("piped.wav", samples)).read_bytes())
    content[4:8] = content[40:44] = b"\xff" * 4
    return bytes(content)


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()))


def objects_of(text):
    return [json.loads(line) for line in text.splitlines()]
