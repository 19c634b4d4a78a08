"""A clip's working conditions, as (parameter, value) pairs."""

import re
from collections.abc import Mapping
from pathlib import Path

from firstshot.common.audio.clip import Conditions
from firstshot.common.dcase.clip_csv import read_rows
from firstshot.common.dcase.clip_names import ClipName, parse_path
from firstshot.common.errors import InputError

_COLUMN = re.compile(r"d(\d+)[pv]", re.IGNORECASE)  # a parameter's name, or its value


def read_attribute_tables(machine_folder: Path) -> dict[str, Conditions]:
    """The rows of `attributes_<SS>.csv` by clip stem, since some files give paths and others bare stems."""
    paths = sorted(machine_folder.glob("attributes_[0-9][0-9].csv"))
    return {stem: conditions for path in paths for stem, conditions in _read_table(path).items()}


def _read_table(path: Path) -> dict[str, Conditions]:
    rows = [row.columns for row in read_rows(path)]
    heading_rows = [row for row in rows if any(_COLUMN.fullmatch(cell) for cell in row)]
    header = [cell.lower() for cell in heading_rows[0]] if heading_rows else []
    numbers = sorted({match[1] for cell in header if (match := _COLUMN.fullmatch(cell))})
    if any(f"d{number}{kind}" not in header for number in numbers for kind in "pv"):
        raise InputError(f"{path} must have its columns in pairs, as in `file_name,d1p,d1v`. Repair or remove it.")
    table = {}
    for row in rows:
        clips = [clip for cell in row if (clip := parse_path(cell))]
        if not clips:
            continue
        has_values = len([cell for cell in row if cell]) > 1
        if has_values and not header:
            raise InputError(f"{path} has no heading row such as `file_name,d1p,d1v`. Add one, or remove the file.")
        cells = dict(zip(header, row, strict=False))
        pairs = [(cells.get(f"d{number}p", ""), cells.get(f"d{number}v", "")) for number in numbers]
        table[clips[0].stem] = tuple(pair for pair in pairs if all(pair) and "noAttribute" not in pair)
    return table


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
