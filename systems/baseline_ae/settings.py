"""Settings of the autoencoder baselines. The defaults are the official recipe's, except where marked as ours."""

from collections.abc import Sequence

from pydantic import Field

from firstshot.common.dcase.dataset import Unit
from firstshot.common.method import Cost, NetworkSettings, audio_seconds
from firstshot.common.nets.hardware import TorchMethod


class AutoencoderSettings(NetworkSettings):
    sample_rate: int = Field(16_000, ge=8_000, le=192_000)  # ours: the official code keeps each file's own rate
    fft_size: int = Field(1024, ge=64, le=16_384)
    hop: int = Field(512, ge=16)
    bands: int = Field(128, ge=8, le=512)
    frames: int = Field(5, ge=1, le=64)
    width: int = Field(128, ge=1, le=8192)
    bottleneck: int = Field(8, ge=1, le=8192)
    epochs: int = Field(100, ge=1)
    batch_size: int = Field(256, ge=2)
    learning_rate: float = Field(1e-3, gt=0)
    recorded_steps: bool = False  # ours: on CUDA, replay each step as one graph; not yet tried on a GPU

    def cost(self, training: Sequence[Unit], scored: Sequence[Unit]) -> Cost:
        vectors = audio_seconds(training) * self.sample_rate / self.hop
        per_vector = 0.001 / self.batch_size + 7e-6 * self.width / 128
        return Cost(self.epochs * vectors * per_vector, audio_seconds(scored) / 5000)


AUTOENCODER = TorchMethod(
    name="ae",
    implementation="firstshot.systems.baseline_ae.system:AutoencoderSystem",
    systems={
        "ae_mse": "The challenge's baseline: an autoencoder's mean squared residual",
        "ae_mahala": "The challenge's baseline: selective Mahalanobis distance of the mean residual",
    },
    settings=AutoencoderSettings,
    description={"acoustic_features": "log-mel energies", "machine_learning_method": "AE"},
    presets={
        "paper": {"precision": "fp32"},
        "tiny": {"width": 32, "bands": 64, "epochs": 15, "batch_size": 128, "learning_rate": 1e-2},
    },
    one_core=True,
)
