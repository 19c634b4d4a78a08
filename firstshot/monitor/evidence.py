"""The evidence for each kind of event, summed over windows, and where an event begins and ends."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np

from firstshot.monitor.finding import FAULT, Event, Finding, Moment, Status
from firstshot.monitor.rule import FEWEST_WINDOWS, AlarmRule, Weights

FULL = 1 - 1e-9  # a sum of fractions may round to just below 1
QUICKEST_CLEARING = 10  # windows
MEDIUM_SIZE, HIGH_SIZE = 3, 8  # an event's mean, where healthy flags have 1
LARGEST_SIZE = 2 * HIGH_SIZE  # so that one bang does not set the severity

# A passing noise may overdrive the recorder, but it is never silent: two such windows are enough.
CLIPPING = Weights.raising_in(FEWEST_WINDOWS)
TROUBLES = {Status.NO_SIGNAL: CLIPPING._replace(quick=1 / 2), Status.CLIPPED: CLIPPING}
WORTH_TELLING = 0.5  # of the evidence for an alarm


class Mark(NamedTuple):
    """A window without its audio, which a stream could not keep."""

    position: int  # among all windows
    step: float  # above 0 if it is of this kind
    start: Moment
    size: float
    gain_db: float | None


@dataclass
class Tally:
    """An event so far, in constant memory."""

    number: int
    start: Moment
    raised: Moment
    end: Moment
    worst: Finding
    first_position: int
    windows: int = 0
    affected: int = 0
    steps: float = 0
    sizes: float = 0
    gains: Counter[float] = field(default_factory=Counter)

    def add(self, mark: Mark) -> None:
        self.windows = mark.position - self.first_position + 1
        self.steps += mark.step
        if mark.step > 0:
            self.affected += 1
            self.sizes += mark.size
            if mark.gain_db is not None:
                self.gains[round(mark.gain_db, 1)] += 1

    @property
    def severity(self) -> str:
        size = self.sizes / self.affected
        return "high" if size >= HIGH_SIZE else "medium" if size >= MEDIUM_SIZE else "low"

    @property
    def gain_db(self) -> float | None:
        if self.gains.total() <= self.affected / 2:
            return None
        return float(np.quantile(list(self.gains), 0.5, weights=list(self.gains.values()), method="inverted_cdf"))


class Evidence:
    """The two sums of an `AlarmRule`. An alarm fills the patient one, and is cleared when that is empty again."""

    def __init__(self, kind: str, rule: AlarmRule, numbers: Iterator[int]) -> None:
        self.kind, self._rule, self._numbers = kind, rule, numbers
        self._quick = self._patient = 0.0
        self._position = 0
        self._marks: list[Mark] = []  # since the patient sum was last 0 or 1
        self._worst: list[Finding] = []  # of those windows, each that no later one exceeds
        self._open: Tally | None = None

    @property
    def is_raised(self) -> bool:
        return self._open is not None

    @property
    def share(self) -> float:
        """Of what an alarm takes."""
        return max(self._quick, self._patient)

    def rise(self, finding: Finding, weights: Weights) -> Event | None:
        """Return the event if this window raises it."""
        size = LARGEST_SIZE if finding.has_trouble else min(size_of(finding, self._rule), LARGEST_SIZE)
        self._mark(finding, weights.patient, size)
        self._worst = [*(each for each in self._worst if rank_of(each) > rank_of(finding)), finding]
        self._quick += weights.quick
        self._patient += weights.patient
        if self.share < FULL:
            return None
        self._patient = 1
        is_new, end = self._open is None, Moment.in_file_of(finding, finding.end)
        tally = self._open = self._open or self._begin(end)
        for mark in self._marks:
            tally.add(mark)
        tally.end, tally.worst = end, max(tally.worst, self._worst[0], key=rank_of)
        self._marks, self._worst = [], []
        return self._event(tally, None, is_cleared=False) if is_new else None

    def fall(self, finding: Finding) -> Event | None:
        """Return the event if this window clears it. The plainer an event was, the sooner its absence is plain."""
        self._quick = 0
        if not self._patient:
            return None
        relief = self._rule.relief
        self._mark(finding, -relief, 0)
        if self._open:
            relief = max(relief, min(self._open.steps / self._open.windows, 1 / QUICKEST_CLEARING))
        self._patient -= relief
        return self.close(is_cleared=True) if self._patient <= 1 - FULL else None

    def hold(self) -> None:
        """For a window that speaks neither for nor against."""
        self._position += 1

    def close(self, is_cleared: bool) -> Event | None:
        """An event ends where its evidence was last full."""
        tally, self._open = self._open, None
        self._quick = self._patient = 0
        self._marks, self._worst = [], []
        return self._event(tally, tally.end, is_cleared) if tally else None

    def _mark(self, finding: Finding, step: float, size: float) -> None:
        self._position += 1
        self._marks.append(Mark(self._position, step, Moment.in_file_of(finding, finding.start), size, finding.gain_db))

    def _begin(self, raised: Moment) -> Tally:
        """Drop the healthy flags that came before the onset, which is the likeliest step in the mean evidence."""
        steps = np.array([mark.step for mark in self._marks])
        from_each_on = np.cumsum(steps[::-1] + self._rule.relief / 2)[::-1]
        likelihoods = from_each_on / np.sqrt(np.arange(len(steps), 0, -1))
        self._marks = self._marks[int(np.where(steps > 0, likelihoods, -np.inf).argmax()) :]
        start = self._marks[0].start
        self._worst = [each for each in self._worst if Moment.in_file_of(each, each.start).elapsed >= start.elapsed]
        return Tally(next(self._numbers), start, raised, raised, self._worst[0], self._marks[0].position)

    def _event(self, tally: Tally, end: Moment | None, is_cleared: bool) -> Event:
        return Event(
            tally.number,
            self.kind,
            tally.start,
            tally.raised,
            end,
            is_cleared,
            tally.severity,
            tally.windows,
            tally.affected,
            tally.gain_db,
            tally.worst,
        )


def size_of(finding: Finding, rule: AlarmRule) -> float:
    """A score may hardly notice a change of level, which then counts by how rare so large a gain is."""
    return max(rule.size(_badness(finding)), np.log(10) * (finding.gain_ratio - 1))


def _badness(finding: Finding) -> float:
    """An anomaly is not made worse by a change of level."""
    return finding.score_without_gain if finding.status is Status.ANOMALY else finding.score


def rank_of(finding: Finding) -> tuple[bool, float]:
    """The highest shows an event best. A window in which the machine stops scores high, and shows no fault."""
    return not finding.is_interrupted, _badness(finding)


class Alarms:
    def __init__(self, rule: AlarmRule) -> None:
        self.rule = rule
        numbers = count(1)
        self._fault = Evidence(FAULT, rule, numbers)
        self._level = Evidence(Status.LEVEL_CHANGE.value, rule, numbers)
        self._troubles = {status: Evidence(status.value, rule, numbers) for status in TROUBLES}
        self._all = [self._fault, self._level, *self._troubles.values()]

    @property
    def is_raised(self) -> bool:
        return any(each.is_raised for each in self._all)

    @property
    def pending(self) -> dict[str, float]:
        """By kind: how much of the evidence for an alarm there is, where that is over half and none is raised."""
        waiting = [each for each in self._all if not each.is_raised and each.share > WORTH_TELLING]
        return {each.kind: round(each.share, 2) for each in waiting}

    def add(self, finding: Finding) -> list[Event]:
        """The events that this window raises, which have no end yet, and those that it clears."""
        if not finding.window.is_evidence:
            return []
        events = [
            own.rise(finding, TROUBLES[status]) if finding.status is status else own.fall(finding)
            for status, own in self._troubles.items()
        ]
        audible = finding.other_channels or finding
        if audible.has_trouble:  # it says nothing about the machine, either way
            self._fault.hold()
            self._level.hold()
        else:
            events += [self._on_fault(audible), self._on_level(audible)]
        return [each for each in events if each]

    def close(self) -> list[Event]:
        """The events that are still open when the input ends."""
        events = [each.close(is_cleared=False) for each in self._all]
        return sorted((each for each in events if each), key=lambda each: each.number)

    def _weights(self, finding: Finding) -> Weights:
        return self.rule.weights(size_of(finding, self.rule))

    def _on_fault(self, finding: Finding) -> Event | None:
        """A fault may be louder in some windows. Once the level is known to have changed, such windows are healthy."""
        if finding.status is Status.ANOMALY:
            return self._fault.rise(finding, self._weights(finding))
        if finding.status is Status.NORMAL or self._level.is_raised:
            return self._fault.fall(finding)
        self._fault.hold()
        return None

    def _on_level(self, finding: Finding) -> Event | None:
        if finding.status is Status.LEVEL_CHANGE:
            return self._level.rise(finding, self._weights(finding))
        if finding.status is Status.NORMAL or (self._fault.is_raised and finding.gain_db is None):
            return self._level.fall(finding)
        self._level.hold()
        return None
