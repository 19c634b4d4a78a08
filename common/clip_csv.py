"""CSV files with one clip and one number a row: scores, decisions and ground truth."""

import csv
import io
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from firstshot.common.clips import NAME_EXAMPLES, Clip, parse_path
from firstshot.common.errors import InputError, listed
from firstshot.common.files import read_text, write_text

_CLIP_LINE = re.compile(r"^.*?(?:section|id)_\d+_.*$", re.MULTILINE)
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_TRUTH_WORDS = {"true": "1", "false": "0"}


class _Cell(NamedTuple):
    place: str
    text: str


def write_values(path: Path, values: Mapping[Clip, float]) -> None:
    write_text(path, format_values(values))


def format_values(values: Mapping[Clip, float]) -> str:
    """The official form: no header, commas, LF, and every digit."""
    text = io.StringIO()
    rows = [(clip.name, int(value) if isinstance(value, bool) else value) for clip, value in values.items()]
    csv.writer(text, lineterminator="\n").writerows(sorted(rows))
    return text.getvalue()


def read_numbers(path: Path) -> dict[Clip, float]:
    cells = _read_cells(path)
    return {clip: _number(cell) for clip, cell in cells.items()}


def read_flags(path: Path) -> dict[Clip, bool]:
    flags = {}
    for clip, cell in _read_cells(path).items():
        value = _number(_Cell(cell.place, _TRUTH_WORDS.get(cell.text.lower(), cell.text)))
        if value not in (0, 1):
            raise InputError(f"{cell.place}: '{cell.text}' must be 0 or 1.")
        flags[clip] = bool(value)
    return flags


def require_same_clips(path: Path, found: Mapping[Clip, object], expected: Mapping[Clip, object], other: str) -> None:
    """Rows are joined by name, so a file must list exactly the clips of the one that it is joined to."""
    faults = [f"{clip.name} is missing" for clip in expected if clip not in found]
    faults += [f"{clip.name} is not in {other}" for clip in found if clip not in expected]
    if faults:
        raise InputError(f"{path} must list the same clips as {other}:{listed(faults)}")


def _read_cells(path: Path) -> dict[Clip, _Cell]:
    """Each clip's value as text. Lines above the first clip are headings, and cells before the name an index."""
    text = read_text(path)
    first = _CLIP_LINE.search(text)
    delimiter = next((mark for mark in "\t;,| " if first and mark in first[0].strip()), ",")
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    cells: dict[Clip, _Cell] = {}
    try:
        for row in reader:
            place = f"{path}, line {reader.line_num}"
            filled = [cell.strip() for cell in row if cell.strip()]
            clips = [parse_path(cell) for cell in filled]
            column, clip = next(((index, clip) for index, clip in enumerate(clips) if clip), (0, None))
            if clip is None:
                if filled and (cells or ".wav" in "".join(filled).lower()):
                    raise InputError(f"{place}: '{filled[0][:80]}' is no clip name. Names are like {NAME_EXAMPLES}.")
                continue
            if len(filled) != column + 2:
                raise InputError(
                    f"{place}: {len(filled) - column - 1} values follow the name. "
                    "Each row must be a clip name and one number, such as `section_00_0001.wav,0.25`."
                )
            if clip in cells:
                raise InputError(f"{place}: {clip.name} is listed twice. Keep one row for each clip.")
            cells[clip] = _Cell(place, filled[-1])
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Save it as a plain CSV file.") from None
    if not cells:
        raise InputError(f"{path} has no rows such as `section_00_0001.wav,0.25`. Save it as a UTF-8 CSV file.")
    return _with_decimal_points(cells, delimiter)


def _with_decimal_points(cells: dict[Clip, _Cell], delimiter: str) -> dict[Clip, _Cell]:
    with_comma = [cell for cell in cells.values() if "," in cell.text]
    if not with_comma:
        return cells
    has_points = any("." in cell.text for cell in cells.values())
    if has_points or (delimiter != ";" and all(_MAYBE_THOUSANDS.fullmatch(cell.text) for cell in with_comma)):
        raise InputError(
            f"{with_comma[0].place}: the comma in '{with_comma[0].text}' could mark decimals or thousands. "
            "Write all numbers with a decimal point and no thousands separator."
        )
    return {clip: _Cell(cell.place, cell.text.replace(",", ".")) for clip, cell in cells.items()}


def _number(cell: _Cell) -> float:
    text = cell.text.replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(text) or not math.isfinite(value := float(text)):
        raise InputError(f"{cell.place}: '{cell.text[:80]}' is not a finite number. Give each clip one, such as 0.25.")
    return value
