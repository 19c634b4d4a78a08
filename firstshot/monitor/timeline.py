"""The score over time, in a fixed number of columns however long the recording."""

from typing import NamedTuple

import numpy as np

from firstshot.monitor.finding import Finding
from firstshot.monitor.text_lines import clock

COLUMNS = 720
TIME_STEPS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400)
MOST_TIME_TICKS = 5
MARGIN = 0.08  # of the scores' range, above and below


class Chart(NamedTuple):
    """Places are percentages, from the top left."""

    ranges: str  # SVG paths: from the lowest to the highest score of each column
    means: str
    threshold: float
    score_ticks: list[tuple[float, str]]
    time_ticks: list[tuple[float, str]]
    windows_per_column: int


class Timeline:
    def __init__(self, window: float) -> None:
        self._window = self._column_seconds = window
        self._lowest, self._highest = np.full(COLUMNS, np.inf), np.full(COLUMNS, -np.inf)
        self._sums, self._counts = np.zeros(COLUMNS), np.zeros(COLUMNS)

    def add(self, finding: Finding) -> None:
        """The score of a dead microphone would flatten all others."""
        finding = finding.other_channels or finding
        if finding.has_trouble:
            return
        start, end = (finding.window.earlier_seconds + each for each in (finding.start, finding.end))
        while end > COLUMNS * self._column_seconds:
            self._join_neighbours()
        inset = (end - start) / 100  # so that rounding does not reach into the next column
        columns = slice(int((start + inset) / self._column_seconds), int((end - inset) / self._column_seconds) + 1)
        self._lowest[columns] = np.minimum(self._lowest[columns], finding.score)
        self._highest[columns] = np.maximum(self._highest[columns], finding.score)
        self._sums[columns] += finding.score
        self._counts[columns] += 1

    def chart(self, threshold: float, seconds: float) -> Chart:
        from matplotlib.ticker import MaxNLocator

        low, high = min(self._lowest.min(), threshold), max(self._highest.max(), threshold)
        margin = MARGIN * (high - low) or 1
        bottom, top = low - margin, high + margin

        def height(score: float) -> float:
            return round(float(100 * (top - score) / (top - bottom)), 1)

        ranges, means, width = [], [], 100 * self._column_seconds / seconds
        for column in np.flatnonzero(self._counts).tolist():
            left, right = f"{column * width:.2f}", f"{min((column + 1) * width, 100):.2f}"
            ranges.append(f"M{left} {height(self._lowest[column])}H{right}V{height(self._highest[column])}H{left}Z")
            pen = "L" if column and self._counts[column - 1] else "M"
            means.append(f"{pen}{left} {height(self._sums[column] / self._counts[column])}H{right}")
        scores = [each for each in MaxNLocator(5).tick_values(bottom, top) if bottom <= each <= top]
        score_ticks = [(height(each), f"{each:g}") for each in scores]
        per_column = round(self._column_seconds / self._window)
        return Chart("".join(ranges), "".join(means), height(threshold), score_ticks, _time_ticks(seconds), per_column)

    def _join_neighbours(self) -> None:
        def joined(values: np.ndarray, join: np.ufunc, empty: float) -> np.ndarray:
            return np.append(join(values[::2], values[1::2]), np.full(COLUMNS // 2, empty))

        self._lowest, self._highest = joined(self._lowest, np.fmin, np.inf), joined(self._highest, np.fmax, -np.inf)
        self._sums, self._counts = joined(self._sums, np.add, 0), joined(self._counts, np.add, 0)
        self._column_seconds *= 2


def _time_ticks(seconds: float) -> list[tuple[float, str]]:
    least = seconds / MOST_TIME_TICKS
    step = next((each for each in TIME_STEPS if each >= least), TIME_STEPS[-1] * np.ceil(least / TIME_STEPS[-1]))
    return [(round(100 * float(each) / seconds, 2), clock(each)) for each in np.arange(0, seconds + 1e-3, step)]
