"""Counts over a whole scan."""

from collections import Counter
from dataclasses import dataclass, field

from firstshot.monitor.finding import Finding, Status
from firstshot.monitor.scan import RecordingScan


@dataclass
class ScanSummary:
    system: str
    scan: RecordingScan
    false_alarms_per_week: float
    seconds: float = 0
    flagged: int = 0
    statuses: Counter[Status] = field(default_factory=Counter)
    alarms: Counter[str] = field(default_factory=Counter)  # by kind
    pending: dict[str, float] = field(default_factory=dict)  # as `Alarms.pending`, when the audio ended

    def add(self, finding: Finding) -> None:
        self.seconds = finding.window.earlier_seconds + finding.end
        self.flagged += finding.flagged
        self.statuses[finding.status] += 1

    @property
    def windows(self) -> int:
        return self.statuses.total()

    @property
    def threshold(self) -> float:
        return self.scan.judge.calibration.threshold

    @property
    def names_channels(self) -> bool:
        return len(self.scan.judge.channels) > 1
