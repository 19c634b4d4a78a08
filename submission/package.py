"""One to four score folders, a team and a report, as a validated submission zip."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from itertools import combinations
from pathlib import Path

from firstshot.common.dcase.edition_file import zip_comment
from firstshot.common.dcase.editions import NEWEST, Edition, Wanted
from firstshot.common.dcase.score_files import DECISIONS, ScoreFolder, official_files, read_folder
from firstshot.common.errors import InputError, UsageError
from firstshot.common.storage.files import require_replaceable, require_writable, write_bytes
from firstshot.common.storage.zips import open_zip
from firstshot.submission import rules
from firstshot.submission.check_files import inspect_pdf, read_pdf
from firstshot.submission.meta import EnteredSystem, development_notes, meta_yaml
from firstshot.submission.review import Review
from firstshot.submission.team import EXAMPLE_IDENTITY, PLACEHOLDER, Team, examples_among
from firstshot.submission.technical_report import report_source, typeset
from firstshot.submission.validate import check_entry

# Every member has these, so that a zip's bytes depend on its content alone.
_DATE, _UNIX, _PLAIN_FILE = (1980, 1, 1, 0, 0, 0), 3, 0o100644 << 16


@dataclass(frozen=True)
class Package:
    path: Path
    draft_reasons: Sequence[str]  # empty if the zip is ready to submit
    warnings: Sequence[str] = ()  # the validator's, each with its fix
    report_source: str | None = None  # in Typst, if the report was drafted
    notes: Sequence[str] = ()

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
    wanted: Wanted = None,
    entry: str = "",
) -> Package:
    """Write the zip into the folder `out`, with `entry` at the end of its name. The same inputs give the same bytes."""
    require_writable(out, "--out")
    folders = [read_folder(path, wanted) for path in paths]
    edition = folders[0].edition if folders else NEWEST
    if not 1 <= len(paths) <= edition.max_systems:
        raise UsageError(f"A submission holds 1 to {edition.max_systems} systems, and {len(paths)} were given.")
    _check(folders)
    reasons = _draft_reasons(folders, team)
    team = team or PLACEHOLDER
    systems = [EnteredSystem.of(folder, team, number) for number, folder in enumerate(folders, start=1)]

    source = None
    if report is None:
        source = report_source(systems, team, reasons)
        pdf = typeset(source)
        reasons.append("the technical report is only drafted (--report)")
    else:
        pdf = read_pdf(report)
        if inspect_pdf(pdf)[1]:
            reasons.append("the technical report is the drafted one, with its boxes still to be written")
    content = _zipped(_members(systems, team, reasons) | {team.label + rules.REPORT_ENDING: pdf}, edition)

    marks = ["DRAFT" if reasons else "", "generated" if any(folder.generated for folder in folders) else ""]
    name = "_".join(part for part in [*marks, team.label, entry] if part)
    found = Review(out / f"{name}.zip", edition.year)
    check_entry(open_zip(found.path, content), found, edition)
    if found.faults:
        faults = "\n".join(found.paragraphs(found.faults, "Fault"))
        raise InputError(f"The zip would not be valid, and was not written.\n{faults.strip()}")
    require_replaceable(found.path, rb"" if _is_own(found.path) else rb"(?!)", "--out")  # matching all, or nothing
    write_bytes(found.path, content)
    notes = development_notes(systems)
    if edition.is_new and not reasons:
        notes.append(
            f"The kit does not know {edition.title}. Check the zip's machines and clips against its task page."
        )
    return Package(found.path, reasons, found.brief_warnings(), source, notes)


def _check(folders: Sequence[ScoreFolder]) -> None:
    for folder in folders:
        for unit in folder.units:
            if any(clip.anomalous is not None for clip in unit.scores):
                raise InputError(
                    f"{unit.origin} lists clips by their labelled names, as a development run does. "
                    "Package the scores of an `eval` run."
                )
            if unit.decisions is None and folder.edition.decisions:
                raise InputError(f"{unit.origin} has no {DECISIONS} file beside it, which a submission needs. Add it.")
        if not folder.edition.official:
            raise InputError(f"{folder.path} is for machines of no known year. Give --year or --edition.")
    for one, other in combinations(folders, 2):
        if one.edition.year != other.edition.year:
            raise InputError(f"{other.path} and {one.path} are for different years. Run both on the same data.")
        if one.clips != other.clips or one.has_other_data(other):
            raise InputError(f"{other.path} and {one.path} are for different clips. Run both on the same data.")


def _draft_reasons(folders: Sequence[ScoreFolder], team: Team | None) -> list[str]:
    """All but those that lie in the report."""
    records = [folder.record for folder in folders if folder.record]
    reasons = []
    if any(folder.generated for folder in folders):
        reasons.append("the audio is generated")
    elif gap := _gap(folders[0]):
        reasons.append(gap)
    if any(record.preset == "tiny" for record in records):
        reasons.append("the preset is tiny")
    reasons += sorted({f"a system is {caveat}" for record in records for caveat in record.caveats})
    if team is None:
        reasons.append("there is no team file (--team)")
    elif examples := examples_among(_identity(team), EXAMPLE_IDENTITY):
        reasons.append(f"the team file still has the example's {', '.join(examples)}")
    return reasons


def _identity(team: Team) -> list[str]:
    values = [team.institute]
    for author in team.authors:
        values += [f"{author.firstname} {author.lastname}", author.email, author.institution]
    return values


def _gap(folder: ScoreFolder) -> str | None:
    """How the folder's clips differ from the evaluation set's, if they do."""
    if gap := folder.gap(["eval"]):
        return gap
    for (machine, section), names in folder.clips.items():
        if folder.edition.split_of(machine, section) != "eval":
            return f"{folder.edition.unit_name(machine, section)} is not in the evaluation set"
        official = rules.official_clips(folder.edition, section, names)
        if official is not None and not names <= official:
            return f"the evaluation set has no {min(names - official)} of {machine}"
    return None


def _members(systems: Sequence[EnteredSystem], team: Team, reasons: list[str]) -> dict[str, bytes]:
    texts: dict[str, str] = {}
    for system in systems:
        files = official_files(system.folder.edition, system.folder.units)
        files[system.label + rules.META_ENDING] = meta_yaml(system, team)
        texts |= {f"{system.label}/{name}": text for name, text in files.items()}
    if reasons:
        first = systems[0].folder
        clips: dict[str, dict[str, list[str]]] = {}
        for (machine, section), names in first.clips.items():
            clips.setdefault(machine, {})[section] = sorted(names)
        draft = rules.Draft(year=int(first.edition.name), reasons=reasons, clips=clips)
        texts[rules.DRAFT_NAME] = draft.model_dump_json(indent=1)
    return {name: text.encode() for name, text in texts.items()}


def _zipped(members: Mapping[str, bytes], edition: Edition) -> bytes:
    content = BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.comment = zip_comment(edition)
        for name in sorted(members):
            member = zipfile.ZipInfo(f"{rules.TASK_FOLDER}/{name}", _DATE)
            member.create_system, member.external_attr = _UNIX, _PLAIN_FILE
            archive.writestr(member, members[name], zipfile.ZIP_DEFLATED)
    return content.getvalue()


def _is_own(path: Path) -> bool:
    """False also for a zip of ours that the user has added to."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except (OSError, zipfile.BadZipFile, ValueError, NotImplementedError):
        return False
    marks = {(member.date_time, member.external_attr, member.filename.partition("/")[0]) for member in members}
    return marks == {(_DATE, _PLAIN_FILE, rules.TASK_FOLDER)}
