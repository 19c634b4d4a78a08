"""`score` and `package`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from firstshot.commands.shared import GroundTruth, Year, print_tables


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
        print_tables(result_tables(results))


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


COMMANDS = (score, package)
