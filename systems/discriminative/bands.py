"""The two recipes of 2026: an encoder, frozen or tuned, pooled in each band and matched by `varmin_knn`."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import Audio
from firstshot.common.backends.backend import Backend
from firstshot.common.backends.varmin_knn import VarminKnn
from firstshot.common.hooks import Hook
from firstshot.common.nets.bands import band_features, encoder_state
from firstshot.common.nets.classifier import train_classifier
from firstshot.common.nets.device import seeded
from firstshot.common.nets.encoders.encoder import Encoder
from firstshot.common.nets.network_system import NetworkSystem
from firstshot.common.nets.objectives import Classes, angular_objective
from firstshot.common.nets.training import merge_adapters
from firstshot.common.state import Arrays, State
from firstshot.common.storage.cache import digest
from firstshot.common.storage.code_identity import code_digest
from firstshot.common.system import FeatureSystem, TrainingData
from firstshot.systems.discriminative.pooled import WHOLE_SECONDS, for_training, new_encoder, saved_encoder
from firstshot.systems.discriminative.settings import BandsSettings, LoraBandsSettings
from firstshot.systems.discriminative.system import class_with_domain

BandsSettingsT = TypeVar("BandsSettingsT", bound=BandsSettings)


class BandsSystem(NetworkSystem[BandsSettingsT, Encoder], FeatureSystem[BandsSettingsT]):
    def train(self, data: TrainingData) -> State:
        """Nothing is learnt."""
        with seeded(0, self.context.threads):
            return encoder_state(new_encoder(self.settings, WHOLE_SECONDS), self.compute.notes)

    def rebuild(self, network: State) -> Encoder:
        return saved_encoder(self.settings.encoder, network.notes["_encoder"], network.arrays).to(self.compute.device)

    def fit_features(self, network: State, clips: Sequence[Clip], held_out: np.ndarray) -> tuple[State, np.ndarray]:
        """All clips calibrate, unless the encoder has learnt from some."""
        return State(), held_out | ("steps" not in network.notes)

    def backends(self) -> dict[str, Backend]:
        return {"": VarminKnn(neighbours=self.settings.neighbours)}

    def embed(self, network: State, detector: State, audio: Sequence[Audio]) -> Arrays:
        # Every seed and data set shares a frozen encoder's embeddings. Only the training's key covers a user's code.
        own_code = self.context.checkpoint_key if isinstance(self.settings.encoder, Hook) else ""
        key, gamma = digest(code_digest(__name__), network.notes["_checksum"], own_code), self.settings.gamma
        return {self.name: band_features(self.module_of(network), audio, gamma, self.compute, self.context, key)}


class AdaptedBandsSystem(BandsSystem[LoraBandsSettings]):
    def train(self, data: TrainingData) -> State:
        """As `beats_lora`, whose pooling and projection are then dropped."""
        settings, context, seconds = self.settings, self.context, self.settings.segment_seconds(data.fitted)
        with seeded(context.seed, context.threads, self.compute.device):
            network = for_training(new_encoder(settings, WHOLE_SECONDS), seconds, settings)
            data = network.labelled(data, settings, context)
            objective = angular_objective(Classes(data.fitted, class_with_domain), network.size, settings)
            notes = train_classifier(network, objective, data, settings, context)
        merge_adapters(network.encoder)
        return encoder_state(network.encoder, notes)
