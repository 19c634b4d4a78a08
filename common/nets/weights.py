"""Weights as the plain arrays that are saved, and from others' files. A damaged one never leaves them random."""

import logging
import pickle
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import torch
from torch import nn

from firstshot.common.errors import InputError
from firstshot.common.nets.hardware import naming_memory
from firstshot.common.state import Arrays

ModuleT = TypeVar("ModuleT", bound=nn.Module)


def to_arrays(tensors: Mapping[str, torch.Tensor]) -> Arrays:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def to_tensors(arrays: Arrays) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def with_weights(module: ModuleT, weights: Arrays) -> ModuleT:
    """The module with saved weights, in inference mode."""
    module.load_state_dict(to_tensors(weights))
    return module.eval()


def parameter_count(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


@contextmanager
def loading(what: object, remedy: str = "Download it again.") -> Iterator[None]:
    """Turn a damaged file into one message."""
    try:
        with naming_memory():
            yield
    except InputError:
        raise
    except Exception as error:  # JSON, zip, safetensors, pickle and torch each have their own
        reason = re.split(r"\. |\n", str(error).strip())[0][:200]
        raise InputError(f"{what} is cut off, or cannot be loaded as plain weights ({reason}). {remedy}") from error


def read_weights(path: Path, remedy: str) -> dict[str, Any]:
    """A safetensors file, or a torch file of plain values. No code in it can run."""
    with loading(path, remedy):
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        try:
            return dict(torch.load(path, map_location="cpu", weights_only=True))
        except pickle.UnpicklingError as error:
            if "not in the zipfile format" not in str(error) or not _is_pickle(path):
                raise
            raise InputError(
                f"{path} is in the format of torch before 1.6, which torch {torch.__version__} no longer reads as "
                'plain weights. Run `pip install "torch==2.14.*"`, or give a copy that was saved again by torch.save.'
            ) from None


def _is_pickle(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(1) == pickle.PROTO


def load_all(module: nn.Module, weights: object, path: Path | str, remedy: str) -> None:
    """Give the module every one of its weights from what `read_weights` found, which may hold more."""
    found, wanted = weights if isinstance(weights, Mapping) else {}, module.state_dict()
    if missing := [name for name in wanted if not isinstance(found.get(name), torch.Tensor)]:
        raise InputError(f"{path} lacks {len(missing)} weights, such as {missing[0]}. {remedy}")
    for name, own in wanted.items():
        if found[name].shape != own.shape:
            shapes = f"{tuple(found[name].shape)}, not {tuple(own.shape)}"
            raise InputError(f"{path} is of another network: {name} has the shape {shapes}. {remedy}")
    module.load_state_dict({name: found[name] for name in wanted})


def renamed(weights: Mapping[str, Any], replacements: Mapping[str, str]) -> dict[str, Any]:
    """With each pattern replaced in turn in every name.

    >>> renamed({"blocks.0.fc1": 1}, {"^blocks": "layers", "fc1": "hidden"})
    {'layers.0.hidden': 1}
    """
    result = {}
    for name, weight in weights.items():
        for pattern, replacement in replacements.items():
            name = re.sub(pattern, replacement, str(name))
        result[name] = weight
    return result


def load_pretrained(architecture: Any, folder: Path | None, unused: str = "", **options: Any) -> Any:
    """By transformers or diffusers, which use `weights_only`. Weights that match `unused` may be missing."""
    model, found = architecture.from_pretrained(folder, output_loading_info=True, **options)
    if missing := sorted(name for name in found["missing_keys"] if not re.fullmatch(unused, name)):
        place = folder or "The saved network"
        raise InputError(f"{place} lacks {len(missing)} weights, such as {missing[0]}. Give a whole model.")
    return model.float()


@contextmanager
def quietly() -> Iterator[None]:
    """No progress bars from transformers, and no warnings about the layers that are cut on purpose."""
    from huggingface_hub import utils as hub_utils
    from transformers.utils import logging as transformers_logging

    with ExitStack() as afterwards:
        library = logging.getLogger("transformers")
        afterwards.callback(library.setLevel, library.level)
        library.setLevel(logging.ERROR)
        if transformers_logging.is_progress_bar_enabled():
            if hub_utils.are_progress_bars_disabled():  # transformers switches the hub's bars with its own
                afterwards.callback(hub_utils.disable_progress_bars)
            afterwards.callback(transformers_logging.enable_progress_bar)
            transformers_logging.disable_progress_bar()
        yield
