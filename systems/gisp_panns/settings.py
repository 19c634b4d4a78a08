"""Settings of the fine-tuned CNN14. The report gives the rate and its schedule; the rest are ours."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from firstshot.common.audio.clip import Clip
from firstshot.common.dcase.dataset import Unit
from firstshot.common.method import UNTRAINED, Cost, PretrainedSettings, audio_seconds
from firstshot.common.nets.hardware import TorchMethod
from firstshot.common.nets.training_settings import ClassifierSettings, Schedule
from firstshot.systems.gisp_panns.checkpoint import AUDIOSET, revision_of

FULL_WIDTH = 64  # CNN14's


class PannsSettings(ClassifierSettings, PretrainedSettings):
    model: str = Field(AUDIOSET, min_length=1)  # or the path of a checkpoint
    training_sets: Literal["both", "own"] = "own"
    segment_seconds: float = Field(10.0, ge=0.7, le=60)
    hidden_size: int = Field(512, ge=1, le=8192)  # of the classifier
    steps: int = Field(10_000, ge=1)
    batch_size: int = Field(32, ge=2)
    learning_rate: float = Field(1e-4, gt=0)
    validations: int = Field(10, ge=1)

    @property
    def width(self) -> int:
        """Channels of the first convolution."""
        return FULL_WIDTH if self.is_pretrained else 2

    def schedule(self, clips: int) -> Schedule:
        return Schedule(self.steps, cosine_decay=True)

    def check(self, fitted: Sequence[Clip]) -> dict[str, str]:
        return super().check(fitted) | (revision_of(self.model) if self.is_pretrained else {})

    def cost(self, training: Sequence[Unit], scored: Sequence[Unit]) -> Cost:
        per_second = 0.025 if self.is_pretrained else 0.001
        trained_seconds = self.steps * self.batch_size * self.segment_seconds
        return Cost(4 * per_second * trained_seconds, per_second * audio_seconds(scored))


PANNS = TorchMethod(
    name="gisp_panns",
    implementation="firstshot.systems.gisp_panns.system:PannsSystem",
    systems={"gisp_panns": "GISP System 3: CNN14 tuned on attribute groups, distance to the nearest group centre"},
    settings=PannsSettings,
    description={
        "input_sampling_rate": "32kHz",
        "acoustic_features": "log-mel energies",
        "data_augmentation": "SpecAugment",
        "embeddings": "PANNs",
        "machine_learning_method": "CNN",
        "attribute_usage": "classification",
    },
    presets={
        "paper": {"precision": "fp32"},
        "fast": {"segment_seconds": 2.5, "steps": 400, "batch_size": 16, "validations": 2},
        "tiny": {
            "model": f"{UNTRAINED}cnn14",
            "segment_seconds": 1.0,
            "hidden_size": 32,
            "steps": 20,
            "batch_size": 8,
            "learning_rate": 1e-2,
            "validations": 1,
            "precision": "fp32",
        },
    },
)
