"""Where a run's jobs are done: in this process, one to a core, one to a GPU, or on Slurm; under one progress bar."""

import os
import queue
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from firstshot.common.audio.parallel import WorkerKilledError, side_by_side, tune_process
from firstshot.common.errors import InputError
from firstshot.common.nets.hardware import Gpu
from firstshot.common.state import State
from firstshot.runner.jobs import Job

REFRESH_SECONDS = 0.25
BAR_LAYOUT = "{percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left; {desc}"
Returned = list[State] | InputError  # the error as a value, since Slurm would turn a raised one into a traceback

PROCESSES_PER_GPU = 4  # each takes up to 1 GB of its memory
MIN_CORE_SECONDS = 3  # less work does not repay the start of the processes


class Call(NamedTuple):
    job: Job
    threads: int
    progress_file: Path
    main_process: int | None  # None on a cluster, where a job is worth finishing after its run has gone


Start = Callable[[Sequence[Call]], list[Callable[[], Returned]]]  # gives a function that waits for each call


def perform(call: Call) -> Returned:
    reported = 0.0

    def report(fraction: float) -> None:
        nonlocal reported
        if fraction < 1 and time.monotonic() - reported < REFRESH_SECONDS:
            return
        reported = time.monotonic()
        if os.name == "posix" and call.main_process not in (None, os.getpid(), os.getppid()):
            os._exit(1)  # the run was killed, and nobody waits for this training any more
        with suppress(OSError):  # a full disk must not stop a training for the sake of its bar
            call.progress_file.write_text(str(fraction))

    if call.main_process != os.getpid():
        tune_process()
    try:
        outcomes = call.job.run(call.threads, report)
        report(1)
        return outcomes
    except InputError as error:
        return error
    finally:
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()  # the next job may be in another process


def run_bar(seconds: float) -> tqdm:
    """Counts in the seconds that the plan expects."""
    return tqdm(total=seconds, bar_format=BAR_LAYOUT, leave=False, disable=None if seconds else True, smoothing=0.02)


def move_bar(bar: tqdm, position: float) -> None:
    bar.update(min(position, bar.total or 0) - bar.n)


@contextmanager
def advancing(bar: tqdm, seconds: float, calls: Sequence[Call]) -> Iterator[None]:
    """Move the bar on by `seconds`, at the pace that the calls report."""
    start, finished = bar.n, threading.Event()
    done = {call.progress_file: 0.0 for call in calls}

    def watch() -> None:
        while not finished.wait(REFRESH_SECONDS):
            for file in done:
                with suppress(OSError, ValueError):  # not begun, or caught while being written
                    done[file] = float(file.read_text())
            move_bar(bar, start + seconds * min(sum(done.values()) / len(calls), 1))

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()
        move_bar(bar, start + seconds)


def thread_shares(jobs: int, processes: int, cores: int) -> list[int]:
    """For each job. The last ones may run with fewer beside them, and then take the cores that would be idle.

    >>> thread_shares(5, processes=2, cores=2), thread_shares(3, processes=3, cores=16)
    ([1, 1, 1, 1, 2], [5, 5, 5])
    """
    in_last_round = jobs % processes or processes
    return [cores // processes] * (jobs - in_last_round) + [cores // in_last_round] * in_last_round


class Workers(ExitStack):
    """With Slurm or several GPUs, all jobs are handed out at the start. Otherwise each is done when it is asked for."""

    def __init__(self, cores: int, gpus: Sequence[Gpu], slurm: Mapping[str, str] | None, bar: tqdm) -> None:
        super().__init__()
        self._cores, self._gpus, self._slurm, self._bar = cores, gpus, slurm, bar
        self._started: dict[Job, Callable[[], Returned]] = {}
        self._folder = Path(
            self.enter_context(tempfile.TemporaryDirectory(prefix="firstshot-", ignore_cleanup_errors=True))
        )

    def hand_out(self, batches: Sequence[Sequence[Job]]) -> None:
        """Each batch is of one method."""
        if self._slurm is not None:
            from firstshot.runner.slurm import slurm_queue

            start, self._folder = self.enter_context(slurm_queue(self._slurm))
            threads = self._cores
        elif len(self._gpus) > 1:
            start, threads = self.enter_context(_gpu_queue(self._gpus)), max(self._cores // len(self._gpus), 1)
            batches = [jobs for jobs in batches if jobs[0].device != "cpu"]
        else:
            return
        for jobs in batches:
            if calls := self._calls(jobs, threads):
                self._started |= zip([call.job for call in calls], start(calls), strict=True)

    def finish(self, jobs: Sequence[Job], expected_seconds: float) -> list[State]:
        """The outcome of each unit of one method's jobs."""
        returned: dict[Job, Returned] = {}
        if calls := self._calls(jobs, self._cores):
            with advancing(self._bar, expected_seconds, calls):
                values = [self._started.pop(job)() for job in jobs if job in self._started] or self._here(calls)
            returned |= zip([call.job for call in calls], values, strict=True)
        outcomes = []
        for job in jobs:
            if isinstance(value := job.cached_outcomes or returned[job], InputError):
                raise value
            outcomes += value
        return outcomes

    def _calls(self, jobs: Sequence[Job], threads: int) -> list[Call]:
        """For the jobs that are not cached. A `one_core` method gets one thread on any computer, and so one result."""
        threads = 1 if jobs[0].recipe.method.one_core else threads
        main_process = os.getpid() if self._slurm is None else None
        left = [job for job in jobs if not job.cached_outcomes]
        return [Call(job, threads, self._folder / f"{id(job)}.progress", main_process) for job in left]

    def _here(self, calls: Sequence[Call]) -> list[Returned]:
        method = calls[0].job.recipe.method
        cores = self._cores if calls[0].job.device == "cpu" else min(self._cores, PROCESSES_PER_GPU)
        repays_start = method.is_light and sum(call.job.core_seconds_left() for call in calls) > MIN_CORE_SECONDS
        processes = min(len(calls), cores) if method.one_core or repays_start else 1
        if not method.one_core and processes > 1:
            shares = thread_shares(len(calls), processes, cores)
            calls = [call._replace(threads=threads) for call, threads in zip(calls, shares, strict=True)]
        return list(side_by_side(perform, calls, processes))


@contextmanager
def _gpu_queue(gpus: Sequence[Gpu]) -> Iterator[Start]:
    """Each job takes the next free GPU, in a process of its own that sees no other."""
    from joblib.externals.loky import ProcessPoolExecutor

    free: queue.SimpleQueue[Gpu] = queue.SimpleQueue()
    for gpu in gpus:
        free.put(gpu)
    running: set[ProcessPoolExecutor] = set()

    def on_a_gpu(call: Call) -> Returned:
        gpu = free.get()
        process = ProcessPoolExecutor(1, env={"CUDA_VISIBLE_DEVICES": gpu.name})
        running.add(process)
        try:
            return process.submit(perform, call).result()
        except BrokenExecutor:
            return WorkerKilledError()
        finally:
            process.shutdown()
            running.discard(process)
            free.put(gpu)

    waiters = ThreadPoolExecutor(len(gpus))
    try:
        yield lambda calls: [waiters.submit(on_a_gpu, call).result for call in calls]
    finally:
        waiters.shutdown(wait=False, cancel_futures=True)
        for process in list(running):
            process.shutdown(wait=False, kill_workers=True)
