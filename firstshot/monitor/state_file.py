"""The file of `--state`: a watch's history as JSON, with a checksum and without audio."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from firstshot.common.audio.audio_files import STREAM
from firstshot.common.audio.reading import Audio
from firstshot.common.errors import InputError
from firstshot.common.storage.cache import digest
from firstshot.common.storage.files import read_text, require_writable, write_text
from firstshot.common.system import Explanation
from firstshot.monitor.evidence import Alarms, Evidence, Hit
from firstshot.monitor.finding import Event, Finding, Limits, Moment, Status, Window, unloaded
from firstshot.monitor.judge import Judge
from firstshot.monitor.position import HeardFile, Position
from firstshot.monitor.summary import Column, History, Trend

logger = logging.getLogger(__name__)

FORMAT_KEY, FORMAT_VERSION = "firstshot_state_format", 1
MAX_BYTES = 2**28  # over a million files
# The names and fields of these records are the format. A new field needs a default, and any other change a version.
RECORDS = (History, Position, HeardFile, Alarms, Evidence, Hit, Trend, Column,
           Event, Finding, Window, Moment, Limits, Explanation)  # fmt: skip
READERS: dict[str, Callable[..., Any]] = {each.__name__: each for each in RECORDS} | {
    "Audio": unloaded,
    "Path": lambda text: Path(text),
    "Status": lambda text: Status(text),
    "Time": lambda text: datetime.fromisoformat(text),
    "Curves": lambda values: np.array(values),
}


@contextmanager
def in_sole_use(path: Path) -> Iterator[None]:
    """Two runs at once would hear the same files, and one would lose its evidence."""
    require_writable(path.parent, "--state")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(path.with_name(f".{path.name}.lock")).acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another run is using {path}. Wait for it, or give --state another file.") from None
    with held:
        yield


def save_history(history: History, path: Path, judge: Judge) -> None:
    content = {"model": _model_of(judge), "limits": _limits_of(judge), "history": _plain(history)}
    write_text(path.resolve(), json.dumps({FORMAT_KEY: FORMAT_VERSION, "checksum": digest(content)} | content))


def load_history(path: Path, judge: Judge) -> History:
    """A new one if there is no such file."""
    if not path.exists():
        return History()
    try:
        content = json.loads(read_text(path, MAX_BYTES))
        is_later = content.pop(FORMAT_KEY) > FORMAT_VERSION
        if not is_later and content.pop("checksum") != digest(content):
            raise ValueError
    except (InputError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError(f"{path} is damaged, or no state file. Restore it, or move it away to begin anew.") from None
    if is_later:
        raise InputError(f"{path} was written by a later firstshot. Upgrade to read it.")
    if content["model"] != _model_of(judge):
        raise InputError(f"{path} belongs to another model. Give --state a file for each model.")
    history: History = json.loads(json.dumps(content["history"]), object_hook=_restored)
    if content["limits"] != _limits_of(judge):
        logger.warning("The model or its settings have changed since %s was saved, so its evidence begins anew.", path)
        history.ended += filter(None, [each.close(is_cleared=True) for each in history.alarms.evidence])
    return history


def _restored(fields: dict[str, Any]) -> Any:
    return READERS[fields.pop("type")](**fields) if "type" in fields else fields


def _model_of(judge: Judge) -> str:
    """By its first training window, which stays when audio is added."""
    first = next(iter(judge.profile.channels.values())).previews[0]
    return digest(judge.detector.fitted_.system, judge.profile.window, first.tobytes().hex())


def _limits_of(judge: Judge) -> list[Any]:
    return [
        len(judge.profile.names),
        judge.false_alarm_rate,
        list(judge.channels),
        f"{judge.calibration.threshold:.4g}",
    ]


def _plain(value: Any) -> Any:
    match value:
        case Audio(source=source):
            place = {"file": source if isinstance(source, Path) else STREAM, "start": value.start_seconds}
            shape = {"rate": value.native_rate, "channels": value.channels, "frames": value.frames}
            return {"type": "Audio"} | _plain(place | shape)
        case Path():
            return {"type": "Path", "text": str(value)}
        case Status():
            return {"type": "Status", "text": value.value}
        case datetime():
            return {"type": "Time", "text": value.isoformat()}
        case np.ndarray():
            return {"type": "Curves", "values": value.astype(float).round(1).tolist()}
        case np.generic():
            return value.item()
        case list():
            return list(map(_plain, value))
        case dict():
            return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, RECORDS):
        return {"type": type(value).__name__} | _plain(vars(value) if is_dataclass(value) else value._asdict())
    return value
