"""Embeddings or scores from files, joined to the clips by name. Embeddings are `<machine>/train.npz` and `test.npz`."""

import zipfile
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ValidationError

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import Audio
from firstshot.common.backends.backend import Backend
from firstshot.common.dcase.clip_csv import read_numbers, require_same_clips
from firstshot.common.dcase.clip_names import parse_path
from firstshot.common.dcase.dataset import Unit
from firstshot.common.dcase.editions import Edition
from firstshot.common.dcase.score_files import read_folder
from firstshot.common.errors import InputError, UsageError, listed
from firstshot.common.method import Method, Settings
from firstshot.common.state import State
from firstshot.common.storage.cache import Cache, digest
from firstshot.common.storage.files import atomic
from firstshot.common.system import Context, Fit, Scores, System, WithBackend, as_features, checked_rows
from firstshot.config.recipe import Recipe, recipes_of

FORMAT_KEY, FORMAT_VERSION = "firstshot_embeddings_format", 1
SIGNATURE = rb"PK\x03\x04.{26}" + FORMAT_KEY.encode()  # the first member of a file that we wrote
_ORIGIN_KEY = "firstshot_origin"
MAX_BYTES = 8 * 10**9
_REMEDY = "Write it with numpy.savez(path, names=[...], embeddings=array)."

CALIBRATION_FOLDER = "calibration"


class Provenance(BaseModel):
    """What goes with the values that firstshot has written, into tables and packages."""

    key: str = ""  # of the system, its settings and its seed
    caveats: list[str] = []
    models: dict[str, str] = {}


class Embeddings(NamedTuple):
    names: Sequence[str]
    values: np.ndarray  # (clips, values) or (clips, bands, values)
    held_out: np.ndarray  # the clips that no network behind the values has learnt from
    origin: Provenance = Provenance()


def embedding_file(folder: Path, machine: str, part: str) -> Path:
    return folder / machine / f"{part}.npz"


def write_embeddings(path: Path, embeddings: Embeddings) -> None:
    """Until 2022 both splits have the same machines, so the system's rows for other sections stay in the file."""
    if path.is_file() and path.stat().st_size:
        with suppress(InputError):  # a damaged file is replaced
            embeddings = _with_other_sections(embeddings, read_embeddings(path))
    arrays = {FORMAT_KEY: FORMAT_VERSION, "names": embeddings.names, "embeddings": embeddings.values}
    arrays[_ORIGIN_KEY] = embeddings.origin.model_dump_json()
    if not embeddings.held_out.all():
        arrays["held_out"] = embeddings.held_out
    with atomic(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def joined(parts: Sequence[Embeddings], origin: Provenance) -> Embeddings:
    names, values, held_out, _ = zip(*parts, strict=True)
    if len({each.shape[1:] for each in values}) > 1:
        raise InputError("The sections of a machine have embeddings of different shapes. Fix the system's sample_rate.")
    return Embeddings(list(chain(*names)), np.concatenate(values), np.concatenate(held_out), origin)


def _with_other_sections(new: Embeddings, old: Embeddings) -> Embeddings:
    if (old.origin, old.values.shape[1:]) != (new.origin, new.values.shape[1:]):
        return new
    sections = set(map(_section, new.names))
    rows = [row for row, name in enumerate(old.names) if _section(name) not in sections]
    kept = Embeddings([old.names[row] for row in rows], old.values[rows], old.held_out[rows])
    return joined([new, kept], new.origin)


def _section(name: str) -> str | None:
    return clip.section if (clip := parse_path(name)) else None


def read_embeddings(path: Path, wanted: Sequence[str] | None = None) -> Embeddings:
    """The rows of the `wanted` clips, in that order, or else all."""
    arrays = _read_arrays(path)
    names, values = arrays["names"], as_features(arrays["embeddings"], f"{path} holds")
    held_out = arrays.get("held_out", np.ones(names.shape, dtype=bool))
    if names.ndim != 1 or names.dtype.kind not in "US":
        raise InputError(f"`names` in {path} must be a list of file names. {_REMEDY}")
    if held_out.shape != names.shape or not np.isin(held_out, [0, 1]).all():
        raise InputError(f"`held_out` in {path} must be True or False for each of the {len(names)} names.")
    if values.shape[:1] != names.shape:
        raise InputError(
            f"{path} has {len(names)} names and embeddings of the shape {values.shape}. Give each name one row."
        )
    given = names.astype(str).tolist()
    wanted = given if wanted is None else wanted
    rows = _rows_of(wanted, given, path)
    origin = Provenance()
    with suppress(ValidationError):  # the file is not ours
        origin = Provenance.model_validate_json(str(arrays.get(_ORIGIN_KEY, "")))
    return Embeddings(wanted, checked_rows(values[rows], f"{path} holds", wanted), held_out[rows].astype(bool), origin)


def _rows_of(wanted: Sequence[str], given: Sequence[str], path: Path) -> list[int]:
    known = set(wanted)
    names = [clip.name if name not in known and (clip := parse_path(name.strip())) else name for name in given]
    rows = {name: row for row, name in enumerate(names)}
    faults = [f"{name} is listed {count} times" for name, count in Counter(names).items() if count > 1]
    faults += [f"{name} is missing" for name in wanted if name not in rows]
    if faults:
        raise InputError(f"{path} must have one row for each clip, under its file name:{listed(faults)}")
    return [rows[name] for name in wanted]


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Each machine needs a train.npz and a test.npz. {_REMEDY}")
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(f"{path} holds more than {MAX_BYTES // 10**9} GB. Pool the embeddings over time.")
        with np.load(path, allow_pickle=False) as file:
            if absent := [key for key in ("names", "embeddings") if key not in file]:
                raise InputError(f"{path} has no `{absent[0]}`, only {', '.join(file) or 'nothing'}. {_REMEDY}")
            if FORMAT_KEY in file and file[FORMAT_KEY] > FORMAT_VERSION:
                raise InputError(f"{path} was written by a later firstshot. Upgrade to read it.")
            return {key: file[key] for key in ("names", "embeddings", "held_out", _ORIGIN_KEY) if key in file}
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise InputError(f"{path} is cut off, or is no .npz file. {_REMEDY}") from None
    except ValueError:
        raise InputError(
            f"{path} holds Python objects, which cannot be read safely. Save the names as a list of str, "
            "and the embeddings as one array of numbers."
        ) from None


@dataclass(frozen=True)
class Lookup:
    values: Mapping[Audio, np.ndarray] = field(default_factory=dict)  # each clip's embedding or score
    calibration: Mapping[Audio, float] = field(default_factory=dict)  # NaN for a clip that may not set the threshold
    origin: Provenance = field(default_factory=Provenance)


class StoredSystem(System):
    def __init__(self, name: str, context: Context, lookup: Lookup) -> None:
        super().__init__(name, Settings(), context)
        self._lookup = lookup

    def fit(self, network: State, clips: Sequence[Clip], held_out: np.ndarray) -> Fit:
        return Fit(State(), {self.name: np.array([self._lookup.calibration[each.audio] for each in clips])}, 0)

    def score(self, network: State, detector: State, audio: Sequence[Audio]) -> Scores:
        return {self.name: np.array([self._lookup.values[each] for each in audio])}

    embed = score


STORED = Method("stored", StoredSystem, {"stored": "Values from files"}, Settings)


@dataclass(frozen=True, kw_only=True)
class StoredRecipe(Recipe):
    """A folder of embeddings, or without a back end, of scores."""

    origin = "stored"

    folder: Path
    lookup: Lookup = field(default_factory=Lookup, compare=False, repr=False)

    def bound_to(self, units: Sequence[Unit], edition: Edition, cache: Cache) -> Self:
        if not self.folder.is_dir():  # asked only now, since another command may need this config to write it
            kind = "a folder" if self.backend is None else "a folder of embeddings, nor is it a system"
            raise InputError(f"{self.folder} is not {kind}. Paths are relative to the config file.")
        lookup = stored_embeddings(self.folder, units) if self.backend else stored_scores(self.folder, units, edition)
        values, calibration = (np.array(list(each.values())) for each in (lookup.values, lookup.calibration))
        checksum = State({"values": values, "calibration": calibration}).checksum
        return replace(self.with_inputs(cache), lookup=lookup, inputs=checksum)

    def single_system(self, context: Context) -> System:
        stored = StoredSystem(self.output, context, self.lookup)
        return stored if self.backend is None else WithBackend(stored, self.output, self.backend)

    @property
    def caveats(self) -> list[str]:
        return self.lookup.origin.caveats

    def models(self, fitted: Sequence[Clip]) -> dict[str, str]:
        return self.lookup.origin.models

    def changed(self, name: str, key: str, value: Any, folder: Path = Path()) -> Self:
        if (new := super().changed(name, key, value, folder)).settings != self.settings:
            raise UsageError(f"{name} reads stored values and no audio, so it takes no `{key}`. Leave that out.")
        return new

    def with_backend(self, backend: Backend, name: str) -> Self:
        if self.backend is None:
            raise UsageError(f"{name} has scores alone, and no features for a back end.")
        return super().with_backend(backend, name)

    @property
    def work(self) -> str:
        return digest(super().work, str(self.folder))


def stored_recipe(folder: Path, summary: str, backend: Backend | None) -> Recipe:
    return replace(recipes_of(STORED, "", StoredRecipe, backend=backend, folder=folder)[STORED.name], summary=summary)


def calibration_file(folder: Path, unit_name: str) -> Path:
    return folder / CALIBRATION_FOLDER / f"{unit_name}.csv"


def stored_embeddings(folder: Path, units: Sequence[Unit]) -> Lookup:
    """For the units of one machine."""
    train = [each for unit in units for each in unit.train]
    test = [each for unit in units for each in unit.test]
    train_path = embedding_file(folder, units[0].machine, "train")
    test_path = embedding_file(folder, units[0].machine, "test")
    normal = read_embeddings(train_path, [each.name for each in train])
    new = read_embeddings(test_path, [each.name for each in test])
    if normal.values.shape[1:] != new.values.shape[1:]:
        raise InputError(
            f"{test_path} has the shape {new.values.shape[1:]} for each clip, and {train_path.name} has "
            f"{normal.values.shape[1:]}. Compute both in the same way."
        )
    values = {each.audio: row for each, row in zip([*train, *test], [*normal.values, *new.values], strict=True)}
    may_calibrate = zip(train, np.where(normal.held_out, 0, np.nan), strict=True)
    return Lookup(values, {each.audio: mark for each, mark in may_calibrate}, normal.origin)


def stored_scores(folder: Path, units: Sequence[Unit], edition: Edition) -> Lookup:
    scores = read_folder(folder, edition)
    theirs = {(each.machine, int(each.section)): each for each in scores.units}
    values: dict[Audio, Any] = {}
    calibration: dict[Audio, float] = {}
    for unit in units:
        unit_name = edition.unit_name(unit.machine, unit.section)
        given = theirs.get((unit.machine, int(unit.section)))
        if given is None:
            raise InputError(f"{folder} has no scores for {unit_name}. Add its CSV, or leave it out with --machines.")
        require_same_clips(given.origin, given.scores, unit.test_clips, "the data")
        values |= {each.audio: given.scores[clip] for each, clip in zip(unit.test, unit.test_clips, strict=True)}

        normal = _training_scores(calibration_file(folder, unit_name), {each.name for each in unit.train}, edition)
        calibration |= {each.audio: normal.get(each.name, np.nan) for each in unit.train}
    record = scores.record
    origin = Provenance(caveats=record.caveats, models=record.models) if record else Provenance()
    return Lookup(values, calibration, origin)


def _training_scores(path: Path, known: set[str], edition: Edition) -> dict[str, float]:
    if not path.is_file():
        raise InputError(
            f"{path} does not exist. For a threshold and an ensemble's scale, it must list training clips with "
            "their scores from a model that has not heard them, in the form of the other CSVs."
        )
    scores = read_numbers(path, names=edition.names)
    if stray := next((clip for clip in scores if clip.name not in known), None):
        raise InputError(f"{scores.places[stray]}: {stray.name} is no training clip of this section. Remove the row.")
    return {clip.name: score for clip, score in scores.items()}
