"""Cutting recordings into windows, in the same way for fitting and for detecting, and for files and a stream.

All windows have one length, since a frame more or less moves the scores of some systems. They follow each other from
the start of a file, and what is left at its end gets a whole window that reaches back.
"""

from collections.abc import Iterator

from firstshot.common.audio.reading import MIN_SECONDS, Audio

SHORT_SHARE = 0.9  # of a window
NEGLIGIBLE_SHARE = 0.1  # of a window. A rest under this and under `MIN_SECONDS`, such as an encoder adds, gets none.


def frames_of_window(audio: Audio, seconds: float) -> int:
    return max(round(seconds * audio.native_rate), 1)


def window_count(audio: Audio, seconds: float) -> int:
    size = frames_of_window(audio, seconds)
    whole, rest = divmod(audio.frames, size)
    is_negligible = rest < min(NEGLIGIBLE_SHARE * size, MIN_SECONDS * audio.native_rate)
    return max(whole if is_negligible else whole + 1, 1)


def windows_of(audio: Audio, seconds: float) -> Iterator[Audio]:
    """A recording that is shorter than a window stays as it is.

    >>> import numpy as np
    >>> from firstshot.common.audio.reading import audio_from
    >>> [[each.start_seconds for each in windows_of(audio_from(np.zeros(frames), 100), 1)] for frames in (205, 230)]
    [[0.0, 1.0], [0.0, 1.0, 1.3]]
    """
    size = min(frames_of_window(audio, seconds), audio.frames)
    for number in range(window_count(audio, seconds)):
        start = min(number * size, audio.frames - size)
        yield audio.cut(start, start + size)


def is_short(seconds: float, window: float) -> bool:
    """Whether a recording is too short to be judged as a whole window is."""
    return seconds < SHORT_SHARE * window
