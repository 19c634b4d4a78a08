"""What the validator finds, and how it is told."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from firstshot.common.errors import InputError, listed

_EXAMPLES = 3


@dataclass(frozen=True)
class Finding:
    place: str
    problem: str
    fix: str


@dataclass
class Validation:
    path: Path
    year: int | None = None
    systems: int = 0
    draft_reasons: Sequence[str] = ()
    faults: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)  # allowed, or not known to be forbidden

    def fault(self, place: object, problem: str, fix: str) -> None:
        self.faults.append(Finding(str(place), problem, fix))

    def warn(self, place: object, problem: str, fix: str) -> None:
        self.warnings.append(Finding(str(place), problem, fix))

    @contextmanager
    def reading(self, path: Path) -> Iterator[None]:
        """A file that cannot be read is one fault among the others. Its message has a cause and then a remedy."""
        try:
            yield
        except InputError as error:
            problem, _, fix = str(error).removeprefix(str(path)).lstrip(",: ").rpartition(". ")
            self.fault(path, *((problem, fix) if problem else (fix.rstrip("."), "Correct the file.")))

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"path": str(self.path), "valid": not self.faults}

    def __str__(self) -> str:
        return "\n".join([*self.told(self.faults, "Fault"), *self.told(self.warnings, "Warning"), self._verdict()])

    def told(self, findings: Sequence[Finding], kind: str) -> list[str]:
        """Findings that share a fix stand together, since one slip is usually in every file."""
        by_fix: dict[str, list[str]] = {}
        for each in findings:
            place = each.place.removeprefix(str(self.path))
            place = place[1:] if place != each.place and place[:1] in ("/", "\\") else each.place
            by_fix.setdefault(each.fix, []).append(_printable(f"{place}: {each.problem}"))
        return [f"{kind}:{listed(lines)}\n  Fix: {fix}\n" for fix, lines in by_fix.items()]

    def _verdict(self) -> str:
        if self.faults:
            return f"{self.path} is not valid: {counted(len(self.faults), 'fault')}."
        contents = f"{counted(self.systems, 'system')} for DCASE {self.year}"
        if self.draft_reasons:
            reasons = _printable("; ".join(self.draft_reasons))
            return f"{self.path} is a valid draft, with {contents}. Do not submit it: {reasons}."
        return f"{self.path} is valid, with {contents}."


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def some(items: Collection[object]) -> str:
    """The first few, and how many more there are."""
    shown = ", ".join(str(item)[:80] for item in list(items)[:_EXAMPLES])
    return f"{shown} and {len(items) - _EXAMPLES} more" if len(items) > _EXAMPLES else shown


def _printable(text: str) -> str:
    """Names from a stranger's zip must not steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
