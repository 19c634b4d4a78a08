"""Settings of `encoder_knn`."""

from collections.abc import Sequence
from typing import Annotated, ClassVar

from pydantic import Field

from firstshot.common.audio.clip import Clip
from firstshot.common.dcase.dataset import Unit
from firstshot.common.method import UNTRAINED, Cost, PretrainedSettings, audio_seconds
from firstshot.common.nets.encoders.sources import ARCHITECTURES, AST, find_encoder
from firstshot.common.nets.hardware import TorchMethod
from firstshot.systems.multiview.settings import MATCHING, MatcherSettings


class EncoderKnnSettings(MatcherSettings, PretrainedSettings):
    detector_fields: ClassVar[set[str]] = set(MatcherSettings.model_fields)

    model: Annotated[str, Field(min_length=1)] = "MIT/ast-finetuned-audioset-10-10-0.4593"
    layers: int = Field(0, ge=0)  # keep only so many transformer layers; 0 keeps all
    gamma: float = Field(8.0, ge=0, le=100)  # of deviation pooling, as published for BEATs; 0 is the plain mean

    def group_of(self, machine: str) -> str:
        return "all"

    def check(self, fitted: Sequence[Clip]) -> dict[str, str]:
        return find_encoder(self.model, ARCHITECTURES).revisions

    def cost(self, training: Sequence[Unit], scored: Sequence[Unit]) -> Cost:
        per_second = 0.013 * (self.layers or 12) if self.is_pretrained else 0.001
        return Cost(0, per_second * audio_seconds(scored))


ENCODER_KNN = TorchMethod(
    name="encoder_knn",
    implementation="firstshot.systems.multiview.encoder_knn:EncoderKnnSystem",
    systems={"encoder_knn": "Ours: a frozen audio encoder with deviation pooling, matched band by band"},
    settings=EncoderKnnSettings,
    description={"embeddings": "frozen transformer", "aggregation_method": "deviation pooling", **MATCHING},
    presets={"fast": {"layers": 6}, "tiny": {"model": UNTRAINED + AST, "precision": "fp32"}},
)
