import shutil
from pathlib import Path

import pytest

from firstshot.common.storage import code_identity

MAN = "firstshot.systems.thuee_scratch.man"


@pytest.fixture
def key_of(monkeypatch):
    """Of a module, in a copy of the kit as it is now."""
    shutil.copytree(code_identity.KIT, "kit", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(code_identity, "KIT", Path("kit"))
    monkeypatch.setattr(code_identity, "_code_in", code_identity._code_in.__wrapped__)
    return lambda module: code_identity.identify_code.__wrapped__(module).key


def append(file, text):
    with Path("kit", file).open("a") as opened:
        opened.write(text)


def test_a_network_outlasts_comments_and_changes_to_other_code(key_of):
    before = key_of(MAN)
    append("systems/thuee_scratch/settings.py", "# A comment\n")
    for file in ("monitor/judge.py", "common/dcase/download.py", "systems/multiview/settings.py", "common/nets/hub.py"):
        append(file, "CHANGED = 1\n")
    assert key_of(MAN) == before


@pytest.mark.parametrize(
    "file", ["systems/thuee_scratch/settings.py", "common/nets/training.py", "common/audio/spectral.py"]
)
def test_a_change_to_its_own_or_to_shared_code_counts(key_of, file):
    before = key_of(MAN)
    append(file, "CHANGED = 1\n")
    assert key_of(MAN) != before


def test_a_system_without_a_network_does_not_depend_on_torch(key_of, monkeypatch):
    def key_after_upgrading(library, module="firstshot.systems.multiview.system"):
        monkeypatch.setattr(code_identity, "version_of", lambda name: "2" if name == library else "1")
        return key_of(module)

    assert key_after_upgrading("torch") == key_after_upgrading(None) != key_after_upgrading("scipy")
    assert key_after_upgrading("torch", MAN) != key_after_upgrading(None, MAN)
