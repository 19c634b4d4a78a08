"""How far a watch has got: on its clock, and in each file."""

import re
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import NamedTuple

from firstshot.common.audio.tracks import tail_checksum

# Year first, since 01-02-2027 is ambiguous. The date may be the folder's name.
DATE_AND_TIME = re.compile(
    r"(?<!\d)(20\d\d)[-_.]?(\d\d)[-_.]?(\d\d)[-_ T/]{0,3}(\d\d)[-_.:h]?(\d\d)(?:[-_.:m]?(\d\d))?(?!\d)(Z?)"
)
OVERDUE_WAITS, OVERDUE_SECONDS = 3, 3600  # judgements: a recorder may close a file less often than cron looks
_real_folder = cache(Path.resolve)


def time_in_name(path: Path) -> datetime | None:
    """Local, unless it ends with Z.

    >>> f"{time_in_name(Path('pump_20270109_133005.wav')):%c}", time_in_name(Path("20271345_133005.wav"))
    ('Sat Jan  9 13:30:05 2027', None)
    """
    if match := DATE_AND_TIME.search(path.stem) or DATE_AND_TIME.search(f"{path.parent.name}/{path.stem}"):
        year, month, day, hour, minute, second = (int(each or 0) for each in match.groups()[:6])
        with suppress(ValueError):
            moment = datetime(year, month, day, hour, minute, second)
            return moment.replace(tzinfo=UTC) if match[7] else moment.astimezone()
    return None


class HeardFile(NamedTuple):
    size: int  # in bytes, when it was last looked at
    modified_ns: int
    tail_checksum: int
    frames: int = 0  # that have counted as evidence
    is_finished: bool = False  # whether that is all


@dataclass
class Position:
    elapsed: float = 0  # seconds of audio
    files: dict[str, HeardFile] = field(default_factory=dict)  # by real path; only with a state file
    signatures: list[int] = field(default_factory=list)  # of the last windows
    repeats: int = 0  # windows in a row whose signature was among those
    last_arrival: float = 0  # the time of the last run that found new audio
    last_wait: float = 0  # since the one before it

    def unfinished(self, paths: Iterable[Path]) -> dict[Path, bool]:
        """The files that have more to be heard, each with whether it has changed. Those that are gone are forgotten."""
        self.files = {name: heard for name, heard in self.files.items() if Path(name).exists()}
        changed = {path: self._look_at(path) for path in paths}
        if any(changed.values()):
            self.last_wait, self.last_arrival = self.last_arrival and time.time() - self.last_arrival, time.time()
        return {path: has for path, has in changed.items() if not (heard := self.of(path)) or not heard.is_finished}

    @property
    def overdue_seconds(self) -> float:
        """For how long no file has come or grown, if that is far longer than before, and else 0."""
        waited = time.time() - self.last_arrival
        return waited if self.last_wait and waited > max(OVERDUE_WAITS * self.last_wait, OVERDUE_SECONDS) else 0

    def of(self, path: Path) -> HeardFile | None:
        return self.files.get(_key(path)) if self.files else None

    def advance(self, path: Path, frames: int, is_finished: bool) -> None:
        if heard := self.of(path):
            self.files[_key(path)] = heard._replace(frames=frames, is_finished=is_finished)

    def _look_at(self, path: Path) -> bool:
        """Whether it has changed. One that has only grown goes on where it was, and any other begins anew."""
        with suppress(OSError):  # opening it as audio names the fault
            now, heard = path.stat(), self.of(path)
            if (heard and heard[:2] == (now.st_size, now.st_mtime_ns)) or not path.is_file():
                return False
            with path.open("rb") as file:
                has_grown = (
                    heard and now.st_size > heard.size and tail_checksum(file, heard.size) == heard.tail_checksum
                )
                frames = heard.frames if heard and has_grown else 0
                self.files[_key(path)] = HeardFile(
                    now.st_size, now.st_mtime_ns, tail_checksum(file, now.st_size), frames
                )
        return True


def _key(path: Path) -> str:
    return str(_real_folder(path.absolute().parent) / path.name)
