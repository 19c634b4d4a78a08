"""The evidence for each kind and level of event, summed over windows, and where an event begins and ends."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from firstshot.monitor.finding import ALARM, FAULT, WARNING, Event, Finding, Status, rank_of
from firstshot.monitor.rule import Rule

FULL = 0.97  # a recorder's files may be a little short of a window
EMPTY = 1e-9  # a sum of fractions may round to just above 0
WORTH_TELLING, RECENT_WINDOWS = 0.5, 10  # of the evidence for an alarm, and since it last rose
MOST_HITS = 48  # that wait for an event. A stream holds their audio.
CLEARING_PACE = 0.4  # of the pace at which an event's evidence came: ten healthy windows clear a gross fault
LONGEST_REST_SECONDS = 3600  # that an event outlasts; a judgement
STRAY_SHARE, STRAY_GAP = 1 / 3, 3  # see `_without_strays`

LEVEL_CHANGE = Status.LEVEL_CHANGE.value
# Each kind and level, with those that would add nothing while it is open. A change of level must not hide a fault.
OUTRANKS = {
    (Status.NO_SIGNAL.value, ALARM): [],
    (Status.CLIPPED.value, ALARM): [],
    (FAULT, ALARM): [(FAULT, WARNING), (LEVEL_CHANGE, ALARM), (LEVEL_CHANGE, WARNING)],
    (LEVEL_CHANGE, ALARM): [(LEVEL_CHANGE, WARNING)],
    (FAULT, WARNING): [],
    (LEVEL_CHANGE, WARNING): [],
}

OnJoin = Callable[[Event, Finding], None]


class Hit(NamedTuple):
    """A window that speaks for an event."""

    position: int  # among all windows
    step: float
    finding: Finding


@dataclass
class Evidence:
    """A sum from 0 to 1. Its event is raised at 1, lasts to where the sum was last 1, and is cleared at 0."""

    kind: str
    level: str
    total: float = 0
    hits: list[Hit] = field(default_factory=list)  # since the sum was last 0 or 1
    event: Event | None = None
    first_position: int = 0
    steps: float = 0  # of the event's hits

    def rise(self, hit: Hit, number: int, on_join: OnJoin | None) -> None:
        """A new event gets that number."""
        self.total = min(self.total + hit.step, 1)
        self.hits = [*self.hits[1 - MOST_HITS :], hit]
        if self.total < FULL:
            return
        hits, end = self.hits if self.event else _without_strays(self.hits), hit.finding.window.end_at
        findings = [each.finding for each in hits]
        if self.event is None:
            self.event = Event(number, self.kind, self.level, findings[0].window.start_at, end, end, findings[0])
            self.first_position, self.steps = hits[0].position, 0
        self.event = replace(
            self.event,
            end_at=end,
            worst=max(self.event.worst, *findings, key=rank_of),
            windows=hit.position - self.first_position + 1,
            affected=self.event.affected + len(hits),
            gross=self.event.gross + sum(each.has_trouble or each.score > each.limits.gross for each in findings),
        )
        self.hits, self.steps = [], self.steps + sum(each.step for each in hits)
        if on_join:
            for finding in findings:
                on_join(self.event, finding)

    def fall(self, step: float, rest_seconds: float) -> Event | None:
        """Return the event if this clears it. The plainer it was, the sooner its absence is plain, but not at rest."""
        if self.event and rest_seconds:
            step = max(step, -rest_seconds / LONGEST_REST_SECONDS)
        elif self.event:
            step = min(step, -CLEARING_PACE * self.steps / self.event.windows)
        self.total += step
        return self.close(is_cleared=True) if self.total <= EMPTY else None

    def close(self, **how: bool) -> Event | None:
        event, self.event, self.total, self.hits = self.event, None, 0, []
        return replace(event, **how) if event else None  # type: ignore[arg-type]


def _without_strays(hits: list[Hit]) -> list[Hit]:
    """A bang long before a fault is not its onset: a small part of the evidence, with a far longer gap after it."""
    gaps = np.diff([each.position for each in hits])
    if len(gaps) < 2:
        return hits
    first = int(gaps.argmax()) + 1
    is_small = sum(each.step for each in hits[:first]) <= STRAY_SHARE and first < len(gaps)
    return hits[first:] if is_small and gaps[first - 1] > STRAY_GAP * gaps[first:].max() else hits


@dataclass
class Alarms:
    """All the evidence of one watch."""

    evidence: list[Evidence] = field(default_factory=lambda: [Evidence(*each) for each in OUTRANKS])
    windows: int = 0
    events: int = 0

    @property
    def open(self) -> list[Event]:
        return sorted((each.event for each in self.evidence if each.event), key=lambda each: each.number)

    @property
    def pending(self) -> dict[str, float]:
        """By kind: how much of the evidence for an alarm there is, where that is over half and none is raised."""
        waiting = [each for each in self.evidence if each.level == ALARM and not each.event and each.hits]
        waiting = [each for each in waiting if each.hits[-1].position > self.windows - RECENT_WINDOWS]
        return {each.kind: round(each.total, 2) for each in waiting if each.total > WORTH_TELLING}

    def add(self, finding: Finding, rule: Rule, on_join: OnJoin | None = None) -> list[Event]:
        """The events that this window ends, and those that it raises, which have no end yet.

        `on_join` gets each window that turns out to belong to an event.
        """
        self.windows += 1
        changed: list[Event | None] = []
        outranked = set()
        level_has_changed = any(each.kind == LEVEL_CHANGE for each in self.open)
        for own in self.evidence:
            is_of_sound = own.kind in (FAULT, LEVEL_CHANGE)
            heard = (finding.other_channels or finding) if is_of_sound else finding
            step, was_open = rule.step(own.kind, own.level, heard, level_has_changed), own.event is not None
            if (own.kind, own.level) in outranked and not (was_open and own.level == ALARM):
                changed.insert(0, own.close(is_escalated=True))
            elif step < 0:
                changed.append(own.fall(step, heard.window.new_seconds if is_of_sound and heard.is_resting else 0))
            elif step > 0 and not (was_open and own.level == WARNING and heard.is_far):  # that is an alarm's onset
                own.rise(Hit(self.windows, step, heard), self.events + 1, on_join)
            if own.event:
                outranked.update(OUTRANKS[own.kind, own.level])
            if own.event and not was_open:
                self.events += 1
                changed.append(replace(own.event, end_at=None))
        return [each for each in changed if each]
