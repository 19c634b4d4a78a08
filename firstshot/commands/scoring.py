"""`score`, `weigh`, `package` and `validate`."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from firstshot.commands.shared import EditionFile, GroundTruth, Year, names, print_tables
from firstshot.common.errors import InputError, UsageError

OutputFormat = Literal["table", "markdown", "latex", "csv", "json"]


def score(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Score folders, folders of them, or zips.")],
    ground_truth: Annotated[
        list[Path] | None,
        Option(
            metavar="DIR", help="For unlabelled clips: the evaluator's folder, or an eval_data_list CSV. One a year."
        ),
    ] = None,
    year: Year = None,
    edition: EditionFile = None,
    against: Annotated[
        str | None, Option(metavar="SYSTEM", help="Compare with this one of them. Default: the better autoencoder.")
    ] = None,
    resamples: Annotated[int, Option(min=0, max=100_000, help="For the intervals; 0 for none.")] = 1000,
    form: Annotated[OutputFormat, Option("--format", help="What to print. CSV and JSON hold fractions.")] = "table",
    as_json: Annotated[
        bool, Option("--json", help="Short for --format json: an object, or a list for several.")
    ] = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Also write report.html, every format and the official result CSVs.")
    ] = None,
    data: Annotated[
        Path | None, Option(metavar="DIR", help="The audio, so that the report shows and plays the hardest clips.")
    ] = None,
) -> None:
    """Score any system's CSVs by the official metric, with intervals."""
    from firstshot.common.dcase.edition_file import wanted_edition
    from firstshot.eval.exports import FORMATS, REPORT_FILE
    from firstshot.eval.ranking import read_standings
    from firstshot.eval.table_formats import without_repeated_notes
    from firstshot.eval.tables import result_tables

    if as_json and form not in ("table", "json"):
        raise UsageError("Give --json or --format, not both.")
    if 0 < resamples < 100:
        raise UsageError("An interval needs at least 100 resamples. Give --resamples more, or 0 for no intervals.")
    if data is not None and out is None:
        raise UsageError("--data is for the report. Also give --out, the folder to write it to.")
    wanted = wanted_edition(year, edition)
    read = partial(
        read_standings, ground_truths=ground_truth or (), wanted=wanted, against=against, resamples=resamples
    )
    if out is None:
        rows = read(folders)
    else:
        from firstshot.eval.report import write_results

        rows = write_results(folders, read, out, data)
        print(f"Wrote {out / REPORT_FILE}, with the tables and result CSVs beside it.", file=sys.stderr)
    if as_json or form != "table":
        _, text_of = FORMATS["json" if as_json else form]
        print(text_of(rows), end="")
    else:
        print_tables(without_repeated_notes(result_tables(rows)))


def weigh(
    run: Annotated[Path, Argument(metavar="RUN_DIR", help="A development run, such as results/2023/dev.")],
    systems: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="The members, or an ensemble for its members. Default: the run's plain systems."),
    ] = None,
    name: Annotated[str, Option(help="What to call the ensemble.")] = "weighed",
    ground_truth: GroundTruth = None,
) -> None:
    """Choose an ensemble's weights on a development run, and print them as a config file."""
    from firstshot.eval.weighing import weigh

    weighing = weigh(run, names(systems), ground_truth)
    if name in weighing.weights:
        raise UsageError(f"'{name}' is one of the members. Give the ensemble another --name.")
    print(weighing.config(name), end="")


def package(
    folders: Annotated[
        list[Path], Argument(metavar="ENTRY | DIR...", help="An entry's name, or one to four score folders in order.")
    ],
    team: Annotated[Path | None, Option(metavar="FILE", help="The team file.")] = None,
    report: Annotated[Path | None, Option(metavar="PDF", help="The technical report. Default: a draft.")] = None,
    year: Year = None,
    edition: EditionFile = None,
    results: Annotated[
        Path | None, Option(metavar="DIR", help="The run of a named entry. Default: results/<year>/eval.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: submission/ beside the first folder.")] = None,
    report_source: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the drafted report's Typst source, to edit.")
    ] = None,
) -> None:
    """Write a validated submission zip. Without a team file and a report, it is a draft.

    \b
    A team file, with values to replace:
      institute: ABBREVIATION
      authors:
        - firstname: First
          lastname: Last
          email: name@example.org
          institution: Full name of the institution
          corresponding: true
    """
    from firstshot.common.dcase.edition_file import wanted_edition
    from firstshot.common.storage.files import require_writable, write_text
    from firstshot.runner.entries import SUBMISSION_FOLDER, resolve_entry
    from firstshot.submission.package import package
    from firstshot.submission.team import read_team

    if report_source and report:
        raise UsageError("Give --report or --report-source, not both: only a drafted report has a source.")
    if report_source and report_source.exists():
        raise InputError(f"{report_source} exists, and may hold your edits. Give --report-source another name.")
    if report_source:
        require_writable(report_source.parent, "--report-source")
    wanted = wanted_edition(year, edition)
    entry, folders = resolve_entry(folders, results, wanted)
    out = out or folders[0].resolve().parent / SUBMISSION_FOLDER
    written = package(folders, out, read_team(team) if team else None, report, wanted, entry)
    if report_source and written.report_source:
        write_text(report_source, written.report_source)
    print(written)


def validate(
    path: Annotated[Path, Argument(metavar="ZIP_OR_FOLDER", help="A submission, zipped or not.")],
    year: Year = None,
    edition: EditionFile = None,
    data: Annotated[Path | None, Option(metavar="DIR", help="The evaluation audio, to check clip names by.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Check anyone's submission, and list every fault with its fix."""
    from firstshot.common.dcase.edition_file import wanted_edition
    from firstshot.submission.validate import validate

    found = validate(path, wanted_edition(year, edition), data)
    print(json.dumps(found.as_json(), indent=2) if as_json else found)
    if found.faults:
        raise Exit(1)


COMMANDS = (score, weigh, package, validate)
