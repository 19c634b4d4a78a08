"""The score over a whole watch, as shapes and labels for the page, and the one clock that the page uses."""

import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import reduce
from itertools import dropwhile, groupby

import numpy as np

from firstshot.monitor.finding import Event, Moment
from firstshot.monitor.output.text_lines import clock
from firstshot.monitor.summary import Column, Summary

DAY = 86_400
TIME_STEPS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, DAY)
# Chosen by eye, for widths from 320 pixels. Places and distances are percentages of the chart.
MOST_TIME_TICKS, SCORE_TICKS = 7, 5
MARGIN = 0.06  # of the scores' range, above and below
STEP_WIDTH = 0.7  # narrower columns are joined, so that the line shows the trend and the band the scatter
WIDEST_JOINED = 1  # a longer gap in the audio is a gap in the bold line
LABEL_WIDTH = 7  # of an event's number

Tick = tuple[float, str]


class Clock:
    """The date and time where all of the audio has one, and else the length of the audio so far."""

    def __init__(self, summary: Summary, events: Sequence[Event]) -> None:
        moments = [moment for each in summary.trend.columns for moment in (each.start, each.end)]
        moments += [moment for each in events for moment in (each.start_at, each.end_at or each.raised_at)]
        is_in_order = summary.trend.is_dated or not summary.trend.columns
        self.is_dated = bool(moments) and is_in_order and all(each.time for each in moments)
        self.ends = [end(moments, key=self.seconds) for end in (min, max) if moments]  # of the watch

    def seconds(self, moment: Moment) -> float:
        """A date counts from a midnight of its own time zone, so that round numbers are round times."""
        return moment.time.replace(tzinfo=UTC).timestamp() if self.is_dated and moment.time else moment.elapsed

    def words(self, moment: Moment) -> str:
        return dated(moment.time) if self.is_dated and moment.time else clock(moment.elapsed)

    def duration(self, event: Event) -> float:
        return event.duration if self.is_dated else (event.end_at or event.raised_at).elapsed - event.start_at.elapsed

    def label(self, seconds: float, step: float) -> str:
        if not self.is_dated:
            return clock(seconds)
        time = datetime.fromtimestamp(seconds, UTC)
        return f"{time.day} {time:%b}" if seconds % DAY == 0 else f"{time:%H:%M:%S}" if step < 60 else f"{time:%H:%M}"


class Chart:
    """Places count from the top left. Far from the threshold the scale is logarithmic, so that a failing machine's
    huge scores do not flatten the slow climb before them."""

    def __init__(self, summary: Summary, time: Clock) -> None:
        self._time, self._threshold, self._unit = time, summary.threshold, (summary.far - summary.threshold) or 1
        first, last = map(time.seconds, time.ends)
        self._start = first if time.is_dated else 0
        self._span = (last - self._start) or 1
        steps = groupby(summary.trend.columns, lambda each: self._across(each.start) // STEP_WIDTH)
        self._columns = [reduce(Column.joined, alike) for _, alike in steps]
        self.is_of_means = any(each.windows > 1 for each in self._columns)
        low = self._scaled(min(summary.threshold, *(each.lowest for each in self._columns)))
        high = self._scaled(max(summary.far, *(each.highest for each in self._columns)))
        margin = MARGIN * (high - low) or 1
        self._bottom, self._top = low - margin, high + margin

    def height(self, score: float) -> float:
        return round(100 * (self._top - self._scaled(score)) / (self._top - self._bottom), 1)

    def paths(self) -> dict[str, str]:
        """In SVG, by class: each column's range and mean, a dot where one stands alone, and a thin line over gaps."""
        parts: dict[str, list[str]] = {"ranges": [], "bridges": [], "means": [], "dots": []}
        reached = -math.inf
        for column in self._columns:
            left, right = self._across(column.start), self._across(column.end)
            lowest, mean, highest = map(self.height, (column.lowest, column.mean, column.highest))
            is_apart = left - reached > WIDEST_JOINED
            parts["ranges"].append(f"M{left} {lowest}H{right}V{highest}H{left}Z")
            parts["bridges"].append(f"{'L' if parts['bridges'] else 'M'}{left} {mean}H{right}")
            parts["means"].append(f"{'M' if is_apart else 'L'}{left} {mean}H{right}")
            if is_apart and right - left < STEP_WIDTH:
                parts["dots"].append(f"M{left} {mean}h0.01")
            reached = right
        return {name: "".join(each) for name, each in parts.items()}

    def spans(self, events: Sequence[Event]) -> Iterator[tuple[Event, float, float, bool]]:
        """Each event's place and width, and whether its number has room beside those of the events before it."""
        taken: list[float] = []
        for event in events:
            left, right = self._across(event.start_at), self._across(event.end_at or event.raised_at)
            if has_room := all(abs(left - other) >= LABEL_WIDTH for other in taken):
                taken.append(left)
            yield event, left, round(right - left, 2), has_room

    def score_ticks(self) -> list[Tick]:
        """A round score from the middle of each of several equal stretches of the axis."""
        from matplotlib.ticker import MaxNLocator  # slow to import

        shares = (np.arange(SCORE_TICKS)[:, None] + [0.15, 0.85]) / SCORE_TICKS
        edges = self._threshold + self._unit * np.sinh(self._bottom + shares * (self._top - self._bottom))
        locator = MaxNLocator(1, steps=[1, 2, 5], min_n_ticks=1, prune="lower")
        return [(self.height(score), f"{score:g}") for score in (locator.tick_values(*each)[0] for each in edges)]

    def time_ticks(self) -> list[Tick]:
        least = self._span / MOST_TIME_TICKS
        step = next((each for each in TIME_STEPS if each >= least), DAY * math.ceil(least / DAY))
        times = range(step * math.ceil(self._start / step), math.floor(self._start + self._span) + 1, step)
        return [(round(100 * (each - self._start) / self._span, 2), self._time.label(each, step)) for each in times]

    def _across(self, moment: Moment) -> float:
        return round(100 * (self._time.seconds(moment) - self._start) / self._span, 2)

    def _scaled(self, score: float) -> float:
        return math.asinh((score - self._threshold) / self._unit)


def dated(time: datetime) -> str:
    return f"{time.day} {time:%b %Y, %H:%M:%S}"


def length(seconds: float) -> str:
    """In its two largest units.

    >>> length(7.4), length(120), length(3725), length(200_000)
    ('7 s', '2 min', '1 h 2 min', '2 d 7 h')
    """
    whole = timedelta(seconds=max(round(seconds), 1) if seconds else 0)
    parts = {"d": whole.days, "h": whole.seconds // 3600, "min": whole.seconds // 60 % 60, "s": whole.seconds % 60}
    from_largest = list(dropwhile(lambda part: not part[1], parts.items()))
    return " ".join(f"{count} {unit}" for unit, count in from_largest[:2] if count) or "0 s"
