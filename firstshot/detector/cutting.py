"""Cutting recordings into windows, in the same way for fitting and for detecting, and for files and a stream.

All windows have one length, since a frame more or less moves the scores of some systems. They follow each other from
the start of a file, and what is left at its end gets a whole window that reaches back.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from firstshot.common.audio.audio_files import STREAM
from firstshot.common.audio.reading import MIN_SECONDS, Audio
from firstshot.detector.finding import Window
from firstshot.detector.loaded import LoadedTrack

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

    >>> from firstshot.common.audio.reading import audio_from
    >>> [[each.start_seconds for each in windows_of(audio_from(np.zeros(frames), 100), 1)] for frames in (205, 230)]
    [[0.0, 1.0], [0.0, 1.0, 1.3]]
    """
    size = min(frames_of_window(audio, seconds), audio.frames)
    for number in range(window_count(audio, seconds)):
        start = min(number * size, audio.frames - size)
        yield audio.cut(start, start + size)


def windows_of_files(files: Mapping[Path, Audio], seconds: float, in_equal_parts: bool = False) -> Iterator[Window]:
    """In order. `in_equal_parts` is how a model of version 1 cuts, on which its scores depend.

    A window that is mostly the one before is no further evidence. Nor is a part of one at the end of all input, where
    a stream might have gone on.
    """
    earlier = 0.0
    for number, (path, audio) in enumerate(files.items(), start=1):
        size, heard = frames_of_window(audio, seconds), 0
        for window in audio.windows(seconds) if in_equal_parts else windows_of(audio, seconds):
            end = (window.offset or 0) + window.frames
            enough = size if number == len(files) else window.frames / 2
            yield Window(path, window, earlier, is_evidence=in_equal_parts or end - heard >= enough)
            heard = end
        earlier += audio.seconds


def windows_of_stream(pieces: Iterable[Audio], seconds: float) -> Iterator[Window]:
    """`pieces` are whole windows, and then perhaps a shorter one."""
    previous = None
    for piece in pieces:
        is_whole = piece.frames == frames_of_window(piece, seconds)
        audio = piece if is_whole or previous is None else _reaching_back(previous, piece)
        yield Window(STREAM, audio, is_evidence=is_whole)
        previous = piece


def _reaching_back(previous: Audio, rest: Audio) -> Audio:
    """As long as `previous`, and ending with `rest`."""
    channels = range(rest.channels)
    before, after = LoadedTrack.of(previous, channels), LoadedTrack.of(rest, channels)
    samples = {each: np.append(before.samples[each][rest.frames :], after.samples[each]) for each in channels}
    return replace(before, samples=samples, start_seconds=previous.start_seconds + rest.seconds).audio()
