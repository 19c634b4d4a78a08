import numpy as np
import pytest
import soundfile
import torch
import torchaudio

from firstshot.common.audio.parallel import extract
from firstshot.common.audio.reading import open_audio
from firstshot.common.audio.spectral import LogMel
from firstshot.common.errors import InputError
from firstshot.systems.gisp_twfr_gmm.system import RankPooled


def tone(rate, frequency=440, seconds=1):
    return 0.5 * np.sin(2 * np.pi * frequency * np.arange(int(rate * seconds)) / rate)


@pytest.mark.parametrize(
    ("rate", "subtype", "channels"),
    [(16000, "PCM_16", 1), (16000, "PCM_24", 2), (44100, "FLOAT", 2), (48000, "PCM_16", 8), (8000, "PCM_32", 1)],
)
def test_any_format_reads_as_the_same_first_channel(tmp_path, rate, subtype, channels):
    others = [tone(rate, 1000)] * (channels - 1)
    soundfile.write(tmp_path / "a.wav", np.stack([tone(rate), *others], axis=1), rate, subtype)
    audio = open_audio(tmp_path / "a.wav")
    samples = audio.read(16000)
    assert samples.dtype == np.float32
    assert len(samples) == audio.length(16000) == 16000
    np.testing.assert_allclose(samples[500:-500], tone(16000)[500:-500], atol=1e-3)


def test_another_channel_on_request(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.stack([tone(16000), tone(16000, 1000)], axis=1), 16000)
    np.testing.assert_allclose(open_audio(tmp_path / "a.wav", 1).read(16000), tone(16000, 1000), atol=1e-4)
    with pytest.raises(InputError, match="no channel 2"):
        open_audio(tmp_path / "a.wav", 2)


def test_sound_above_the_new_nyquist_frequency_is_not_folded_down(tmp_path):
    soundfile.write(tmp_path / "a.wav", tone(48000, 8500), 48000, "FLOAT")
    assert abs(open_audio(tmp_path / "a.wav").read(16000)[500:-500]).max() < 1e-3


def test_a_wav_written_to_a_pipe_is_not_taken_for_a_cut_off_one(tmp_path):
    path = tmp_path / "a.wav"
    soundfile.write(path, tone(16000), 16000)
    content = path.read_bytes()
    path.write_bytes(content[:40] + b"\xff\xff\xff\xff" + content[44:])
    assert open_audio(path).seconds == 1


@pytest.mark.parametrize(("scale", "padding"), [("htk", "reflect"), ("slaney", "constant")])
def test_log_mel_equals_torchaudios(scale, padding):
    samples = np.random.default_rng(0).normal(0, 0.1, 16123).astype(np.float32)
    norm = "slaney" if scale == "slaney" else None
    reference = torchaudio.transforms.MelSpectrogram(
        16000, 1024, hop_length=512, n_mels=128, norm=norm, mel_scale=scale, pad_mode=padding
    )
    expected = 10 * reference(torch.from_numpy(samples)).log10().T
    np.testing.assert_allclose(LogMel(16000, 1024, 512, 128, scale, padding, 1e-10)(samples), expected, atol=2e-3)


def test_extraction_keeps_the_order_over_many_batches():
    assert [int(each[0]) for each in extract(lambda item: np.array([item]), range(1000), 3)] == list(range(1000))


def test_features_are_cached_until_the_file_is_replaced(tmp_path, context, monkeypatch):
    feature, path = RankPooled(LogMel(16000, 1024, 512, 64, "htk", "reflect", 1e-10), (0,)), tmp_path / "a.wav"
    soundfile.write(path, tone(16000), 16000)
    first = context.features(feature, [open_audio(path)])
    with monkeypatch.context() as patch:
        patch.delattr(LogMel, "power")
        np.testing.assert_array_equal(context.features(feature, [open_audio(path)]), first)
    soundfile.write(tmp_path / "b.wav", tone(16000, 3000), 16000)
    (tmp_path / "b.wav").replace(path)
    assert context.features(feature, [open_audio(path)]).argmax() > first.argmax()
