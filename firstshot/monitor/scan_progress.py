"""A progress bar for a scan."""

from collections.abc import Iterator

from firstshot.common.progress_bars import progress_bar
from firstshot.monitor.finding import Finding
from firstshot.monitor.scan import RecordingScan

OF_FILES = "Scoring: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
OF_STREAM = "Listening: {n:,.0f} s heard"


def with_progress(scan: RecordingScan) -> Iterator[Finding]:
    """Only a terminal shows it."""
    layout = OF_STREAM if scan.is_stream else OF_FILES
    with progress_bar("", scan.seconds, bar_format=layout, miniters=0) as bar:
        heard = 0.0
        for finding in scan:
            reached = min(finding.window.earlier_seconds + finding.end, bar.total or float("inf"))
            bar.update(reached - heard)
            heard = reached
            yield finding
