"""A `Detector` for recordings of any length, which it fits and scores window by window."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from firstshot.common.audio.audio_files import Paths, Place, as_paths, open_files
from firstshot.config.resolving import Assignments
from firstshot.detector.detector import Detector
from firstshot.detector.finding import Finding
from firstshot.detector.judge import Judge
from firstshot.detector.parameters import DEFAULT_SYSTEM
from firstshot.detector.scan import Recordings, RecordingScan
from firstshot.detector.windows import require_window, training_windows, window_for
from firstshot.own.function import FeatureFunction


@dataclass(frozen=True)
class Model:
    detector: Detector

    @property
    def window(self) -> float:
        """In seconds."""
        return self.detector.profile_.window

    @property
    def title(self) -> str:
        committee = self.detector.committee_
        caveats = sorted({caveat for member in committee.members for caveat in member.recipe.caveats})
        return f"{committee.system} ({'; '.join(caveats)})" if caveats else committee.system

    def detect(
        self,
        recordings: Recordings,
        false_alarm_rate: float | None = None,
        channel: int | None = None,
        device: str = "auto",
    ) -> Iterator[Finding]:
        """Check all files now, and yield a finding for each window as it is scored. An open binary file is a stream."""
        return iter(RecordingScan(Judge(self.detector, false_alarm_rate, channel, device), recordings))

    def save(self, folder: Place) -> None:
        self.detector.save(folder)

    @classmethod
    def load(cls, folder: Place, features: FeatureFunction | str | None = None, config: Place | None = None) -> Self:
        """As `Detector.load`."""
        return cls(Detector.load(folder, features, config))


def fit(
    normal: Paths,
    system: str = DEFAULT_SYSTEM,
    *,
    window: float | None = None,
    assignments: Assignments = (),
    **parameters: Any,
) -> Model:
    """Learn one machine's sound from files and folders in which it is healthy. `parameters` are a `Detector`'s."""
    if window is not None:
        require_window(window)
    parameters.setdefault("cache", True)  # a network's training then resumes
    detector = Detector(system, **parameters)
    if assignments:
        detector.set_params(config=detector.config_with(assignments))
    places = as_paths(normal)
    recordings = list(open_files(places).all().values())
    window = window_for(recordings, window)
    detector.fit(training_windows(recordings, window, ", ".join(map(str, places))))
    detector.profile_.window = window
    return Model(detector)
