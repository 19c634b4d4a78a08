"""From scored windows to alarms, events and reports."""

from firstshot.monitor.checking import check
from firstshot.monitor.finding import Event
from firstshot.monitor.summary import watch

__all__ = ["Event", "check", "watch"]
