"""`run`, `demo`, `embed`, `download` and `systems`."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from firstshot.commands.shared import (
    Assignments,
    Channel,
    ConfigFile,
    Data,
    Device,
    EditionFile,
    GroundTruth,
    Machines,
    Preset,
    Systems,
    Verbose,
    Year,
    names,
    print_tables,
)
from firstshot.common.dcase.editions import SPLITS, Split
from firstshot.common.errors import InputError, UsageError, listed

if TYPE_CHECKING:
    from firstshot.options import Options
    from firstshot.run import Run


def run(
    context: Context,
    split: Annotated[Split, Argument(help="The development or the evaluation set.")],
    data: Data = None,
    year: Year = None,
    edition: EditionFile = None,
    systems: Systems = None,
    machines: Machines = None,
    preset: Preset = "fast",
    seed: Annotated[int | None, Option(min=0, help="Default: 0.")] = None,
    seeds: Annotated[int | None, Option(min=1, max=1000, help="Run seeds 0 to N-1.", metavar="N")] = None,
    config: ConfigFile = None,
    settings: Assignments = None,
    sweep: Annotated[
        list[str] | None, Option(metavar="SYSTEM.KEY=A,B", help="A variant for each value. Repeat it for a grid.")
    ] = None,
    against: Annotated[
        str | None, Option(metavar="SYSTEM", help="Compare the others with this one. Default: the better autoencoder.")
    ] = None,
    ground_truth: GroundTruth = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: results/<year>/<split>.")] = None,
    false_alarm_rate: Annotated[float, Option(help="The share of normal clips to flag.")] = 0.1,
    channel: Channel = 0,
    device: Device = "auto",
    cores: Annotated[int | None, Option(help="How many CPU cores to use. Default: all; on Slurm, 4 a job.")] = None,
    slurm: Annotated[bool, Option("--slurm", help="Run the jobs on Slurm.")] = False,
    sbatch: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="An option of sbatch, such as partition=gpu. Repeatable.")
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Fit systems, write the official CSVs, and compare the results."""
    from firstshot.run import run

    if seed is not None and seeds is not None:
        raise UsageError("Give --seed or --seeds, not both.")
    cluster = dict(each.lstrip("-").partition("=")[::2] for each in sbatch or ()) if slurm or sbatch else None
    _report([run(_options(context, seeds=range(seeds) if seeds else seed or 0, slurm=cluster))], verbose)


def demo(
    context: Context,
    systems: Systems = None,
    seed: Annotated[int, Option(min=0, help="Seeds both the machines and the systems.")] = 0,
    settings: Assignments = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: results/demo.")] = None,
    verbose: Verbose = False,
) -> None:
    """Run every system on generated machines, offline."""
    from firstshot.run import demo

    _report(demo(_options(context, preset="tiny", seeds=seed)), verbose)


def embed(
    context: Context,
    system: Annotated[str, Argument(help="Any system that has features. `firstshot systems` lists them.")],
    split: Annotated[Split, Argument(help="The development or the evaluation set.")] = "dev",
    data: Data = None,
    year: Year = None,
    edition: EditionFile = None,
    machines: Machines = None,
    preset: Preset = "fast",
    seed: Annotated[int, Option(min=0)] = 0,
    config: ConfigFile = None,
    settings: Assignments = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: embeddings/<system>.")] = None,
    channel: Channel = 0,
    device: Device = "auto",
) -> None:
    """Write a system's embeddings of every clip, as the .npz files that `features:` reads."""
    from firstshot.runner.embedding import embed

    print(f"Wrote <machine>/train.npz and test.npz into {embed(system, _options(context, seeds=seed))}")


def download(
    split: Annotated[Split | None, Argument(help="Default: both.")] = None,
    year: Annotated[int | None, Option(help="2020 or later. Default: 2023.")] = None,
    edition: EditionFile = None,
    machines: Machines = None,
    data: Annotated[Path | None, Option("--data", "--out", metavar="DIR", help="Default: data/dcase<year>t2.")] = None,
    mirror: Annotated[str | None, Option(metavar="URL", help="A server with Zenodo's paths, or just the zips.")] = None,
    checksums: Annotated[bool, Option(help="Verify the MD5 sums, which are known for 2023.")] = True,
) -> None:
    """Download and unpack a year's data. What is there already is kept."""
    from firstshot.common.dcase.download import download_splits
    from firstshot.common.dcase.edition_file import wanted_edition

    wanted, splits = wanted_edition(year, edition), [split] if split else SPLITS
    print(f"The data is in {download_splits(wanted, splits, data, names(machines), mirror, checksums)}")


def systems(
    settings: Annotated[bool, Option("--settings", help="Print every setting instead, as a config file.")] = False,
    preset: Annotated[str, Option(help="Whose settings to print: paper, fast or tiny.")] = "fast",
    config: ConfigFile = None,
) -> None:
    """List the systems."""
    import yaml

    from firstshot.config import resolve_config

    known = resolve_config(preset, config)
    if settings:
        values = {
            recipe.family: (recipe.backend or recipe.settings).model_dump(mode="json")
            for recipe in known.recipes.values()
        }
        print(yaml.safe_dump(values, sort_keys=False), end="")
    else:
        width = max(map(len, known.names))
        for name in known.names:
            print(f"{name:{width}}  {(known.recipes.get(name) or known.ensembles[name]).summary}")


def _options(context: Context, **others: Any) -> "Options":
    """From those of a command's parameters that have the name of an option."""
    from firstshot.options import Options

    logging.getLogger("firstshot").setLevel(logging.DEBUG if context.params.get("verbose") else logging.INFO)
    given = {name: value for name, value in context.params.items() if name in Options.__dataclass_fields__}
    return Options(**given | others)


def _report(runs: Iterable["Run"], verbose: bool) -> None:
    from firstshot.eval.exports import REPORT_FILE
    from firstshot.eval.table_formats import without_repeated_notes
    from firstshot.eval.tables import brief_tables
    from firstshot.runner.plan import by_reason

    failures: dict[str, str] = {}
    for finished in runs:
        print_tables(without_repeated_notes(finished.tables if verbose else brief_tables(finished.standings)))
        if finished.results or finished.no_table:
            print(f"\nThe report is {finished.out / REPORT_FILE}, with each system's CSVs beside it.")
        print(*finished.packages, "", sep="\n", flush=True)
        failures |= finished.failures
    if failures:
        raise InputError(f"These systems failed:{listed(by_reason(failures))}")


COMMANDS = (run, demo, embed, download, systems)
