"""Running one method's jobs, in this process or one to a core, under one progress bar."""

import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import joblib
from tqdm import tqdm

from firstshot.common.method import Method
from firstshot.common.state import State
from firstshot.jobs import Job

REFRESH_SECONDS = 0.25
IDLE_WORKER_SECONDS = 10  # long enough to serve the next seed, short enough to give the memory back


def process_count(method: Method, jobs: int, cores: int) -> int:
    return min(jobs, cores) if method.one_core else 1


def run_jobs(jobs: Sequence[Job], cores: int) -> list[list[State]]:
    """Each job's outcomes. A `one_core` method gets one thread however many cores are free, and so one result."""
    outcomes = {index: found for index, job in enumerate(jobs) if (found := job.cached_outcomes())}
    pending = {index: job for index, job in enumerate(jobs) if index not in outcomes}
    if pending:
        method = jobs[0].method
        processes = process_count(method, len(pending), cores)
        with (
            _progress_bar(method.name, len(pending)) as progress_files,
            joblib.parallel_config("loky", inner_max_num_threads=1, idle_worker_timeout=IDLE_WORKER_SECONDS),
        ):
            calls = [
                joblib.delayed(_run)(job, 1 if method.one_core else cores, file, os.getpid())
                for job, file in zip(pending.values(), progress_files, strict=True)
            ]
            outcomes |= zip(pending, joblib.Parallel(processes, batch_size=1)(calls), strict=True)
    return [outcomes[index] for index in range(len(jobs))]


def _run(job: Job, threads: int, progress_file: Path, main_process: int) -> list[State]:
    def report(fraction: float) -> None:
        if os.name == "posix" and main_process not in (os.getpid(), os.getppid()):
            os._exit(1)  # the run was killed, and nobody waits for this training any more
        with suppress(OSError):  # a full disk must not stop a training for the sake of its bar
            progress_file.write_text(str(fraction))

    outcomes = job.run(threads, report)
    report(1)
    return outcomes


@contextmanager
def _progress_bar(name: str, jobs: int) -> Iterator[list[Path]]:
    """Yield a file for each job to write its progress to, which works from any process."""
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left"
    with (
        tempfile.TemporaryDirectory(prefix="firstshot-", ignore_cleanup_errors=True) as folder,
        tqdm(desc=name, total=jobs, bar_format=layout, leave=False, disable=None, smoothing=0.05) as bar,
    ):
        progress = {Path(folder, str(index)): 0.0 for index in range(jobs)}
        finished = threading.Event()

        def watch() -> None:
            while not finished.wait(REFRESH_SECONDS):
                for file in progress:
                    with suppress(OSError, ValueError):  # not begun, or caught while being written
                        progress[file] = float(file.read_text())
                bar.update(min(sum(progress.values()), jobs) - bar.n)

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield list(progress)
        finally:
            finished.set()
            watcher.join()
