"""The YAML files that users write: settings and the team file."""

import re
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from firstshot.common.errors import InputError
from firstshot.common.storage.files import read_text

# Limits by judgement, far above a config or team file.
MAX_YAML_BYTES = 2**20
MAX_DEPTH = 20
MAX_VALUES = 10_000  # with aliases expanded

_NULL = "tag:yaml.org,2002:null"


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text for pydantic to convert: YAML's own rules make `No` false and `1e-3` a string."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, value in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
            if value.tag == _NULL:
                del mapping[key.value]
        return mapping

    def construct_sequence(self, node: yaml.SequenceNode, deep: bool = False) -> list[Any]:
        return [self.construct_object(item, deep) for item in node.value if item.tag != _NULL]

    def construct_document(self, node: yaml.Node) -> Any:
        return None if node.tag == _NULL else super().construct_document(node)


_TextLoader.add_implicit_resolver(_NULL, re.compile(r"(?:~|null|Null|NULL|)$"), ["~", "n", "N", ""])


def read_mapping(path: Path) -> dict[str, Any]:
    """Every value is text. One that is empty, `~` or `null` without quotes is unset, and its key is left out."""
    text = read_text(path, MAX_YAML_BYTES)
    try:
        _require_modest(path, text)
        content = yaml.load(text, _TextLoader) or {}
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(
            f"{path}{line}: {error.problem}. Write each `key: value` once, space and indent with plain spaces, "
            "and put quotes around text that holds ':' or '#'."
        ) from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{path} is not plain YAML text. Save it as UTF-8, with `key: value` lines.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold `key: value` lines.")
    return content


def describe(error: ValidationError) -> str:
    """Pydantic's findings on one line, each with the key that it is about."""
    findings = []
    for finding in error.errors():
        key = dotted_key(finding["loc"])
        is_unknown = finding["type"] == "extra_forbidden"
        message = "no such key" if is_unknown else finding["msg"].removeprefix("Value error, ")
        given = f" (got '{finding['input']}')" if isinstance(finding["input"], str | int | float) else ""
        findings.append(f"{key}: {message}{given}" if key else message)
    return "; ".join(findings)


def dotted_key(location: tuple[int | str, ...]) -> str:
    """Pydantic's place of a value, with a list's items counted from 1.

    >>> dotted_key(("authors", 0, "email"))
    'authors.1.email'
    """
    return ".".join(str(part + 1 if isinstance(part, int) else part) for part in location)


def _require_modest(path: Path, text: str) -> None:
    """Stops at the limits while streaming, before anything is built or an alias is expanded."""
    total = 0
    size_of_anchor: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []  # each open collection's anchor, and the total at its start
    for event in yaml.parse(text, yaml.BaseLoader):
        total += size_of_anchor.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            size_of_anchor[anchor] = total - start
        if len(opened) > MAX_DEPTH or total > MAX_VALUES:
            raise InputError(
                f"{path} has over {MAX_VALUES:,} values or {MAX_DEPTH} levels. Keep to the documented fields."
            )
