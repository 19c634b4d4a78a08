"""Finding pretrained models, on the Hugging Face hub or in a local folder. No score depends on this."""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from firstshot.common.errors import DownloadError, InputError
from firstshot.common.storage.cache import digest

logger = logging.getLogger(__name__)

HUB_SECONDS = 5  # a judgement: how long a run's plan waits for an answer
LONGEST_WAIT = 86_400  # seconds. Behind a mirror, HF_HUB_ETAG_TIMEOUT may be years, which overflows the hub's client.
# By name, since the hub's client raises those of whichever HTTP library it uses.
_OFFLINE_ERRORS = ("ConnectError", "ConnectTimeout", "ProxyError", "OfflineModeIsEnabled")
_WEIGHT_SUFFIXES = (".safetensors", ".bin")


class Layout(NamedTuple):
    """The files that a kind of model is made of."""

    settings: tuple[str, ...]
    weights: tuple[tuple[str, ...], ...] = ((),)  # alternatives, in order of preference


@dataclass(frozen=True)
class Pretrained:
    name: str  # on the hub, or a local folder's own name
    revision: str
    folder: Path | None  # None until it has been downloaded; the file itself, for a model that is one
    files: tuple[str, ...] = ()

    @property
    def revisions(self) -> dict[str, str]:
        """For `Settings.check`."""
        return {self.name: self.revision}

    def fetch(self) -> Path:
        """The folder, with all of the model's files in it."""
        if self.folder is not None:
            return self.folder
        from huggingface_hub import constants, hf_hub_download

        constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_WAIT)
        paths = []
        for file in self.files:
            if not file.endswith(".json"):
                logger.info("Downloading %s of %s", file, self.name)
            with _asking_hub(self.name, f"{file} from {self.name}"):
                paths.append(hf_hub_download(self.name, file))
        return Path(paths[0]).parent


def locate(model: str, layout: Layout) -> Pretrained:
    """Find a model without downloading it. One that is on this computer needs no network."""
    if (folder := Path(model).expanduser()).is_dir():
        return _local(folder, layout)
    from huggingface_hub import errors, try_to_load_from_cache

    choices = [layout.settings + weights for weights in layout.weights]
    with _asking_hub(model, model):
        for files in choices:
            paths = [try_to_load_from_cache(model, file) for file in files]
            if all(isinstance(path, str) for path in paths):
                snapshot = Path(str(paths[0])).parent
                return Pretrained(model, snapshot.name, snapshot)
        for files in choices[:-1]:
            with suppress(errors.EntryNotFoundError):
                return _on_hub(model, files)
        return _on_hub(model, choices[-1])


def settings_of(model: str, file: str) -> dict[str, Any]:
    """One of a model's JSON files, without downloading the rest."""
    return read_settings(locate(model, Layout((file,))).fetch() / file)


def local_revision(files: Iterable[Path]) -> str:
    """Changes when one of the files is replaced."""
    return f"local-{digest([(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files])[:12]}"


def read_settings(path: Path) -> dict[str, Any]:
    """A model's JSON file."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise InputError(f"{path} is not a model's settings in JSON. Download it again.") from None


def _local(folder: Path, layout: Layout) -> Pretrained:
    found = {name: list(folder.glob(name)) for name in layout.settings}
    for name in layout.weights[0]:  # they may be in shards, or in the other format
        found[name] = sorted(path for path in (folder / name).parent.glob("*") if path.suffix in _WEIGHT_SUFFIXES)
    if missing := [name for name, paths in found.items() if not paths]:
        raise InputError(f"{folder} lacks {' and '.join(missing)}. Give the folder of a whole saved model.")
    return Pretrained(folder.resolve().name, local_revision(chain(*found.values())), folder)


def _on_hub(model: str, files: tuple[str, ...]) -> Pretrained:
    """Quick where the hub is out of reach or refuses. A dropped connection or a busy hub is tried again."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    address = hf_hub_url(model, files[-1])
    try:
        metadata = get_hf_file_metadata(address, timeout=HUB_SECONDS)
    except Exception as error:
        if _lasting_fault(error):
            raise
        metadata = get_hf_file_metadata(address, timeout=HUB_SECONDS, retry_on_errors=True)
    return Pretrained(model, str(metadata.commit_hash), None, files)


@contextmanager
def _asking_hub(model: str, what: str) -> Iterator[None]:
    """A model that cannot be had leaves its system out of a run. A download that breaks off fails the run."""
    try:
        yield
    except Exception as error:
        reason = f"it answered {status}" if (status := _status(error)) else type(error).__name__
        if fault := _lasting_fault(error):
            raise InputError(
                f"'{model}' is no folder, and the Hugging Face hub {fault} ({reason}). "
                "Check the network and the name, or give another name or a folder with --set SYSTEM.model=..."
            ) from error
        raise DownloadError(
            f"The download of {what} failed ({reason}). "
            "Run the same command again, or give a folder with --set SYSTEM.model=..."
        ) from error


def _lasting_fault(error: Exception) -> str:
    """Empty if asking again may help. A name that no model can have, such as a mistyped path, is refused too."""
    kind, status = type(error).__name__, _status(error)
    if kind in _OFFLINE_ERRORS:
        return "cannot be reached"
    is_refused = status and status < HTTPStatus.INTERNAL_SERVER_ERROR and status != HTTPStatus.TOO_MANY_REQUESTS
    return "did not give it" if is_refused or kind == "HFValidationError" else ""


def _status(error: Exception) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)
