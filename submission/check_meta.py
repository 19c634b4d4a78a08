"""A system's meta.yaml, read with YAML's usual types, as the organisers' scripts read it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from firstshot.common.errors import InputError
from firstshot.common.storage.files import read_text
from firstshot.common.storage.yaml_files import dotted_key, read_mapping
from firstshot.submission.review import Review, some
from firstshot.submission.rules import DESCRIPTION_FIELDS, MAX_ABBREVIATION
from firstshot.submission.team import EMAIL, EXAMPLE_DETAILS, EXAMPLE_IDENTITY, examples_among

_Text = Annotated[str, StringConstraints(pattern=r"\S")]
_Percent = Annotated[float, Field(ge=0, le=100)]
_FIXES = {
    "missing": "Add the field. One that does not apply is `!!null`.",
    "string_type": "Give it a text, in quotes if it could be read as a number, a date, yes or no.",
    "string_too_long": f"Shorten the abbreviation to {MAX_ABBREVIATION} characters.",
    "string_pattern_mismatch": "Fill it in; an email address has an @ and no space.",
    "float_type": "Write a plain number, such as 267928 or 65.2, without quotes, unit, separator or exponent.",
    "less_than_equal": "Give results in percent, from 0 to 100.",
}


class _MetaPart(BaseModel):
    model_config = ConfigDict(strict=True)


class _Affiliation(_MetaPart):
    institution: _Text = Field(validation_alias=AliasChoices("institution", "institute"))


class _MetaAuthor(_MetaPart):
    lastname: _Text
    firstname: _Text
    email: Annotated[str, StringConstraints(pattern=EMAIL)]
    corresponding: bool | None = None
    affiliation: _Affiliation


class _MetaSubmission(_MetaPart):
    label: _Text
    name: _Text
    abbreviation: Annotated[_Text, StringConstraints(max_length=MAX_ABBREVIATION)]
    authors: list[_MetaAuthor] = Field(min_length=1)


class _Complexity(_MetaPart):
    total_parameters: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None


class _MetaDataset(_MetaPart):
    name: str | None
    url: str | None = None


class _MetaSystem(_MetaPart):
    description: dict[str, Any]
    complexity: _Complexity
    external_datasets: list[_MetaDataset] | None = None


class _MetaResults(_MetaPart):
    development_dataset: dict[str, dict[str, _Percent | None] | None] | None = None


class _Meta(_MetaPart):
    submission: _MetaSubmission
    system: _MetaSystem
    results: _MetaResults | None = None


def check_meta(path: Path, label: str, asks_macs: bool, found: Review) -> None:
    content = _load(path)
    try:
        _Meta.model_validate(content)
    except ValidationError as error:
        for each in error.errors():
            key = dotted_key(each["loc"])
            is_nesting = each["type"] in ("model_type", "dict_type")
            problem = "must hold indented `key: value` lines" if is_nesting else each["msg"]
            found.fault(path, f"{key}: {problem}", _FIXES.get(each["type"], "Follow the year's meta.yaml template."))

    # From the raw content, so that these are listed beside the faults above.
    _check_team(path, content, label, found)
    _check_description(path, content, asks_macs, found)


def _check_team(path: Path, content: Any, label: str, found: Review) -> None:
    stated = _at(content, "submission", "label")
    if isinstance(stated, str) and stated != label:
        problem = f"the label is {stated[:80]}, in the folder {label}"
        found.fault(path, problem, "Make submission.label the folder's name.")
    authors = _at(content, "submission", "authors")
    if not isinstance(authors, list):
        return
    corresponding = sum(_at(author, "corresponding") is True for author in authors)
    if corresponding != 1:
        found.fault(path, f"{corresponding} corresponding authors", "Give exactly one author `corresponding: true`.")

    names = [f"{_at(author, 'firstname')} {_at(author, 'lastname')}" for author in authors]
    values = [*names, *label.split("_"), *_leaves(content)]
    fix = "Put your own in the team file."
    if not found.draft_reasons and (examples := examples_among(values, EXAMPLE_IDENTITY)):
        found.fault(path, f"it has the example team's {', '.join(examples)}", fix)
    if examples := examples_among(values, EXAMPLE_DETAILS):
        found.warn(path, f"it has the example team's {', '.join(examples)}", fix)


def _check_description(path: Path, content: Any, asks_macs: bool, found: Review) -> None:
    description = _at(content, "system", "description")
    if isinstance(description, dict) and (absent := [key for key in DESCRIPTION_FIELDS if key not in description]):
        found.warn(path, f"system.description lacks {some(absent)}", "Compare it with the year's meta.yaml template.")

    complexity = _at(content, "system", "complexity")
    if isinstance(complexity, dict):
        fix = "State it in meta.yaml, or as `{}` under `systems` in the team file."
        if "total_parameters" in complexity and complexity["total_parameters"] is None:
            found.warn(path, "total_parameters is not given", fix.format("parameters"))
        if asks_macs and complexity.get("MACS") is None:
            found.warn(path, "MACS, the number of multiply-accumulate operations, is not given", fix.format("macs"))

    development = _at(content, "results", "development_dataset")
    results = [value for value in _leaves(development) if isinstance(value, int | float)]
    if results and 0 < max(results) <= 1:
        found.warn(path, "the development results look like fractions", "Give them in percent.")


def _load(path: Path) -> Any:
    read_mapping(path)  # names the line of a syntax error, or of a key that is given twice
    try:
        return yaml.safe_load(read_text(path)) or {}
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # a bad date or tag raises any of these
        first_lines = " ".join(str(error).splitlines()[:2])
        cause = first_lines.replace('  in "<unicode string>"', "")[:200].rstrip(":")
        raise InputError(f"{path}: {cause}. Put quotes around the value, and use no tag but `!!null`.") from None


def _at(content: Any, *keys: str) -> Any:
    for key in keys:
        content = content.get(key) if isinstance(content, dict) else None
    return content


def _leaves(content: Any) -> Iterator[Any]:
    if isinstance(content, dict | list):
        for each in content.values() if isinstance(content, dict) else content:
            yield from _leaves(each)
    else:
        yield content
