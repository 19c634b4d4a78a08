"""Jobs on a Slurm cluster, through submitit. A job that is preempted or times out is requeued, and resumes."""

import logging
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from firstshot.common.errors import InputError
from firstshot.common.storage.cache import cache_folder
from firstshot.runner.workers import Call, Returned, Start, perform

logger = logging.getLogger(__name__)

DEFAULT_MINUTES = 240
MAX_REQUEUES = 20
POLL_SECONDS, QUEUE_SECONDS = 0.5, 15  # the second asks Slurm's controller, which must be spared


def gpu_options(options: Mapping[str, str]) -> list[str]:
    return [key for key, value in options.items() if "gpu" in key or (key == "gres" and "gpu" in value)]


class _Resumable:
    """Checkpoints are in the cache, so the same call goes on where the last one stopped."""

    def __call__(self, call: Call) -> Returned:
        return perform(call)

    def checkpoint(self, call: Call) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, call)


@contextmanager
def slurm_queue(options: Mapping[str, str]) -> Iterator[tuple[Start, Path]]:
    """Yield a function that submits one job array, and a folder that all nodes see. Leaving cancels what is left."""
    if shutil.which("sbatch") is None:
        raise InputError("There is no sbatch on this computer. Run on the cluster's login node, or leave out --slurm.")
    try:
        import submitit
    except ImportError:
        raise InputError('--slurm needs submitit. Install it with `pip install ".[slurm]"` in the checkout.') from None
    (cache_folder() / "slurm").mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d-"), dir=cache_folder() / "slurm"))
    unfinished: dict[str, Any] = {}

    def start(calls: Sequence[Call]) -> list[Callable[[], Returned]]:
        job, executor = calls[0].job, submitit.SlurmExecutor(folder, max_num_timeout=MAX_REQUEUES)
        unwanted = gpu_options(options) if job.device == "cpu" else []
        executor.update_parameters(
            job_name=f"firstshot-{job.recipe.family}",
            time=DEFAULT_MINUTES,
            cpus_per_task=calls[0].threads,
            stderr_to_stdout=True,
            additional_parameters={
                key.replace("-", "_"): value or True for key, value in options.items() if key not in unwanted
            },
        )
        try:
            submitted = executor.map_array(_Resumable(), calls)
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"{str(error).strip()}. Change the request with --sbatch or --cores.") from None
        unfinished.update({each.job_id: each for each in submitted})
        return [partial(wait, each) for each in submitted]

    def wait(submitted: Any) -> Returned:
        # submitit asks sacct, which a cluster without accounting lacks, and would wait for a killed job for ever.
        checked, misses = time.monotonic(), 0
        while not submitted.paths.result_pickle.exists():
            if misses == 2:  # one could be a shared disk that has not shown the result yet
                return InputError(
                    f"Slurm's job {submitted.job_id} ended without a result: see {submitted.paths.stdout}. If it ran "
                    "out of memory, add --sbatch mem=16G. All nodes must see the data, the cache and this Python."
                )
            time.sleep(POLL_SECONDS)
            if time.monotonic() - checked >= QUEUE_SECONDS:
                checked, misses = time.monotonic(), 0 if _is_queued(submitted.job_id) else misses + 1
        returned = submitted.result()
        del unfinished[submitted.job_id]
        return returned

    logger.info("Submitting to Slurm. The jobs' logs are in %s until they have all finished.", folder)
    try:
        yield start, folder
    finally:
        if unfinished:
            subprocess.run(["scancel", *unfinished], capture_output=True, check=False)
        else:
            shutil.rmtree(folder, ignore_errors=True)


def _is_queued(job_id: str) -> bool:
    """Also while the controller does not answer."""
    listing = subprocess.run(["squeue", "--me", "--array", "--noheader", "--format=%i"], capture_output=True, text=True)
    return listing.returncode != 0 or job_id in listing.stdout.split()
