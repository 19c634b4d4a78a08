"""Settings of the Gaussian systems. The defaults are the report's and its authors' code's, except where marked."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field

from firstshot.common.audio.clip import Clip, Feature
from firstshot.common.audio.reading import Audio, open_audio
from firstshot.common.dcase.dataset import Unit
from firstshot.common.dcase.layout import wav_files
from firstshot.common.errors import InputError
from firstshot.common.method import (
    UNTRAINED,
    Cost,
    Group,
    Method,
    PretrainedSettings,
    Settings,
    SharedSettings,
    audio_seconds,
)
from firstshot.common.nets.hub import Layout, Pretrained, local_revision, locate, settings_of

_ANOMALOUS = re.compile("anomal|abnormal", re.IGNORECASE)
AUDIOLDM_FILES = Layout(
    (
        "model_index.json",
        "scheduler/scheduler_config.json",
        "tokenizer/tokenizer.json",
        "tokenizer/tokenizer_config.json",
        *(f"{part}/config.json" for part in ("text_encoder", "unet", "vae", "vocoder")),
    ),
    (
        (
            "unet/diffusion_pytorch_model.safetensors",
            "vae/diffusion_pytorch_model.safetensors",
            "text_encoder/model.safetensors",
            "vocoder/model.safetensors",
        ),
        (
            "unet/diffusion_pytorch_model.bin",
            "vae/diffusion_pytorch_model.bin",
            "text_encoder/pytorch_model.bin",
            "vocoder/pytorch_model.bin",
        ),
    ),
)


def find_audioldm(model: str) -> Pretrained:
    """Refuse another kind of model by its name, before the files that it lacks are listed or downloaded."""
    kind = settings_of(model, "model_index.json").get("_class_name")
    if kind != "AudioLDMPipeline":
        raise InputError(f"{model} is a {kind}. Only an AudioLDMPipeline, such as cvssp/audioldm-s-full-v2, can serve.")
    return locate(model, AUDIOLDM_FILES)


def proxy_files(folder: Path, machine: str, section: str) -> tuple[list[Audio], list[Audio]]:
    """A unit's normal and anomalous clips, from its section's folder or else its machine's."""
    place = folder.expanduser() / machine
    paths = wav_files([place / section]) or wav_files([place])
    anomalous = [path for path in paths if _ANOMALOUS.search(path.stem)]
    normal = [path for path in paths if "normal" in path.stem.lower() and not _ANOMALOUS.search(path.stem)]
    if not (normal and anomalous) or len(normal) + len(anomalous) < len(paths):
        raise InputError(
            f"{place} must hold normal and anomalous WAV files, each with `normal` or `anomaly` in its name. "
            "Add or rename them, or leave gisp_twfr_gmm.proxies empty to generate some."
        )
    return list(map(open_audio, normal)), list(map(open_audio, anomalous))


class GaussianSettings(Settings):
    sample_rate: int = Field(16_000, ge=8_000, le=192_000)
    fft_size: int = Field(1024, ge=64, le=16_384)
    hop: int = Field(512, ge=16)
    bands: int = Field(128, ge=8, le=512)
    smote_ratio: float = Field(0.2, ge=0, le=1)  # target to source clips after oversampling; 0 turns SMOTE off
    smote_neighbours: int = Field(3, ge=1)
    regulariser: float = Field(1e-6, gt=0)
    shrinkage: float = Field(0.1, gt=0, le=1)  # ours; only with fewer than two real clips for each band

    @property
    def candidates(self) -> tuple[float, ...]:
        """The values of r to choose from."""
        return (0.0,)

    def features(self, rate: int) -> list[Feature]:
        """With several candidates, test clips need only the one that the fit will choose."""
        from firstshot.systems.gisp_twfr_gmm.system import RankPooled

        return [RankPooled.of(self)] if len(self.candidates) == 1 else []


class SearchSettings(GaussianSettings):
    r_min: float = Field(0.0, ge=0, le=2)
    r_max: float = Field(1.1, ge=0, le=2)  # at or below r_min, r is r_min and nothing is searched
    r_step: float = Field(0.01, ge=0.001)
    standard_errors: float = Field(0.0, ge=0)  # ours: take the smallest r that is so near the best

    @property
    def candidates(self) -> tuple[float, ...]:
        steps = max(int((self.r_max - self.r_min) / self.r_step + 1e-9), 0)
        return tuple(round(self.r_min + step * self.r_step, 6) for step in range(steps + 1))

    def cost(self, training: Sequence[Unit], scored: Sequence[Unit]) -> Cost:
        return Cost(0, audio_seconds(scored) / 2500)


class PerturbSettings(SearchSettings):
    proxies_per_kind: int = Field(40, ge=1, le=10_000)  # ours
    standard_errors: float = Field(2.0, ge=0)  # a few held-out clips would otherwise choose by luck


class GeneratorSettings(SearchSettings, SharedSettings, PretrainedSettings):
    """The report gives none of the generator's settings. Its rate and its sampling are those of AudioLDM's authors."""

    detector_fields: ClassVar[set[str]] = {*SearchSettings.model_fields, "proxy_pairs", "sampling_steps", "guidance"}

    model: str = Field("cvssp/audioldm-s-full-v2", min_length=1)
    proxies: str = ""  # a folder of clips to use in place of the generator's
    training_sets: Literal["both", "own"] = "own"
    seconds: float = Field(10.24, ge=0.5, le=40)
    clips_per_machine: int = Field(0, ge=0)  # to tune on, of each kind; 0 takes all
    lora_rank: int = Field(0, ge=0, le=1024)  # 0 tunes the whole UNet
    steps: int = Field(10_000, ge=1)
    batch_size: int = Field(8, ge=1)
    learning_rate: float = Field(1e-4, gt=0)
    proxy_pairs: int = Field(50, ge=1, le=1000)  # of a normal and an anomalous clip, for each unit
    sampling_steps: int = Field(200, ge=1, le=500)
    guidance: float = Field(2.5, ge=1)

    @property
    def wants_labels(self) -> bool:
        return not self.proxies

    @property
    def needs_gpu(self) -> bool:
        return self.is_pretrained and not self.proxies

    @property
    def caveats(self) -> list[str]:
        return [] if self.proxies else super().caveats

    def share_out(self, whole: Group) -> list[Group]:
        """One generator, or two where the machines have labelled clips: each learns "anomaly" from the other's."""
        if self.proxies:
            for unit in whole.scored:
                proxy_files(Path(self.proxies), unit.machine, unit.section)
            return [whole]
        teachers = {unit.machine for unit in whole.labelled}
        machines = sorted({unit.machine for unit in whole.training}, key=lambda name: (name not in teachers, name))
        groups = []
        for fold in (machines[::2], machines[1::2]) if teachers & set(machines) else (machines,):
            if scored := tuple(unit for unit in whole.scored if unit.machine in fold):
                labelled = tuple(unit for unit in whole.labelled if unit.machine not in fold)
                if not labelled:
                    raise InputError(
                        f"The generator for {scored[0].machine} must learn anomalies from another machine, and no "
                        "other has labelled ones. Give --data more development machines, or run gisp_twfr_perturb."
                    )
                groups.append(Group(whole.training, scored, labelled))
        return groups

    def check(self, fitted: Sequence[Clip]) -> dict[str, str]:
        if self.proxies:
            folder = Path(self.proxies).expanduser()
            return {folder.resolve().name: local_revision(wav_files(sorted([*folder.glob("*"), *folder.glob("*/*")])))}
        return find_audioldm(self.model).revisions if self.is_pretrained else {}

    def cost(self, training: Sequence[Unit], scored: Sequence[Unit]) -> Cost:
        search = super().cost(training, scored).scoring
        if self.proxies:
            return Cost(0, search)
        unet = self.seconds * (0.09 if self.is_pretrained else 0.003)  # one pass over one clip
        passes = len(scored) * 2 * self.proxy_pairs * (2 * self.sampling_steps + 20)
        return Cost(3 * unet * self.steps * self.batch_size, unet * passes + search)


def _method(name: str, implementation: str, summary: str, settings: type[Settings], **extras: Any) -> Method:
    description = {
        "acoustic_features": "log-mel energies",
        "data_augmentation": "SMOTE",
        "aggregation_method": "time-weighted frequency domain representation",
        "machine_learning_method": "GMM",
        "domain_generalization_method": "oversampling of the target domain",
    } | extras.pop("description", {})
    return Method(
        name, f"firstshot.systems.gisp_twfr_gmm.{implementation}", {name: summary}, settings, description, **extras
    )


MAX_GMM = _method(
    "gisp_max_gmm",
    "system:GaussianSystem",
    "GISP System 1: one Gaussian on max-pooled log-mel, with SMOTE",
    GaussianSettings,
    description={"aggregation_method": "maximum"},
    is_light=True,
)

TWFR_PERTURB = _method(
    "gisp_twfr_perturb",
    "perturb:PerturbSystem",
    "GISP System 2 without weights: the pooling is chosen on faults made by signal processing",
    PerturbSettings,
    presets={"tiny": {"r_step": 0.1, "proxies_per_kind": 8}},
    is_light=True,
)

TWFR_GMM = _method(
    "gisp_twfr_gmm",
    "generated:GeneratedSystem",
    "GISP System 2: one Gaussian on rank-pooled log-mel, with the pooling chosen on AudioLDM's clips",
    GeneratorSettings,
    description={
        "attribute_usage": "captions for audio generation",
        "development_data_usage": "labelled clips of other machines tune the generator",
    },
    presets={
        "paper": {"precision": "fp32"},
        "fast": {
            "clips_per_machine": 64,
            "lora_rank": 8,
            "steps": 1000,
            "batch_size": 4,
            "learning_rate": 5e-4,
            "proxy_pairs": 16,
            "sampling_steps": 25,
        },
        "tiny": {
            "model": f"{UNTRAINED}audioldm",
            "seconds": 0.64,
            "clips_per_machine": 6,
            "steps": 10,
            "batch_size": 4,
            "learning_rate": 3e-3,
            "proxy_pairs": 4,
            "sampling_steps": 2,
            "r_step": 0.1,
            "precision": "fp32",
        },
    },
)
