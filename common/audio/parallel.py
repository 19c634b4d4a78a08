"""Doing the same work on many clips or machines, on several threads or processes."""

import gc
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from firstshot.common.errors import InputError

Item = TypeVar("Item")
Value = TypeVar("Value")
BATCHES_PER_THREAD = 8  # in flight at once, which bounds memory
IDLE_WORKER_SECONDS = 10  # long enough to serve the next step, short enough to give the memory back


def extract(
    feature: Callable[[Item], Value], items: Sequence[Item], threads: int, clips_per_batch: int = 16
) -> Iterator[Value]:
    """`feature` of each item, in order. Each is computed alone, so its value cannot depend on its batch.

    >>> list(extract(abs, [-1, 2, -3], threads=2))
    [1, 2, 3]
    """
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


def side_by_side(work: Callable[[Item], Value], items: Sequence[Item], processes: int) -> Iterator[Value]:
    """`work` on each item, in order. With one process, that is this one.

    Work on clips is many short NumPy calls, between which threads wait for each other. Processes do not.
    """
    if processes <= 1:
        yield from map(work, items)
        return
    import joblib

    with joblib.parallel_config("loky", inner_max_num_threads=1, idle_worker_timeout=IDLE_WORKER_SECONDS):
        parallel = joblib.Parallel(processes, batch_size=1, return_as="generator")
    with warnings.catch_warnings():
        # joblib takes a worker that has loaded torch since its first job for leaking, and replaces it without harm.
        warnings.filterwarnings("ignore", "A worker stopped")
        try:
            yield from parallel(joblib.delayed(_tuned)(work, item) for item in items)
        except BrokenExecutor:
            raise WorkerKilledError from None


class WorkerKilledError(InputError):
    def __str__(self) -> str:
        return "A worker was killed, most likely for lack of memory. Run the command again, with fewer --cores."


def tune_process() -> None:
    """For processes that are firstshot's own: the command line and a run's workers."""
    # torch and scikit-learn make a million lasting objects, and scanning them again and again costs seconds.
    gc.set_threshold(200_000)
    # glibc returns large freed arrays to the kernel, which makes each clip's features up to three times slower.
    # Its limit for doing so rises with the largest block, up to 32 MB, that has been freed.
    bytes(30 * 2**20)


def _tuned(work: Callable[[Item], Value], item: Item) -> Value:
    tune_process()
    return work(item)
