"""Progress bars that show only on a terminal, and only once the wait has become long."""

from collections.abc import Iterable
from typing import Any, TypeVar

from tqdm import tqdm

QUIET_SECONDS = 1

Item = TypeVar("Item")


def progress_bar(step: str, total: float | None, **options: Any) -> tqdm:
    """`options` are tqdm's."""
    return tqdm(desc=step, total=total, leave=False, disable=None, delay=QUIET_SECONDS, **options)


def progress(step: str, items: Iterable[Item], total: int) -> Iterable[Item]:
    """The items, counted by a bar."""
    return progress_bar(step, total, iterable=items)
