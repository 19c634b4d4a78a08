"""One to four score folders, a team and a report, as a submission zip."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from firstshot.common.editions import Task
from firstshot.common.errors import InputError, UsageError
from firstshot.common.files import atomic
from firstshot.common.ground_truth import is_labelled
from firstshot.common.run_record import read_record
from firstshot.common.score_files import DECISIONS, ScoreFolder, official_files, read_folder
from firstshot.eval.scoring import Result, coverage_gap, evaluate
from firstshot.submission.meta import meta_yaml
from firstshot.submission.team import PLACEHOLDER, Team

MAX_SYSTEMS = 4
MAX_REPORT_BYTES = 100 * 2**20
TASK_FOLDER = "task2"
CLIPS_PER_SECTION = 200  # since 2022


@dataclass(frozen=True)
class Package:
    path: Path
    draft_reasons: Sequence[str]  # empty if the zip is ready to submit

    def __str__(self) -> str:
        if not self.draft_reasons:
            return f"Wrote {self.path}"
        return f"Wrote {self.path}\n  It is a draft: {'; '.join(self.draft_reasons)}."


def package(
    paths: Sequence[Path],
    out: Path,
    team: Team | None = None,
    report: Path | None = None,
    year: int | None = None,
    entry: str = "",
) -> Package:
    """Write the zip into the folder `out`, with `entry` at the end of its name. The same inputs give the same bytes."""
    if not 1 <= len(paths) <= MAX_SYSTEMS:
        raise UsageError(f"A submission holds 1 to {MAX_SYSTEMS} systems, and {len(paths)} were given.")
    folders = [read_folder(path, year) for path in paths]
    _check(folders)
    reasons = _draft_reasons(folders, team, report)
    team = team or PLACEHOLDER

    members: dict[str, bytes] = {}
    if report is not None:
        members[f"{team.label}.technical_report.pdf"] = _read_report(report)
    for number, folder in enumerate(folders, start=1):
        label = f"{team.label}_{number}"
        files = {f"{label}.meta.yaml": meta_yaml(label, team, folder, _development_result(folder))}
        files |= official_files(folder.edition, folder.units)
        members |= {f"{label}/{name}": text.encode() for name, text in files.items()}

    marks = ["DRAFT" if reasons else "", "generated" if any(folder.generated for folder in folders) else ""]
    path = out / f"{'_'.join(filter(None, [*marks, team.label, entry]))}.zip"
    _write_zip(path, members)
    return Package(path, reasons)


def _check(folders: Sequence[ScoreFolder]) -> None:
    first = folders[0]
    for folder in folders:
        for unit in folder.units:
            if is_labelled(unit.scores):
                raise InputError(
                    f"{unit.path} lists clips by their labelled names, as a development run does. "
                    "Package the scores of an `eval` run."
                )
            if unit.decisions is None and folder.edition.task is not Task.IDS:
                raise InputError(f"{unit.path} has no {DECISIONS} file beside it, which a submission needs. Add it.")
        digests = {each.record.data_digest for each in (first, folder) if each.record}
        if _clips(folder) != _clips(first) or len(digests) > 1:
            raise InputError(f"{folder.path} and {first.path} are for different clips. Run both on the same data.")


def _clips(folder: ScoreFolder) -> list[object]:
    return [(unit.machine, unit.scores.keys()) for unit in folder.units]


def _draft_reasons(folders: Sequence[ScoreFolder], team: Team | None, report: Path | None) -> list[str]:
    first = folders[0]
    gap = coverage_gap(first, only_eval=True)
    if not gap and first.edition.task is Task.HIDDEN_DOMAIN:
        short = next((unit for unit in first.units if len(unit.scores) != CLIPS_PER_SECTION), None)
        gap = f"{short.machine} has {len(short.scores)} clips, not {CLIPS_PER_SECTION}" if short else None
    reasons = [
        "the audio is generated" if any(folder.generated for folder in folders) else gap,
        any(folder.record and folder.record.preset == "tiny" for folder in folders) and "the preset is tiny",
        *sorted({f"a system is {each}" for folder in folders if folder.record for each in folder.record.caveats}),
        team is None and "there is no team file (--team)",
        report is None and "there is no technical report (--report)",
    ]
    return [reason for reason in reasons if reason]


def _development_result(folder: ScoreFolder) -> Result | None:
    """From the `dev` run beside an `eval` run, if it is of the same system in every respect."""
    sibling = folder.path.resolve().parents[1] / "dev" / folder.name if len(folder.path.resolve().parents) > 1 else None
    if folder.record is None or sibling is None or (record := read_record(sibling)) is None:
        return None
    same = {"system", "year", "generated", "settings", "models", "caveats", "seed", "channel", "complete"}
    if record.model_dump(include=same) != folder.record.model_dump(include=same):
        return None
    development = read_folder(sibling)
    return evaluate(development) if all(is_labelled(unit.scores) for unit in development.units) else None


def _read_report(path: Path) -> bytes:
    if (
        not path.is_file()
        or path.stat().st_size > MAX_REPORT_BYTES
        or b"%PDF-" not in (pdf := path.read_bytes())[:1024]
    ):
        raise InputError(f"{path} is not a PDF file of up to {MAX_REPORT_BYTES // 2**20} MB. Give --report one.")
    return pdf


def _write_zip(path: Path, members: Mapping[str, bytes]) -> None:
    with atomic(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name in sorted(members):
            member = zipfile.ZipInfo(f"{TASK_FOLDER}/{name}")  # dated 1980, whenever it is written
            member.create_system, member.external_attr = 3, 0o100644 << 16  # a plain Unix file, wherever
            archive.writestr(member, members[name], zipfile.ZIP_DEFLATED)
