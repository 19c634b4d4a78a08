"""`fit`: a detector for recordings of any length, and the length of its windows."""

import logging
from collections.abc import Sequence
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np

from firstshot.common.audio.audio_files import Paths, as_paths, open_files, printable
from firstshot.common.audio.clip import MIN_TRAINING_CLIPS, is_short, window_count, windows_of
from firstshot.common.audio.reading import MAX_SECONDS, Audio
from firstshot.common.errors import InputError, UsageError
from firstshot.config.resolving import Assignments
from firstshot.detector.detector import Detector
from firstshot.detector.inputs import MAX_TRAINING_CLIPS
from firstshot.detector.parameters import DEFAULT_SYSTEM

logger = logging.getLogger(__name__)

USUAL_WINDOW, MIN_WINDOW, MAX_WINDOW = 10.0, 0.5, MAX_SECONDS // 2
LONG_RECORDING = 50  # seconds. A shorter one is cut into equal parts, so that no window reaches back.
SHORTER_SHARE = 0.1  # of the audio, which may lie in recordings too short for the default window
MIN_WINDOWS = 8  # that shorter windows aim at, where the usual ones are too few


def fit(
    normal: Paths,
    system: str = DEFAULT_SYSTEM,
    *,
    window: float | None = None,
    assignments: Assignments = (),
    **parameters: Any,
) -> Detector:
    """Learn one machine's sound from files and folders in which it is healthy. `parameters` are a `Detector`'s."""
    if not (window is None or (isinstance(window, Real) and MIN_WINDOW <= float(window) <= MAX_WINDOW)):
        raise UsageError(f"A window lasts {MIN_WINDOW} to {MAX_WINDOW} seconds, not {window}.")
    parameters.setdefault("cache", True)  # a network's training then resumes
    detector = Detector(system, **parameters)
    if assignments:
        detector.set_params(config=detector.config_with(assignments))
    places = as_paths(normal)
    recordings = list(open_files(places).all().values())
    window = window_for(recordings, window)
    detector.fit(training_windows(recordings, window, ", ".join(map(str, places))))
    detector.profile_.window = window
    return detector


def window_for(recordings: Sequence[Audio], wanted: float | None) -> float:
    """In seconds, and no longer than most of the audio can fill: new recordings are judged by windows like them."""
    if wanted is None:
        return max(_default_window(recordings), MIN_WINDOW)
    typical = max(_seconds_at(recordings, 0.5), MIN_WINDOW)
    if is_short(typical, wanted):
        logger.warning("The windows last %.3g s and not %g s, since most recordings are no longer.", typical, wanted)
    return float(min(wanted, typical))


def _default_window(recordings: Sequence[Audio]) -> float:
    short = _seconds_at(recordings, SHORTER_SHARE)
    window = USUAL_WINDOW if short >= LONG_RECORDING else short / max(round(short / USUAL_WINDOW), 1)
    count = sum(round(each.seconds / window) for each in recordings)
    nothing_is_cut = all(round(each.seconds / window) <= 1 for each in recordings)
    if count < (MIN_TRAINING_CLIPS if nothing_is_cut else MIN_WINDOWS):
        return min(window, sum(each.seconds for each in recordings) / MIN_WINDOWS)
    return window


def _seconds_at(recordings: Sequence[Audio], share: float) -> float:
    """The length that recordings with this share of the audio stay under."""
    seconds = [each.seconds for each in recordings]
    return float(np.quantile(seconds, share, weights=seconds, method="inverted_cdf"))


def training_windows(recordings: Sequence[Audio], seconds: float, place: object) -> list[Audio]:
    recordings = _without_short(recordings, seconds)
    count = sum(window_count(each, seconds) for each in recordings)
    if count < MIN_TRAINING_CLIPS:
        raise InputError(
            f"{place} gives {count} windows of {seconds:g} s, and a detector needs {MIN_TRAINING_CLIPS}. "
            "Add recordings, or shorten --window."
        )
    if count > MAX_TRAINING_CLIPS:
        logger.warning(
            "Of the %s windows, %s from all over the audio are fitted.", f"{count:,}", f"{MAX_TRAINING_CLIPS:,}"
        )
    # At random, since every n-th window could miss a phase of a working cycle.
    is_chosen = np.random.default_rng(0).permutation(count) < MAX_TRAINING_CLIPS
    return list(compress((window for each in recordings for window in windows_of(each, seconds)), is_chosen))


def _without_short(recordings: Sequence[Audio], seconds: float) -> Sequence[Audio]:
    """Short clips score high, so a few of them would lift the threshold over most faults."""
    short = [each for each in recordings if is_short(each.seconds, seconds)]
    others = [each for each in recordings if not is_short(each.seconds, seconds)]
    if not short or sum(window_count(each, seconds) for each in others) < MIN_TRAINING_CLIPS:
        return recordings
    more = f" and {len(short) - 1:,} more" if len(short) > 1 else ""
    logger.warning(
        "Left out as shorter than a window of %.3g s: %s%s. If such recordings are usual, give a shorter --window.",
        seconds, printable(str(short[0])), more,
    )  # fmt: skip
    return others
