"""Settings of the four fine-tuned encoders. The defaults are the report's, except where marked."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from pydantic import Field

from firstshot.common.audio.clip import Clip
from firstshot.common.dcase.dataset import Unit
from firstshot.common.method import UNTRAINED, Cost, PretrainedSettings, audio_seconds
from firstshot.common.nets.encoders.sources import SPEECH_ARCHITECTURES, find_encoder
from firstshot.common.nets.hardware import TorchMethod
from firstshot.common.nets.training_settings import AngularSettings, Schedule


class EncoderSettings(AngularSettings, PretrainedSettings):
    detector_fields: ClassVar[set[str]] = {"neighbours"}
    weight_decay: ClassVar[float] = 0.01

    layers: int = Field(0, ge=0)  # ours: keep only so many transformer layers; 0 keeps all
    freeze_convolutions: bool = False
    lora_rank: int = Field(0, ge=0, le=1024)  # ours: freeze the encoder and train adapters; 0 tunes it all
    segment_seconds: float = Field(2.0, ge=0.1, le=30)
    min_segments: int = Field(5, ge=1, le=100)
    embedding_size: int = Field(128, ge=4, le=4096, multiple_of=4)
    steps: int = Field(10_000, ge=1)
    learning_rate: float = Field(5e-4, gt=0)
    # These three, like ArcFace's scale and margin, follow the same authors' 2025 report: its batch of 32 in four parts.
    batch_size: int = Field(8, ge=1)
    accumulation: int = Field(4, ge=1)
    warm_up_steps: int = Field(360, ge=0)
    validations: int = Field(20, ge=1)  # ours
    checkpoint: Literal["last", "best"] = "last"  # the report's is `best`, by the labelled development clips
    aggregator_steps: int = Field(2000, ge=1)  # ours
    aggregator_clips: int = Field(0, ge=0)  # ours: train the aggregator on so many clips; 0 takes all
    neighbours: int = Field(2, ge=1)

    @property
    def wants_labels(self) -> bool:
        return self.checkpoint == "best"

    def schedule(self, clips: int) -> Schedule:
        return Schedule(self.steps, self.accumulation, self.warm_up_steps, cosine_decay=True, max_gradient_norm=1.0)

    def check(self, fitted: Sequence[Clip]) -> dict[str, str]:
        return super().check(fitted) | find_encoder(self.model, SPEECH_ARCHITECTURES).revisions

    def cost(self, training: Sequence[Unit], scored: Sequence[Unit]) -> Cost:
        # For each second of audio. An uncut model is taken to be a large one.
        convolutions = transformer = 2e-4
        if self.is_pretrained:
            convolutions = 0.035
            transformer = 0.003 * self.layers if self.layers else 0.13
        step = convolutions * (1 if self.freeze_convolutions else 3) + 3 * transformer
        trained_seconds = self.steps * self.batch_size * self.accumulation * self.segment_seconds
        return Cost(1.5 * step * trained_seconds, (convolutions + transformer) * audio_seconds(scored))


def _encoder(architecture: str, title: str, large: str, base: str) -> TorchMethod:
    name = f"thuee_{architecture}"
    return TorchMethod(
        name=name,
        implementation="firstshot.systems.thuee_pretrained.system:EncoderSystem",
        systems={
            name: f"THUEE {title}, mean-min: mean of segments, nearest neighbours by domain",
            f"{name}_tf_none": f"THUEE {title}, tf-none: transformer over segments, nearest neighbours",
            f"{name}_tf_min": f"THUEE {title}, tf-min: transformer over segments, nearest neighbours by domain",
        },
        settings=EncoderSettings,
        description={
            "acoustic_features": "raw waveform",
            "embeddings": title,
            "machine_learning_method": "transformer, ArcFace, KNN",
            "attribute_usage": "classification",
        },
        presets={
            "paper": {"model": large, "precision": "fp32"},
            "fast": {
                "model": base,
                "layers": 3,
                "freeze_convolutions": True,
                "steps": 300,
                "warm_up_steps": 30,
                "batch_size": 16,
                "accumulation": 1,
                "validations": 3,
                "aggregator_steps": 300,
                "aggregator_clips": 500,
            },
            "tiny": {
                "model": UNTRAINED + architecture,
                "segment_seconds": 0.6,
                "embedding_size": 16,
                "steps": 25,
                "warm_up_steps": 2,
                "learning_rate": 5e-3,
                "accumulation": 1,
                "validations": 1,
                "aggregator_steps": 10,
                "aggregator_clips": 64,
                "precision": "fp32",
            },
        },
    )


ENCODERS = (
    _encoder("wav2vec2", "Wav2Vec 2.0", "facebook/wav2vec2-xls-r-300m", "facebook/wav2vec2-base-960h"),
    _encoder("hubert", "HuBERT", "facebook/hubert-large-ll60k", "facebook/hubert-base-ls960"),
    _encoder("unispeech", "UniSpeech", "microsoft/unispeech-large-1500h-cv", "microsoft/unispeech-sat-base"),
    _encoder("wavlm", "WavLM", "microsoft/wavlm-large", "microsoft/wavlm-base-plus"),
)
