"""A table of text, for the terminal, Markdown and LaTeX, and rows as CSV. In each, users' names stay text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table as RichTable
from rich.text import Text

_GAP = 2  # between a terminal's columns
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}
)


@dataclass(frozen=True)
class Table:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def markdown(self) -> str:
        rule = "|---|" + "--:|" * (len(self.headings) - 1)
        heading, *rows = (f"| {' | '.join(map(_markdown, cells))} |" for cells in (self.headings, *self.rows))
        blocks = [f"## {_markdown(self.title)}", "\n".join([heading, rule, *rows]), *map(_markdown, self.notes)]
        return "\n\n".join(blocks) + "\n"

    def latex(self) -> str:
        """Needs no package."""
        heading, *rows = (" & ".join(map(_latex, cells)) + r" \\" for cells in (self.headings, *self.rows))
        lines = [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{' '.join(map(_latex, [f'{self.title}.', *self.notes]))}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(self.headings) - 1)}}}",
            *(r"\hline", heading, r"\hline", *rows, r"\hline"),
            r"\end{tabular}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """A table that is too wide continues below, since folded names and figures cannot be read."""
        headings = [self.headings[0], *(each.replace(" ", "\n", 1) for each in self.headings[1:])]
        columns = list(zip(headings, *self.rows, strict=True))
        widths = [max(cell_len(line) for cell in column for line in cell.split("\n")) + _GAP for column in columns]
        widths[0] = min(widths[0] + 1, 2 * options.max_width // 3)  # a longer name wraps
        blocks = [[0]]
        for index in range(1, len(columns)):
            if len(blocks[-1]) > 1 and sum(widths[each] for each in [*blocks[-1], index]) > options.max_width:
                blocks.append([0])
            blocks[-1].append(index)

        # Text, not str: rich would read brackets in a user's folder name as markup.
        yield Text(f"\n{self.title}", style="bold")
        for block in blocks:
            table = RichTable(box=box.SIMPLE_HEAD, collapse_padding=True, show_edge=False)
            for index in block:
                table.add_column(Text(headings[index]), justify="right" if index else "left", overflow="fold")
            for row in self.rows:
                table.add_row(*(Text(row[index]) for index in block))
            if block is not blocks[0]:
                yield ""
            yield table
        yield from (Text(note, style="dim") for note in self.notes)


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_spreadsheet_text, row) for row in rows)
    return text.getvalue()


def _spreadsheet_text(cell: object) -> object:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _markdown(text: str) -> str:
    """An underscore between letters or digits is no markup, and is left readable."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX)
