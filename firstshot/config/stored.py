"""Systems that hear no audio: embeddings or scores that were computed elsewhere, joined to the clips by name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

import numpy as np

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import Audio
from firstshot.common.backends.backend import Backend
from firstshot.common.dcase.clip_csv import read_numbers, require_same_clips
from firstshot.common.dcase.dataset import Unit
from firstshot.common.dcase.editions import Edition
from firstshot.common.dcase.score_files import read_folder
from firstshot.common.errors import InputError
from firstshot.common.method import Settings
from firstshot.common.state import Arrays, State
from firstshot.common.system import Context, FeatureSystem, Fit, Scores, System
from firstshot.config.embedding_files import Provenance, embedding_file, read_embeddings

CALIBRATION_FOLDER = "calibration"


@dataclass(frozen=True)
class Lookup:
    """A value for each clip: its embedding or its score."""

    values: Mapping[Audio, np.ndarray] = field(default_factory=dict)
    origin: Provenance = field(default_factory=Provenance)
    held_out: frozenset[Audio] = frozenset()  # the training clips whose embeddings may set the threshold

    def of(self, audio: Sequence[Audio]) -> np.ndarray:
        return np.array([self.values[each] for each in audio])

    def checksum(self) -> str:
        flags = np.array([each in self.held_out for each in self.values])
        return State({"values": np.array(list(self.values.values())), "held_out": flags}).checksum


class StoredScores(System):
    def __init__(self, name: str, context: Context, lookup: Lookup) -> None:
        super().__init__(name, Settings(), context)
        self._lookup = lookup

    def fit(self, network: State, clips: Sequence[Clip], held_out: np.ndarray) -> Fit:
        return Fit(State(), self.score(network, State(), [each.audio for each in clips]), parameters=0)

    def score(self, network: State, detector: State, audio: Sequence[Audio]) -> Scores:
        return {self.name: self._lookup.of(audio)}


class StoredEmbeddings(FeatureSystem):
    def __init__(self, name: str, context: Context, lookup: Lookup, backend: Backend) -> None:
        super().__init__(name, Settings(), context)
        self._lookup, self._backend = lookup, backend

    def backends(self) -> dict[str, Backend]:
        return {"": self._backend}

    def fit_features(self, network: State, clips: Sequence[Clip], held_out: np.ndarray) -> tuple[State, np.ndarray]:
        return State(), np.array([each.audio in self._lookup.held_out for each in clips])

    def embed(self, network: State, detector: State, audio: Sequence[Audio]) -> Arrays:
        return {self.name: self._lookup.of(audio)}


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
    return Lookup(values, normal.origin, frozenset(each.audio for each in compress(train, normal.held_out)))


def stored_scores(folder: Path, units: Sequence[Unit], edition: Edition) -> Lookup:
    scores = read_folder(folder, edition.year)
    theirs = {(each.machine, int(each.section)): each for each in scores.units}
    values: dict[Audio, float] = {}
    for unit in units:
        unit_name = edition.unit_name(unit.machine, unit.section)
        given = theirs.get((unit.machine, int(unit.section)))
        if given is None:
            raise InputError(f"{folder} has no scores for {unit_name}. Add its CSV, or leave it out with --machines.")
        require_same_clips(given.origin, given.scores, unit.test_clips, "the data")
        values |= {each.audio: given.scores[clip] for each, clip in zip(unit.test, unit.test_clips, strict=True)}

        known = {each.name for each in unit.train}
        normal = _training_scores(calibration_file(folder, unit_name), known)
        values |= {each.audio: normal.get(each.name, np.nan) for each in unit.train}
    record = scores.record
    origin = Provenance(caveats=record.caveats, models=record.models) if record else Provenance()
    return Lookup({audio: np.asarray(value) for audio, value in values.items()}, origin)


def _training_scores(path: Path, known: set[str]) -> dict[str, float]:
    if not path.is_file():
        raise InputError(
            f"{path} does not exist. For a threshold and an ensemble's scale, it must list training clips with "
            "their scores from a model that has not heard them, in the form of the other CSVs."
        )
    scores = read_numbers(path)
    if stray := next((clip for clip in scores if clip.name not in known), None):
        raise InputError(f"{scores.places[stray]}: {stray.name} is no training clip of this section. Remove the row.")
    return {clip.name: score for clip, score in scores.items()}
