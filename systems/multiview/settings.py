"""Settings of `multiview` and `encoder_knn`. One setting serves every machine."""

from collections.abc import Sequence
from typing import Annotated, ClassVar

from pydantic import Field, field_validator

from firstshot.common.audio.clip import Clip, Feature
from firstshot.common.audio.front_ends import Through
from firstshot.common.backends.density_knn import DensityKnn
from firstshot.common.dcase.dataset import Unit
from firstshot.common.method import UNTRAINED, Cost, Method, PretrainedSettings, Settings, audio_seconds
from firstshot.common.nets.encoders.sources import ARCHITECTURES, AST, find_encoder
from firstshot.common.nets.hardware import TorchMethod

VIEWS = ("spectrum", "quiet", "steady", "loud", "transients", "flutter", "onsets", "rhythm")
DEFAULT_VIEWS = "spectrum,quiet,transients,flutter,onsets,rhythm"


class MatcherSettings(Settings):
    neighbours: int = Field(3, ge=1, le=100)  # whose mean distance is a normal clip's sparseness
    max_sparseness: float = Field(3.0, ge=1)  # in medians

    @property
    def backend(self) -> DensityKnn:
        return DensityKnn(neighbours=self.neighbours, max_sparseness=self.max_sparseness)


class MultiviewSettings(MatcherSettings):
    with_far_microphone: ClassVar[str] = "both"

    sample_rate: int | None = Field(None, ge=8_000, le=192_000)  # by default, that of the training clips
    views: str = DEFAULT_VIEWS

    @field_validator("views")
    @classmethod
    def _in_order(cls, text: str) -> str:
        names = {name.strip() for name in text.split(",")}
        if not names <= set(VIEWS):
            raise ValueError(f"give some of {', '.join(VIEWS)}, with commas between them")
        return ",".join(name for name in VIEWS if name in names)

    @property
    def experts(self) -> list[str]:
        return self.views.split(",")

    def features(self, rate: int) -> list[Feature]:
        from firstshot.common.audio.denoising import WITHOUT_NOISE
        from firstshot.common.audio.spectrogram import analysis_rate
        from firstshot.common.audio.views import Views

        views = Views(analysis_rate(self.sample_rate or rate))
        return [Through(WITHOUT_NOISE, views) if self.front_end == "both" else views]

    def cost(self, training: Sequence[Unit], scored: Sequence[Unit]) -> Cost:
        return Cost(0, audio_seconds(scored) / 4000)


MATCHING = {
    "machine_learning_method": "KNN",
    "domain_generalization_method": "local-density normalization",
}

MULTIVIEW = Method(
    name="multiview",
    implementation="firstshot.systems.multiview.system:MultiviewSystem",
    systems={"multiview": "Ours: experts on six views of the spectrogram, with no network to train or download"},
    settings=MultiviewSettings,
    description={
        "acoustic_features": "spectrogram",
        "aggregation_method": "average, quietest and loudest frames, onsets, rhythm",
        **MATCHING,
    },
    is_light=True,
)


class EncoderKnnSettings(MatcherSettings, PretrainedSettings):
    detector_fields: ClassVar[set[str]] = set(MatcherSettings.model_fields)
    with_far_microphone: ClassVar[str] = "far_subtracted"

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
