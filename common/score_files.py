"""A system's output folder: the official file names, read in every form and written in the canonical one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from firstshot.common.clip_csv import format_values, read_flags, read_numbers, require_same_clips
from firstshot.common.clips import DOMAINS, Clip
from firstshot.common.editions import Edition, Task, identify, year_in
from firstshot.common.errors import InputError
from firstshot.common.files import visible
from firstshot.common.run_record import RunRecord, read_record

SCORES, DECISIONS = "anomaly_score", "decision_result"

_FILE_NAME = re.compile(
    rf"(?P<kind>{SCORES}|{DECISIONS})_(?:DCASE\d{{4}}T2)?(?P<machine>.+?)_(?:section|id)_(?P<section>\d+)"
    r"(?:_(?P<domain>source|target))?(?:_test)?(?:_seed.*)?\.(?i:csv)"
)


@dataclass(frozen=True)
class UnitScores:
    machine: str
    section: str
    scores: Mapping[Clip, float]
    decisions: Mapping[Clip, bool] | None = None
    path: Path = Path()  # where the scores were read from, for messages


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


def file_name(kind: str, edition: Edition, machine: str, section: str, domain: str | None = None) -> str:
    """The official name of a score, decision or ground-truth file. Only 2021 has one for each domain."""
    ending = {Task.IDS: "", Task.KNOWN_DOMAIN: f"_{domain}_test", Task.HIDDEN_DOMAIN: "_test"}[edition.task]
    return f"{kind}_{edition.unit_name(machine, section)}{ending}.csv"


def official_files(edition: Edition, units: Sequence[UnitScores]) -> dict[str, str]:
    """The text of each file that the edition asks for, by name."""
    files = {}
    for unit in units:
        kinds: dict[str, Mapping[Clip, float]] = {SCORES: unit.scores}
        if unit.decisions is not None and edition.task is not Task.IDS:
            kinds[DECISIONS] = unit.decisions
        for kind, values in kinds.items():
            for domain in DOMAINS if edition.task is Task.KNOWN_DOMAIN else (None,):
                if rows := {clip: value for clip, value in values.items() if domain in (None, clip.domain)}:
                    files[file_name(kind, edition, unit.machine, unit.section, domain)] = format_values(rows)
    return files


def score_files_in(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if path.name.startswith((SCORES, DECISIONS)) and _is_csv(path)]


def score_folders(path: Path) -> list[Path]:
    """`path`, or if it holds no scores itself, the folders in it that do."""
    if not path.is_dir() or score_files_in(path):
        return [path]
    return [child for child in visible(path) if child.is_dir() and score_files_in(child)] or [path]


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
        hint=year_in([units[0].path.name]),
    )
    return ScoreFolder(folder, edition, units, record)


def _is_csv(path: Path) -> bool:
    return path.suffix.lower() == ".csv"


def _paths_by_unit(folder: Path) -> dict[tuple[str, str], dict[tuple[str, str | None], Path]]:
    """Files by (machine, section), then by (kind, domain)."""
    paths: dict[tuple[str, str], dict[tuple[str, str | None], Path]] = {}
    for path in score_files_in(folder):
        match = _FILE_NAME.fullmatch(path.name)
        if match is None:
            raise InputError(f"{path} is not named like {SCORES}_fan_section_00_test.csv. Rename or move it.")
        files = paths.setdefault((match["machine"], match["section"]), {})
        earlier = files.setdefault((match["kind"], match["domain"]), path)
        if earlier != path:
            raise InputError(f"{path} and {earlier.name} are for the same clips. Keep one run in each folder.")
    return paths


def _read_unit(machine: str, section: str, files: Mapping[tuple[str, str | None], Path]) -> UnitScores:
    score_paths = [path for (kind, _), path in files.items() if kind == SCORES]
    decision_paths = [path for (kind, _), path in files.items() if kind == DECISIONS]
    if not score_paths:
        raise InputError(f"{decision_paths[0]} has no {SCORES} file beside it. Add that file.")
    scores = {clip: score for path in score_paths for clip, score in read_numbers(path).items()}
    if stray := next((clip for clip in scores if int(clip.section) != int(section)), None):
        raise InputError(f"{score_paths[0]} lists {stray.name}, of another section or id. Write one file for each.")
    decisions = {clip: flag for path in decision_paths for clip, flag in read_flags(path).items()}
    if decision_paths:
        require_same_clips(decision_paths[0], decisions, scores, score_paths[0].name)
    return UnitScores(machine, section, scores, decisions or None, score_paths[0])
