import io
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from recorded import RATE, chunk, encoded, hum, stating, stereo, wav_bytes

from firstshot.common.audio.reading import open_audio
from firstshot.common.audio.streams import is_stream, stream_windows
from firstshot.common.errors import InputError


class Trickle:
    """A pipe that breaks its bytes at odd places."""

    def __init__(self, content, size=1001):
        self.file, self.size = io.BytesIO(content), size

    def read(self, count):
        return self.file.read(min(count, self.size))


def streamed(content, size=1001):
    return np.concatenate([window.read(RATE) for window in stream_windows(Trickle(content, size), 1)])


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "PCM_U8", "FLOAT", "ULAW", "IMA_ADPCM"])
def test_a_stream_has_the_samples_and_times_of_the_file(tmp_path, subtype):
    content = wav_bytes(stereo(2.5), subtype=subtype)
    (tmp_path / "a.wav").write_bytes(content)
    file, windows = open_audio("a.wav"), list(stream_windows(Trickle(content), 1))
    assert [(each.start_seconds, each.offset) for each in windows] == [(0, 0), (1, RATE), (2, 2 * RATE)]
    assert {(each.source, each.format, each.is_lossy) for each in windows} == {
        (windows[0].source, "WAV", file.is_lossy)
    }
    assert (len(set(windows)), windows[1].windows(0.5)[1].start_seconds) == (3, 1.5)
    tolerance = 0.002 if subtype == "IMA_ADPCM" else 0  # the ffmpeg of PyAV 15 rounds it unlike libsndfile
    for channel in (0, 1):
        samples = np.concatenate([each.on_channel(channel).read(RATE) for each in windows])
        np.testing.assert_allclose(samples, file.on_channel(channel).read(RATE), rtol=0, atol=tolerance)


@pytest.mark.parametrize(("format", "codec"), [("adts", "aac"), ("mp3", "mp3"), ("flac", "flac"), ("ogg", "libopus")])
def test_so_has_a_compressed_stream(monkeypatch, format, codec):
    monkeypatch.setattr("firstshot.common.audio.compressed.BLOCK_FRAMES", 2**15)
    path = encoded("piped", hum(0, 6.5), codec, format=format, piped=True)
    file, pipe = open_audio(path), Trickle(path.read_bytes())
    windows = stream_windows(pipe, 1)
    first = next(windows)
    assert pipe.file.tell() < path.stat().st_size / 2
    samples = np.concatenate([each.read(file.native_rate) for each in (first, *windows)])
    np.testing.assert_array_equal(samples, file.read(file.native_rate))


def test_a_window_is_given_as_soon_as_it_has_arrived():
    pipe = Trickle(stating(wav_bytes(hum(0, 3)), 2**32 - 1))
    for number, _ in enumerate(stream_windows(pipe, 1), 1):
        assert pipe.file.tell() - 44 - 2 * RATE * number < 1001
    assert number == 3


@pytest.mark.parametrize("stated", [0, 20_001, 2**31])
def test_a_stream_goes_on_past_its_stated_length(stated):
    content = wav_bytes(hum(0, 3))
    np.testing.assert_array_equal(streamed(stating(content, stated)), streamed(content))


def test_repeated_headers_and_tags_are_no_sound():
    samples, tag = hum(0, 3), chunk(b"LIST", b"x" * 9001)
    joined = wav_bytes(samples[:20_000]) + wav_bytes(samples[20_000:30_000]) + tag + wav_bytes(samples[30_000:]) + tag
    np.testing.assert_array_equal(streamed(joined), streamed(wav_bytes(samples)))


@pytest.mark.parametrize("size", [3, 7, 2**20])
@pytest.mark.parametrize(("stated", "lost_bytes"), [(2**32 - 1, 0), (2**32 - 1, 2), (2**31, 1), (0, 3), (10**6, 2)])
def test_a_new_header_starts_a_new_piece_wherever_it_comes(stated, lost_bytes, size):
    samples = stereo(0.3)
    first, second = stating(wav_bytes(samples[:1000]), stated), stating(wav_bytes(samples[1000:]), 2**32 - 1)
    reconnected = first[: len(first) - lost_bytes] + first[:44] * 3 + first[:25] + second
    without_broken_frame = np.delete(samples, 999, axis=0) if lost_bytes else samples
    np.testing.assert_array_equal(streamed(reconnected, size), streamed(wav_bytes(without_broken_frame)))


def test_samples_that_only_begin_like_a_header_are_sound():
    samples = np.frombuffer(b"RIFF....WAVY RRIF" * 1000 + b"RIFF", np.int16)
    np.testing.assert_array_equal(streamed(wav_bytes(samples), 7), samples / 32768)


def test_any_open_file_is_a_stream_and_no_path_or_audio_is():
    with tempfile.NamedTemporaryFile(dir=".") as file:
        file.write(wav_bytes(hum(0, 2)))
        file.seek(0)
        assert (is_stream(file), is_stream(Trickle(b""))) == (True, True)
        first, _ = stream_windows(file, 1)
    assert not any(map(is_stream, ["a.wav", Path("a.wav"), ["a.wav"], first]))
    with pytest.raises(InputError, match="open as text"):
        next(stream_windows(io.StringIO("RIFF"), 1))


def test_memory_does_not_grow_with_the_stream():
    pipe = io.BytesIO(stating(wav_bytes(np.zeros(600 * RATE, np.int16)), 0))
    tracemalloc.start()
    last_start = max(window.start_seconds for window in stream_windows(pipe, 1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (last_start, peak < 5e6) == (599, True)


@pytest.mark.parametrize(
    ("content", "windows", "message"),
    [
        (b"", 0, "less than 0.25 s"),
        (wav_bytes(hum(0, 0.1)), 0, "less than 0.25 s"),
        (wav_bytes(hum(0))[:30], 0, "less than 0.25 s"),
        (stating(wav_bytes(np.zeros(0)), 2**32 - 1) * 2000, 0, "less than 0.25 s"),
        (wav_bytes(hum(0))[:36] + b"\xff" * 9000, 0, "header is damaged"),
        (b"some notes\n" * 500, 0, "cannot be read"),
        (wav_bytes(hum(0, 4))[: 44 + 3 * RATE], 2, "cut off"),
        (wav_bytes(hum(0)) + wav_bytes(hum(0), 8000), 1, "changes its rate"),
        (wav_bytes(np.r_[hum(0, 1.1), np.inf], subtype="FLOAT"), 1, "infinite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_stream_is_named_after_what_could_be_read(content, windows, message):
    given = []
    with pytest.raises(InputError, match=message):
        given.extend(stream_windows(Trickle(content), 1))
    assert len(given) == windows
