import hashlib
import logging
import os
import re
import shutil
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec
from typing import NamedTuple

import pytest

from firstshot import cli as command_line
from firstshot.common.dcase.dataset import load_dataset
from firstshot.common.dcase.layout import machine_folders
from firstshot.common.errors import MissingLibraryError
from firstshot.common.generator import Size, generate
from firstshot.common.storage.cache import Cache
from firstshot.common.system import Context

# Two test processes share the cores, and idle threads that spin would take them from each other.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

HAS_NETWORKS = find_spec("torch") is not None
NEEDS_NETWORKS = "needs firstshot[networks]"
MISSING_NETWORKS = re.compile(
    r"No module named '(torch|torchaudio|transformers|diffusers|huggingface_hub|peft|librosa)'"
)


def skipped_without_networks(report):
    """With the core alone, the tests that import a network's library are skipped."""
    if not HAS_NETWORKS and report.failed and MISSING_NETWORKS.search(report.longreprtext):
        report.outcome, report.longrepr = "skipped", (report.nodeid, 0, NEEDS_NETWORKS)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return skipped_without_networks((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return skipped_without_networks((yield))


def pytest_collection_modifyitems(items):
    """The longest first, so that no process is left alone with them at the end."""
    items.sort(key=lambda item: item.path.name != "test_false_alarms.py")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("FIRSTSHOT_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    # A closed port on loopback, so that no test can reach for the real servers.
    monkeypatch.setattr("firstshot.common.dcase.download.ZENODO", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    if not HAS_NETWORKS:
        monkeypatch.setattr(MissingLibraryError, "__init__", lambda error: pytest.skip(NEEDS_NETWORKS))
        return
    point_hub_at("http://127.0.0.1:1", monkeypatch)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)


def point_hub_at(address, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)


@contextmanager
def serving(answer):
    """A server on loopback. `answer(path)` gives a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answer(self.path)
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.url = f"http://127.0.0.1:{httpd.server_port}"
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()


@pytest.fixture
def server(monkeypatch):
    """Answers each path with its list of `replies` in turn: bytes, a status, or "cut" for half a body."""

    def answer(path):
        reply = (httpd.replies.get(path) or [404]).pop(0)
        if reply == "cut":
            return 200, {"Content-Length": 8}, b"half"
        return (reply, {}, b"") if isinstance(reply, int) else (200, {}, reply)

    monkeypatch.setattr("firstshot.common.storage.transfer.RETRIES", 2)
    monkeypatch.setattr("firstshot.common.storage.transfer.BACKOFF_SECONDS", 0)
    with serving(answer) as httpd:
        httpd.replies = {}
        yield httpd


@pytest.fixture
def hub(monkeypatch):
    """Serves the folders in `models` as the Hugging Face hub would."""

    def answer(path):
        model, _, rest = path.lstrip("/").partition("/resolve/")
        if model not in httpd.models:
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        body = (httpd.models[model] / rest.partition("/")[2]).read_bytes()
        return 200, {"X-Repo-Commit": httpd.revision, "ETag": f'"{hashlib.sha1(body).hexdigest()}"'}, body

    with serving(answer) as httpd:
        httpd.models, httpd.revision = {}, "a1" * 20
        point_hub_at(httpd.url, monkeypatch)
        yield httpd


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
        monkeypatch.setattr(logging.getLogger("firstshot"), "handlers", [])
        monkeypatch.setattr(sys, "argv", ["firstshot", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            command_line.main()
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return call
