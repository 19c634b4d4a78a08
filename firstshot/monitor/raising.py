"""Which windows speak for which kind of event, and which against."""

from itertools import count

from firstshot.monitor.event import FAULT, Event
from firstshot.monitor.evidence import Evidence, size_of
from firstshot.monitor.finding import Finding, Status
from firstshot.monitor.rule import FEWEST_WINDOWS, AlarmRule, Weights

# A passing noise may overdrive the recorder, but it is never silent: two such windows are enough.
CLIPPING = Weights.raising_in(FEWEST_WINDOWS)
TROUBLES = {Status.NO_SIGNAL: CLIPPING._replace(quick=1 / 2), Status.CLIPPED: CLIPPING}
WORTH_TELLING = 0.5  # of the evidence for an alarm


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
