"""A clip's working conditions, as (parameter, value) pairs."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path

from firstshot.common.clips import Clip, parse_name
from firstshot.common.errors import InputError
from firstshot.common.files import read_text

Conditions = tuple[tuple[str, str], ...]


def read_attribute_tables(machine_folder: Path) -> dict[str, Conditions]:
    """The rows of `attributes_<SS>.csv` by clip stem, since some files give paths and others bare stems."""
    table = {}
    for path in sorted(machine_folder.glob("attributes_[0-9][0-9].csv")):
        text = read_text(path)
        try:
            rows = list(csv.reader(io.StringIO(text), delimiter=max(",;\t", key=text.count), skipinitialspace=True))
        except csv.Error as error:
            raise InputError(f"{path}: {error}. Save it as a plain CSV file, or remove it.") from None
        for row in rows:
            cells = [cell.strip() for cell in row]
            for column, cell in enumerate(cells):
                if clip := parse_name(cell.replace("\\", "/").rpartition("/")[2]):
                    pairs = zip(cells[column + 1 :: 2], cells[column + 2 :: 2], strict=False)
                    table[clip.stem] = tuple(pair for pair in pairs if all(pair) and "noAttribute" not in pair)
                    break
    return table


def conditions_of(clip: Clip, table: Mapping[str, Conditions]) -> Conditions:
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
