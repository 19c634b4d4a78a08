"""Doing a job in any process, on any node, and one progress bar for all of a run's jobs."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from firstshot.common.audio.parallel import tune_process
from firstshot.common.errors import InputError
from firstshot.common.state import State
from firstshot.runner.jobs import Job

REFRESH_SECONDS = 0.25
BAR_LAYOUT = "{percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left; {desc}"
Returned = list[State] | InputError  # the error as a value, since Slurm would turn a raised one into a traceback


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

    def move_to(share: float) -> None:
        move_bar(bar, start + seconds * min(share, 1))

    def watch() -> None:
        while not finished.wait(REFRESH_SECONDS):
            for file in done:
                with suppress(OSError, ValueError):  # not begun, or caught while being written
                    done[file] = float(file.read_text())
            move_to(sum(done.values()) / len(calls))

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()
        move_to(1)
