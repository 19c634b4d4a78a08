"""Events from recordings or a stream."""

from collections.abc import Iterator

from firstshot.detector import Detector
from firstshot.monitor.finding import Event
from firstshot.monitor.judge import Judge
from firstshot.monitor.scan import Recordings, RecordingScan
from firstshot.monitor.summary import Summary


def watch(
    model: Detector,
    recordings: Recordings,
    *,
    false_alarm_rate: float | None = None,
    channel: int | None = None,
    device: str = "auto",
) -> Iterator[Event]:
    """Check all files now, and yield each warning and alarm once it has ended.

    An open binary file is a stream. Its events are also yielded when they are raised, with no `end`.
    """
    scan = RecordingScan(Judge(model, false_alarm_rate, channel, device), recordings)
    summary = Summary(scan)

    def events() -> Iterator[Event]:
        for finding in scan.with_stalls():
            yield from (event for event in summary.add(finding) if event.end_at or scan.is_stream)
        yield from summary.history.alarms.open

    return events()
