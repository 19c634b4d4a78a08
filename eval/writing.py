"""`score --out`: the report and every export, written without harm to a user's files or to a run in progress."""

from collections.abc import Callable, Sequence
from pathlib import Path

from firstshot.common.dcase.score_search import score_folders
from firstshot.common.storage.files import locked, write_text
from firstshot.eval.exports import result_files, result_names
from firstshot.eval.own_files import REPORT_FILE, require_own_results
from firstshot.eval.report import report_html
from firstshot.eval.standings import Standing, distinct_names


def write_results(
    paths: Sequence[Path], read: Callable[[Sequence[Path]], list[Standing]], out: Path, data: Path | None = None
) -> list[Standing]:
    """Write the standings that `read` makes of the score folders at or in `paths`. `data` holds their audio."""
    require_own_results(out, [REPORT_FILE, *result_names([])])
    # The lock comes before the reading, since `out` may be the folder of a run that is still writing its scores.
    with locked(out):
        folders = [folder for path in paths for folder in score_folders(path)]
        require_own_results(out, result_names(distinct_names(folders)))
        rows = read(folders)
        audio = None
        if data is not None:
            from firstshot.eval.clip_files import ClipFiles  # the audio libraries are slow to import

            audio = ClipFiles(data, [row.result.folder for row in rows])
        files = result_files(rows) | {REPORT_FILE: report_html(rows, audio=audio)}
        for name, text in files.items():
            write_text(out / name, text)
    return rows
