"""Options and output that several commands share."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from firstshot.eval.table_formats import Table

Year = Annotated[int | None, Option(help="2020 or later. Read from folder and file names unless given.")]
EditionFile = Annotated[Path | None, Option("--edition", metavar="FILE", help="YAML that describes a new edition.")]
Systems = Annotated[list[str] | None, Option(metavar="A,B", help="Default: all. `firstshot systems` lists them.")]
Machines = Annotated[list[str] | None, Option(metavar="A,B", help="Default: all.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="SYSTEM.KEY=VALUE", help="Change a setting. Repeatable.")
]
Preset = Annotated[str, Option(help="paper, fast or tiny.")]
ConfigFile = Annotated[Path | None, Option(metavar="FILE", help="YAML with settings, your own systems and ensembles.")]
Data = Annotated[
    Path | None,
    Option(metavar="DIR", help="An edition folder, a folder of machine folders, or zips. Default: download to data/."),
]
Channel = Annotated[int, Option(help="Which channel to hear, counted from 0.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Print each system's progress, and every table.")]
Device = Annotated[str, Option(help="Where networks run: auto, cpu, cuda or mps.")]
GroundTruth = Annotated[
    Path | None, Option(metavar="DIR", help="For unlabelled clips: the evaluator's folder, or an eval_data_list CSV.")
]


def names(options: list[str] | None) -> list[str]:
    return [name.strip() for option in options or () for name in option.split(",") if name.strip()]


def print_tables(tables: Iterable["Table"]) -> None:
    from rich.console import Console

    # A pipe has no width to fit, and folded figures could not be searched.
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    for table in tables:
        console.print(table)
