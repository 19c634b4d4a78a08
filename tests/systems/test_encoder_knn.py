from pathlib import Path

import numpy as np
import pytest
import torch
from saved_encoders import save_encoder

from firstshot.common.audio.reading import audio_from
from firstshot.common.dcase.run_record import read_record
from firstshot.common.nets.bands import deviation_pooling
from firstshot.common.nets.encoders.sources import AST
from firstshot.common.state import State
from firstshot.common.system import TrainingData
from firstshot.systems.multiview.settings import ENCODER_KNN

KINDS = (AST, "whisper", "wav2vec2")


def test_deviation_pooling_by_hand():
    frames = torch.tensor([[[0.0], [0.0], [0.0], [4.0]], [[5.0]] * 4])
    assert deviation_pooling(frames, 0).tolist() == [[1], [5]]
    assert deviation_pooling(frames, 1)[:, 0].tolist() == pytest.approx([4 * 2 / (2 + 3 * 4 / 3), 5])


@pytest.mark.parametrize("kind", [*KINDS, "beats", "eat"])
def test_a_recorders_offset_does_not_move_it(dataset, context, kind):
    system = ENCODER_KNN.system(ENCODER_KNN.settings(model=f"untrained:{kind}", precision="fp32"), context)
    network = system.train(TrainingData([]))
    samples, other = (each.audio.read(16000) for each in dataset.units[0].train[:2])
    settling = 0.3 * np.exp(-np.arange(len(samples)) / 1600)
    clips = [audio_from(each, 16000) for each in (samples, other, samples + 0.05, samples + settling)]
    embeddings = system.embed(network, State(), clips)["encoder_knn"]
    to_other, *to_offsets = np.linalg.norm(embeddings[1:] - embeddings[0], axis=(1, 2))
    assert max(to_offsets) < to_other / 20


@pytest.mark.parametrize("kind", KINDS)
def test_a_hub_model_runs_and_is_embedded_once_for_all_seeds(cli, edition, hub, kind):
    save_encoder(kind)
    hub.models["lab/encoder"] = Path("model").absolute()
    options = [
        "--systems",
        "encoder_knn",
        "--machines",
        "GenFan",
        "--set",
        "encoder_knn.model=lab/encoder",
        "--seeds",
        2,
    ]
    assert cli("run", "dev", "--data", edition, "--out", "out", "--set", "encoder_knn.layers=1", *options).status == 0
    assert read_record(Path("out/encoder_knn")).models == {"lab/encoder": hub.revision}
    assert len(list(Path("cache/embeddings").iterdir())) == 34 + 12
