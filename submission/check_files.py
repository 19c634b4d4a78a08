"""A submission's CSV files, read as literally as the official evaluator reads them, and its technical report."""

import codecs
import csv
import io
import logging
from contextlib import suppress
from pathlib import Path

from pypdf import PdfReader

from firstshot.common.dcase.clip_csv import MAX_CSV_BYTES, ROW_FORM, finite_number
from firstshot.common.dcase.clip_names import Patterns, parse_path
from firstshot.common.dcase.editions import Edition
from firstshot.common.dcase.score_files import DECISIONS
from firstshot.common.errors import InputError
from firstshot.common.storage.files import read_text
from firstshot.submission.review import Review, some
from firstshot.submission.rules import USUAL_REPORT_PAGES

REPACKAGE = "`firstshot package` does this."
MAX_REPORT_BYTES = 100 * 2**20
TO_WRITE = "To be written by the authors"  # opens each box of a drafted report
_DRAFT_MARKS = (TO_WRITE, "This report was typeset from the run")  # the second is that of version 0.2

RowFault = tuple[str, str]  # the problem, and its fix
# After one of these, it is not known which clips a file lists.
_SEPARATOR = "another separator than the comma", f"Separate with commas, and write decimal points. {REPACKAGE}"
_LABELLED = "a labelled clip name", "Score the evaluation clips, under their anonymous names."


def check_csv(path: Path, kind: str, names: Patterns, found: Review) -> dict[str, float | None]:
    """Returns the values by clip name, or none if the faults leave the clips open."""
    text = read_text(path, MAX_CSV_BYTES)
    content = path.read_bytes()
    if content.startswith(codecs.BOM_UTF8):
        problem = "a byte-order mark, with which the evaluator pairs the rows with the wrong clips"
        found.fault(path, problem, f"Save it as UTF-8 without the mark. {REPACKAGE}")
    if b"\r" in content:
        found.warn(path, "lines do not end in LF alone", f"Save it with Unix line ends. {REPACKAGE}")

    values: dict[str, float | None] = {}
    lines: dict[RowFault, list[int]] = {}
    reader = csv.reader(io.StringIO(text))
    try:
        for row in reader:
            if fault := _add_row(row, kind, names, values):
                lines.setdefault(fault, []).append(reader.line_num)
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Save it as a plain CSV file.") from None
    for (problem, fix), numbers in lines.items():
        found.fault(path, f"{problem} ({'line' if len(numbers) == 1 else 'lines'} {some(numbers)})", fix)
    if not lines and not values:
        found.fault(path, "no clips", f"Write each row as {ROW_FORM}.")
    if not lines and len(values) > 1 and len(distinct := set(values.values())) == 1:
        fix = "Check the threshold." if kind == DECISIONS else "Check the system, and that the audio is not silent."
        found.warn(path, f"every clip has the value {distinct.pop():g}", fix)
    return {} if _SEPARATOR in lines or _LABELLED in lines else values


def _add_row(row: list[str], kind: str, names: Patterns, values: dict[str, float | None]) -> RowFault | None:
    """Add the row's clip to `values`, and return the row's first fault."""
    if not "".join(row).strip():
        return "a blank row, which stops the evaluator", f"Remove the blank lines. {REPACKAGE}"
    if any(f".wav{mark}" in row[0].strip().replace('"', "") for mark in ";\t| "):
        return _SEPARATOR
    clip = next(filter(None, (parse_path(cell.strip(), names) for cell in row)), None)
    if clip is None and (values or ".wav" in "".join(row).lower()):
        return "no clip name", "Name each clip as its audio file is named."
    if clip is None:
        return "a heading, which stops the evaluator", f"Remove the lines above the first clip. {REPACKAGE}"
    if clip.anomalous is not None:
        return _LABELLED
    if clip.name in values:
        return "a clip that was listed before", "Keep one row for each clip."
    values[clip.name] = value = finite_number(row[-1].strip())
    if len(row) != 2:
        return "not exactly two cells", f"Write each row as {ROW_FORM}."
    if row[0] != clip.name:
        return (
            "more or less than the clip's file name",
            f"Keep the name with its suffix, and no path or space. {REPACKAGE}",
        )
    if kind == DECISIONS and value not in (0, 1):
        return "a decision other than 0 or 1", "Write 1 for an anomaly and 0 otherwise; the evaluator cuts 0.9 to 0."
    if value is None:
        return "no finite number", "Give each clip a number with a decimal point, such as 0.25."
    return None


def read_pdf(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")
    pdf = path.read_bytes() if path.stat().st_size <= MAX_REPORT_BYTES else b""
    if b"%PDF-" not in pdf[:1024]:
        raise InputError(f"{path} is not a PDF file of up to {MAX_REPORT_BYTES // 2**20} MB. Export the report as one.")
    return pdf


def check_report(path: Path, edition: Edition, found: Review) -> None:
    pages, is_unfinished = inspect_pdf(read_pdf(path))
    if not pages:
        found.fault(path, "the PDF is cut off, damaged or locked", "Export it again, without a password.")
    elif pages > (limit := edition.max_pages or USUAL_REPORT_PAGES):
        tell, year = (found.fault, edition.year) if edition.max_pages else (found.warn, "other years")
        tell(path, f"{pages} pages", f"Shorten it to {limit} pages, the limit in the rules of {year}.")
    if not found.draft_reasons and is_unfinished:
        found.fault(path, "it is firstshot's draft, unfinished", "Write what its boxes ask for, and remove them.")


def inspect_pdf(pdf: bytes) -> tuple[int, bool]:
    """Its number of pages, which is 0 if it cannot be read, and whether it is a drafted report that still has a box."""
    logger = logging.getLogger("pypdf")  # it comments on blemishes that no viewer minds
    level, pages, text = logger.level, 0, ""
    logger.setLevel(logging.CRITICAL)
    with suppress(Exception):  # a damaged PDF can raise nearly anything
        reader = PdfReader(io.BytesIO(pdf))
        pages = len(reader.pages)
        if reader.metadata and "Typst" in (reader.metadata.creator or ""):  # reading text is slow
            text = "".join(page.extract_text() for page in reader.pages[:USUAL_REPORT_PAGES])
    logger.setLevel(level)
    return pages, any("".join(mark.split()) in "".join(text.split()) for mark in _DRAFT_MARKS)
