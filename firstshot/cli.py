"""The command line. Each command imports what it needs, so that `--help` and `score` stay quick."""

import atexit
import gc
import io
import json
import logging
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from rich.console import Console
from typer import Argument, Option

from firstshot import __version__
from firstshot.common.editions import SPLITS, Split
from firstshot.common.errors import InputError, UsageError, listed

if TYPE_CHECKING:
    from firstshot.eval.tables import Table
    from firstshot.run import Run

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


Year = Annotated[int | None, Option(help="2020 to 2026. Read from folder and file names unless given.")]
Systems = Annotated[list[str] | None, Option(metavar="A,B", help="Default: all. `firstshot systems` lists them.")]
Machines = Annotated[list[str] | None, Option(metavar="A,B", help="Default: all.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="SYSTEM.KEY=VALUE", help="Change a setting. Repeatable.")
]
GroundTruth = Annotated[
    Path | None, Option(metavar="DIR", help="The official evaluator's folder, for unlabelled clips.")
]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Hear that a machine is faulty after hearing only its normal sound: a kit for DCASE Task 2."""


@app.command()
def run(
    split: Annotated[Split, Argument(help="The development or the evaluation set.")],
    data: Annotated[
        Path | None,
        Option(
            metavar="DIR", help="An edition folder, a folder of machine folders, or zips. Default: download to data/."
        ),
    ] = None,
    year: Year = None,
    systems: Systems = None,
    machines: Machines = None,
    preset: Annotated[str, Option(help="paper, fast or tiny.")] = "fast",
    seed: Annotated[int | None, Option(min=0, help="Default: 0.")] = None,
    seeds: Annotated[int | None, Option(min=1, max=1000, help="Run seeds 0 to N-1.", metavar="N")] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="YAML with settings and your own ensembles.")] = None,
    assignments: Assignments = None,
    ground_truth: GroundTruth = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: results/<year>/<split>.")] = None,
    false_alarm_rate: Annotated[float, Option(help="The share of normal clips to flag.")] = 0.1,
    channel: Annotated[int, Option(help="Which channel to hear, counted from 0.")] = 0,
    device: Annotated[str, Option(help="Where networks train: auto, cpu, cuda or mps.")] = "auto",
    cores: Annotated[int | None, Option(help="How many CPU cores to use. Default: all.")] = None,
) -> None:
    """Fit systems, write the official CSVs, and compare the results."""
    from firstshot.options import Options
    from firstshot.run import run

    if seed is not None and seeds is not None:
        raise UsageError("Give --seed or --seeds, not both.")
    options = Options(
        split,
        data=data,
        year=year,
        systems=_names(systems),
        machines=_names(machines),
        preset=preset,
        seeds=range(seeds) if seeds else [seed or 0],
        config=config,
        assignments=assignments or (),
        ground_truth=ground_truth,
        out=out,
        false_alarm_rate=false_alarm_rate,
        channel=channel,
        device=device,
        cores=cores,
    )
    _report([run(options)])


@app.command()
def demo(
    systems: Systems = None,
    seed: Annotated[int, Option(min=0, help="Seeds both the machines and the systems.")] = 0,
    assignments: Assignments = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: results/demo.")] = None,
) -> None:
    """Run every system on generated machines, offline."""
    from firstshot.demo import demo
    from firstshot.options import Options

    _report(
        demo(
            Options("dev", systems=_names(systems), preset="tiny", seeds=[seed], assignments=assignments or (), out=out)
        )
    )


@app.command()
def score(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Score folders, or a folder of them.")],
    ground_truth: GroundTruth = None,
    year: Year = None,
    as_json: Annotated[
        bool, Option("--json", help="Print fractions as JSON: an object, or a list for several.")
    ] = False,
) -> None:
    """Score any system's CSVs by the official metric."""
    from firstshot.common.score_files import read_folder, score_folders
    from firstshot.eval.scoring import evaluate
    from firstshot.eval.tables import result_tables

    results = [evaluate(read_folder(folder, year), ground_truth) for path in folders for folder in score_folders(path)]
    if as_json:
        objects = [result.as_json() for result in results]
        print(json.dumps(objects[0] if len(objects) == 1 else objects, indent=2))
    else:
        _print_tables(result_tables(results))


@app.command()
def package(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="One to four score folders, in the entry's order.")],
    team: Annotated[Path | None, Option(metavar="FILE", help="The team file.")] = None,
    report: Annotated[Path | None, Option(metavar="PDF", help="The technical report.")] = None,
    year: Year = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: submission/ beside the first folder.")] = None,
) -> None:
    """Write a submission zip. Without a team file and a report, it is a draft.

    \b
    A team file:
      institute: ABBREVIATION
      authors:
        - firstname: First
          lastname: Last
          email: name@example.org
          institution: Full name of the institution
          corresponding: true
    """
    from firstshot.submission.package import package
    from firstshot.submission.team import read_team

    out = out or folders[0].resolve().parent / "submission"
    print(package(folders, out, read_team(team) if team else None, report, year))


@app.command()
def download(
    split: Annotated[Split | None, Argument(help="Default: both.")] = None,
    year: Annotated[int | None, Option(help="2020 to 2026. Default: 2023.")] = None,
    machines: Machines = None,
    data: Annotated[Path | None, Option("--data", "--out", metavar="DIR", help="Default: data/dcase<year>t2.")] = None,
    mirror: Annotated[str | None, Option(metavar="URL", help="A server with Zenodo's paths, or just the zips.")] = None,
    checksums: Annotated[bool, Option(help="Verify the MD5 sums, which are known for 2023.")] = True,
) -> None:
    """Download and unpack a year's data. What is there already is kept."""
    from firstshot.common.download import download_splits

    splits = [split] if split else SPLITS
    print(f"The data is in {download_splits(year, splits, data, _names(machines), mirror, checksums)}")


@app.command()
def systems(
    settings: Annotated[bool, Option("--settings", help="Print every setting instead, as a config file.")] = False,
    preset: Annotated[str, Option(help="Whose settings to print: paper, fast or tiny.")] = "fast",
) -> None:
    """List the systems."""
    import yaml

    from firstshot.config import resolve_config
    from firstshot.systems.registry import ENSEMBLES, SYSTEMS

    if settings:
        values = {name: each.model_dump(mode="json") for name, each in resolve_config(preset).settings.items()}
        print(yaml.safe_dump(values, sort_keys=False), end="")
    else:
        summaries = {name: method.systems[name] for name, method in SYSTEMS.items()}
        summaries |= {name: ensemble.summary for name, ensemble in ENSEMBLES.items()}
        for name, summary in summaries.items():
            print(f"{name:{max(map(len, summaries))}}  {summary}")


def main() -> None:
    # torch and scikit-learn make a million lasting objects, and scanning them, also at exit, costs seconds.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a folder's name may not fit the terminal's encoding
    logger = logging.getLogger("firstshot")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    try:
        app(prog_name="firstshot")
    except InputError as error:
        _stop(str(error), 2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        _stop(f"{error}. Check the path, its permissions and the free space.", 1)


def _stop(message: str, status: int) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(status)


def _names(options: list[str] | None) -> list[str]:
    return [name.strip() for option in options or () for name in option.split(",") if name.strip()]


def _print_tables(tables: Iterable["Table"]) -> None:
    # A pipe has no width to fit, and folded figures could not be searched.
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    for table in tables:
        console.print(table)


def _report(runs: Iterable["Run"]) -> None:
    from firstshot.plan import by_reason

    failures: dict[str, str] = {}
    for finished in runs:
        _print_tables(finished.tables)
        print(f"\nThe results are in {finished.out}", *finished.packages, "", sep="\n", flush=True)
        if skipped := [system for system in finished.left_out if system not in finished.failures]:
            print(f"Left out, for the reasons given at the start: {', '.join(skipped)}", file=sys.stderr)
        failures |= finished.failures
    if failures:
        raise InputError(f"These systems failed:{listed(by_reason(failures))}")
