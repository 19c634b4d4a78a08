"""Each method's settings: its defaults, then the preset, then the config file, then `--set`."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from firstshot.common.errors import UsageError, require_known
from firstshot.common.system import Settings
from firstshot.common.yaml_files import describe, read_mapping
from firstshot.systems.registry import METHODS, SYSTEMS

PRESETS = ("paper", "fast", "tiny")
Overrides = dict[str, dict[str, Any]]  # by method name


def resolve_settings(preset: str, config: Path | None = None, assignments: Sequence[str] = ()) -> dict[str, Settings]:
    """By method name. Systems that share a training share their settings, under any of their names."""
    require_known("preset", [preset], PRESETS)
    settings = {method.name: method.settings(**method.presets.get(preset, {})) for method in METHODS}
    sources = {str(config): _from_file(config)} if config else {}
    for origin, changes in (sources | {"--set": _from_assignments(assignments)}).items():
        try:
            for name, values in _by_method(changes).items():
                settings[name] = _changed(name, settings[name], values)
        except UsageError as error:
            raise UsageError(f"{origin}: {error}") from None
    return settings


def _from_file(path: Path) -> Iterator[tuple[str, str, Any]]:
    for name, values in read_mapping(path).items():
        if not isinstance(values or {}, dict):
            raise UsageError(f"'{name}' must be a system's name, with indented `setting: value` lines below it.")
        yield from ((name, key, value) for key, value in (values or {}).items())


def _from_assignments(assignments: Sequence[str]) -> Iterator[tuple[str, str, Any]]:
    for assignment in assignments:
        target, equals, value = assignment.partition("=")
        name, dot, key = target.strip().partition(".")
        if not (equals and dot):
            raise UsageError(f"'{assignment}' must have the form system.setting=value, such as ae.epochs=20.")
        yield name, key, value.strip()


def _by_method(changes: Iterable[tuple[str, str, Any]]) -> Overrides:
    methods = {method.name: method for method in METHODS} | SYSTEMS
    overrides: Overrides = {}
    for name, key, value in changes:
        require_known("system", [name], methods)
        method = methods[name]
        require_known(f"{name} setting", [key], method.settings.model_fields)
        if not isinstance(value, str):
            raise UsageError(f"{name}.{key} takes a single value.")
        if overrides.setdefault(method.name, {}).setdefault(key, value) != value:
            raise UsageError(f"{key} has two values for {' and '.join(method.systems)}. Give it once.")
    return overrides


def _changed(name: str, settings: Settings, values: dict[str, Any]) -> Settings:
    try:
        return settings.model_validate(settings.model_dump() | values)
    except ValidationError as error:
        raise UsageError(f"{name}: {describe(error)}.") from None
