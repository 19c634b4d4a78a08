"""A table of text, for the terminal, Markdown and LaTeX, and rows as CSV. In each, users' names stay text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich import box
from rich.console import Group
from rich.table import Column
from rich.table import Table as RichTable
from rich.text import Text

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

    def __rich__(self) -> Group:
        # Text, not str: rich would read brackets in a user's folder name as markup.
        first, *others = self.headings
        columns = [Column(Text(each.replace(" ", "\n", 1)), justify="right", overflow="fold") for each in others]
        table = RichTable(
            Column(Text(first), overflow="fold"), *columns, box=box.SIMPLE_HEAD, collapse_padding=True, show_edge=False
        )
        for row in self.rows:
            table.add_row(*map(Text, row))
        return Group(Text(f"\n{self.title}", style="bold"), table, *(Text(note, style="dim") for note in self.notes))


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
