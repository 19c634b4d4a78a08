"""How new recordings differ from the training files in format, rate or channels, and what follows from that."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from firstshot.common.audio.audio_files import name_of
from firstshot.common.audio.reading import Audio

SHORT_SHARE = 0.9  # of a window
NARROWER_SHARE = 0.9


class Recorder(NamedTuple):
    """How a file was saved."""

    format: str
    is_lossy: bool
    rate: int
    channels: int
    highest_hz: float

    @classmethod
    def of(cls, audio: Audio) -> Self:
        return cls(audio.format, audio.is_lossy, audio.native_rate, audio.channels, float(audio.highest_hz))


def is_short(seconds: float, window: float) -> bool:
    """Whether a recording is too short to be judged as a whole window is."""
    return seconds < SHORT_SHARE * window


def differences(
    files: Mapping[Path, Audio], training: Sequence[Recorder], channels: Sequence[int], window: float
) -> list[str]:
    """One notice for each way in which any of the files differ. `channels` are those to be heard."""
    affected: dict[str, list[Path]] = {}
    for path, audio in files.items():
        for notice in (*_in_recorder(Recorder.of(audio), training), *_in_extent(audio, channels, window)):
            affected.setdefault(notice, []).append(path)
    notices = []
    for notice, (first, *others) in affected.items():
        more = f" and {len(others):,} more" if others else ""
        notices.append(f"{name_of(first)}{more}: {notice}")
    return notices


def _in_recorder(new: Recorder, training: Sequence[Recorder]) -> Iterator[str]:
    if not training:
        return
    formats = sorted({each.format for each in training})
    if not any(_is_same_format(new, each) for each in training):
        is_harmless = not new.is_lossy and not any(each.is_lossy for each in training)
        consequence = (
            "Both are lossless, so the scores are not affected."
            if is_harmless
            else "Lossy coding can hide faults and flag healthy windows. Fit and detect on one format."
        )
        own = f"lossy {new.format}" if new.is_lossy and new.format in formats else new.format
        yield f"the format ({own}) differs from training ({', '.join(formats)}). {consequence}"
    highest = max(each.highest_hz for each in training)
    rates = sorted({each.rate for each in training})
    if new.rate not in rates:
        unheard = f" Sound above {highest:g} Hz is not heard." if new.highest_hz > highest else ""
        yield f"the rate ({new.rate} Hz) differs from training ({', '.join(map(str, rates))} Hz).{unheard}"
    if new.highest_hz < NARROWER_SHARE * highest:
        yield (
            f"the band is narrower than in training, up to {new.highest_hz:.0f} Hz instead of {highest:.0f} Hz. "
            "A fault above it is missed, and healthy windows may be flagged. Record as for training, or fit again."
        )
    counts = sorted({each.channels for each in training})
    if new.channels not in counts:
        yield f"the number of channels ({new.channels}) differs from training ({', '.join(map(str, counts))})."


def _is_same_format(new: Recorder, known: Recorder) -> bool:
    return new.is_lossy == known.is_lossy and known.format in (new.format, "array")


def _in_extent(audio: Audio, channels: Sequence[int], window: float) -> Iterator[str]:
    if missing := [str(channel) for channel in channels if channel >= audio.channels]:
        yield f"there is no channel {', '.join(missing)}, so only the model's other channels are heard."
    if is_short(audio.seconds, window):
        yield (
            f"shorter than the {window:.3g} s that the model knows, which raises the score. "
            "If that is usual, fit with a shorter --window."
        )
