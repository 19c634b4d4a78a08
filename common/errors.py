"""Errors that are the user's to fix. The command line prints them without a traceback."""

from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches

MOST_LISTED = 20
CAN_INSTALL = "FIRSTSHOT_CAN_INSTALL"  # set by run_all.sh, which answers a missing library by installing it


class InputError(Exception):
    """A file, a folder or the environment is not as it must be. The message names it and the remedy."""


class UsageError(InputError):
    """An option or a setting is wrong."""


class DownloadError(InputError):
    """The server was reached, and the file did not arrive. A run must stop, and not go on without it."""


class UnreachableError(InputError):
    """The server cannot be reached at all."""


class AudioGoneError(InputError):
    """Only the features are left of a clip that a model was fitted on."""


class MissingLibraryError(InputError):
    """A system needs libraries that the core install lacks."""

    def __init__(self) -> None:
        super().__init__('It needs PyTorch and its kin. Add them with `pip install ".[networks]"` in the checkout.')


def require_known(kind: str, names: Iterable[str], valid: Collection[str]) -> None:
    """Refuse a mistyped name, and offer the nearest valid one.

    >>> require_known("preset", ["fats"], ["paper", "fast"])
    Traceback (most recent call last):
    firstshot.common.errors.UsageError: Unknown preset 'fats'. Did you mean 'fast'? Choose from: paper, fast.
    """
    for name in names:
        if not isinstance(name, str) or name not in valid:
            by_lower_case = {choice.lower(): choice for choice in valid}
            nearest = get_close_matches(str(name).lower(), by_lower_case, n=1)
            hint = f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""
            raise UsageError(f"Unknown {kind} '{name}'.{hint} Choose from: {', '.join(by_lower_case.values())}.")


def printable(text: str) -> str:
    """With control characters escaped, so that a name neither steers the terminal nor starts a new line."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def listed(faults: Sequence[str]) -> str:
    """Faults as indented lines, cut short so that a folder of bad files does not flood the terminal."""
    rest = [f"and {len(faults) - MOST_LISTED} more"] if len(faults) > MOST_LISTED else []
    return "".join(f"\n  {line}" for line in [*faults[:MOST_LISTED], *rest])
