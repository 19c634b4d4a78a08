"""What a user asks of a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from firstshot.common.calibration import DEFAULT_FALSE_ALARM_RATE, require_rate
from firstshot.common.editions import SPLITS, Split, edition_of
from firstshot.common.errors import UsageError, require_known
from firstshot.common.system import DEVICES


@dataclass(frozen=True)
class Options:
    """The options of `firstshot run`, under the same names."""

    split: Split
    data: Path | None = None
    year: int | None = None
    systems: Sequence[str] = ()  # all, if empty
    machines: Sequence[str] = ()  # all, if empty
    preset: str = "fast"
    seeds: Sequence[int] = (0,)
    config: Path | None = None
    assignments: Sequence[str] = ()  # --set
    ground_truth: Path | None = None
    out: Path | None = None
    false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE
    channel: int = 0
    device: str = "auto"
    cores: int | None = None

    def __post_init__(self) -> None:
        require_known("split", [self.split], SPLITS)
        require_known("device", [self.device], DEVICES)
        require_rate(self.false_alarm_rate)
        if not self.seeds or self.channel < 0 or (self.cores is not None and self.cores < 1):
            raise UsageError("A run needs at least one seed and one core, and channels count from 0.")
        if self.year is not None:
            edition_of(self.year)
