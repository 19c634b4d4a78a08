"""Events from recordings or a stream."""

from collections.abc import Iterator

from firstshot.detector import Detector
from firstshot.monitor.evidence import Alarms
from firstshot.monitor.finding import Event
from firstshot.monitor.healthy_sound import HealthySound, windows_as_one
from firstshot.monitor.judge import Judge
from firstshot.monitor.rule import DEFAULT_PER_WEEK, AlarmRule
from firstshot.monitor.scan import Recordings, RecordingScan


def watch(
    model: Detector,
    recordings: Recordings,
    *,
    false_alarms_per_week: float = DEFAULT_PER_WEEK,
    false_alarm_rate: float | None = None,
    channel: int | None = None,
    device: str = "auto",
) -> Iterator[Event]:
    """Check all files now, and yield each event once it has ended.

    An open binary file is a stream. Its events are also yielded when they are raised, with no `end`.
    """
    judge = Judge(model, false_alarm_rate, channel, device)
    alarms = Alarms(rule_for(judge, false_alarms_per_week))
    scan = RecordingScan(judge, recordings)

    def events() -> Iterator[Event]:
        for finding in scan:
            yield from (event for event in alarms.add(finding) if event.end_at or scan.is_stream)
        yield from alarms.close()

    return events()


def rule_for(judge: Judge, per_week: float) -> AlarmRule:
    return AlarmRule.promising(per_week, healthy_sound_of(judge), judge.calibration.threshold, judge.profile.window)


def healthy_sound_of(judge: Judge) -> HealthySound:
    scores, profile = judge.healthy_scores, judge.profile
    as_one = windows_as_one(scores, profile.window)
    return HealthySound.allowing_for(scores, profile.groups, judge.calibration, judge.false_alarm_rate, as_one)
