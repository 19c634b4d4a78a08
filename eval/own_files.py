"""How to tell the result files that firstshot wrote, now or in an earlier version, from a user's own."""

import re
from collections.abc import Iterable
from pathlib import Path

from firstshot.common.storage.files import require_replaceable

REPORT_FILE = "report.html"
TABLE_FILE = "results.md"
EVALUATOR_ENDING = "_result.csv"  # after a system's name
NO_TABLE = "No table."  # starts the table file of a run that could not be scored

_TITLE = rb"DCASE 20\d\d[^\n]*, in percent"
_MARKDOWN = rb"## " + _TITLE + rb"[^\n]*\n\n\| System \| (?:Official score|Mean AUC) \|"
# The reason is an error's message: one line, and then perhaps an indented list.
_UNSCORED = re.escape(NO_TABLE).encode() + rb" [^\n]+(?:\n  [^\n]*)*\n?\Z"

SIGNATURES = {
    TABLE_FILE: _MARKDOWN + rb"|" + _UNSCORED,
    "results.tex": rb"\\begin\{table\}\n\\centering\n\\caption\{" + _TITLE,
    "results.csv": rb"system,year,official_score,low,high,mean_auc_source,",
    "results.json": rb'(?:\[\s+)?\{\s+"system": [^\n]+\s+"path": [^\n]+\s+"year": \d+,\s+"official_score": ',
    REPORT_FILE: (
        rb"\s*<!doctype html>\n.*content=\"default-src 'none';[^\n]*\n<title>DCASE [\d/ ]*Task 2 (?:results|run)"
    ),
}
EVALUATOR_SIGNATURE = rb"[^\n]+\n(?:section|id),AUC \("
_NO_FILE = rb"(?!)"

# The official evaluator's files start as ours do, and end with a row of their own.
_OWN_LAST_ROW = re.compile(
    rb"\n(?:(?:official score|mean AUC)(?: 95% bootstrap interval)?|not an official result),,[^\n]*\n\Z"
)


def require_own_results(folder: Path, names: Iterable[str], option: str = "--out") -> None:
    """Refuse a folder that cannot be written to, or in which one of the result files `names` is a user's own."""
    for name in names:
        path = folder / name
        signature = _evaluator_signature(path) if name.endswith(EVALUATOR_ENDING) else SIGNATURES[name]
        require_replaceable(path, signature, option)


def _evaluator_signature(path: Path) -> bytes:
    if not path.is_file():
        return EVALUATOR_SIGNATURE
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 4096, 0))
        return EVALUATOR_SIGNATURE if _OWN_LAST_ROW.search(file.read()) else _NO_FILE
