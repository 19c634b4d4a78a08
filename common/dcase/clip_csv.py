"""CSV files with one clip a row: scores, decisions and ground truth."""

import csv
import io
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeVar

from firstshot.common.dcase.clip_names import NAME_EXAMPLES, ClipName, parse_path
from firstshot.common.errors import InputError, listed
from firstshot.common.storage.files import read_text, write_text

MAX_CSV_BYTES = 16 * 2**20

_CLIP_LINE = re.compile(r"^.*?(?:section|id)_\d+_.*$", re.MULTILINE)
_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_TRUTH_WORDS = {"true": "1", "false": "0"}
_parse_cell = lru_cache(maxsize=2**14)(parse_path)  # every file of a run lists the same names

Value = TypeVar("Value")


class Rows(dict[ClipName, Value]):
    """Values by clip, which remember the file and line that they came from."""

    def __init__(self) -> None:
        self.places: dict[ClipName, str] = {}

    def add(self, clip: ClipName, value: Value, place: str) -> None:
        if clip in self:
            raise InputError(f"{place}: {clip.name} is listed twice. Keep one row for each clip.")
        self[clip], self.places[clip] = value, place


class Row(NamedTuple):
    place: str
    cells: Sequence[str]  # those that are filled
    delimiter: str

    def clip(self) -> tuple[ClipName | None, Sequence[str]]:
        """The row's clip, and the cells after it. Cells before it are an index."""
        for column, cell in enumerate(self.cells):
            if clip := _parse_cell(cell):
                return clip, self.cells[column + 1 :]
        return None, ()


def write_values(path: Path, values: Mapping[ClipName, float]) -> None:
    write_text(path, format_values(values))


def format_values(values: Mapping[ClipName, float]) -> str:
    """The official form: no header, commas, LF, and every digit."""
    text = io.StringIO()
    rows = [(clip.name, int(value) if isinstance(value, bool) else value) for clip, value in values.items()]
    csv.writer(text, lineterminator="\n").writerows(sorted(rows))
    return text.getvalue()


def read_numbers(*paths: Path) -> Rows[float]:
    numbers: Rows[float] = Rows()
    for path in paths:
        for clip, place, text in _read_cells(path):
            numbers.add(clip, _number(place, text), place)
    return numbers


def read_flags(*paths: Path) -> Rows[bool]:
    flags: Rows[bool] = Rows()
    for path in paths:
        for clip, place, text in _read_cells(path):
            value = _number(place, _TRUTH_WORDS.get(text.lower(), text))
            if value not in (0, 1):
                raise InputError(f"{place}: '{text[:80]}' must be 0 or 1.")
            flags.add(clip, bool(value), place)
    return flags


def read_rows(path: Path) -> Iterator[Row]:
    """The rows that hold anything. The first line with a clip name shows the delimiter."""
    text = read_text(path, MAX_CSV_BYTES)
    first = _CLIP_LINE.search(text)
    delimiter = next((mark for mark in "\t;,| " if first and mark in first[0].strip()), ",")
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    shown = str(path)
    try:
        for row in reader:
            if cells := [cell.strip() for cell in row if cell.strip()]:
                yield Row(f"{shown}, line {reader.line_num}", cells, delimiter)
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Save it as a plain CSV file.") from None


def no_clip_name(row: Row) -> InputError:
    return InputError(f"{row.place}: '{row.cells[0][:80]}' is no clip name. Names are like {NAME_EXAMPLES}.")


def finite_number(text: str) -> float | None:
    """Stricter than `float`, which also takes `nan`, `inf` and `1_000`.

    >>> finite_number("1e-3"), finite_number("1_000"), finite_number("1e999")
    (0.001, None, None)
    """
    if not _NUMBER.fullmatch(text):
        return None
    value = float(text)
    return value if math.isfinite(value) else None


def require_same_clips(
    path: Path | str, found: Collection[ClipName], expected: Collection[ClipName], other: str
) -> None:
    """Rows are joined by name, so a file must list exactly the clips of the one that it is joined to."""

    def unmatched(own: Collection[ClipName], others: Collection[ClipName], fault: str) -> list[str]:
        known, lines = set(others), []
        for clip in own:
            if clip not in known:
                place = f" (see {own.places[clip]})" if isinstance(own, Rows) else ""
                lines.append(f"{clip.name} {fault}{place}")
        return lines

    if faults := unmatched(found, expected, f"is not in {other}") + unmatched(expected, found, "is missing"):
        raise InputError(f"{path} must list the same clips as {other}:{listed(faults)}")


class _Cell(NamedTuple):
    clip: ClipName
    place: str
    text: str


def _read_cells(path: Path) -> list[_Cell]:
    """Each clip's value as text. Lines above the first clip are headings."""
    cells: list[_Cell] = []
    for row in read_rows(path):
        clip, values = row.clip()
        if clip is None:
            if cells or ".wav" in "".join(row.cells).lower():
                raise no_clip_name(row)
        elif len(values) == 1:
            cells.append(_Cell(clip, row.place, values[0]))
        else:
            raise InputError(
                f"{row.place}: {len(values)} values follow the name. "
                "Each row must be a clip name and one number, such as `section_00_0001.wav,0.25`."
            )
    if not cells:
        raise InputError(f"{path} has no rows such as `section_00_0001.wav,0.25`. Save it as a UTF-8 CSV file.")
    return _with_decimal_points(cells, row.delimiter)


def _with_decimal_points(cells: list[_Cell], delimiter: str) -> list[_Cell]:
    with_comma = [cell for cell in cells if "," in cell.text]
    if not with_comma:
        return cells
    has_points = any("." in cell.text for cell in cells)
    could_be_thousands = delimiter != ";" and all(_MAYBE_THOUSANDS.fullmatch(cell.text) for cell in with_comma)
    if has_points or could_be_thousands:
        raise InputError(
            f"{with_comma[0].place}: the comma in '{with_comma[0].text[:80]}' could mark decimals or thousands. "
            "Write all numbers with a decimal point and no thousands separator."
        )
    return [cell._replace(text=cell.text.replace(",", ".")) for cell in cells]


def _number(place: str, text: str) -> float:
    if (value := finite_number(text.replace("\N{MINUS SIGN}", "-"))) is None:
        raise InputError(f"{place}: '{text[:80]}' is not a finite number. Give each clip one, such as 0.25.")
    return value
