"""A real one-node Slurm on loopback. As root, with Debian's `slurm-wlm`: `pytest tests/slurm/test_slurm.py`."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
MpiDefault=none
MailProg=/bin/true
KillWait=1
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=ALL Default=YES
"""


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module", autouse=True)
def cluster():
    assert os.geteuid() == 0 and shutil.which("slurmctld"), __doc__
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        host, config, key = socket.gethostname().split(".")[0], Path(folder, "slurm.conf"), Path(folder, "munge.key")
        config.write_text(CONFIG.format(host=host, folder=folder, ports=(free_port(), free_port())))
        key.write_bytes(os.urandom(64))
        patch.setenv("SLURM_CONF", str(config))
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed", "log")]
        daemons = [subprocess.Popen(["munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files])]
        try:
            wait_for(Path(folder, "munge.socket").exists)
            daemons += [subprocess.Popen([name, "-D"]) for name in ("slurmctld", "slurmd")]
            wait_for(lambda: slurm("sinfo", "--noheader", "--format=%T") == "idle", 30)
            yield
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


def started(edition, out, *options):
    command = [sys.executable, "-m", "firstshot", "run", "dev", "--data", edition, "--preset", "tiny", "--cores", "1"]
    environment = os.environ | {"FIRSTSHOT_CACHE": str(Path(f"{out} cache").absolute())}
    return subprocess.Popen([*command, "--out", out, *options], env=environment, stderr=subprocess.PIPE, text=True)


def finished(process):
    errors = process.communicate(timeout=400)[1]
    return process.returncode, errors


def csv_bytes(out):
    return {path.relative_to(out): path.read_bytes() for path in Path(out).rglob("*.csv")}


def test_the_cluster_gives_the_local_results_and_is_not_asked_twice(edition):
    options = ["--systems", "multiview,ae_mse,thuee_man", "--seeds", "2"]
    assert finished(started(edition, "local", *options))[0] == 0
    status, errors = finished(started(edition, "cluster", *options, "--sbatch", "partition=main"))
    assert status == 0, errors
    assert csv_bytes("cluster") == csv_bytes("local") != {}
    assert not list(Path("cluster cache/slurm").iterdir())
    assert finished(started(edition, "cluster", *options, "--sbatch", "partition=none"))[0] == 0


def test_a_preempted_job_is_requeued_and_resumes_from_its_checkpoint(edition):
    options = ["--systems", "ae_mse", "--machines", "GenFan", "--set", "ae.epochs=9000"]
    local, cluster = started(edition, "local", *options), started(edition, "cluster", *options, "--slurm")
    wait_for(lambda: list(Path("cluster cache/checkpoints").glob("*.safetensors")))
    job, (progress,) = slurm("squeue", "--noheader", "--format=%i"), Path("cluster cache/slurm").glob("*/*.progress")
    slurm("scancel", "--signal=USR2", job)
    wait_for(lambda: slurm("squeue", "--noheader", "--format=%T") == "PENDING")
    assert "Restarts=1" in slurm("scontrol", "show", "job", job)
    reached = float(progress.read_text())
    assert 0 < reached < 1
    progress.unlink()
    slurm("scontrol", "update", f"JobId={job}", "StartTime=now")
    assert float(wait_for(lambda: progress.exists() and progress.read_text())) > reached / 2
    assert (finished(local)[0], finished(cluster)[0]) == (0, 0)
    assert csv_bytes("cluster") == csv_bytes("local") != {}


def test_a_cancelled_job_fails_its_system_alone(edition):
    process = started(edition, "out", "--systems", "multiview,ae_mse", "--set", "ae.epochs=99999", "--slurm")
    wait_for(lambda: Path("out/multiview/run.json").exists())
    slurm("scancel", "--name=firstshot-ae")
    status, errors = finished(process)
    assert (status, "ended without a result" in errors, "Traceback" in errors) == (1, True, False)


def test_a_refused_request_and_an_interrupt_leave_no_job_behind(edition):
    status, errors = finished(started(edition, "out", "--systems", "multiview", "--sbatch", "partition=none"))
    assert (status, "partition" in errors, "Traceback" in errors) == (1, True, False)
    process = started(edition, "out", "--systems", "ae_mse", "--set", "ae.epochs=99999", "--slurm")
    wait_for(lambda: "RUNNING" in slurm("squeue", "--noheader", "--format=%T"))
    process.send_signal(2)
    assert "Traceback" not in finished(process)[1]
    wait_for(lambda: not slurm("squeue", "--noheader"), 30)
