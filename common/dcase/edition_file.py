"""Editions in files: the YAML that a user writes, and the JSON that runs and zips keep of one."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, TypeAdapter, ValidationError

from firstshot.common.dcase.clip_names import compiled
from firstshot.common.dcase.editions import EDITIONS, NEWEST, YEARS, Edition, Task, Wanted, edition_of, like
from firstshot.common.errors import InputError, UsageError, require_known
from firstshot.common.storage.zips import ZipPath

FORMAT_KEY, FORMAT_VERSION = "firstshot_edition_format", 1
_COMMENT_START = f"{FORMAT_KEY} {FORMAT_VERSION}\n".encode()
MAX_ITEMS = 200  # in a list: a judgement, ten times any year's machines

_MACHINE = r"\w[\w .+()-]{0,99}"  # it becomes the name of a folder
_FILE_TEXT = r"[\w.+-]{0,100}"
# For each key, the form of its values, and the remedy for another.
_FORMS = {
    "title": (r"[^\x00-\x1f]{1,255}", "one line of text"),
    "dev_machines": (_MACHINE, "the names of the machines' folders, such as [fan, valve]"),
    "eval_machines": (_MACHINE, "the names of the machines' folders, such as [fan, valve]"),
    "sections": (r"\d{1,9}", "numbers as the clips' names spell them, such as [00, 01]"),
    "test_clips": (r"[1-9]\d{0,4}", "a number from 1 to 99999"),
    "max_systems": ("[1-9]", "a number from 1 to 9"),
    "max_pages": (r"[1-9]\d*", "a number from 1 on"),
    "task": (".*", f"one of {', '.join(Task)}"),
    "downloads": (
        r"\d+|https?://[^\s{}?#]+(?<!\.zip)",
        "`dev`, `train` and `test` each a Zenodo record's number, or the http(s) address of the folder with the zips",
    ),
    "zip_names": (
        rf"{_FILE_TEXT}\{{machine\}}{_FILE_TEXT}",
        '`dev`, `train` and `test` each a name in quotes, such as "dev_{machine}"',
    ),
    "score_files": (
        r"(?=.*\{machine\})(?:[\w.+-]|\{(?:machine|section|domain)\}){1,100}(?<!\.csv)",
        'what stands between `anomaly_score_` and `.csv`, in quotes, such as "{machine}_section_{section}_test"',
    ),
    "names": (
        r"(?!(?:[^\[]*\[){9}).{1,200}",  # more optional parts could keep a pattern busy
        'patterns in quotes, such as "clip_{section}[_{domain}_{label}]_{number}.wav", with each of {section}, '
        "{number}, {domain}, {label}, {part}, {attributes}, {machine} and {any} at most once",
    ),
}


def _fault(key: str, problem: str) -> str:
    return f"{key}: {problem}. Give {_FORMS[key][1]}"


def _checked(edition: Edition) -> Edition:
    for key, (form, _) in _FORMS.items():
        given = getattr(edition, key)
        values = list(given.values()) if isinstance(given, Mapping) else given if isinstance(given, tuple) else [given]
        if len(values) > MAX_ITEMS:
            raise ValueError(_fault(key, f"it has over {MAX_ITEMS} values"))
        if wrong := [str(each) for each in values if each is not None and not re.fullmatch(form, str(each))]:
            raise ValueError(_fault(key, f"'{wrong[0][:80]}' cannot be used"))
    for key, pattern in [("score_files", edition.score_files), *(("names", each) for each in edition.names or [""])]:
        try:
            if not compiled(pattern)[1] and key == "names" and not edition.is_plain:
                raise re.error("it must end in the audio's suffix")
        except re.error as error:
            raise ValueError(_fault(key, f"'{pattern}' is no pattern ({error.msg})")) from None
    if ("{domain}" in edition.score_files) != (edition.task is Task.KNOWN_DOMAIN):
        raise ValueError(f"score_files: give it {{domain}} if `task` is {Task.KNOWN_DOMAIN}, and only then")
    for release in edition.downloads:
        if not getattr(edition, key := "dev_machines" if release == "dev" else "eval_machines"):
            raise ValueError(_fault(key, "`downloads` needs it"))
    return edition


CheckedEdition = Annotated[Edition, AfterValidator(_checked)]


def wanted_edition(year: int | None, path: Path | None) -> Wanted:
    """From the options `--year` and `--edition`."""
    if path is None:
        return None if year is None else int(edition_of(year).name)
    edition = read_edition(path)
    if year not in (None, edition.year):
        raise UsageError(f"{path} is for {edition.year}, not {year}. Leave out --year.")
    return edition


def read_edition(path: Path) -> Edition:
    from firstshot.common.storage.yaml_files import describe, read_mapping  # `score` is spared YAML otherwise

    content = read_mapping(path)
    try:
        if content.pop(FORMAT_KEY, str(FORMAT_VERSION)) != str(FORMAT_VERSION):
            raise InputError(f"{FORMAT_KEY}: only {FORMAT_VERSION} is known. Upgrade firstshot to read it.")
        require_known("key", content, ["like", *Edition.__dataclass_fields__])
        year, model = str(content.get("year")).strip(), str(content.pop("like", "")).strip()
        if year not in map(str, YEARS):
            raise InputError(f"year: give one from {YEARS[0]} on, as in `year: {int(NEWEST.name) + 1}`.")
        require_known("year after `like:`", [model] if model else [], list(map(str, EDITIONS)))
        base = edition_of(int(year)) if model in ("", year) else like(EDITIONS[int(model)], int(year))
        given = {key: _over(getattr(base, key), value, key) for key, value in content.items()}
        return TypeAdapter(CheckedEdition).validate_python(vars(base) | given)
    except ValidationError as error:
        key = str(next(iter(error.errors()[0]["loc"]), ""))
        remedy = f" Give {_FORMS[key][1]}." if key in _FORMS else ""
        raise InputError(f"{path}: {describe(error)}.{remedy}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _over(inherited: object, value: object, key: str) -> object:
    """A list may be written as text, and a mapping changes only the keys that it has."""
    if isinstance(inherited, tuple) and isinstance(value, str):
        return [value] if key == "names" else [each.strip() for each in value.split(",")]
    return {**inherited, **value} if isinstance(inherited, Mapping) and isinstance(value, dict) else value


def to_store(edition: Edition) -> Edition | None:
    """None for a built-in year, whose number says it all. Addresses stay behind, since they may be private."""
    return None if edition in EDITIONS.values() else replace(edition, downloads={}, checksums={})


def zip_comment(edition: Edition) -> bytes:
    """A zip keeps its edition there, since the organisers expect no further file in it."""
    return _COMMENT_START + TypeAdapter(Edition).dump_json(stored) if (stored := to_store(edition)) else b""


def edition_in_zip(path: Path) -> Edition | None:
    """`path` is a folder, on disk or in a zip."""
    comment = path.archive.comment if isinstance(path, ZipPath) else b""
    if not comment.startswith(FORMAT_KEY.encode()):
        return None
    try:
        return TypeAdapter(CheckedEdition).validate_json(comment.removeprefix(_COMMENT_START))
    except ValidationError:
        raise InputError(f"{path} has a damaged edition, or one from a later firstshot. Package it again.") from None
