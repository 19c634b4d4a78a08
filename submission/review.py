"""The validator's faults and warnings, and their text."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from firstshot.common.errors import InputError, listed, printable

_EXAMPLES = 3


@dataclass(frozen=True)
class Remark:
    place: str
    problem: str
    fix: str


@dataclass
class Review:
    path: Path
    year: int | None = None
    systems: int = 0
    draft_reasons: Sequence[str] = ()
    faults: list[Remark] = field(default_factory=list)
    warnings: list[Remark] = field(default_factory=list)  # allowed, or not known to be forbidden

    def fault(self, place: object, problem: str, fix: str) -> None:
        self.faults.append(Remark(str(place), problem, fix))

    def warn(self, place: object, problem: str, fix: str) -> None:
        self.warnings.append(Remark(str(place), problem, fix))

    @contextmanager
    def reading(self, path: Path) -> Iterator[None]:
        """A file that cannot be read is one fault among the others. Its message has a cause and then a remedy."""
        try:
            yield
        except InputError as error:
            message = str(error).removeprefix(str(path)).lstrip(",: ")
            problem, _, fix = message.rpartition(". ")
            if problem:
                self.fault(path, problem, fix)
            else:
                self.fault(path, message.rstrip("."), "Correct the file.")

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"path": str(self.path), "valid": not self.faults}

    def __str__(self) -> str:
        return "\n".join(
            [*self.paragraphs(self.faults, "Fault"), *self.paragraphs(self.warnings, "Warning"), self._verdict()]
        )

    def paragraphs(self, remarks: Sequence[Remark], kind: str) -> list[str]:
        return [f"{kind}:{listed(lines)}\n  Fix: {fix}\n" for fix, lines in self._by_fix(remarks).items()]

    def brief_warnings(self) -> list[str]:
        """One line for each fix, with the first of its places."""
        brief = []
        for fix, (first, *others) in self._by_fix(self.warnings).items():
            more = f" ({len(others)} more like it, which `firstshot validate` lists)" if others else ""
            brief.append(f"{first}{more}. {fix}")
        return brief

    def _by_fix(self, remarks: Sequence[Remark]) -> dict[str, list[str]]:
        """Remarks that share a fix stand together, since one slip is usually in every file."""
        by_fix: dict[str, list[str]] = {}
        for remark in remarks:
            inside_entry = remark.place.removeprefix(f"{self.path}{os.sep}")
            by_fix.setdefault(remark.fix, []).append(printable(f"{inside_entry}: {remark.problem}"))
        return by_fix

    def _verdict(self) -> str:
        if self.faults:
            return f"{self.path} is not valid: {counted(len(self.faults), 'fault')}."
        contents = f"{counted(self.systems, 'system')} for DCASE {self.year}"
        if self.draft_reasons:
            reasons = printable("; ".join(self.draft_reasons))
            return f"{self.path} is a valid draft, with {contents}. Do not submit it: {reasons}."
        return f"{self.path} is valid, with {contents}."


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def some(items: Collection[object]) -> str:
    """The first few, and how many more there are.

    >>> some(range(5))
    '0, 1, 2 and 2 more'
    """
    shown = ", ".join(str(item)[:80] for item in list(items)[:_EXAMPLES])
    return f"{shown} and {len(items) - _EXAMPLES} more" if len(items) > _EXAMPLES else shown
