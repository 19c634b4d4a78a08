"""CSV files with one clip a row: scores, decisions and ground truth."""

import csv
import io
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeVar

from firstshot.common.dcase.clip_names import DCASE_NAMES, ClipName, Patterns, examples_of, parse_path
from firstshot.common.errors import InputError, listed
from firstshot.common.storage.files import read_text

MAX_CSV_BYTES = 16 * 2**20  # the largest of the challenge's files, a year's clip list, has under 1 MB
ROW_FORM = "a clip name and one number, such as `section_00_0001.wav,0.25`"

_CLIP_LINE = re.compile(r"^(.*?)((?:section|id)_\d+_(?:.*\S)?)", re.MULTILINE)
_FILE_LINE = re.compile(r"^(.*)(\.[A-Za-z]\w{1,3}\b.*)", re.MULTILINE)  # under other patterns, the suffix marks a name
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
    columns: Sequence[str]
    cells: Sequence[str]  # the columns that are filled
    delimiter: str
    names: Patterns

    def clip(self, may_be_heading: bool) -> tuple[ClipName | None, Sequence[str]]:
        """The row's clip, and the cells after it. Cells before it are an index. A heading has no clip."""
        for column, cell in enumerate(self.cells):
            if clip := _parse_cell(cell, self.names):
                return clip, self.cells[column + 1 :]
        if not may_be_heading or re.search(r"\.(?:wav|flac|mp3|ogg|m4a)", "".join(self.cells).lower()):
            examples = examples_of(self.names)
            raise InputError(f"{self.place}: '{self.cells[0][:80]}' is no clip name. Names are like {examples}.")
        return None, ()


def format_values(values: Mapping[ClipName, float]) -> str:
    """The official form: no header, commas, LF, and every digit."""
    text = io.StringIO()
    rows = [(clip.name, int(value) if isinstance(value, bool) else value) for clip, value in values.items()]
    csv.writer(text, lineterminator="\n").writerows(sorted(rows))
    return text.getvalue()


def read_numbers(*paths: Path, names: Patterns = DCASE_NAMES) -> Rows[float]:
    return _read_values(paths, _number, names)


def read_flags(*paths: Path, names: Patterns = DCASE_NAMES) -> Rows[bool]:
    return _read_values(paths, _flag, names)


def read_rows(path: Path, names: Patterns = DCASE_NAMES) -> Iterator[Row]:
    """The rows that hold anything. The delimiter is the one beside the first clip name."""
    text = read_text(path, MAX_CSV_BYTES)
    first = (_CLIP_LINE if names == DCASE_NAMES else _FILE_LINE).search(text)
    before, after = first.groups() if first else ("", "")
    delimiter = next((mark for mark in after + before[::-1] if mark in "\t;,|"), " " if " " in after else ",")
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    shown = str(path)
    try:
        for row in reader:
            columns = [cell.strip() for cell in row]
            if cells := [cell for cell in columns if cell]:
                yield Row(f"{shown}, line {reader.line_num}", columns, cells, delimiter, names)
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Save it as a plain CSV file.") from None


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


def _read_values(paths: Sequence[Path], convert: Callable[[str, str], Value], names: Patterns) -> Rows[Value]:
    """One value for each clip. Lines above a file's first clip are headings."""
    values: Rows[Value] = Rows()
    for path in paths:
        cells: list[tuple[ClipName, str, str]] = []  # each clip with its value's text, and the place
        for row in read_rows(path, names):
            clip, rest = row.clip(may_be_heading=not cells)
            if clip and len(rest) != 1:
                raise InputError(f"{row.place}: {len(rest)} values follow the name. Write each row as {ROW_FORM}.")
            if clip:
                cells.append((clip, rest[0], row.place))
        if not cells:
            raise InputError(f"{path} has no rows with {ROW_FORM}. Save it as a UTF-8 CSV file.")
        _require_decimal_commas(cells, row.delimiter)
        for clip, text, place in cells:
            values.add(clip, convert(place, text), place)
    return values


def _require_decimal_commas(cells: Sequence[tuple[ClipName, str, str]], delimiter: str) -> None:
    """Refuse commas that may separate thousands."""
    with_comma = {place: text for _, text, place in cells if "," in text}
    could_be_thousands = delimiter != ";" and all(map(_MAYBE_THOUSANDS.fullmatch, with_comma.values()))
    if with_comma and (could_be_thousands or any("." in text for _, text, _ in cells)):
        place, text = next(iter(with_comma.items()))
        raise InputError(
            f"{place}: the comma in '{text[:80]}' could mark decimals or thousands. "
            "Write all numbers with a decimal point and no thousands separator."
        )


def _flag(place: str, text: str) -> bool:
    if (value := _number(place, _TRUTH_WORDS.get(text.lower(), text))) not in (0, 1):
        raise InputError(f"{place}: '{text[:80]}' must be 0 or 1.")
    return bool(value)


def _number(place: str, text: str) -> float:
    if (value := finite_number(text.replace("\N{MINUS SIGN}", "-").replace(",", "."))) is None:
        raise InputError(f"{place}: '{text[:80]}' is not a finite number. Give each clip one, such as 0.25.")
    return value
