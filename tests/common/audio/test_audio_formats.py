import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from recorded import RATE, chunk, decoded_in_one_go, encoded, hum, saved, stating, stereo, wav_bytes

from firstshot.common.audio import compressed
from firstshot.common.audio.audio_files import AUDIO_SUFFIXES
from firstshot.common.audio.reading import open_audio
from firstshot.common.errors import InputError

# A name, its codec, what `format` says, and the writer's options.
COMPRESSED = [
    ("a.mp3", "mp3", "MP3", {}),
    ("no_length.mp3", "mp3", "MP3", {"write_xing": "0"}),
    ("a.m4a", "aac", "AAC", {}),
    ("a.aac", "aac", "AAC", {}),
    ("a.wma", "wmav2", "WMA", {}),
    ("a.opus", "libopus", "Opus", {}),
    ("live.webm", "libopus", "Opus", {"format": "webm", "piped": True}),
    ("live.flac", "flac", "FLAC", {"format": "flac", "piped": True}),
    ("video.mp4", "aac", "AAC", {"video": 12}),
    ("video.mkv", "mp3", "MP3", {"video": 12}),
]


@pytest.fixture
def short_blocks(monkeypatch):
    """So that a few seconds are several blocks, of which few are kept."""
    monkeypatch.setattr("firstshot.common.audio.compressed.BLOCK_FRAMES", 2**15)
    monkeypatch.setattr(compressed, "KEPT_SAMPLES", 0)


def with_content(name, content):
    Path(name).write_bytes(content)
    return Path(name)


def assert_windows_are_pieces(audio, whole):
    windows = audio.windows(0.7)
    shuffled = [windows[row] for row in np.random.default_rng(0).permutation(len(windows))]
    with ThreadPoolExecutor(3) as pool:
        pieces = list(pool.map(lambda window: window.read(audio.native_rate), shuffled))
    for window, piece in zip(shuffled, pieces, strict=True):
        np.testing.assert_array_equal(piece, whole[window.offset :][: window.frames])


@pytest.mark.parametrize(("name", "codec", "format", "options"), COMPRESSED)
def test_compressed_files_are_read_whole_in_silence_and_in_any_order(short_blocks, capfd, name, codec, format, options):
    path = encoded(name, stereo(9), codec, **options)
    audio = open_audio(path, 1)
    whole = audio.read(audio.native_rate)
    assert (audio.format, audio.channels, audio.is_lossy) == (format, 2, format != "FLAC")
    assert audio.seconds == pytest.approx(9, abs=0.13)
    assert 6000 < audio.highest_hz <= 8000
    assert path.suffix in AUDIO_SUFFIXES
    draws_noise = format in ("AAC", "WMA")
    assert np.std(whole - decoded_in_one_go(path)[1, : len(whole)]) <= (0.02 if draws_noise else 1e-6)
    assert_windows_are_pieces(audio, whole)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("name", "rate"), [("a.wav", 48_000), ("a.flac", 44_100), ("a.ogg", 22_050), ("a.mp3", 44_100)]
)
def test_what_libsndfile_writes_reads_as_it_reads_it(short_blocks, name, rate):
    samples = stereo(6.3, rate)
    samples[:: rate // 3] = 0.9  # clicks make Vorbis change its block size
    audio = open_audio(saved(name, samples, rate), 1)
    whole = audio.read(rate)
    np.testing.assert_allclose(whole, soundfile.read(name, dtype="float32")[0][:, 1], atol=1e-5)
    assert_windows_are_pieces(audio, whole)


@pytest.mark.parametrize("format", ["WAV", "WAVEX", "RF64"])
@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "ALAW"])
def test_a_plain_wav_file_has_exactly_the_samples_that_libsndfile_finds(subtype, format):
    audio = open_audio(saved("a.wav", stereo(0.5), subtype=subtype, format=format))
    expected = soundfile.read("a.wav", dtype="float32")[0].T
    np.testing.assert_array_equal(audio.read_channels(RATE, 3), expected[:, 3:])
    assert (audio.format, audio.is_lossy) == ("WAV", subtype in ("PCM_U8", "ULAW", "ALAW"))


def test_an_m4a_file_has_its_own_length_without_the_encoders_silence():
    assert open_audio(encoded("a.m4a", hum(0, 1.01), "aac")).frames == 16_160


@pytest.mark.parametrize(("name", "codec"), [("a.mp3", "mp3"), ("a.m4a", "aac"), ("a.mka", "flac")])
def test_reading_backwards_decodes_each_block_once_and_opens_the_file_twice(short_blocks, monkeypatch, name, codec):
    audio = open_audio(encoded(name, hum(0, 20), codec))
    calls = []

    def counting(owner, method):
        original = getattr(owner, method)
        monkeypatch.setattr(owner, method, lambda *given: calls.append(method) or original(*given))

    counting(compressed.Decoder, "samples")
    counting(compressed.BlockReader, "_reopen")
    for window in reversed(audio.windows(1)):
        window.read(RATE)
    assert (calls.count("samples"), calls.count("_reopen")) == (len(audio._track.blocks), 2)
    assert calls.count("samples") >= 8


@pytest.mark.parametrize("stated", [0, 2 * RATE, 6 * RATE + 44, 2**31, 2**32 - 1])
def test_a_wav_file_is_read_whole_whatever_its_header_says(short_blocks, stated):
    content = wav_bytes(hum(0, 3))
    audio, right = open_audio(with_content("a.wav", stating(content, stated))), with_content("b.wav", content)
    assert (audio.format, audio.is_lossy, audio.fingerprint) == ("WAV", False, open_audio(right).fingerprint)
    assert_windows_are_pieces(audio, audio.read(RATE))


@pytest.mark.parametrize("format", ["WAV", "RF64"])
@pytest.mark.parametrize(
    "trailer",
    [
        chunk(b"LIST", b"INFO" + b"x" * 9001) + chunk(b"bext", b"y" * 9000),
        chunk(b"iXML", b"z" * 20_000)[:-500],
        b"ID3\3\0\0" + b"t" * 9000,
        bytes(20_000),
        b"\x9c\x03" * 20,
    ],
    ids=["chunks", "broken chunk", "tag", "reserved room", "junk"],
)
def test_what_follows_the_samples_is_no_sound(trailer, format):
    content = wav_bytes(hum(0)[:15_999], subtype="PCM_24", format=format)  # of odd size
    assert open_audio(with_content("a.wav", content + trailer)).frames == 15_999


def stating_half_a_second(suffix):
    """Of three, as after a power cut."""
    short = saved(f"short.{suffix}", hum(0, 0.5)).read_bytes()
    header_bytes = 42 if suffix == "flac" else len(short) - RATE
    return with_content(
        f"a.{suffix}", short[:header_bytes] + saved(f"a.{suffix}", hum(0, 3)).read_bytes()[header_bytes:]
    )


def test_no_other_format_loses_what_its_header_leaves_out():
    for suffix in ("au", "flac", "w64"):
        assert open_audio(stating_half_a_second(suffix)).seconds == 3
    for suffix in ("aiff", "caf"):
        with pytest.raises(InputError, match="more sound than its header says"):
            open_audio(stating_half_a_second(suffix))
    tagged = saved("a.aiff", hum(0)).read_bytes() + b"ANNO" + (9000).to_bytes(4, "big") + b"x" * 9000
    assert open_audio(with_content("a.aiff", tagged)).seconds == 1


@pytest.mark.parametrize("stated", [RATE, 0])
def test_eight_bits_count_as_lossy(stated):
    assert open_audio(with_content("a.wav", stating(wav_bytes(hum(0), subtype="PCM_U8"), stated))).is_lossy


def test_flac_segments_that_state_the_length_of_the_whole_recording():
    samples = hum(0, 2)
    content = bytearray(encoded("a.flac", samples, "flac").read_bytes())
    content[22:26] = (60 * RATE).to_bytes(4, "big")
    np.testing.assert_allclose(open_audio(with_content("a.flac", content)).read(RATE), samples, atol=1e-4)


def test_the_last_flac_segment_numbers_its_frames_from_the_start_of_the_whole_recording():
    samples = hum(0, 6)
    content = encoded("whole.flac", samples, "flac").read_bytes()
    with av.open("whole.flac") as container:
        packets = [packet for packet in container.demux() if packet.size]
    first = packets[len(packets) // 2]
    segment = with_content("last.flac", content[: packets[0].pos] + content[first.pos :])
    np.testing.assert_allclose(open_audio(segment).read(RATE), samples[first.pts :], atol=1e-4)


def test_an_ogg_segment_need_not_mark_its_last_page():
    content = encoded("whole.ogg", hum(0, 6), "libopus").read_bytes()
    segment = with_content("segment.ogg", content[: content.rindex(b"OggS")])
    assert 4.9 < open_audio(segment).seconds <= 6


def test_a_variable_rate_mp3_stream_without_its_length():
    samples = np.hstack([np.zeros(8 * 44_100), hum(0, 2, rate=44_100)])
    for order in (samples, samples[::-1]):  # a guess from the first frames is far too long, or far too short
        content = saved("a.mp3", order, 44_100, bitrate_mode="VARIABLE", compression_level=0.5).read_bytes()
        headless = with_content("b.mp3", content[content.index(b"\xff\xfb", 200) :])
        assert open_audio(headless).seconds == pytest.approx(10, abs=0.1)


def halved(suffix):
    """Six seconds, of which half of the bytes are lost. Also gives the samples of the whole."""
    codec = {"wma": "wmav2", "webm": "libopus", "m4a": "aac"}.get(suffix)
    path = encoded(f"a.{suffix}", hum(0, 6), codec) if codec else saved(f"a.{suffix}", hum(0, 6))
    audio = open_audio(path)
    assert audio.seconds == pytest.approx(6, abs=0.1)
    whole = audio.read(audio.native_rate)
    return with_content(path, path.read_bytes()[: path.stat().st_size // 2]), whole


@pytest.mark.parametrize("suffix", ["wav", "rf64", "m4a"])
def test_a_file_cut_in_half_is_named(capfd, suffix):
    with pytest.raises(InputError, match=rf"a\.{suffix} (is cut off|.*incomplete)"):
        open_audio(halved(suffix)[0])
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("suffix", ["wav", "rf64", "aiff", "w64", "au", "ogg", "flac", "mp3", "wma", "webm"])
def test_what_is_left_of_a_file_cut_in_half_can_be_read(capfd, suffix):
    (path, whole), notices = halved(suffix), []
    audio = open_audio(path, on_cut_off=notices.append)
    with av.open(str(path)) as container:
        lengths = [float(packet.duration * packet.time_base) for packet in container.demux() if packet.size]
    assert audio.seconds == pytest.approx(sum(lengths), abs=0.1 + lengths[-1])  # the last packet may be broken
    before_the_cut = audio.read(audio.native_rate, 0, -2000)
    np.testing.assert_allclose(before_the_cut, whole[: len(before_the_cut)], atol=1e-6)
    assert (len(notices), capfd.readouterr().err) == (suffix in ("wav", "rf64"), "")


@pytest.mark.parametrize(("name", "codec"), [("a.m4a", "aac"), ("a.flac", "flac")])
def test_a_hole_in_a_file_is_named(short_blocks, name, codec):
    content = bytearray(encoded(name, hum(0, 10), codec).read_bytes())
    tenth = len(content) // 10
    content[5 * tenth : 7 * tenth] = bytes(2 * tenth)
    with pytest.raises(InputError, match=name):
        open_audio(with_content(name, content)).read(RATE)


def test_joined_files_are_read_whole_or_refused():
    def doubled(path):
        return with_content(path, path.read_bytes() * 2)

    audio = open_audio(doubled(encoded("a.mp3", hum(0, 3), "mp3")))
    assert len(audio.read(RATE)) == pytest.approx(6 * RATE, abs=0.2 * RATE)
    for name in ("a.wav", "a.ogg", "a.flac"):
        with pytest.raises(InputError, match="files joined"):
            open_audio(doubled(saved(name, hum(0, 3))))
    for stated in (0, 2**32 - 1):  # as a recorder that reconnects writes them
        with pytest.raises(InputError, match="files joined"):
            open_audio(with_content("a.wav", stating(wav_bytes(hum(0)), stated)[:-1] * 2))


@pytest.mark.parametrize("name", ["list.m3u8", "list.mp3", "list.ffconcat", "list.wav"])
@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile other.aac\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.aac\n#EXT-X-ENDLIST\n",
    ],
    ids=["concat", "playlist"],
)
def test_a_file_cannot_point_to_another(name, text):
    encoded("other.aac", hum(0), "aac")
    with pytest.raises(InputError, match="cannot be read as audio"):
        open_audio(with_content(name, text.encode()))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.wav", b"", "it is empty"),
        ("a.wav", wav_bytes(np.zeros(0)), "holds no samples"),
        ("a.wav", wav_bytes(hum(0))[:30], "cannot be read"),
        ("a.wav", wav_bytes(np.r_[hum(0), np.nan], subtype="FLOAT"), "NaN"),
        ("a.m4a", b"....", "no known format"),
        ("a.mp3", b"some notes\n" * 500, "cannot be read"),
        ("a.raw", bytes(32_000), "no header"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_audio_is_named(capfd, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        open_audio(with_content(name, content)).read(RATE)
    assert capfd.readouterr().err == ""


def test_a_long_compressed_file_is_refused_before_its_end(short_blocks):
    with pytest.raises(InputError, match="lasts more than 1 s"):
        open_audio(encoded("a.mp3", hum(0, 6), "mp3"), max_seconds=1)


@pytest.mark.parametrize("stated", [0, 2**32 - 1])
def test_a_file_may_grow_while_it_is_read_but_not_change(stated):
    content = stating(wav_bytes(hum(0, 3)), stated)
    audio = open_audio(with_content("a.wav", content[: 44 + 2 * RATE]))
    with_content("a.wav", content)
    np.testing.assert_allclose(audio.read(RATE), hum(0, 3)[:RATE], atol=1e-4)
    saved("a.wav", hum(1, 3))
    with pytest.raises(InputError, match="changed during the run"):
        audio.read(RATE)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_odd_names_and_a_named_pipe():
    for odd in (os.fsdecode(b"L\xfcfter"), "concat:a%d"):
        for path in (saved("a.wav", hum(0)), encoded("a.m4a", hum(0), "aac")):
            assert len(open_audio(path.rename(odd + path.suffix)).read(RATE)) == RATE
    os.mkfifo("pipe.wav")
    with pytest.raises(InputError, match="no regular file"):
        open_audio("pipe.wav")
