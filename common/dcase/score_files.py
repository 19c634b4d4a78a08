"""A system's output folder: the official file names, read in every form and written in the canonical one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from firstshot.common.dcase.clip_csv import format_values, read_flags, read_numbers, require_same_clips
from firstshot.common.dcase.clip_names import DOMAINS, ClipName, Domain
from firstshot.common.dcase.editions import Edition, Split, Task, identify, year_in
from firstshot.common.dcase.run_record import NOT_PRETRAINED, RECORD_NAME, RunRecord, read_record
from firstshot.common.errors import InputError
from firstshot.common.storage.files import visible

SCORES, DECISIONS = "anomaly_score", "decision_result"

_FILE_NAME = re.compile(
    rf"(?P<kind>{SCORES}|{DECISIONS})_(?:DCASE\d{{4}}T2)?(?P<machine>.+?)_(?:section|id)_(?P<section>\d+)"
    r"(?:_(?P<domain>source|target))?(?:_test)?(?:_seed.*)?\.(?i:csv)"
)


class FileName(NamedTuple):
    kind: str
    machine: str
    section: str
    domain: Domain | None


@dataclass(frozen=True)
class UnitScores:
    machine: str
    section: str
    scores: Mapping[ClipName, float]
    decisions: Mapping[ClipName, bool] | None = None
    origin: str = ""  # the file that the scores were read from, or 2021's two, for messages


@dataclass(frozen=True)
class ScoreFolder:
    path: Path
    edition: Edition
    units: Sequence[UnitScores]
    record: RunRecord | None  # None for a folder that firstshot did not write

    @property
    def name(self) -> str:
        return self.path.resolve().name

    def marked(self, name: str) -> str:
        return f"{name} ({'; '.join(self.record.caveats)})" if self.record and self.record.caveats else name

    @property
    def generated(self) -> bool:
        return self.record is not None and self.record.generated

    @property
    def is_not_pretrained(self) -> bool:
        """Whether random weights stand in for a pretrained model's."""
        return self.record is not None and NOT_PRETRAINED in self.record.caveats

    @property
    def split(self) -> Split | None:
        """That of its machines and sections if they are the challenge's, and else that of its run."""
        splits = {self.edition.split_of(unit.machine, unit.section) for unit in self.units}
        if len(splits) == 1 and None not in splits:
            return splits.pop()
        return self.record.split if self.record else None

    def has_clips_of(self, other: "ScoreFolder") -> bool:
        """Whether both score the same test set, as far as names and records show."""
        if self.record and other.record and self.record.has_other_data(other.record):
            return False
        return self.edition.task is other.edition.task and self._clips() == other._clips()

    def _clips(self) -> list[tuple[str, set[ClipName]]]:
        return [(unit.machine, set(unit.scores)) for unit in self.units]


def parse_file_name(name: str) -> FileName | None:
    match = _FILE_NAME.fullmatch(name)
    return FileName._make(match.group(*FileName._fields)) if match else None


def file_name(kind: str, edition: Edition, machine: str, section: str, domain: str | None = None) -> str:
    """The official name of a score, decision or ground-truth file. Only 2021 has one for each domain."""
    endings = {Task.IDS: "", Task.KNOWN_DOMAIN: f"_{domain}_test", Task.HIDDEN_DOMAIN: "_test"}
    return f"{kind}_{edition.unit_name(machine, section)}{endings[edition.task]}.csv"


def file_names(kind: str, edition: Edition, machine: str, section: str) -> dict[str, Domain | None]:
    """A unit's official files of one kind, each with the domain that it is for, if it is for one."""
    domains = DOMAINS if edition.task is Task.KNOWN_DOMAIN else (None,)
    return {file_name(kind, edition, machine, section, domain): domain for domain in domains}


def official_files(edition: Edition, units: Sequence[UnitScores]) -> dict[str, str]:
    """The text of each file that the edition asks for, by name."""
    files = {}
    for unit in units:
        kinds: dict[str, Mapping[ClipName, float]] = {SCORES: unit.scores}
        if unit.decisions is not None and edition.task is not Task.IDS:
            kinds[DECISIONS] = unit.decisions
        for kind, values in kinds.items():
            for name, domain in file_names(kind, edition, unit.machine, unit.section).items():
                if rows := {clip: value for clip, value in values.items() if domain in (None, clip.domain)}:
                    files[name] = format_values(rows)
    return files


def score_files_in(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if path.name.startswith((SCORES, DECISIONS)) and _is_csv(path)]


def read_folder(folder: Path, year: int | None = None) -> ScoreFolder:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the folder that holds the {SCORES}_*.csv files.")
    record = read_record(folder)
    if record is not None and not record.complete:
        raise InputError(f"{folder} is from a run that was interrupted. Run the same command again to finish it.")
    paths = _paths_by_unit(folder)
    units = [_read_unit(machine, section, files) for (machine, section), files in sorted(paths.items())]
    if not units:
        raise InputError(f"{folder} holds no {SCORES}_*.csv files. Give the folder that does.")
    edition = identify(
        [next(iter(unit.scores)) for unit in units],
        {unit.machine for unit in units},
        split_by_domain=any(domain for files in paths.values() for _, domain in files),
        year=year or (record.year if record else None),
        hint=year_in(path.name for files in paths.values() for path in files.values()),
    )
    for unit in units:
        written = record.units.get(edition.unit_name(unit.machine, unit.section)) if record else None
        if written and written.test_clips != len(unit.scores):
            raise InputError(
                f"{unit.origin} lists {len(unit.scores)} clips, and its run scored {written.test_clips}. "
                f"Run the system again, or remove {RECORD_NAME} if the change is meant."
            )
    return ScoreFolder(folder, edition, units, record)


def _is_csv(path: Path) -> bool:
    return path.suffix.lower() == ".csv"


def _paths_by_unit(folder: Path) -> dict[tuple[str, str], dict[tuple[str, str | None], Path]]:
    """Files by (machine, section), then by (kind, domain)."""
    paths: dict[tuple[str, str], dict[tuple[str, str | None], Path]] = {}
    for path in score_files_in(folder):
        name = parse_file_name(path.name)
        if name is None:
            raise InputError(f"{path} is not named like {SCORES}_fan_section_00_test.csv. Rename or move it.")
        files = paths.setdefault((name.machine, name.section), {})
        earlier = files.setdefault((name.kind, name.domain), path)
        if earlier != path:
            raise InputError(f"{path} and {earlier.name} are for the same clips. Keep one run in each folder.")
    return paths


def _read_unit(machine: str, section: str, files: Mapping[tuple[str, str | None], Path]) -> UnitScores:
    score_paths = [path for (kind, _), path in files.items() if kind == SCORES]
    decision_paths = [path for (kind, _), path in files.items() if kind == DECISIONS]
    if not score_paths:
        raise InputError(f"{decision_paths[0]} has no {SCORES} file beside it. Add that file.")
    scores, decisions = read_numbers(*score_paths), read_flags(*decision_paths)
    if stray := next((clip for clip in scores if int(clip.section) != int(section)), None):
        raise InputError(f"{scores.places[stray]}: {stray.name} is of another section or id. Write one file for each.")
    if decision_paths:
        require_same_clips(_origin(decision_paths), decisions, scores, "the scores")
    return UnitScores(machine, section, scores, decisions or None, _origin(score_paths))


def _origin(paths: Sequence[Path]) -> str:
    first, *others = paths
    return " with ".join([str(first), *(path.name for path in others)])
