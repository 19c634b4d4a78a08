import hashlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from flaky_server import DROP, flaky

from firstshot.common.errors import DownloadError, UnreachableError
from firstshot.common.storage.transfer import Remedies, is_reachable, retrieve

CONTENT, OTHER = (np.random.default_rng(seed).bytes(100_000) for seed in (0, 1))
MD5 = hashlib.md5(CONTENT).hexdigest()
FILE = Path("folder/file.zip")
CLOSED = "http://127.0.0.1:1"


def fetch(server, md5=MD5):
    return retrieve([f"{server}/file.zip"], FILE, md5, Remedies("offline", "Refused.", "Wrong.")).read_bytes()


def left_behind():
    return [path for path in FILE.parent.rglob("*") if path != FILE]


@pytest.mark.parametrize("script", [[0.9], [DROP, 503, 0.9], [0.9, DROP], [0.1, 0.2, 0.3, 0.4, 0.5, 0.9]], ids=str)
def test_only_the_rest_is_fetched_after_a_setback(monkeypatch, script):
    with flaky(monkeypatch, CONTENT, script) as server:
        assert fetch(server.url) == CONTENT
    assert (server.sent, server.requests[-1]["Range"], left_behind()) == (len(CONTENT), "bytes=90000-", [])
    assert all(request["User-Agent"].startswith("firstshot/") for request in server.requests)


def test_a_server_without_ranges_starts_again_and_leaves_no_part(monkeypatch):
    with flaky(monkeypatch, CONTENT, [0.9] * 4, has_ranges=False) as server:
        with pytest.raises(DownloadError, match="cut off"):
            fetch(server.url)
        assert left_behind() == []
        assert fetch(server.url) == CONTENT


@pytest.mark.parametrize(
    ("earlier", "has_etags", "md5"), [(OTHER, True, None), (OTHER * 2, False, None), (OTHER, False, MD5)], ids="abc"
)
def test_parts_of_two_versions_are_never_joined(monkeypatch, earlier, has_etags, md5):
    with flaky(monkeypatch, earlier, [0.9, 403], has_etags=has_etags) as server:
        with pytest.raises(DownloadError, match="answered 403"):
            fetch(server.url, md5)
        server.content = CONTENT
        assert fetch(server.url, md5) == CONTENT
    assert left_behind() == []


@pytest.mark.parametrize(("header", "waits"), [("7", [7]), ("soon", []), ("Wed, 21 Oct 2015 07:28:00 GMT", [])])
def test_it_waits_as_long_as_the_server_asks(monkeypatch, header, waits):
    slept = []
    monkeypatch.setattr("urllib3.util.retry.time.sleep", slept.append)
    with flaky(monkeypatch, CONTENT, [(429, {"Retry-After": header})]) as server:
        assert (fetch(server.url), slept) == (CONTENT, waits)


def test_a_wait_of_hours_is_left_to_the_user(monkeypatch):
    script = [(503, {"Retry-After": "7200"})]
    with flaky(monkeypatch, CONTENT, script) as server, pytest.raises(DownloadError, match="wait 120 minutes"):
        fetch(server.url)


@pytest.mark.parametrize("first", [DROP, 0.5, 503, (302, {"Location": CLOSED})], ids=str)
def test_a_server_that_was_reached_once_is_not_offline(monkeypatch, first):
    with (
        flaky(monkeypatch, CONTENT, [first], closes_after=1) as server,
        pytest.raises(DownloadError, match="no longer"),
    ):
        fetch(server.url)


def test_offline_is_when_nothing_answers(monkeypatch):
    with pytest.raises(UnreachableError, match="offline"):
        fetch(CLOSED)
    assert left_behind() == []
    with flaky(monkeypatch, CONTENT, [DROP, 503, 404]) as server:
        assert [is_reachable(address) for address in (CLOSED, *[server.url] * 4)] == [False, True, True, False, True]


def test_a_proxy_from_the_environment_is_used(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "")
    with flaky(monkeypatch, CONTENT, [DROP, DROP, 0.9]) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert fetch(CLOSED) == CONTENT
    assert (proxy.requests[0]["path"], proxy.sent) == (f"{CLOSED}/file.zip", len(CONTENT))


def test_two_commands_fetch_a_file_once_and_a_damaged_one_again(monkeypatch):
    with flaky(monkeypatch, CONTENT) as server:
        with ThreadPoolExecutor() as pool:
            assert list(pool.map(fetch, [server.url] * 2)) == [CONTENT] * 2
        assert len(server.requests) == 1
        FILE.write_bytes(OTHER)
        assert fetch(server.url) == CONTENT
