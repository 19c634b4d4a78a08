"""Pretrained models, from the Hugging Face hub or a local folder."""

import logging
from dataclasses import dataclass
from pathlib import Path

from firstshot.common.cache import digest
from firstshot.common.errors import InputError

logger = logging.getLogger(__name__)

SETTINGS_FILES = ("config.json", "preprocessor_config.json")
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")  # transformers reads the second with `weights_only`
HUB_SECONDS = 5


@dataclass(frozen=True)
class Pretrained:
    name: str  # on the hub, or a local folder's own name
    revision: str
    folder: Path | None  # None until it has been downloaded
    weights: str = WEIGHT_FILES[0]

    def fetch(self) -> Path:
        if self.folder is not None:
            return self.folder
        from huggingface_hub import hf_hub_download

        logger.info("Downloading %s", self.name)
        try:
            paths = [hf_hub_download(self.name, file) for file in (*SETTINGS_FILES, self.weights)]
        except Exception as error:  # the hub's client raises those of whichever HTTP library it uses
            raise _unavailable(self.name, error) from error
        return Path(paths[-1]).parent


def locate(model: str) -> Pretrained:
    """Find a model without downloading it. One that is on this computer needs no network."""
    if (folder := Path(model).expanduser()).is_dir():
        return _local(folder)
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    def on_hub(weights: str) -> Pretrained:
        found = get_hf_file_metadata(hf_hub_url(model, weights), timeout=HUB_SECONDS)
        return Pretrained(model, str(found.commit_hash), None, weights)

    try:
        for weights in WEIGHT_FILES:
            cached = [try_to_load_from_cache(model, file) for file in (*SETTINGS_FILES, weights)]
            if all(isinstance(path, str) for path in cached):
                snapshot = Path(str(cached[0])).parent
                return Pretrained(model, snapshot.name, snapshot)
        try:
            return on_hub(WEIGHT_FILES[0])
        except EntryNotFoundError:
            return on_hub(WEIGHT_FILES[1])
    except Exception as error:  # as in `fetch`
        raise _unavailable(model, error) from error


def _local(folder: Path) -> Pretrained:
    files = sorted(path for path in folder.iterdir() if path.suffix in (".json", ".safetensors", ".bin"))
    missing = [name for name in SETTINGS_FILES if folder / name not in files]
    if all(path.suffix == ".json" for path in files):
        missing.append(WEIGHT_FILES[0])
    if missing:
        raise InputError(f"{folder} lacks {' and '.join(missing)}. Give the folder of a whole saved model.")
    revision = digest([(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files])
    return Pretrained(folder.resolve().name, f"local-{revision[:12]}", folder)


def _unavailable(model: str, error: Exception) -> InputError:
    status = getattr(getattr(error, "response", None), "status_code", None)
    reason = f"the hub answered {status}" if status else type(error).__name__
    return InputError(
        f"'{model}' is no folder, and cannot be had from the Hugging Face hub ({reason}). "
        "Check the network, or give another name or a folder with --set SYSTEM.model=..."
    )
