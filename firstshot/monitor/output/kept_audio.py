"""The audio of events, in a folder each, from which `fit --add` can learn a false alarm."""

import logging
from collections import Counter
from contextlib import suppress
from pathlib import Path

import soundfile

from firstshot.common.errors import InputError
from firstshot.common.storage.files import atomic
from firstshot.monitor.finding import Event, Finding

logger = logging.getLogger(__name__)

MOST_WINDOWS, MOST_BYTES = 100, 10**9  # of one event, and of all
LONGEST_STEM = 60


def folder_name(event: Event) -> str:
    """By its onset, since numbers begin anew in each watch."""
    onset = f"{event.time:%Y%m%d-%H%M%S}" if event.time else f"{event.file.stem[:LONGEST_STEM]}_{event.start:.0f}s"
    return f"{event.level}_{onset}"


class KeptAudio:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        earlier = list(folder.glob("*/*.wav"))
        self._windows = Counter(each.parent.name for each in earlier)
        self._bytes = sum(each.stat().st_size for each in earlier)

    def add(self, event: Event, finding: Finding) -> None:
        """A window that speaks for the event. Nothing is ever removed."""
        name, audio = folder_name(event), finding.window.audio
        if finding.has_trouble or self._windows[name] >= MOST_WINDOWS or self._bytes > MOST_BYTES:
            return
        self._bytes += 4 * audio.channels * audio.frames
        if self._bytes > MOST_BYTES:
            logger.warning("%s holds %g GB, so no more audio is kept. Empty it.", self._folder, MOST_BYTES / 1e9)
            return
        path = self._folder / name / f"{1000 * finding.window.start_at.elapsed:012.0f}.wav"
        with suppress(InputError):  # a stream's windows from before a restart are gone
            samples = audio.read_channels(audio.native_rate).T
            with atomic(path) as partial, partial.open("wb") as file:
                soundfile.write(file, samples, audio.native_rate, "FLOAT", format="WAV")
            self._windows[name] += 1
