"""Systems' output folders: found, read under any form of the official names, and written in the canonical one."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from firstshot.common.dcase.clip_csv import format_values, read_flags, read_numbers, require_same_clips
from firstshot.common.dcase.clip_names import ONLY_SECTION, ClipName, Domain, compiled
from firstshot.common.dcase.edition_file import edition_in_zip
from firstshot.common.dcase.editions import (
    EDITIONS,
    NEWEST,
    SPLITS,
    Edition,
    Split,
    Task,
    Wanted,
    identify,
    settled,
    year_in,
)
from firstshot.common.dcase.run_record import RECORD_NAME, RunRecord, read_record
from firstshot.common.errors import InputError, listed
from firstshot.common.storage.files import visible
from firstshot.common.storage.zips import ZipPath, folder_or_zip

logger = logging.getLogger(__name__)

SCORES, DECISIONS = "anomaly_score", "decision_result"
MAX_SEARCH_DEPTH = 4  # a clone of the evaluator, teams, a team, a system
OTHER_DATA = "Other data"  # the title for scores of machines that no year has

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
        return f"{name} ({'; '.join(self.caveats)})" if self.caveats else name

    @property
    def generated(self) -> bool:
        return self.record is not None and self.record.generated

    @property
    def split(self) -> Split | None:
        """That of its machines and sections if they are the challenge's, and else that of its run."""
        splits = {self.edition.split_of(unit.machine, unit.section) for unit in self.units}
        if len(splits) == 1 and None not in splits:
            return splits.pop()
        return self.record.split if self.record else None

    @property
    def caveats(self) -> list[str]:
        return self.record.caveats if self.record else []

    @property
    def clips(self) -> dict[tuple[str, str], set[str]]:
        """The clips' names by machine and section."""
        return {(unit.machine, unit.section): {clip.name for clip in unit.scores} for unit in self.units}

    def has_other_data(self, other: "ScoreFolder") -> bool:
        """Whether the records show it."""
        return bool(self.record and other.record and self.record.has_other_data(other.record))

    def gap(self, splits: Sequence[Split] = SPLITS) -> str | None:
        """How the machines and clip counts differ from the nearest of its year's official `splits`, if they do."""
        edition, sections = self.edition, Counter(unit.machine for unit in self.units)
        if not edition.official:
            return None
        official = max(map(edition.machines, splits), key=lambda machines: len(sections.keys() & machines))
        known = sections.keys() & official
        if len(known) < len(official) or len(sections) > len(known):
            others = f", and {len(sections) - len(known)} from outside it" if len(sections) > len(known) else ""
            return f"it has {len(known)} of the {len(official)} machines in the {edition.year} set{others}"
        if min(sections.values()) < len(edition.sections):
            return f"a machine lacks some of its {'ids' if edition.task is Task.IDS else 'sections'}"
        for unit in self.units:
            if edition.test_clips not in (None, len(unit.scores)):
                return f"{unit.machine} has {len(unit.scores)} clips, not {edition.test_clips}"
        return None


def parse_file_name(name: str, edition: Edition | None = None) -> FileName | None:
    match = _FILE_NAME.fullmatch(name)
    if edition and all(edition.score_files != each.score_files for each in EDITIONS.values()):
        expression, suffix = compiled(f"{{any:{SCORES}|{DECISIONS}}}_{edition.score_files}.csv")
        if own := expression.fullmatch(name[: -len(suffix)]):
            parts: dict[str, Any] = own.groupdict()
            return FileName(own["any"], own["machine"], parts.get("section", ONLY_SECTION), parts.get("domain"))
    return FileName._make(match.group(*FileName._fields)) if match else None


def file_name(kind: str, edition: Edition, machine: str, section: str, domain: str | None = None) -> str:
    """The official name of a score, decision or ground-truth file."""
    return f"{kind}_{edition.score_files.format(machine=machine, section=section, domain=domain)}.csv"


def official_files(edition: Edition, units: Sequence[UnitScores]) -> dict[str, str]:
    """The text of each file that the edition asks for, by name."""
    if len({file_name(SCORES, edition, unit.machine, unit.section) for unit in units}) < len(units):
        raise InputError("A machine has several sections. Give `score_files` in the edition file a {section}.")
    files = {}
    for unit in units:
        kinds: dict[str, Mapping[ClipName, float]] = {SCORES: unit.scores}
        if unit.decisions is not None and edition.decisions:
            kinds[DECISIONS] = unit.decisions
        for kind, values in kinds.items():
            for domain in edition.file_domains:
                if rows := {clip: value for clip, value in values.items() if domain in (None, clip.domain)}:
                    files[file_name(kind, edition, unit.machine, unit.section, domain)] = format_values(rows)
    return files


def score_files_in(folder: Path) -> list[Path]:
    return [path for path in visible(folder) if re.fullmatch(rf"({SCORES}|{DECISIONS}).*\.(?i:csv)", path.name)]


def read_folder(folder: Path, wanted: Wanted = None) -> ScoreFolder:
    """The edition is the one that is `wanted`, else that of its run or its zip, else the one that its names fit."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the folder that holds the {SCORES}_*.csv files.")
    record = read_record(folder)
    if record is not None and not record.complete:
        raise InputError(f"{folder} is from a run that was interrupted. Run the same command again to finish it.")
    known = settled(wanted, record.data_edition if record else edition_in_zip(folder))
    paths = _paths_by_unit(folder, known)
    units = [_read_unit(*unit, files, known or NEWEST) for unit, files in sorted(paths.items())]
    if not units:
        raise InputError(f"{folder} holds no {SCORES}_*.csv files. Give the folder that does.")
    clips = [next(iter(unit.scores)) for unit in units]
    hint = year_in(path.name for files in paths.values() for path in files.values())
    split = record.split if record else "eval" if clips[0].anomalous is None else "dev"
    edition = identify(
        clips,
        {unit.machine for unit in units},
        split_by_domain=any(domain for files in paths.values() for _, domain in files),
        wanted=known,
        hint=hint,
        own_title=None if hint else OTHER_DATA,
    ).holding(split, {(unit.machine, unit.section): len(unit.scores) for unit in units})
    for unit in units:
        written = record.units.get(edition.unit_name(unit.machine, unit.section)) if record else None
        if written and written.test_clips != len(unit.scores):
            raise InputError(
                f"{unit.origin} lists {len(unit.scores)} clips, and its run scored {written.test_clips}. "
                f"Run the system again, or remove {RECORD_NAME} if the change is meant."
            )
    return ScoreFolder(folder, edition, units, record)


def score_folders(path: Path) -> list[Path]:
    """`path`, or if it holds no scores itself, the nearest folders in it that do. It may be a zip."""
    root = folder_or_zip(path)
    found = _search(root)
    nearest = [folder for folder, depth in found if depth <= 1]
    deeper = [folder for folder, depth in found if depth > 1]
    if nearest and deeper:
        names = listed([str(folder) for folder in deeper])
        logger.warning("Not scored, since they lie deeper than the others. Name them to add them:%s", names)
    return nearest or deeper or [root]


def further_seeds(folder: ScoreFolder) -> list[Path]:
    """The same system in its run's `seed<N>` folders, apart from what runs with other settings left there."""
    if folder.record is None or isinstance(folder.path, ZipPath):
        return []
    run = folder.path.resolve().parent
    repeats = sorted(seed / folder.name for seed in run.glob("seed*") if _is_seed_folder(seed))
    return [path for path in repeats if (record := read_record(path)) and record.is_repeat_of(folder.record)]


def _is_seed_folder(path: Path) -> bool:
    is_named = bool(re.fullmatch(r"seed\d+", path.name)) and path.is_dir()
    return is_named and any((child / RECORD_NAME).is_file() for child in visible(path))


def _search(folder: Path, depth: int = 0) -> list[tuple[Path, int]]:
    """The folders that hold score files, each with its depth."""
    if score_files_in(folder):
        return [(folder, depth)]
    if depth == MAX_SEARCH_DEPTH:
        return []
    children = [child for child in visible(folder) if child.is_dir() and not _is_seed_folder(child)]
    return [found for child in children for found in _search(child, depth + 1)]


def _paths_by_unit(folder: Path, edition: Edition | None) -> dict[tuple[str, str], dict[tuple[str, str | None], Path]]:
    """Files by (machine, section), then by (kind, domain)."""
    paths: dict[tuple[str, str], dict[tuple[str, str | None], Path]] = {}
    for path in score_files_in(folder):
        name = parse_file_name(path.name, edition)
        if name is None:
            example = file_name(SCORES, edition or NEWEST, "fan", ONLY_SECTION, "source")
            raise InputError(f"{path} is not named like {example}. Rename or move it.")
        files = paths.setdefault((name.machine, name.section), {})
        earlier = files.setdefault((name.kind, name.domain), path)
        if earlier != path:
            raise InputError(f"{path} and {earlier.name} are for the same clips. Keep one run in each folder.")
    return paths


def _read_unit(
    machine: str, section: str, files: Mapping[tuple[str, str | None], Path], edition: Edition
) -> UnitScores:
    score_paths = [path for (kind, _), path in files.items() if kind == SCORES]
    decision_paths = [path for (kind, _), path in files.items() if kind == DECISIONS]
    if not score_paths:
        raise InputError(f"{decision_paths[0]} has no {SCORES} file beside it. Add that file.")
    scores = read_numbers(*score_paths, names=edition.names)
    decisions = read_flags(*decision_paths, names=edition.names)
    if stray := next((clip for clip in scores if int(clip.section) != int(section)), None):
        raise InputError(f"{scores.places[stray]}: {stray.name} is of another section or id. Write one file for each.")
    if decision_paths:
        require_same_clips(_origin(decision_paths), decisions, scores, "the scores")
    return UnitScores(machine, section, scores, decisions or None, _origin(score_paths))


def _origin(paths: Sequence[Path]) -> str:
    first, *others = paths
    return " with ".join([str(first), *(path.name for path in others)])
