"""A table of text, for the terminal, Markdown and LaTeX, and rows as CSV. In each, users' names stay text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table as RichTable
from rich.text import Text

_GAP = 2  # between a terminal's columns
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # after a row's end, these would be its options
        "±": r"$\pm$",
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
    }
)


@dataclass(frozen=True)
class Table:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    keeps_together: bool = False  # in a narrow terminal its names wrap, where other tables continue below

    def markdown(self) -> str:
        def line(cells: Sequence[str]) -> str:
            return f"| {' | '.join(map(_markdown, cells))} |"

        rule = "|---|" + "--:|" * (len(self.headings) - 1)
        body = "\n".join([line(self.headings), rule, *map(line, self.rows)])
        return "\n\n".join([f"## {_markdown(self.title)}", body, *map(_markdown, self.notes)]) + "\n"

    def latex(self) -> str:
        """Needs no package."""

        def line(cells: Sequence[str]) -> str:
            return " & ".join(map(_latex, cells)) + r" \\"

        caption = _latex(" ".join([f"{self.title}.", *self.notes]))
        alignment = "l" + "r" * (len(self.headings) - 1)
        lines = [
            r"\begin{table}",
            r"\centering",
            r"\caption{" + caption + "}",
            r"\begin{tabular}{" + alignment + "}",
            r"\hline",
            line(self.headings),
            r"\hline",
            *map(line, self.rows),
            r"\hline",
            r"\end{tabular}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """A table that is too wide continues below, since folded names and figures cannot be read."""
        if not self.rows:
            return
        headings = [self.headings[0], *map(_on_two_lines, self.headings[1:])]
        # Text, not str: rich would read brackets in a user's folder name as markup.
        yield Text(f"\n{self.title}", style="bold")
        for number, block in enumerate(self._blocks(headings, options.max_width)):
            table = RichTable(box=box.SIMPLE_HEAD, collapse_padding=True, show_edge=False)
            table.add_column(Text(headings[0]), overflow="fold")
            for index in block:
                table.add_column(Text(headings[index]), justify="right", overflow="fold", no_wrap=self.keeps_together)
            for row in self.rows:
                table.add_row(*(Text(row[index]) for index in [0, *block]))
            if number:
                yield ""
            yield table
        yield from (Text(note, style="dim") for note in self.notes)

    def _blocks(self, headings: Sequence[str], width: int) -> list[list[int]]:
        """The columns after the first, in runs that fit beside it."""
        if self.keeps_together:
            return [list(range(1, len(headings)))]
        columns = zip(headings, *self.rows, strict=True)
        widths = [max(cell_len(line) for cell in column for line in cell.split("\n")) + _GAP for column in columns]
        room = width - min(widths[0] + 1, 2 * width // 3)  # a longer name wraps
        blocks: list[list[int]] = [[]]
        for index in range(1, len(widths)):
            if blocks[-1] and sum(widths[each] for each in [*blocks[-1], index]) > room:
                blocks.append([])
            blocks[-1].append(index)
        return blocks


def without_repeated_notes(tables: Iterable[Table]) -> list[Table]:
    """For a terminal, where the tables are read together."""
    seen: set[str] = set()
    shortened = []
    for table in tables:
        shortened.append(replace(table, notes=[note for note in table.notes if note not in seen]))
        seen.update(table.notes)
    return shortened


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_spreadsheet_text, row) for row in rows)
    return text.getvalue()


def _on_two_lines(heading: str) -> str:
    return "\n".join(heading.rsplit(" ", 1))


def _spreadsheet_text(cell: object) -> object:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _markdown(text: str) -> str:
    """An underscore between letters or digits is no markup, and is left readable."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX)
