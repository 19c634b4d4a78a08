"""Which encoder a `model` setting names, found out without torch and without its weights."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from firstshot.common.errors import InputError, require_known
from firstshot.common.method import UNTRAINED
from firstshot.common.nets.hub import Layout, Pretrained, local_revision, locate, settings_of

AST, WHISPER, BEATS, EAT = "audio-spectrogram-transformer", "whisper", "beats", "eat"
SPEECH_ARCHITECTURES = ("wav2vec2", "hubert", "unispeech", "unispeech-sat", "wavlm")
ARCHITECTURES = (AST, BEATS, EAT, WHISPER, *SPEECH_ARCHITECTURES)

EAT_BASE = "worstchan/EAT-base_epoch30_pretrain"
GET_EAT = f"EAT is config.json and model.safetensors from https://huggingface.co/{EAT_BASE} or a repository beside it."
GET_BEATS = (
    "Download BEATs_iter3.pt through the table at https://github.com/microsoft/unilm/tree/master/beats, "
    "and give its path with --set SYSTEM.model=FILE."
)

_WEIGHTS = (("model.safetensors",), ("pytorch_model.bin",))
_EAT_FILES = Layout(("config.json",), _WEIGHTS)
_TRANSFORMERS_FILES = Layout(("config.json", "preprocessor_config.json"), _WEIGHTS)


class EncoderSource(NamedTuple):
    architecture: str
    files: Pretrained | None  # None for random weights

    @property
    def revisions(self) -> dict[str, str]:
        """For `Settings.check`."""
        return self.files.revisions if self.files else {}


def find_encoder(model: str, architectures: Sequence[str]) -> EncoderSource:
    """`model` is a name on the hub, a folder, a file of BEATs, or `untrained:` and one of `architectures`.

    >>> find_encoder("untrained:hubert", SPEECH_ARCHITECTURES)
    EncoderSource(architecture='hubert', files=None)
    """
    if model.startswith(UNTRAINED):
        architecture = model.removeprefix(UNTRAINED)
        require_known("untrained architecture", [architecture], architectures)
        return EncoderSource(architecture, None)
    path = Path(model).expanduser()
    names_a_file = path.is_file() or path.suffix == ".pt"
    if BEATS in architectures and (names_a_file or len(architectures) == 1):
        if not path.is_file():
            raise InputError(f"{path}: no such file. {GET_BEATS}")
        return EncoderSource(BEATS, Pretrained(path.name, local_revision([path]), path))
    try:
        if names_a_file:
            raise InputError(f"{model} names a file. Give a model's name on the hub, or its folder.")
        return _in_hub_layout(model, [each for each in architectures if each != BEATS])
    except InputError as error:
        if list(architectures) == [EAT]:
            raise type(error)(f"{error} {GET_EAT}") from error
        raise


def _in_hub_layout(model: str, architectures: Sequence[str]) -> EncoderSource:
    architecture = settings_of(model, "config.json").get("model_type", "nameless")
    if architecture not in architectures:
        raise InputError(f"{model} is a model of the kind '{architecture}'. Give one of: {', '.join(architectures)}.")
    return EncoderSource(architecture, locate(model, _EAT_FILES if architecture == EAT else _TRANSFORMERS_FILES))
