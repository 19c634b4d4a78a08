import csv
import shutil
from dataclasses import replace
from pathlib import Path

import librosa
import numpy as np
import pytest
import safetensors.torch
import soundfile
import torch
from diffusers import AudioLDMPipeline

from firstshot.common.dcase.clip_names import parse_name
from firstshot.common.dcase.dataset import Unit, clip_of
from firstshot.common.dcase.score_files import read_folder
from firstshot.common.errors import InputError
from firstshot.common.method import Group
from firstshot.common.nets.device import Compute, cpu_threads
from firstshot.options import Options
from firstshot.runner.plan import make_plan
from firstshot.systems.gisp_twfr_gmm.audioldm import AudioLdm, untrained_audioldm
from firstshot.systems.gisp_twfr_gmm.generated import caption, trimmed
from firstshot.systems.gisp_twfr_gmm.settings import TWFR_GMM

TINY = TWFR_GMM.preset("tiny")
CPU = Compute.choose("cpu", "fp32")


@pytest.fixture(autouse=True)
def one_thread():
    """On a busy computer, torch's threads wait for each other far longer than these small steps take."""
    with cpu_threads(1):
        yield


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audioldm")
    AudioLDMPipeline(**vars(untrained_audioldm())).save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("machine", "name", "expected"),
    [
        ("ToyCar", "section_00_source_train_normal_0000_car_B2_spd_31V", "a toy car with car B2 and speed 31V."),
        ("slider", "section_00_source_train_normal_0000_noAttribute", "a slider."),
        ("pump", "normal_id_02_00000000", "a pump with id 02."),
    ],
)
def test_captions(machine, name, expected):
    recording = clip_of(parse_name(name), machine, None)
    assert [caption(recording, each) for each in (False, True)] == [
        f"The {word} sound of {expected}" for word in ("normal", "anomaly")
    ]


def test_the_front_end_is_the_log_of_librosas_mel_magnitudes_at_a_peak_of_one_half(dataset):
    samples = dataset.units[0].train[0].audio.read(16000) + np.float32(0.1)
    centred = samples - samples.mean()
    padded = np.pad(0.5 * centred / abs(centred).max(), (0, 163_840 - len(samples)))
    mel = librosa.feature.melspectrogram(
        y=padded, sr=16000, n_fft=1024, hop_length=160, n_mels=64, power=1, pad_mode="reflect"
    )
    ours = untrained_audioldm().log_mel(samples, 10.24)
    np.testing.assert_allclose(ours, np.log(np.maximum(mel, 1e-5)).T[:1024], atol=2e-3)


def test_our_sampler_agrees_with_the_pipeline(saved):
    captions, settings = ["The normal sound of a fan.", "A valve"], TINY.model_copy(update={"sampling_steps": 5})
    ours = AudioLdm.load(str(saved)).sample(captions, [3, 4], settings, CPU)
    generators = [torch.Generator().manual_seed(seed) for seed in (3, 4)]
    theirs = AudioLDMPipeline.from_pretrained(saved)(captions, settings.seconds, 5, 2.5, generator=generators).audios
    np.testing.assert_allclose(ours, theirs, atol=1e-4 * abs(theirs).max())
    unguided = AudioLdm.load(str(saved)).sample(captions, [3, 4], settings.model_copy(update={"guidance": 1}), CPU)
    assert abs(unguided - theirs).max() > 1e-3 * abs(theirs).max()


@pytest.mark.parametrize("rank", [0, 4])
def test_fine_tuning_lowers_the_loss_and_lora_leaves_the_unet_as_it_was(saved, dataset, context, rank):
    def tuned(steps):
        model = AudioLdm.load(str(saved))
        before = model.unet.conv_out.weight.clone()
        settings = TINY.model_copy(update={"steps": steps, "learning_rate": 2e-2})
        clips, weights = dataset.units[0].train[:4], list(model.tuned_weights(rank).values())
        audio, captions = [each.audio for each in clips], [caption(each, False) for each in clips]
        log = model.fine_tune(weights, audio, captions, np.full(4, 1 / 4), settings, context)
        return log["final_loss"], torch.equal(before, model.unet.conv_out.weight)

    (first, _), (later, is_unchanged) = tuned(1), tuned(30)
    assert later < 0.96 * first
    assert is_unchanged == bool(rank)


def test_from_the_hub_to_saved_clips_and_back(cli, edition, hub, saved, monkeypatch):
    hub.models["lab/audioldm"] = saved
    options = ["run", "dev", "--data", edition, "--systems", "gisp_twfr_gmm", "--preset", "tiny", "--out", "out"]
    options += ["--set", "gisp_twfr_gmm.model=lab/audioldm", "--set", "gisp_twfr_gmm.lora_rank=2", "--cores", 1]
    assert cli(*options).status == 0
    first = read_folder(Path("out/gisp_twfr_gmm"))
    assert (first.record.models, first.record.caveats) == ({"lab/audioldm": hub.revision}, [])
    assert [unit.notes["anomalies_learnt_from"] for unit in first.record.units.values()] == [["GenPump"], ["GenFan"]]
    place = first.path / "proxies/GenPump/00"
    rows = list(csv.DictReader((place / "captions.csv").read_text().splitlines()))
    assert {row["file"] for row in rows} == {path.name for path in place.glob("*.wav")}
    assert all(f"The {row['file'].split('_')[0]} sound of a gen pump" in row["caption"] for row in rows)
    assert soundfile.read(place / "anomaly_0003.wav")[0].std() > 0

    monkeypatch.delattr("firstshot.systems.gisp_twfr_gmm.audioldm.train")
    assert cli(*options, "--set", "gisp_twfr_gmm.proxy_pairs=2", "--machines", "GenFan").status == 0
    assert len(list(first.path.glob("proxies/GenFan/00/*.wav"))) == 4
    assert cli(*options, "--set", f"gisp_twfr_gmm.proxies={first.path}/proxies").status == 0
    again = read_folder(first.path)
    assert (
        again.record.units["GenPump_section_00"].notes.items() <= first.record.units["GenPump_section_00"].notes.items()
    )
    assert again.units[1].scores == first.units[1].scores
    assert len(list(place.glob("*.wav"))) == 8


def test_the_attention_names_of_2023_load(saved):
    path = shutil.copytree(saved, Path("model")) / "vae/diffusion_pytorch_model.safetensors"
    weights = safetensors.torch.load_file(path)
    for new, old in {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}.items():
        assert any(new in name for name in weights)
        weights = {name.replace(new, old): each for name, each in weights.items()}
    safetensors.torch.save_file(weights, path)
    torch.testing.assert_close(AudioLdm.load("model").vae.state_dict(), AudioLdm.load(str(saved)).vae.state_dict())


def test_a_model_that_is_not_whole_is_refused(saved):
    folder = shutil.copytree(saved, Path("model"))
    path = folder / "unet/diffusion_pytorch_model.safetensors"
    safetensors.torch.save_file(dict(list(safetensors.torch.load_file(path).items())[1:]), path)
    with pytest.raises(InputError, match="lacks 1 weights"):
        AudioLdm.load("model")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="Download it again"):
        AudioLdm.load("model")
    shutil.rmtree(folder / "vocoder")
    with pytest.raises(InputError, match="lacks vocoder/config"):
        AudioLdm.load("model")


def test_a_folder_with_bin_weights_loads_and_runs_no_code(saved):
    folder = shutil.copytree(saved, Path("model"))
    for path in folder.glob("*/*.safetensors"):
        name = "pytorch_model.bin" if path.stem == "model" else f"{path.stem}.bin"
        torch.save(safetensors.torch.load_file(path), path.with_name(name))
        path.unlink()
    ours, expected = AudioLdm.load("model"), AudioLdm.load(str(saved))
    for part in ("text_encoder", "vae", "unet", "vocoder"):
        torch.testing.assert_close(getattr(ours, part).state_dict(), getattr(expected, part).state_dict())
    path = folder / "unet/diffusion_pytorch_model.bin"
    path.unlink()  # the loaded model maps the old file
    torch.save({**expected.unet.state_dict(), "not a tensor": Path("anything")}, path)
    with pytest.raises(InputError, match="plain weights"):
        AudioLdm.load("model")


def test_another_pipeline_is_refused_by_its_name():
    Path("model").mkdir()
    Path("model/model_index.json").write_text('{"_class_name": "AudioLDM2Pipeline"}')
    with pytest.raises(InputError, match=r"is a AudioLDM2Pipeline\. Only an AudioLDMPipeline"):
        TINY.model_copy(update={"model": "model"}).check([])


def test_no_generator_sees_anomalies_of_a_machine_that_it_generates_for():
    def folds(training, labelled, scored=None):
        whole = Group(
            *(tuple(Unit(name, "00", (), ()) for name in names) for names in (training, scored or training, labelled))
        )
        return [tuple("".join(unit.machine for unit in part) for part in group[1:]) for group in TINY.share_out(whole)]

    assert folds("abcde", "abcde") == [("ace", "bd"), ("bd", "ace")]
    assert folds("abcde", "abcde", scored="d") == [("d", "ace")]
    assert folds("xyz", "abc") == [("xyz", "abc")]
    assert folds("abc", "ac") == [("ab", "c"), ("c", "a")]
    with pytest.raises(InputError, match="no other has labelled ones"):
        folds("a", "a")


def test_without_a_gpu_it_runs_only_when_named(edition, saved):
    options = Options("dev", data=edition, preset="tiny", device="cpu", settings=[f"gisp_twfr_gmm.model={saved}"])
    left_out = make_plan(options).left_out
    assert "without a GPU" in left_out["gisp_twfr_gmm"]
    assert left_out["gisp_ensemble"] == "It needs gisp_twfr_gmm."
    assert not make_plan(replace(options, systems=["gisp_ensemble"])).left_out


def test_silence_is_trimmed_from_the_ends_alone():
    sound, silence = np.ones(3200), np.full(1600, 1e-3)
    np.testing.assert_array_equal(
        trimmed(np.hstack([silence, sound, silence, sound, silence]), 16000), np.hstack([sound, silence, sound])
    )
    assert len(trimmed(np.zeros(8000), 16000)) == len(trimmed(np.eye(1, 8000)[0], 16000)) == 8000
