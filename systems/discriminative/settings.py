"""Settings of the three recipes. The defaults are those behind ASDKit's published scores, except where marked."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from pydantic import Field, field_validator

from firstshot.common.audio.clip import Clip
from firstshot.common.dcase.dataset import Unit
from firstshot.common.method import UNTRAINED, Cost, PretrainedSettings
from firstshot.common.nets.encoders.sources import BEATS, EAT, EAT_BASE, find_encoder
from firstshot.common.nets.hardware import TorchMethod
from firstshot.common.nets.training_settings import AngularSettings, Schedule

DENSITY = "_density"
SECONDS_STEP = 0.5  # ours: so that a clip of 10.02 s gives ASDKit's 10 s
FFT_SIZES = ("128", "256", "512", "1024", "2048", "4096", "8192")


class RecipeSettings(AngularSettings):
    detector_fields: ClassVar[set[str]] = {"neighbours", "smote_ratio", "density_neighbours"}
    weight_decay: ClassVar[float] = 0.01
    in_epochs: ClassVar[bool] = True

    loss: Literal["arcface", "adacos"] = "adacos"
    mixup: float = Field(0.5, ge=0, le=1)
    max_seconds: float = Field(18.0, ge=SECONDS_STEP, le=60)  # of a segment, which is as long as the longest clip
    epochs: int
    max_steps: int = Field(0, ge=0)  # ours: ends the training of a large set sooner; 0 sets no limit
    warm_up_steps: int = Field(0, ge=0)
    validations: int = Field(4, ge=1)  # ours
    neighbours: int = Field(1, ge=1)
    smote_ratio: float = Field(0.2, ge=0, le=1)
    density_neighbours: int = Field(4, ge=1, le=100)

    @property
    @abstractmethod
    def pace(self) -> Cost:
        """Core-seconds for one second of a segment."""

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
        return Cost(self.pace.training * seconds * trained, self.pace.scoring * seconds * embedded)


class MultiresSettings(RecipeSettings):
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


class LoraSettings(RecipeSettings, PretrainedSettings):
    architecture: ClassVar[str]

    layers: int = Field(0, ge=0)  # ours: keep only so many transformer layers; 0 keeps all
    lora_rank: int = Field(64, ge=1, le=1024)
    lora_alpha: int = Field(8, ge=1)  # an adapter's update is scaled by alpha / rank
    embedding_size: int = Field(256, ge=2, le=4096)
    epochs: int = Field(25, ge=1)
    batch_size: int = Field(8, ge=2)
    learning_rate: float = Field(1e-4, gt=0)
    warm_up_steps: int = Field(5000, ge=0)

    @property
    def needs_gpu(self) -> bool:
        return self.is_pretrained

    @property
    def pace(self) -> Cost:
        layers = (self.layers or 12) if self.is_pretrained else 0
        return Cost(0.001 + 0.007 * layers, 0.001 + 0.003 * layers)

    def check(self, fitted: Sequence[Clip]) -> dict[str, str]:
        return super().check(fitted) | find_encoder(self.model, [self.architecture]).revisions


class BeatsLoraSettings(LoraSettings):
    architecture: ClassVar[str] = BEATS

    model: str = Field("BEATs_iter3.pt", min_length=1)  # a path: its makers publish it on a file share
    # ASDKit saves only what has a gradient, so its pooling's batch norms score with mean 0 and variance 1.
    pooling_statistics: Literal["reset", "learnt"] = "reset"


class EatLoraSettings(LoraSettings):
    architecture: ClassVar[str] = EAT

    model: str = Field(EAT_BASE, min_length=1)  # ours: ASDKit's is of epoch 10, which only fairseq can read


def _method(name: str, implementation: str, summary: str, settings: type[RecipeSettings], **rest: Any) -> TorchMethod:
    systems = {
        name: f"ASDKit's recipe: {summary}, then the nearest neighbour with SMOTE",
        name + DENSITY: f"ASDKit's recipe: {summary}, then neighbours by local density",
    }
    description = {"data_augmentation": "mixup", "attribute_usage": "classification"} | rest.pop("description")
    return TorchMethod(
        name, f"firstshot.systems.discriminative.system:{implementation}", systems, settings, description, **rest
    )


_TINY = {"epochs": 100, "max_steps": 20, "batch_size": 8, "max_seconds": 3, "validations": 1, "precision": "fp32"}

MULTIRES = _method(
    "multires",
    "MultiresSystem",
    "a classifier on the spectrum and three spectrograms",
    MultiresSettings,
    description={"acoustic_features": "spectrum, spectrogram", "machine_learning_method": "CNN, AdaCos, KNN"},
    presets={
        "fast": {"max_seconds": 10, "epochs": 40, "max_steps": 3000, "batch_size": 32},
        "tiny": _TINY | {"fft_sizes": "1024", "width": 16, "learning_rate": 1e-2},
    },
)


def _with_lora(title: str, settings: type[LoraSettings]) -> TorchMethod:
    fast = {"max_seconds": 10, "layers": 6, "max_steps": 800, "warm_up_steps": 20, "learning_rate": 5e-4}
    tiny = {"model": UNTRAINED + settings.architecture, "lora_rank": 2, "embedding_size": 16, "warm_up_steps": 0}
    return _method(
        f"{settings.architecture}_lora",
        "AdaptedSystem",
        f"{title} tuned as a classifier through LoRA",
        settings,
        description={
            "acoustic_features": "log-mel energies",
            "embeddings": title,
            "machine_learning_method": "transformer, LoRA, AdaCos, KNN",
        },
        presets={"fast": fast, "tiny": _TINY | tiny | {"learning_rate": 1e-2}},
    )


BEATS_LORA = _with_lora("BEATs", BeatsLoraSettings)
EAT_LORA = _with_lora("EAT", EatLoraSettings)
