"""What a user asks of a run."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, SkipValidation, TypeAdapter, ValidationError

from firstshot.common.backends.calibration import DEFAULT_FALSE_ALARM_RATE, require_rate
from firstshot.common.dcase.edition_file import wanted_edition
from firstshot.common.dcase.editions import SPLITS, Split, Wanted
from firstshot.common.errors import UsageError, require_known
from firstshot.common.storage.yaml_files import describe
from firstshot.common.system import DEVICES

_OWN_SBATCH_OPTIONS = ("cpus-per-task", "array", "output", "error", "nodes", "ntasks", "ntasks-per-node", "signal")


def _listed(value: Any) -> Any:
    """One value stands for a list of it."""
    return [value] if isinstance(value, str | Integral) else value


def _names(value: Any) -> Any:
    """Each entry may hold several, with commas between them."""
    with suppress(TypeError):  # which the validation then puts in words
        return [name.strip() for name in ",".join(() if value is None else _listed(value)).split(",") if name.strip()]
    return value


def _expanded(value: Any) -> Any:
    return Path(value).expanduser() if isinstance(value, str | os.PathLike) else value


Place = Annotated[Path | None, BeforeValidator(_expanded)]
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Changes = Annotated[Mapping[str, Any] | Sequence[str], SkipValidation]  # checked against the systems, by the run
Count = Annotated[int, Field(ge=0)]


@dataclass(frozen=True)
class Options:
    """The options of `firstshot run`, under the same names. Paths may be text, and a list may be one value.

    >>> options = Options("dev", data="data/dcase2023t2", systems="multiview,ae_mse", settings={"ae.epochs": 20})
    >>> options.data.name, options.systems
    ('dcase2023t2', ('multiview', 'ae_mse'))
    """

    split: Split = "dev"
    data: Place = None
    year: int | None = None
    systems: Names = ()  # all, if empty
    machines: Names = ()  # all, if empty
    preset: str = "fast"
    seeds: Annotated[tuple[Count, ...], BeforeValidator(_listed), Field(min_length=1)] = (0,)
    config: Place = None
    settings: Changes = ()  # as --set takes them, or {"ae.epochs": 20}, or {"ae": {"epochs": 20}}
    ground_truth: Place = None
    out: Place = None
    false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE
    channel: Count = 0
    device: str = "auto"
    cores: Annotated[int, Field(ge=1)] | None = None
    slurm: Mapping[str, str] | None = None  # options of sbatch, without their dashes; None runs the jobs here
    sweep: Changes = ()  # {"multiview.neighbours": [2, 3, 5]}
    against: str | None = None  # the system that the others are compared with
    edition: Place = None  # the file that describes it

    def __new__(cls, *values: Any, **keywords: Any) -> Self:
        require_known("option", keywords, [each.name for each in fields(cls)])
        return super().__new__(cls)

    def __post_init__(self) -> None:
        require_known("split", [self.split], SPLITS)
        for each in fields(self):
            annotation: Any = each.type
            try:
                object.__setattr__(self, each.name, TypeAdapter(annotation).validate_python(getattr(self, each.name)))
            except ValidationError as error:
                raise UsageError(f"{each.name}: {describe(error)}.") from None
        require_known("device", [self.device], DEVICES)
        require_rate(self.false_alarm_rate)
        for key, value in (self.slurm or {}).items():
            if not re.fullmatch(r"[a-z][a-z-]+", key) or not value.isprintable():
                raise UsageError("--sbatch takes an option's long name and its value, such as partition=gpu.")
            if key in _OWN_SBATCH_OPTIONS:
                raise UsageError(f"Leave out --sbatch {key}: firstshot sets it. --cores gives each job's CPU cores.")
        _ = self.wanted  # a faulty year or edition file is named now

    @cached_property
    def wanted(self) -> Wanted:
        return wanted_edition(self.year, self.edition)
