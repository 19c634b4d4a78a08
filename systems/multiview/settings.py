"""Settings of `multiview`. One setting serves every machine."""

from collections.abc import Sequence

from pydantic import Field, field_validator

from firstshot.common.audio.features import Feature
from firstshot.common.backends.density_knn import DensityKnn
from firstshot.common.dcase.dataset import Unit
from firstshot.common.method import Cost, Method, Settings, audio_seconds

VIEWS = ("spectrum", "quiet", "steady", "loud", "transients", "flutter", "onsets", "rhythm")
DEFAULT_VIEWS = "spectrum,quiet,transients,flutter,onsets,rhythm"


class MatcherSettings(Settings):
    neighbours: int = Field(3, ge=1, le=100)  # whose mean distance is a normal clip's sparseness
    max_sparseness: float = Field(3.0, ge=1)  # in medians

    @property
    def backend(self) -> DensityKnn:
        return DensityKnn(neighbours=self.neighbours, max_sparseness=self.max_sparseness)


class MultiviewSettings(MatcherSettings):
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
        from firstshot.common.audio.spectrogram import analysis_rate
        from firstshot.systems.multiview.views import Views

        return [Views(analysis_rate(self.sample_rate or rate))]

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
