"""`encoder_knn`: a frozen encoder, pooled over time within each band, and the same matcher."""

from collections.abc import Sequence

import numpy as np
import scipy.signal

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import Audio
from firstshot.common.backends.backend import Backend
from firstshot.common.nets.bands import band_features, encoder_state
from firstshot.common.nets.device import seeded
from firstshot.common.nets.encoders.encoder import Encoder
from firstshot.common.nets.encoders.loading import load_encoder, rebuild_encoder
from firstshot.common.nets.network_system import NetworkSystem
from firstshot.common.state import Arrays, State
from firstshot.common.storage.cache import digest
from firstshot.common.storage.code_identity import code_digest
from firstshot.common.system import FeatureSystem, TrainingData
from firstshot.systems.multiview.settings import EncoderKnnSettings

LOWEST_HZ = 20  # the lower limit of audible sound


def high_passed(samples: np.ndarray, rate: int, lowest_hz: float) -> np.ndarray:
    """Without a recorder's offset, steady or settling. Three periods at each end let the filter itself settle."""
    sections = scipy.signal.butter(2, lowest_hz, "highpass", fs=rate, output="sos")
    padding = min(round(3 * rate / lowest_hz), len(samples) - 1)
    return scipy.signal.sosfiltfilt(sections, samples, padlen=padding).astype(np.float32)


class EncoderKnnSystem(NetworkSystem[EncoderKnnSettings, Encoder], FeatureSystem[EncoderKnnSettings]):
    def train(self, data: TrainingData) -> State:
        """Nothing is learnt. Keeping the weights lets a fitted model do without the hub."""
        with seeded(0, self.context.threads):
            encoder = load_encoder(self.settings.model, layers=self.settings.layers)
        return encoder_state(encoder, {"lowest_hz": LOWEST_HZ} | self.compute.notes)

    def rebuild(self, network: State) -> Encoder:
        return rebuild_encoder(network.notes["_encoder"], network.arrays).to(self.compute.device)

    def fit_features(self, network: State, clips: Sequence[Clip], held_out: np.ndarray) -> tuple[State, np.ndarray]:
        """The encoder was trained on none of the clips, so all of them calibrate."""
        return State(), np.ones(len(clips), dtype=bool)

    def backends(self) -> dict[str, Backend]:
        return {"": self.settings.backend}

    def embed(self, network: State, detector: State, audio: Sequence[Audio]) -> Arrays:
        """(clips, bands, width), each band of unit length."""
        encoder, lowest_hz = self.module_of(network), network.notes.get("lowest_hz")

        def prepared(samples: np.ndarray) -> np.ndarray:
            return high_passed(samples, encoder.rate, lowest_hz) if lowest_hz else samples

        # Every seed and data set shares its embeddings, so their key holds nothing of this training.
        key = digest(code_digest(__name__), network.notes.get("_checksum") or network.checksum, lowest_hz)
        bands = band_features(encoder, audio, self.settings.gamma, self.compute, self.context, key, prepared)
        return {self.name: bands / np.maximum(np.linalg.norm(bands, axis=2, keepdims=True), 1e-12)}
