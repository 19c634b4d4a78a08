import shutil
import sys
from typing import NamedTuple

import pytest

from firstshot import cli as command_line
from firstshot.common.cache import Cache
from firstshot.common.dataset import load_dataset
from firstshot.common.generator import Size, generate
from firstshot.common.layout import machine_folders
from firstshot.common.system import Context


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("FIRSTSHOT_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    # A closed port on loopback, so that no test can reach for the real server.
    monkeypatch.setattr("firstshot.common.download.ZENODO", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="session")
def edition(tmp_path_factory):
    """Two machines a split. Shared between tests, so read-only: `own_edition` is a copy to change."""
    folder = tmp_path_factory.mktemp("generated") / "dcase2023t2"
    generate(folder, size=Size(source_clips=30, target_clips=4, test_clips=3, seconds=1.0, machines=2))
    return folder


@pytest.fixture
def own_edition(edition, tmp_path):
    return shutil.copytree(edition, tmp_path / "my däta" / "dcase2023t2")


@pytest.fixture(scope="session")
def dataset(edition):
    return load_dataset(machine_folders(edition, "dev"), "dev")


@pytest.fixture
def context():
    return Context(seed=0, cache=Cache(), device="cpu", checkpoint_key="test")


@pytest.fixture
def cli(monkeypatch, capsys):
    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["firstshot", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            command_line.main()
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return call
