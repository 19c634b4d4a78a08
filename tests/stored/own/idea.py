"""A user's feature function and whole system, written to the manual of version 0.3.0."""

import numpy as np

from firstshot.common.method import Method, Settings
from firstshot.common.state import State
from firstshot.common.system import Fit, System


def embed(samples, rate):
    frames = samples[: len(samples) // 64 * 64].reshape(-1, 64) * np.hanning(64)
    levels = 10 * np.log10(abs(np.fft.rfft(frames)[:, 1:]) ** 2 + 1e-12)
    return np.quantile(levels, 0.95, axis=0).reshape(4, -1)


def levels(audio):
    return np.log([clip.read(16_000).var() + 1e-12 for clip in audio])


class LoudnessSettings(Settings):
    power: float = 1


class Loudness(System):
    def train(self, data):
        return State({"spread": levels([each.audio for each in data.fitted]).std(keepdims=True)}, {"factor": 2})

    def fit(self, network, recordings, held_out):
        audio = [each.audio for each in recordings]
        detector = State({"usual": levels(audio)[~held_out].mean(keepdims=True)}, {"offset": 0.5})
        unseen = np.where(held_out, self.score(network, detector, audio)[self.name], np.nan)
        return Fit(detector, {self.name: unseen}, parameters=2)

    def score(self, network, detector, audio):
        distances = abs(levels(audio) - detector.arrays["usual"]) / network.arrays["spread"]
        return {self.name: network.notes["factor"] * distances**self.settings.power + detector.notes["offset"]}


LOUDNESS = Method("loudness", Loudness, {"loudness": "Distance from the usual level"}, LoudnessSettings)
