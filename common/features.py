"""Log-mel spectrograms, and extraction of any feature from many clips at once."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Literal, TypeVar

import numpy as np
import scipy.fft
import scipy.sparse
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import ThreadpoolController

from firstshot.common import torch_audio
from firstshot.common.audio import Audio
from firstshot.common.cache import code_digest, digest
from firstshot.common.state import State
from firstshot.common.system import Context

Item = TypeVar("Item")
Value = TypeVar("Value")
BATCHES_PER_THREAD = 8  # in flight at once, which bounds memory


@dataclass(frozen=True)
class LogMel:
    """Power in dB of centred, Hann-windowed frames, on mel bands from 0 Hz to the Nyquist frequency."""

    rate: int
    fft_size: int
    hop: int
    bands: int
    scale: Literal["slaney", "htk"]  # Slaney's bands have equal area, as in librosa; HTK's have equal height
    padding: Literal["constant", "reflect"]
    floor: float

    def frame_count(self, audio: Audio) -> int:
        return 1 + audio.length(self.rate) // self.hop

    def of(self, audio: Audio) -> np.ndarray:
        return self(audio.read(self.rate))

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """(samples,) to (frames, bands), in float32."""
        window, bank = _window_and_bank(self)
        padded = np.pad(samples, (self.fft_size // 2, (self.fft_size + 1) // 2), mode=self.padding)
        spectra = scipy.fft.rfft(sliding_window_view(padded, self.fft_size)[:: self.hop] * window)
        power = np.square(np.abs(spectra).T, order="C")
        return 10 * np.log10(np.maximum(bank @ power, self.floor)).T


@cache
def hann(size: int) -> np.ndarray:
    return np.hanning(size + 1)[:-1].astype(np.float32)


@cache
def _window_and_bank(front_end: LogMel) -> tuple[np.ndarray, scipy.sparse.csr_array]:
    bank = torch_audio.load().functional.melscale_fbanks(
        n_freqs=front_end.fft_size // 2 + 1,
        f_min=0.0,
        f_max=front_end.rate / 2,
        n_mels=front_end.bands,
        sample_rate=front_end.rate,
        norm="slaney" if front_end.scale == "slaney" else None,
        mel_scale=front_end.scale,
    )
    # The bank is 98% zeros, and a sparse product also keeps BLAS's threads out of the way of ours.
    return hann(front_end.fft_size), scipy.sparse.csr_array(bank.numpy().T)


def extract(
    feature: Callable[[Item], Value], items: Sequence[Item], threads: int, clips_per_batch: int = 16
) -> Iterator[Value]:
    """`feature` of each item, in order. Each is computed alone, so its value cannot depend on its batch."""
    keep_freed_memory()
    if threads == 1:  # a second thread would only bring a second heap
        yield from map(feature, items)
        return
    batches = [items[start : start + clips_per_batch] for start in range(0, len(items), clips_per_batch)]
    in_flight = threads * BATCHES_PER_THREAD
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(batches), in_flight):
            for features in pool.map(lambda batch: list(map(feature, batch)), batches[start : start + in_flight]):
                yield from features


def one_blas_thread() -> AbstractContextManager[object]:
    """For small matrices, which are faster on one thread, and whose sums then have one order."""
    return ThreadpoolController().limit(limits=1, user_api="blas")


@cache
def keep_freed_memory() -> None:
    """Stop glibc from returning each clip's arrays to the kernel, which makes extraction up to three times slower.

    Its limits for doing so rise with the largest block, up to 32 MB, that has been freed.
    """
    np.empty(30 * 2**20, dtype=np.uint8)


def cached_features(feature: Callable[[Audio], np.ndarray], audio: Sequence[Audio], context: Context) -> np.ndarray:
    """(clips, ...) for a feature of fixed size. `feature` is a frozen dataclass, whose fields go into the key."""
    if (memo := context.memo) is not None:
        name = repr(feature)
        new = [each for each in audio if (name, each.fingerprint) not in memo]
        memo |= zip([(name, each.fingerprint) for each in new], extract(feature, new, context.threads), strict=True)
        return np.stack([memo[name, each.fingerprint] for each in audio])
    key = digest(repr(feature), code_digest(feature.__module__), [each.fingerprint for each in audio])

    def compute() -> State:
        return State({"features": np.stack(list(extract(feature, audio, context.threads)))})

    return context.cache.fetch("features", key, compute).arrays["features"]
