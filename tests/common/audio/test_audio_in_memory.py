import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from recorded import RATE, hum, saved, stereo

from firstshot.common.audio.file_tracks import WavTrack
from firstshot.common.audio.reading import Audio, audio_from, open_audio
from firstshot.common.audio.tracks import ArrayTrack
from firstshot.common.errors import InputError


def louder(audio):
    return audio.with_samples(2 * audio.read_channels(audio.native_rate))


@pytest.mark.parametrize("dtype", ["int16", "int32", "float32", "float64"])
def test_an_array_reads_as_the_file_that_it_came_from(dtype):
    path = saved("a.wav", stereo(1))
    samples, from_file = soundfile.read(path, dtype=dtype)[0], open_audio(path, 1)
    for given in (samples, samples.T, samples[:, 1]):
        audio = audio_from(given, RATE, channel=given.ndim - 1)
        assert audio.fingerprint == from_file.fingerprint
        for rate in (RATE, 8000, 44_100):
            np.testing.assert_array_equal(audio.read(rate), from_file.read(rate))


def test_neither_the_caller_nor_a_reader_can_change_the_samples():
    samples = hum(0).astype(np.float32)
    audio, expected = audio_from(samples, RATE), samples.copy()
    samples[:] = 0
    audio.read(RATE)[:] = 0
    np.testing.assert_array_equal(audio.read(RATE), expected)


@pytest.mark.parametrize(
    ("samples", "rate", "message"),
    [
        ([np.nan] * 8000, RATE, "NaN"),
        (np.full(8000, 1e300), RATE, "beyond full scale"),
        (["a"] * 8000, RATE, "floats or integers"),
        (None, RATE, "NoneType"),
        (np.ones(8000, complex), RATE, "complex"),
        ([[0.0] * 8000, [0.0]], RATE, "do not make an array"),
        (np.zeros((2, 2, 8000)), RATE, "shape"),
        (np.zeros((100, 8000)), RATE, "several clips as a list"),
        ([1000] * 8000, RATE, "full scale"),
        ([], RATE, "holds no samples"),
        (np.zeros(100), RATE, "lasts 0.00625 s"),
        *[(np.zeros(8000), rate, "sample rate") for rate in (None, "16000", 0, 16, 8000.5, np.nan, True)],
    ],
)
def test_wrong_samples_are_an_input_error(samples, rate, message):
    with pytest.raises(InputError, match=message):
        audio_from(samples, rate)


@pytest.mark.parametrize("channel", [2, -1, "0", 0.5])
def test_a_channel_that_is_not_there_is_named(channel):
    with pytest.raises(InputError, match="no channel"):
        audio_from(stereo(1), RATE).on_channel(channel)


def test_a_window_of_a_window_knows_its_place():
    audio = open_audio(saved("a.wav", hum(0, 4)))
    window = audio.windows(2)[1].windows(1)[0]
    assert (audio.offset, window.offset, window.start_seconds, window.source) == (None, 32_000, 2, audio.source)
    np.testing.assert_array_equal(window.read(RATE), audio.read(RATE, 32_000, 48_000))
    with pytest.raises(InputError, match="no piece"):
        window.cut(0, RATE + 1)


@pytest.mark.parametrize("is_file", [True, False])
def test_equality_needs_no_samples_and_survives_pickling(monkeypatch, is_file):
    audio = open_audio(saved("a.wav", stereo(2))) if is_file else audio_from(stereo(2), RATE)
    monkeypatch.setattr(WavTrack if is_file else ArrayTrack, "read", None)
    first, second = audio.windows(1)
    others = [audio, first, second, first.on_channel(1), first.limited_to(8000)]
    assert len({*others, *pickle.loads(pickle.dumps(others))}) == 5
    assert audio.cut(0, RATE) == first == first.on_channel(1).on_channel(0) == first.limited_to(RATE)
    assert audio != audio_from(stereo(2), RATE)


def test_the_fingerprint_follows_the_content_alone():
    path = saved("a.wav", hum(0))
    samples = soundfile.read(path)[0]
    same = [
        shutil.copy(path, "b.wav"),
        saved("c.flac", samples),
        saved("d.wav", np.c_[samples, hum(1)], subtype="FLOAT"),
    ]
    path.chmod(0o400)
    assert len({open_audio(each).fingerprint for each in (path, *same)}) == 1
    audio = open_audio(path)
    different = [audio, audio.cut(0, 8000), louder(audio), audio_from(samples, 8000), open_audio("d.wav", 1)]
    assert len({each.fingerprint for each in different}) == 5
    assert audio_from(-np.zeros(8000), RATE).fingerprint == audio_from(np.zeros(8000, np.int16), RATE).fingerprint


def test_limiting_the_rate_is_as_saving_at_that_rate():
    window = audio_from(hum(0, 4), RATE).windows(2)[1]
    limited = window.limited_to(8000)
    from_file = open_audio(saved("a.wav", window.read(8000), 8000, subtype="FLOAT"))
    assert (limited.native_rate, limited.highest_hz, limited.start_seconds, limited.seconds) == (8000, 4000, 2, 2)
    np.testing.assert_array_equal(limited.read(RATE), from_file.read(RATE))


@pytest.mark.parametrize(("rate", "new_rate"), [(44_100, RATE), (8000, RATE), (11_025, 8000)])
def test_a_piece_at_another_rate_is_exact_and_reads_only_its_surroundings(monkeypatch, rate, new_rate):
    samples = hum(0, 61.3, rate=rate).astype(np.float32)
    audio = audio_from(samples, rate)
    whole, in_one_go = audio.read(new_rate), soxr.resample(samples, rate, new_rate)
    assert len(whole) == audio.length(new_rate)
    np.testing.assert_allclose(whole[: len(in_one_go)], in_one_go, atol=1e-6)
    np.testing.assert_array_equal(audio.read(new_rate, 19 * new_rate, -7), whole[19 * new_rate : -7])

    asked, read = [], ArrayTrack.read
    monkeypatch.setattr(ArrayTrack, "read", lambda *given: asked.append(given[2] - given[1]) or read(*given))
    np.testing.assert_array_equal(audio.read(new_rate, 30 * new_rate, 31 * new_rate), whole[30 * new_rate :][:new_rate])
    assert sum(asked) < 21 * rate


def counted_reads(monkeypatch):
    reads, read = [], WavTrack.read
    monkeypatch.setattr(WavTrack, "read", lambda *given: reads.append(given[1:3]) or read(*given))
    return reads


@pytest.mark.parametrize("rate", [RATE, 8000])
def test_all_channels_at_once_are_the_channels_one_by_one(monkeypatch, rate):
    window = open_audio(saved("a.wav", stereo(2))).windows(1)[1]
    expected, reads = [window.on_channel(channel).read(rate, 5, -7) for channel in (0, 1)], counted_reads(monkeypatch)
    np.testing.assert_array_equal(window.read_channels(rate, 5, -7), expected)
    assert (len(reads), window.read_channels(rate, 5, 5).shape) == (1, (2, 0))


def test_loaded_audio_is_the_same_and_has_read_the_file_once(monkeypatch):
    def described(audio):
        samples = [audio.read(RATE).tolist(), audio.on_channel(0).read(8000).tolist()]
        return samples, str(audio), audio.offset, audio.channel, audio.format, audio.fingerprint, audio.content_key

    def window():
        return open_audio("a.wav", 1).windows(0.5)[1]

    saved("a.wav", stereo(1))
    expected, reads = described(window()), counted_reads(monkeypatch)
    assert (described(window().loaded()), len(reads)) == (expected, 1)
    assert window().loaded() != louder(window())


def test_the_content_key_covers_all_channels_and_is_computed_once(monkeypatch):
    audio, reads = open_audio(saved("a.wav", stereo(1))), counted_reads(monkeypatch)
    keys = {audio.content_key, audio.content_key, audio.on_channel(1).content_key}
    assert (len(keys), audio.on_channel(1).fingerprint in audio.content_key, len(reads)) == (2, True, 1)
    other = open_audio(saved("b.wav", stereo(1) * [1, 0.5]))
    assert (other.fingerprint, other.content_key in keys) == (audio.fingerprint, False)
    assert audio.content_key not in {each.content_key for each in (audio.cut(0, 8000), louder(audio))}


def test_fingerprints_are_those_that_stored_models_hold():
    samples = (np.arange(8000) * 7919 % 2001 - 1000).astype(np.int16)
    assert audio_from(samples, RATE).fingerprint == "fd964a6fbcca3c060ae4caf7d3ad32f2"


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3"])
def test_a_header_gives_the_audio_back_through_json_without_the_file(name):
    audio = open_audio(saved(name, stereo(1)), 1)
    key = audio.loaded().content_key
    Path(name).rename("elsewhere")
    again = Audio.from_header(Path(name), json.loads(json.dumps(audio.header())), 1)
    assert (again, again.content_key) == (audio, key)
    Path("elsewhere").rename(name)
    np.testing.assert_array_equal(again.read(RATE), open_audio(name, 1).read(RATE))
    with pytest.raises(ValueError, match="whole file"):
        audio.cut(0, 8000).header()


def test_joined_and_processed_samples_keep_their_place_and_are_other_audio():
    audio = open_audio(saved("a.wav", stereo(3)), 1)
    _, second, third = audio.windows(1)
    joined = second.followed_by(third).cut(4000, 20_000)
    assert (joined.source, joined.offset, joined.content_key) == (
        audio.source,
        20_000,
        audio.cut(20_000, 36_000).content_key,
    )
    mixed, muted = (
        second.with_samples(gain * second.read_channels(RATE).mean(axis=0, keepdims=True)) for gain in (1, 0)
    )
    assert (mixed.channels, mixed.channel, mixed.offset, mixed.read(RATE).any()) == (1, 0, RATE, True)
    assert (mixed != muted, muted.read(RATE).any()) == (True, False)
