from pathlib import Path

import pytest
from conftest import point_hub_at, serving

from firstshot.common.errors import DownloadError, InputError
from firstshot.common.nets.hub import Layout, locate

LAYOUT = Layout(("config.json",), (("model.safetensors",), ("pytorch_model.bin",)))
FOUND = {"X-Repo-Commit": "b2" * 20, "ETag": '"1"'}


def test_only_a_hub_that_cannot_be_reached_is_called_so(hub):
    with pytest.raises(InputError, match=r"did not give it \(it answered 404\)"):
        locate("lab/absent", LAYOUT)


def test_without_a_network_it_says_so():
    pytest.importorskip("huggingface_hub")
    with pytest.raises(InputError, match="cannot be reached"):
        locate("lab/model", LAYOUT)


def test_a_mistyped_path_is_no_failed_download():
    pytest.importorskip("huggingface_hub")
    with pytest.raises(InputError, match="is no folder") as raised:
        locate("./models/not here/at all", LAYOUT)
    assert not isinstance(raised.value, DownloadError)


def test_a_hub_that_stays_busy_is_a_failure(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with serving(lambda path: (503, {}, b"")) as server:
        point_hub_at(server.url, monkeypatch)
        with pytest.raises(DownloadError, match="answered 503"):
            locate("lab/model", LAYOUT)


def test_a_busy_hub_is_asked_again_and_the_older_format_is_found(monkeypatch):
    replies = [(503, {}, b""), (404, {"X-Error-Code": "EntryNotFound"}, b""), (200, FOUND, b"")]
    with serving(lambda path: replies.pop(0)) as server:
        point_hub_at(server.url, monkeypatch)
        found = locate("lab/model", LAYOUT)
    assert (found.revision, found.files) == ("b2" * 20, ("config.json", "pytorch_model.bin"))


def test_a_download_that_breaks_off_is_a_failure_and_leaves_no_model(monkeypatch):
    def answer(path):
        if path.endswith("json"):
            return 200, FOUND, b"{}"
        return 200, FOUND | {"ETag": '"2"', "Content-Length": 8}, b""

    monkeypatch.setattr("time.sleep", lambda seconds: None)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 10**9)  # as behind a mirror
    with serving(answer) as server:
        point_hub_at(server.url, monkeypatch)
        with pytest.raises(DownloadError, match=r"download of model\.safetensors from lab/model failed.*again"):
            locate("lab/model", LAYOUT).fetch()
        assert locate("lab/model", LAYOUT).folder is None
    assert not list(Path("hub").rglob("model.safetensors"))
