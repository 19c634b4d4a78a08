"""The command line: its commands, and how a user's mistake ends."""

import io
import logging
import os
import sys
from typing import Annotated, NoReturn

import typer
from typer import Option

from firstshot import __version__
from firstshot.commands import detecting, running, scoring
from firstshot.common.audio.parallel import tune_process
from firstshot.common.errors import CAN_INSTALL, InputError, MissingLibraryError, UsageError

INSTALL_AND_RETRY = 75  # the exit status that run_all.sh waits for

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (*running.COMMANDS, *scoring.COMMANDS, *detecting.COMMANDS):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Hear that a machine is faulty after hearing only its normal sound: a kit for DCASE Task 2."""


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(self.format(record), sys.stderr)


def main() -> None:
    tune_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a folder's name may not fit the terminal's encoding
    logger = logging.getLogger("firstshot")
    logger.addHandler(_AboveProgressBars())
    logger.setLevel(logging.INFO)
    try:
        app(prog_name="firstshot")
    except InputError as error:
        if isinstance(error, MissingLibraryError) and os.environ.get(CAN_INSTALL):
            sys.exit(INSTALL_AND_RETRY)
        _stop(str(error), 2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        _stop(f"{error}. Check the path, its permissions and the free space.", 1)
    except MemoryError:
        _stop("The memory has run out. Allow more, or lower --cores.", 1)


def _stop(message: str, status: int) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(status)
