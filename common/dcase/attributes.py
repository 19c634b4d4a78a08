"""A clip's working conditions: from `attributes_<SS>.csv`, which may hold a user's own labels, or from its name."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from firstshot.common.audio.clip import Conditions
from firstshot.common.dcase.clip_csv import read_rows
from firstshot.common.dcase.clip_names import DCASE_NAMES, PLAIN_NAMES, ClipName, Patterns, parse_path
from firstshot.common.errors import InputError

_PAIR_COLUMN = re.compile(r"d(\d+)[pv]")  # a parameter's name, or its value
_CLIP_COLUMN = re.compile(r"file[ _-]?name|file|path")


def read_attribute_tables(machine_folder: Path, names: Patterns = DCASE_NAMES) -> dict[str, Conditions]:
    """The rows by clip stem, since some files give paths and others bare stems."""
    paths = sorted(machine_folder.glob("attributes_[0-9][0-9].csv"))
    return {stem: conditions for path in paths for stem, conditions in _read_table(path, names).items()}


def _read_table(path: Path, names: Patterns) -> dict[str, Conditions]:
    rows = list(read_rows(path, names))
    headings = ([cell.lower() for cell in row.columns] for row in rows)
    header = next((each for each in headings if any(map(_is_heading, each))), [])
    numbers = sorted({match[1] for cell in header if (match := _PAIR_COLUMN.fullmatch(cell))})
    if any(f"d{number}{kind}" not in header for number in numbers for kind in "pv"):
        raise InputError(f"{path} must have its columns in pairs, as in `file_name,d1p,d1v`. Repair or remove it.")
    table: dict[str, Conditions] = {}
    for row in rows:
        cells = dict(zip(header, row.columns, strict=False))
        files = [cell for heading, cell in cells.items() if _CLIP_COLUMN.fullmatch(heading) and "." in cell]
        bare = [f"train/{cell}" for cell in files if names == PLAIN_NAMES]
        clip = next(filter(None, (parse_path(cell, names) for cell in [*row.cells, *bare])), None)
        if clip is None:
            continue
        if len(row.cells) > 1 and not header:
            raise InputError(f"{path} has no heading row such as `file_name,d1p,d1v`. Add one, or remove the file.")
        if any(row.columns[len(header) :]) and header:
            raise InputError(f"{row.place}: more values than headings. Put quotes around a value that has a comma.")
        conditions = _pairs(cells, numbers)
        if table.setdefault(clip.stem, conditions) != conditions:
            raise InputError(f"{row.place}: {clip.name} is listed twice, with other values. Keep one row for it.")
    return table


def _is_heading(cell: str) -> bool:
    return bool(_PAIR_COLUMN.fullmatch(cell) or _CLIP_COLUMN.fullmatch(cell))


def _pairs(cells: Mapping[str, str], numbers: Sequence[str]) -> Conditions:
    """From the challenge's pairs of columns, or else with each heading as a parameter."""
    pairs = [(cells.get(f"d{number}p", ""), cells.get(f"d{number}v", "")) for number in numbers]
    pairs = pairs or sorted(pair for pair in cells.items() if not _is_heading(pair[0]))
    return tuple(pair for pair in pairs if all(pair) and not any(each.startswith("noAttribute") for each in pair))


def conditions_of(clip: ClipName, table: Mapping[str, Conditions]) -> Conditions:
    """From the table, else from a name that splits cleanly into pairs, else the whole string as one condition."""
    if listed := table.get(clip.stem):
        return listed
    if clip.attributes is None:
        return ()
    words = clip.attributes.rstrip("_").split("_")
    parameters, values = words[::2], words[1::2]
    # A digit in a parameter, as in `spd1000_BckgC`, means that each word is a value.
    is_clean = len(set(parameters)) == len(values) == len(parameters) and all(words)
    if is_clean and not any(character.isdigit() for character in "".join(parameters)):
        return tuple(zip(parameters, values, strict=True))
    return (("attributes", clip.attributes),)
