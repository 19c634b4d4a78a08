"""One to four score folders, a team and a report, as a validated submission zip."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from firstshot.common.dcase.editions import Task
from firstshot.common.dcase.score_files import DECISIONS, ScoreFolder, official_files, read_folder
from firstshot.common.errors import InputError, UsageError
from firstshot.common.storage.files import require_writable
from firstshot.common.storage.zip_paths import open_zip
from firstshot.submission import rules
from firstshot.submission.check_report import is_unfinished, read_pdf
from firstshot.submission.development import how_to_get
from firstshot.submission.draft import DRAFT_NAME, Draft
from firstshot.submission.draft_reasons import draft_reasons
from firstshot.submission.entered_system import EnteredSystem
from firstshot.submission.meta import meta_yaml
from firstshot.submission.review import Review, some
from firstshot.submission.team import PLACEHOLDER, Team
from firstshot.submission.technical_report import report_source, typeset
from firstshot.submission.validate import check_entry
from firstshot.submission.zip_writing import write_zip, zipped

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Package:
    path: Path
    draft_reasons: Sequence[str]  # empty if the zip is ready to submit
    warnings: Sequence[str] = ()  # the validator's, each with its fix
    report_source: str | None = None  # in Typst, if the report was drafted
    notes: Sequence[str] = ()  # on the development results

    def __str__(self) -> str:
        lines = [f"It is a draft: {'; '.join(self.draft_reasons)}."] if self.draft_reasons else []
        lines += [f"Warning: {warning}" for warning in self.warnings]
        lines += [f"Note: {note}" for note in self.notes]
        return "\n  ".join([f"Wrote {self.path}", *lines])


def package(
    paths: Sequence[Path],
    out: Path,
    team: Team | None = None,
    report: Path | None = None,
    year: int | None = None,
    entry: str = "",
) -> Package:
    """Write the zip into the folder `out`, with `entry` at the end of its name. The same inputs give the same bytes."""
    if not 1 <= len(paths) <= rules.MAX_SYSTEMS:
        raise UsageError(f"A submission holds 1 to {rules.MAX_SYSTEMS} systems, and {len(paths)} were given.")
    require_writable(out, "--out")
    folders = [read_folder(path, year) for path in paths]
    _check(folders)
    reasons = draft_reasons(folders, team)
    team = team or PLACEHOLDER
    _warn_of_unused_notes(folders, team)
    systems = [EnteredSystem.of(folder, team, number) for number, folder in enumerate(folders, start=1)]

    source = None
    if report is None:
        source = report_source(systems, team, reasons)
        pdf = typeset(source)
        reasons.append("the technical report is only drafted (--report)")
    else:
        pdf = read_pdf(report)
        if is_unfinished(pdf):
            reasons.append("the technical report is the drafted one, with its boxes still to be written")
    content = zipped(_members(systems, team, reasons) | {team.label + rules.REPORT_ENDING: pdf})

    marks = ["DRAFT" if reasons else "", "generated" if any(folder.generated for folder in folders) else ""]
    name = "_".join(part for part in [*marks, team.label, entry] if part)
    found = Review(out / f"{name}.zip", folders[0].edition.year)
    check_entry(open_zip(found.path, content), found)
    if found.faults:
        faults = "\n".join(found.told(found.faults, "Fault"))
        raise InputError(f"The zip would not be valid, and was not written.\n{faults.strip()}")
    write_zip(found.path, content)
    return Package(found.path, reasons, found.brief_warnings(), source, _development_notes(systems))


def _check(folders: Sequence[ScoreFolder]) -> None:
    for number, folder in enumerate(folders):
        for unit in folder.units:
            if any(clip.anomalous is not None for clip in unit.scores):
                raise InputError(
                    f"{unit.origin} lists clips by their labelled names, as a development run does. "
                    "Package the scores of an `eval` run."
                )
            if unit.decisions is None and folder.edition.task is not Task.IDS:
                raise InputError(f"{unit.origin} has no {DECISIONS} file beside it, which a submission needs. Add it.")
        for other in folders[:number]:
            if not folder.has_clips_of(other):
                raise InputError(f"{folder.path} and {other.path} are for different clips. Run both on the same data.")


def _warn_of_unused_notes(folders: Sequence[ScoreFolder], team: Team) -> None:
    unused = team.systems.keys() - {folder.name for folder in folders}
    if unused and any(folder.record is None and folder.name not in team.systems for folder in folders):
        logger.warning("The team file describes %s, and no folder of this entry is so named.", some(sorted(unused)))


def _development_notes(systems: Sequence[EnteredSystem]) -> list[str]:
    by_problem: dict[str, list[str]] = {}
    for system in systems:
        development = system.development
        problems = []
        if development.absence:
            problems.append(f"are null, since {development.absence}")
        if development.is_tuned:
            problems.append("are tuned on their own test labels, as meta.yaml says, and so optimistic")
        if development.result and development.result.gap and not system.folder.generated:
            problems.append(f"are not for the official set: {development.result.gap}")
        for problem in problems:
            by_problem.setdefault(problem, []).append(system.folder.name)
    notes = [f"The development results of {', '.join(names)} {problem}." for problem, names in by_problem.items()]
    if absent := [system.folder for system in systems if system.development.absence]:
        notes.append(how_to_get(absent))
    return notes


def _members(systems: Sequence[EnteredSystem], team: Team, reasons: list[str]) -> dict[str, bytes]:
    texts: dict[str, str] = {}
    for system in systems:
        files = official_files(system.folder.edition, system.folder.units)
        files[system.label + rules.META_ENDING] = meta_yaml(system, team)
        texts |= {f"{system.label}/{name}": text for name, text in files.items()}
    if reasons:
        first = systems[0].folder
        clips: dict[str, dict[str, list[str]]] = {}
        for unit in first.units:
            clips.setdefault(unit.machine, {})[unit.section] = sorted(clip.name for clip in unit.scores)
        texts[DRAFT_NAME] = Draft(year=first.edition.year, reasons=reasons, clips=clips).model_dump_json(indent=1)
    return {name: text.encode() for name, text in texts.items()}
