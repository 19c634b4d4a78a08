"""Settings of ASDKit's three recipes and the two of 2026. The defaults are the published ones, except where marked."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, field_validator

from firstshot.common.audio.clip import Clip
from firstshot.common.dcase.dataset import Unit
from firstshot.common.errors import InputError
from firstshot.common.hooks import Hook, OwnOr
from firstshot.common.method import UNTRAINED, Cost, Precision, PretrainedSettings, audio_seconds
from firstshot.common.nets.encoders.sources import BEATS, EAT, EAT_BASE, GET_BEATS, find_encoder
from firstshot.common.nets.hardware import TorchMethod
from firstshot.common.nets.training_settings import AngularSettings, Labels, Loss, Schedule

DENSITY = "_density"
SECONDS_STEP = 0.5  # ours: so that a clip of 10.02 s gives ASDKit's 10 s
FFT_SIZES = ("128", "256", "512", "1024", "2048", "4096", "8192")
PatchEncoderName = Annotated[str | Hook, OwnOr(BEATS, EAT)]
PUBLISHED = {BEATS: "BEATs_iter3.pt", EAT: EAT_BASE}  # ours: ASDKit's EAT is of epoch 10, which only fairseq can read
TITLES = {BEATS: "BEATs", EAT: "EAT", "adacos": "AdaCos", "arcface": "ArcFace", "specaugment": "SpecAugment"}


class RecipeSettings(AngularSettings):
    network: ClassVar[str]  # its kind, for meta.yaml
    weight_decay: ClassVar[float] = 0.01
    in_epochs: ClassVar[bool] = True

    precision: Precision = "fp32"
    loss: Loss = "adacos"
    labels: Labels = "auto"  # as in 2026. ASDKit's scores are with `attributes`.
    mixup: float = Field(0.5, ge=0, le=1)
    max_seconds: float = Field(18.0, ge=SECONDS_STEP, le=60)  # of a segment, which is as long as the longest clip
    epochs: int
    max_steps: int = Field(0, ge=0)  # ours: ends the training of a large set sooner; 0 sets no limit
    warm_up_steps: int = Field(0, ge=0)
    validations: int = Field(4, ge=1)  # ours

    @property
    @abstractmethod
    def pace(self) -> Cost:
        """Core-seconds for one second of a segment."""

    @property
    def description(self) -> dict[str, str]:
        augmentations = ["mixup"] * bool(self.mixup) + [_title(self.augment)] * (self.augment != "none")
        return super().description | {
            "machine_learning_method": f"{self.network}, {_title(self.loss)}, KNN",
            "data_augmentation": ", ".join(augmentations) or "none",
        }

    def segment_seconds(self, fitted: Sequence[Clip]) -> float:
        """That is 11 s for 2020, 10 s for 2021 and 2022, 18 s for 2023, and 12 s for 2024."""
        longest = max(each.audio.seconds for each in fitted)
        return min(max(round(longest / SECONDS_STEP), 1) * SECONDS_STEP, self.max_seconds)

    def schedule(self, clips: int) -> Schedule:
        steps = math.ceil(self.epochs * clips / self.batch_size)
        return Schedule(min(steps, self.max_steps or steps), warm_up_steps=self.warm_up_steps)

    def cost(self, training: Sequence[Unit], scored: Sequence[Unit]) -> Cost:
        clips = [each for unit in training for each in unit.train]
        seconds = self.segment_seconds(clips)
        trained = self.schedule(len(clips)).steps * self.batch_size
        embedded = sum(math.ceil(each.audio.seconds / seconds) for unit in scored for each in unit.train + unit.test)
        clustered = self.clustered_machines(clips) if isinstance(self, PatchSettings) else ()
        clustering = self.pace.scoring * sum(each.audio.seconds for each in clips if each.machine in clustered)
        return Cost(clustering + self.pace.training * seconds * trained, self.pace.scoring * seconds * embedded)


def _title(name: str | Hook) -> str:
    return TITLES.get(str(name), str(name).rpartition(":")[2])


class NearestSettings(RecipeSettings):
    """For ASDKit's back end, and the one by local density."""

    detector_fields: ClassVar[set[str]] = {"neighbours", "smote_ratio", "density_neighbours"}

    neighbours: int = Field(1, ge=1)
    smote_ratio: float = Field(0.2, ge=0, le=1)
    density_neighbours: int = Field(4, ge=1, le=100)


class MultiresSettings(NearestSettings):
    network: ClassVar[str] = "CNN"

    encoder: Annotated[str | Hook, OwnOr("multires")] = "multires"
    fft_sizes: str = "256,1024,4096"  # one spectrogram and one branch for each
    width: int = Field(128, ge=8, le=1024, multiple_of=8)  # of each branch's embedding
    epochs: int = Field(16, ge=1)
    batch_size: int = Field(64, ge=2)
    learning_rate: float = Field(1e-3, gt=0)

    @field_validator("fft_sizes", mode="before")
    @classmethod
    def _known_sizes(cls, given: object) -> str:
        sizes = [size.strip() for size in str(given).split(",")]
        if not set(sizes) <= set(FFT_SIZES):
            raise ValueError(f"give some of {', '.join(FFT_SIZES)}, with commas between them")
        return ",".join(sizes)

    @property
    def pace(self) -> Cost:
        share = len(self.fft_sizes.split(",")) / 3 * max(self.width / 128, 0.5)
        return Cost(0.0037 * share, 0.0022 * share)


class PatchSettings(PretrainedSettings):
    """For BEATs, EAT, or a user's encoder in their place."""

    precision: Precision = "fp32"
    encoder: PatchEncoderName = BEATS
    model: str = ""  # a path or a name on the hub, in place of the encoder's `PUBLISHED` weights
    layers: int = Field(0, ge=0)  # ours: keep only so many transformer layers; 0 keeps all

    @property
    def weights(self) -> str:
        return f"{UNTRAINED}{self.encoder}" if self.model == UNTRAINED else self.model or PUBLISHED[str(self.encoder)]

    @property
    def architectures(self) -> list[str]:
        """That `weights` may be of."""
        return [str(self.encoder)]

    @property
    def is_pretrained(self) -> bool:
        return isinstance(self.encoder, Hook) or super().is_pretrained

    @property
    def needs_gpu(self) -> bool:
        return self.is_pretrained

    @property
    def pace(self) -> Cost:
        layers = (self.layers or 12) if self.is_pretrained else 0
        return Cost(0.001 + 0.007 * layers, 0.001 + 0.003 * layers)

    @property
    def description(self) -> dict[str, str]:
        if isinstance(self.encoder, Hook):
            return super().description | {"embeddings": _title(self.encoder)}
        return super().description | {"embeddings": TITLES[find_encoder(self.weights, self.architectures).architecture]}

    def check(self, fitted: Sequence[Clip]) -> dict[str, str]:
        is_own = isinstance(self.encoder, Hook)
        if self.encoder == BEATS and not self.model and not Path(self.weights).exists():
            raise InputError(f"{GET_BEATS} Or give --set SYSTEM.encoder=eat, whose weights download themselves.")
        return super().check(fitted) | ({} if is_own else find_encoder(self.weights, self.architectures).revisions)


class LoraSettings(PatchSettings, RecipeSettings):
    network: ClassVar[str] = "transformer, LoRA"
    further_targets: ClassVar[tuple[str, ...]] = ()  # for adapters, beside the encoder's own

    lora_rank: int = Field(64, ge=1, le=1024)
    lora_alpha: int = Field(8, ge=1)  # an adapter's update is scaled by alpha / rank
    embedding_size: int = Field(256, ge=2, le=4096)
    epochs: int = Field(25, ge=1)
    batch_size: int = Field(8, ge=2)
    learning_rate: float = Field(1e-4, gt=0)
    warm_up_steps: int = Field(5000, ge=0)


class BeatsLoraSettings(LoraSettings, NearestSettings):
    # ASDKit saves only what has a gradient, so its pooling's batch norms score with mean 0 and variance 1.
    pooling_statistics: Literal["reset", "learnt"] = "reset"


class EatLoraSettings(LoraSettings, NearestSettings):
    encoder: PatchEncoderName = EAT


class BandsSettings(PatchSettings):
    detector_fields: ClassVar[set[str]] = {"gamma", "neighbours"}
    with_far_microphone: ClassVar[str] = "far_subtracted"

    gamma: float = Field(4.0, ge=0, le=100)  # of deviation pooling; 0 is the plain mean
    neighbours: int = Field(4, ge=1, le=100)  # whose mean distance is a normal clip's density

    @property
    def architectures(self) -> list[str]:
        return [BEATS, EAT]

    def group_of(self, machine: str) -> str:
        return "all"

    def cost(self, training: Sequence[Unit], scored: Sequence[Unit]) -> Cost:
        frozen = Cost(0, self.pace.scoring * audio_seconds(scored))
        return super().cost(training, scored) if isinstance(self, LoraSettings) else frozen


class LoraBandsSettings(BandsSettings, LoraSettings):
    further_targets: ClassVar[tuple[str, ...]] = ("k_proj",)

    max_seconds: float = Field(10.0, ge=SECONDS_STEP, le=60)


def _method(name: str, implementation: str, summary: str, settings: type[RecipeSettings], **rest: Any) -> TorchMethod:
    systems = {
        name: f"ASDKit's recipe: {summary}, then the nearest neighbour with SMOTE",
        name + DENSITY: f"ASDKit's recipe: {summary}, then neighbours by local density",
    }
    return TorchMethod(name, f"firstshot.systems.discriminative.system:{implementation}", systems, settings, **rest)


_CLASSIFIES, _LOG_MEL = {"attribute_usage": "classification"}, {"acoustic_features": "log-mel energies"}
_BANDS = _LOG_MEL | {
    "aggregation_method": "deviation pooling in each band",
    "machine_learning_method": "transformer, KNN",
    "domain_generalization_method": "variance-minimizing local-density normalization",
}
_FAST = {"max_seconds": 10, "precision": "auto"}
_TINY = {"epochs": 100, "max_steps": 20, "batch_size": 8, "max_seconds": 3, "validations": 1, "learning_rate": 1e-2}
_LORA_PRESETS = {
    "fast": _FAST | {"layers": 6, "max_steps": 800, "warm_up_steps": 20, "learning_rate": 5e-4},
    "tiny": _TINY | {"model": UNTRAINED, "lora_rank": 2, "embedding_size": 16, "warm_up_steps": 0},
}

MULTIRES = _method(
    "multires",
    "multires_or_own",
    "a classifier on the spectrum and three spectrograms",
    MultiresSettings,
    description=_CLASSIFIES | {"acoustic_features": "spectrum, spectrogram"},
    presets={
        "fast": _FAST | {"epochs": 40, "max_steps": 3000, "batch_size": 32},
        "tiny": _TINY | {"fft_sizes": "1024", "width": 16},
    },
)
BEATS_LORA, EAT_LORA = (
    _method(
        f"{encoder}_lora",
        "PooledSystem",
        f"{TITLES[encoder]} tuned as a classifier through LoRA",
        settings,
        description=_CLASSIFIES | _LOG_MEL,
        presets=_LORA_PRESETS,
    )
    for encoder, settings in ((BEATS, BeatsLoraSettings), (EAT, EatLoraSettings))
)
BEATS_BANDS = TorchMethod(
    "beats_bands",
    "firstshot.systems.discriminative.system:BandsSystem",
    {"beats_bands": "The 2026 recipe without training: frozen BEATs or EAT, pooled and matched band by band"},
    BandsSettings,
    description=_BANDS,
    presets={"fast": {"layers": 6, "precision": "auto"}, "tiny": {"model": UNTRAINED}},
)
BEATS_LORA_BANDS = TorchMethod(
    "beats_lora_bands",
    "firstshot.systems.discriminative.system:BandsSystem",
    {"beats_lora_bands": "The 2026 recipe: BEATs or EAT tuned through LoRA, pooled and matched band by band"},
    LoraBandsSettings,
    description=_CLASSIFIES | _BANDS,
    presets=_LORA_PRESETS,
)
