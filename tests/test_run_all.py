"""`run_all.sh`, with a stand-in for Python that logs its calls, so that nothing is installed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from firstshot.systems.registry import ENSEMBLES, SYSTEMS

ROOT = Path(__file__).parents[1]
STAND_IN = """\
#!/bin/sh
case "$*" in
  "-c "*) exit "${TOO_OLD:-0}" ;;
  "-m venv "*) mkdir -p "$3/bin" && cp "$0" "$3/bin/python" ;;
  "-m pip "*) echo pip >> calls; [ -z "$BREAK" ] || { touch "${0%/bin/python}/half-written"; exit 1; } ;;
  *) echo "$*" >> calls ;;
esac
"""


@pytest.fixture
def run_all(tmp_path):
    for folder in ("my checkout", "bin"):
        Path(folder).mkdir()
    for name in ("run_all.sh", "requirements.txt", "pyproject.toml"):
        shutil.copy(ROOT / name, "my checkout")
    for name in ("python", "python3", *(f"python3.{minor}" for minor in range(11, 15))):
        Path("bin", name).write_text(STAND_IN)
        Path("bin", name).chmod(0o755)

    def call(*arguments, **variables):
        environment = os.environ | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "FIRSTSHOT_PYTHON": ""} | variables
        return subprocess.run(
            ["bash", "my checkout/run_all.sh", *arguments], env=environment, capture_output=True, text=True
        )

    return call


def test_it_installs_once_and_again_when_the_requirements_change(run_all):
    assert "downloads PyTorch" in run_all("demo").stderr
    run_all("dev", "--data", "x")
    Path("my checkout/requirements.txt").write_text("numpy\n")
    run_all("eval")
    calls = Path("calls").read_text().replace("-P -m firstshot ", "").splitlines()
    assert calls == ["pip", "demo", "run dev --data x", "pip", "run eval"]


def test_an_interrupted_first_install_starts_afresh(run_all):
    assert run_all("demo", BREAK="1").returncode == 1
    assert Path("my checkout/.venv/half-written").exists()
    assert run_all("demo").returncode == 0
    assert not Path("my checkout/.venv/half-written").exists()


def test_a_venv_of_the_users_own_is_never_emptied(run_all):
    shutil.copytree("bin", "my checkout/.venv/bin")
    run_all("demo", BREAK="1")
    assert run_all("demo").returncode == 0
    assert Path("my checkout/.venv/half-written").exists()


def test_an_old_python_and_a_wrong_command_are_refused(run_all):
    assert "Python 3.11 or later" in run_all("demo", TOO_OLD="1").stderr
    assert run_all("train").returncode == 2
    assert not Path("calls").exists()


def test_a_named_environment_runs_the_checkout():
    environment = os.environ | {"FIRSTSHOT_PYTHON": sys.executable, "PIP_NO_INDEX": "1"}
    listing = subprocess.run(["bash", ROOT / "run_all.sh", "systems"], env=environment, capture_output=True, text=True)
    assert [line.split()[0] for line in listing.stdout.splitlines()] == [*SYSTEMS, *ENSEMBLES]
