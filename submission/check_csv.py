"""A score or decision file, read as literally as the official evaluator reads it."""

import codecs
import csv
import io
from enum import Enum
from pathlib import Path

from firstshot.common.dcase.clip_csv import MAX_CSV_BYTES, finite_number
from firstshot.common.dcase.clip_names import parse_path
from firstshot.common.dcase.score_files import DECISIONS
from firstshot.common.storage.files import read_text
from firstshot.submission.review import Review, some

REPACKAGE = "`firstshot package` does this."


class _Slip(Enum):
    """What can be wrong with a row, and its fix."""

    BLANK = "a blank row, which stops the evaluator", f"Remove the blank lines. {REPACKAGE}"
    HEADING = "a heading, which stops the evaluator", f"Remove the lines above the first clip. {REPACKAGE}"
    SEPARATOR = "another separator than the comma", f"Separate with commas, and write decimal points. {REPACKAGE}"
    CELLS = "not exactly two cells", "Write each row as a clip name and one number, such as `section_00_0001.wav,0.25`."
    NAME = "no clip name", "Name each clip as its audio file is named."
    PATH = "more or less than the clip's file name", f"Keep the name with `.wav`, and no path or space. {REPACKAGE}"
    LABELLED = "a labelled clip name", "Score the evaluation clips, under their anonymous names."
    REPEATED = "a clip that was listed before", "Keep one row for each clip."
    NUMBER = "no finite number", "Give each clip a number with a decimal point, such as 0.25."
    DECISION = "a decision other than 0 or 1", "Write 1 for an anomaly and 0 otherwise; the evaluator cuts 0.9 to 0."


def check_csv(path: Path, kind: str, found: Review) -> set[str] | None:
    """Returns the clips that the file lists, or None if its faults leave that open."""
    text = read_text(path, MAX_CSV_BYTES)
    content = path.read_bytes()
    if content.startswith(codecs.BOM_UTF8):
        problem = "a byte-order mark, with which the evaluator pairs the rows with the wrong clips"
        found.fault(path, problem, f"Save it as UTF-8 without the mark. {REPACKAGE}")
    if b"\r" in content:
        found.warn(path, "lines do not end in LF alone", f"Save it with Unix line ends. {REPACKAGE}")

    names: set[str] = set()
    values: set[float | None] = set()
    lines: dict[_Slip, list[int]] = {}
    reader = csv.reader(io.StringIO(text))
    try:
        for row in reader:
            for slip in _slips(row, kind, names, values):
                lines.setdefault(slip, []).append(reader.line_num)
    except csv.Error as error:
        found.fault(path, f"line {reader.line_num}: {error}", "Save it as a plain CSV file.")
        return None
    for slip, numbers in lines.items():
        problem, fix = slip.value
        noun = "line" if len(numbers) == 1 else "lines"
        found.fault(path, f"{problem} ({noun} {some(numbers)})", fix)
    if len(values) == 1 and len(names) > 1 and not lines:
        fix = "Check the threshold." if kind == DECISIONS else "Check the system, and that the audio is not silent."
        found.warn(path, f"every clip has the value {values.pop():g}", fix)
    if not names and lines.keys() <= {_Slip.BLANK, _Slip.HEADING}:
        found.fault(path, "no clips", "Write a row for each clip, such as `section_00_0001.wav,0.25`.")
    has_unknown_clips = _Slip.SEPARATOR in lines or _Slip.LABELLED in lines
    return None if has_unknown_clips or not names else names


def _slips(row: list[str], kind: str, names: set[str], values: set[float | None]) -> list[_Slip]:
    """Also adds the row to `names` and `values`."""
    if not "".join(row).strip():
        return [_Slip.BLANK]
    first_cell = row[0].strip().replace('"', "")
    if any(f".wav{mark}" in first_cell for mark in ";\t| "):
        return [_Slip.SEPARATOR]
    clip = next(filter(None, (parse_path(cell.strip()) for cell in row)), None)
    if clip is None:
        return [_Slip.NAME if names or ".wav" in "".join(row).lower() else _Slip.HEADING]
    applies = {
        _Slip.LABELLED: clip.anomalous is not None,
        _Slip.REPEATED: clip.name in names,
        _Slip.CELLS: len(row) != 2,
    }
    names.add(clip.name)
    if len(row) == 2:
        value = finite_number(row[1].strip())
        values.add(value)
        applies[_Slip.PATH] = row[0] != clip.name
        applies[_Slip.DECISION] = kind == DECISIONS and value not in (0, 1)
        applies[_Slip.NUMBER] = kind != DECISIONS and value is None
    return [slip for slip in applies if applies[slip]]
