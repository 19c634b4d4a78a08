"""Clips that are the same recording, also when it was saved again at another gain, polarity, depth, rate or codec.

A small fingerprint finds the suspects, and their samples decide. A copy that starts at another sample is not found
here: it stays in, in the group of its original.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import scipy.fft

from firstshot.common.audio.reading import Audio
from firstshot.common.audio.spectral import hann
from firstshot.common.errors import AudioGoneError

OPENING_SECONDS, OPENING_FRAMES, OPENING_BANDS = 0.512, 16, 8
MIN_LIKENESS = 0.6  # of two openings. Unrelated ones have 0 +- 0.1.
FEW_CLIPS = 10  # an opening that more clips share, and half of all, is the machine's own exact cycle
ROWS_AT_ONCE = 256
MAX_LENGTH_GAP = 0.15  # in seconds: encoders pad
KEPT_BY_CODECS_HZ = 3000
SHORT_FRAME, LONG_FRAME = 0.032, 16  # in seconds
MIN_PHASE_AGREEMENT = 0.8  # the mean cosine of the difference: 0 for unrelated clips, and above this for the codecs
AUDIBLE_DB, MAX_COLOURING_DB = 40, 3  # judgements: bands this far under the loudest count, and may change this much


@dataclass(frozen=True)
class Opening:
    """A fingerprint that survives a change of gain, rate or codec: the spectrogram of the first half second, up to
    2 kHz, without the mean of each band and frame, as a unit vector."""

    def __call__(self, audio: Audio) -> np.ndarray:
        size = max(round(OPENING_SECONDS * audio.native_rate / OPENING_FRAMES), 2)
        frames = np.resize(audio.read(audio.native_rate, 0, OPENING_FRAMES * size), (OPENING_FRAMES, size))
        power = np.zeros((OPENING_FRAMES, 8 * OPENING_BANDS), np.float32)  # in bins of 31 Hz
        bins = scipy.fft.rfft(frames * hann(size))[:, 2 : 2 + power.shape[1]]
        power[:, : bins.shape[1]] = np.square(np.abs(bins))
        levels = np.log(power.reshape(OPENING_FRAMES, OPENING_BANDS, -1).sum(axis=2) + np.float32(1e-13))
        levels -= levels.mean(axis=0)
        levels -= levels.mean(axis=1, keepdims=True)
        return levels.ravel() / max(np.linalg.norm(levels), 1e-6)


def originals(audio: Sequence[Audio], openings: np.ndarray) -> np.ndarray:
    """For each clip, the best copy of its recording, which may be itself: the first that is lossless and widest."""
    order = sorted(range(len(audio)), key=lambda row: (audio[row].is_lossy, -audio[row].highest_hz))
    first: dict[str, int] = {}
    for row in order:
        first.setdefault(audio[row].fingerprint, row)
    best, order = dict(first), list(first.values())
    for place, matches in _matches(openings[order], openings[order]):
        clip, earlier = audio[order[place]], [order[match] for match in matches if match < place]
        with suppress(AudioGoneError):  # then only an exact copy is known for one
            if earlier and is_same_recording(clip, audio[earlier[0]]):
                best[clip.fingerprint] = best[audio[earlier[0]].fingerprint]
    return np.array([best[each.fingerprint] for each in audio], dtype=int)


def shared_clips(
    train: Sequence[Audio], test: Sequence[Audio], train_openings: np.ndarray, test_openings: np.ndarray
) -> list[tuple[int, int]]:
    """(training row, test row) for each test clip that is also a training clip."""
    known = {each.fingerprint: row for row, each in enumerate(train)}
    shared = {row: known[each.fingerprint] for row, each in enumerate(test) if each.fingerprint in known}
    for row, (match, *_) in _matches(test_openings, train_openings):
        if row not in shared and is_same_recording(test[row], train[match]):
            shared[row] = match
    return [(shared[row], row) for row in sorted(shared)]


def _matches(openings: np.ndarray, others: np.ndarray) -> Iterator[tuple[int, list[int]]]:
    """Each row that is like some of the others, with those, the most alike first."""
    for start in range(0, len(openings), ROWS_AT_ONCE):
        for row, likeness in enumerate(openings[start : start + ROWS_AT_ONCE] @ others.T, start):
            matches = np.flatnonzero(likeness > MIN_LIKENESS)
            if 0 < len(matches) <= max(FEW_CLIPS, len(others) / 2):
                yield row, matches[np.argsort(-likeness[matches], kind="stable")].tolist()


def is_same_recording(one: Audio, other: Audio) -> bool:
    """Whether even their noise agrees, and neither holds a sound that the other lacks.

    Two takes of a machine can agree in their tones or in their strokes. But tones fill few bins of a long frame, and
    strokes fill few short frames, so that nearly all cells of both kinds agree only for one and the same take.
    """
    if abs(one.seconds - other.seconds) > MAX_LENGTH_GAP:
        return False
    rate = min(one.native_rate, other.native_rate)
    length = min(one.length(rate), other.length(rate))
    pair = np.array([clip.read(rate, 0, length) for clip in (one, other)])
    pair /= np.maximum(pair.std(axis=1, keepdims=True), 1e-30)
    shared_hz = 0.9 * min(one.highest_hz, other.highest_hz)
    kept_hz = min(shared_hz, KEPT_BY_CODECS_HZ)
    for seconds in (LONG_FRAME, SHORT_FRAME):
        if _phase_agreement(_spectra(pair, rate, seconds, kept_hz)) < MIN_PHASE_AGREEMENT:
            return False
    is_lossy = one.is_lossy or other.is_lossy
    return _differ_only_in_gain(_spectra(pair, rate, SHORT_FRAME, kept_hz if is_lossy else shared_hz))


def _spectra(pair: np.ndarray, rate: int, frame_seconds: float, highest_hz: float) -> np.ndarray:
    """(2, frames, bins), without the bins that an offset reaches."""
    size = min(max(round(frame_seconds * rate), 16), pair.shape[1])
    frames = pair[:, : pair.shape[1] // size * size].reshape(2, -1, size)
    return scipy.fft.rfft(frames * hann(size))[:, :, 2 : round(highest_hz / rate * size)]


def _phase_agreement(spectra: np.ndarray) -> float:
    products = spectra[0] * spectra[1].conj()
    products = products[products != 0]
    return abs(float(np.mean(products.real / np.abs(products)))) if products.size else 0


def _differ_only_in_gain(spectra: np.ndarray) -> bool:
    levels = 10 * np.log10(np.square(np.abs(spectra)).mean(axis=1) + 1e-20)
    louder = levels.max(axis=0)
    gains = (levels[0] - levels[1])[louder > louder.max() - AUDIBLE_DB]
    return bool(abs(gains - np.median(gains)).max() < MAX_COLOURING_DB)
