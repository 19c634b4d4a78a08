"""Settings of `multiview` and `encoder_knn`. One setting serves every machine."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, get_args

from pydantic import Field, field_validator

from firstshot.common.dataset import Recording, Unit
from firstshot.common.method import UNTRAINED, Cost, Method, PretrainedSettings, Settings, audio_seconds
from firstshot.common.pretrained import revisions

View = Literal["steady", "loud", "transients", "flutter"]
VIEWS: tuple[View, ...] = get_args(View)
AST = "audio-spectrogram-transformer"


class MatcherSettings(Settings):
    neighbours: int = Field(3, ge=1, le=100)  # whose mean distance is a normal clip's sparseness
    max_sparseness: float = Field(3.0, ge=1)  # in medians


class MultiviewSettings(MatcherSettings):
    sample_rate: int = Field(16_000, ge=8_000, le=192_000)
    views: str = ",".join(VIEWS)

    @field_validator("views")
    @classmethod
    def _in_order(cls, text: str) -> str:
        names = {name.strip() for name in text.split(",")}
        if not names <= set(VIEWS):
            raise ValueError(f"give some of {', '.join(VIEWS)}, with commas between them")
        return ",".join(name for name in VIEWS if name in names)

    def cost(self, training: Sequence[Unit], scored: Sequence[Unit]) -> Cost:
        return Cost(0, audio_seconds(scored) / 2500)


class EncoderKnnSettings(MatcherSettings, PretrainedSettings):
    detector_fields: ClassVar[set[str]] = set(MatcherSettings.model_fields)

    model: Annotated[str, Field(min_length=1)] = "MIT/ast-finetuned-audioset-10-10-0.4593"
    layers: int = Field(0, ge=0)  # keep only so many transformer layers; 0 keeps all
    gamma: float = Field(8.0, ge=0, le=100)  # of deviation pooling; 0 is the plain mean

    def group_of(self, machine: str) -> str:
        return "all"

    def check(self, fitted: Sequence[Recording]) -> dict[str, str]:
        return revisions(self.model) if self.is_pretrained else {}

    def cost(self, training: Sequence[Unit], scored: Sequence[Unit]) -> Cost:
        return Cost(0, audio_seconds(scored) * (0.013 * (self.layers or 12) if self.is_pretrained else 0.001))


_MATCHING = {
    "machine_learning_method": "KNN",
    "domain_generalization_method": "local-density normalization",
}

MULTIVIEW = Method(
    name="multiview",
    implementation="firstshot.systems.multiview.system:MultiviewSystem",
    systems={"multiview": "Ours: four views of the spectrogram, matched band by band; no weights and no training"},
    settings=MultiviewSettings,
    description={
        "acoustic_features": "spectrogram",
        "aggregation_method": "average, loudest frames",
        **_MATCHING,
    },
)

ENCODER_KNN = Method(
    name="encoder_knn",
    implementation="firstshot.systems.multiview.encoder_knn:EncoderKnnSystem",
    systems={"encoder_knn": "Ours: a frozen audio encoder with deviation pooling, matched band by band"},
    settings=EncoderKnnSettings,
    description={"embeddings": "frozen transformer", "aggregation_method": "deviation pooling", **_MATCHING},
    presets={"fast": {"layers": 6}, "tiny": {"model": UNTRAINED + AST, "precision": "fp32"}},
)
