import hashlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from firstshot.common.backends.backend import NormalFeatures
from firstshot.common.errors import InputError
from firstshot.common.nets.device import Compute
from firstshot.common.nets.weights import read_weights
from firstshot.common.system import TrainingData
from firstshot.systems.gisp_panns import checkpoint
from firstshot.systems.gisp_panns.settings import PANNS
from firstshot.systems.gisp_panns.system import (
    Extractor,
    PannsSystem,
    attribute_centres,
    held_out_distances,
    import_models,
    nearest_distances,
)

ADDRESS = f"/records/3987831/files/{checkpoint.AUDIOSET}"


def test_the_published_checkpoints_old_format_is_read_or_gets_its_remedy():
    torch.save({"model": {"bias": torch.ones(2)}}, "old.pth", _use_new_zipfile_serialization=False)
    if torch.__version__ < "2.15":
        assert read_weights(Path("old.pth"), "")["model"]["bias"].tolist() == [1, 1]
    elif torch.__version__ >= "2.16":
        with pytest.raises(InputError, match=r"old.pth is in the format of torch before 1.6.*torch==2.14"):
            read_weights(Path("old.pth"), "")
    else:
        pytest.skip("not tried with this torch")


def test_it_embeds_as_the_untouched_cnn14_does_from_its_checkpoint(dataset):
    torch.manual_seed(0)
    original = import_models("untouched_panns").Cnn14(32000, 1024, 320, 64, 50, 14000, 527).eval()
    torch.save({"iteration": 1, "model": original.state_dict()}, "cnn14.pth")
    ours = Extractor(64).eval()
    ours.load_checkpoint(Path("cnn14.pth"))
    Path("cnn14.pth").unlink()
    segments = torch.randn(2, 24_000) * torch.tensor([[0.1], [0.001]])
    with torch.no_grad():
        expected = original(segments)["embedding"]
        torch.testing.assert_close(
            ours(segments, Compute.choose("cpu", "fp32")), expected, atol=1e-4 * expected.max(), rtol=0
        )


def test_importing_needs_no_network_no_wget_and_no_home():
    Path("home").touch()  # a file, so that nobody can write below it
    code = """
import sys
sys.addaudithook(lambda event, _: event in ("os.system", "socket.connect", "socket.getaddrinfo") and sys.exit(event))
from firstshot.systems.gisp_panns.system import Extractor
Extractor(2)
assert not [name for name in sys.modules if "panns" in name.partition(".")[0]]
"""
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("XDG_", "MPL"))}
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=environment | {"HOME": str(Path("home").absolute())},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


class RunsCode:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_a_bad_checkpoint_is_an_error_and_runs_no_code():
    extractor, path = Extractor(2), Path("weights.pth")
    weights = extractor.cnn14.state_dict()
    for content, message in [
        ({"model": RunsCode()}, "plain weights"),
        ({"model": {}}, "lacks"),
        (Extractor(4).cnn14.state_dict(), "of another network"),
    ]:
        torch.save(content, path)
        with pytest.raises(InputError, match=message):
            extractor.load_checkpoint(path)
    assert not Path("ran").exists()
    torch.save({"model": weights}, path)
    path.write_bytes(path.read_bytes()[:-999])
    with pytest.raises(InputError, match="cut off"):
        extractor.load_checkpoint(path)


def test_missing_or_short_weights_are_named_before_the_run():
    with pytest.raises(InputError, match="cannot be reached"):
        checkpoint.revision_of(checkpoint.AUDIOSET)
    with pytest.raises(InputError, match=f"no such file.*{ADDRESS}.*327,428,481 bytes, MD5 {checkpoint.MD5}"):
        checkpoint.revision_of("elsewhere.pth")
    Path(checkpoint.AUDIOSET).write_bytes(b"half")
    with pytest.raises(InputError, match="cut off"):
        checkpoint.revision_of(checkpoint.AUDIOSET)


def test_the_download_is_verified_and_kept(server, monkeypatch):
    monkeypatch.setattr("firstshot.common.dcase.download.ZENODO", server.url)
    monkeypatch.setattr(checkpoint, "MD5", hashlib.md5(b"weights").hexdigest())
    server.replies[ADDRESS] = [b"<html>", b"", "cut", 429, b"weights"]
    with pytest.raises(InputError, match="MD5"):
        checkpoint.weights_file(checkpoint.AUDIOSET)
    before = checkpoint.revision_of(checkpoint.AUDIOSET)
    for _ in range(2):
        assert checkpoint.weights_file(checkpoint.AUDIOSET).read_bytes() == b"weights"
    assert checkpoint.revision_of(checkpoint.AUDIOSET) == before


def test_distances_by_hand():
    embeddings, attributes = np.array([[0.0, 0], [0, 2], [0, 7], [10, 0]]), np.array(["a", "a", "a", "b"])
    centres = attribute_centres(embeddings, attributes)
    assert nearest_distances(np.array([[4.0, 6], [9, 0]]), centres).tolist() == [5, 1]

    def unseen(groups, held_out):
        normal = NormalFeatures(embeddings, np.array(groups), np.zeros(4, bool), np.array(held_out, bool))
        return held_out_distances(normal, attributes)

    np.testing.assert_allclose(unseen([0, 1, 2, 3], [0, 0, 1, 1]), [np.nan, np.nan, 6, 109**0.5])
    # One group leaves a centre with a single clip, and takes the other centre away.
    np.testing.assert_allclose(unseen([0, 1, 1, 1], [0, 1, 1, 1]), [np.nan, 2, 7, 10])


def test_it_learns_and_an_interrupted_training_ends_the_same(dataset, context, monkeypatch):
    data = TrainingData(
        [each for unit in dataset.units for each in unit.train[1:]], [unit.train[0] for unit in dataset.units]
    )

    def trained(steps, **changes):
        settings = PANNS.preset("tiny").model_copy(update={"steps": steps})
        return PannsSystem("name", settings, type(context)(**vars(context) | changes)).train(data)

    whole = trained(30)
    assert whole.notes["final_loss"] < 0.97 * trained(1).notes["final_loss"]
    monkeypatch.setattr("firstshot.common.nets.training.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("firstshot.common.nets.training.CHECK_SECONDS", 0)
    with pytest.raises(ZeroDivisionError):
        trained(30, report=lambda done: done < 0.5 or 1 / 0)
    assert trained(30).checksum == whole.checksum
