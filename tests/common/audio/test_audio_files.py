import zipfile
from pathlib import Path

import numpy as np
import pytest
from recorded import RATE, encoded, hum, saved, wav_bytes

from firstshot.common.audio.audio_files import audio_paths, open_files, open_recording
from firstshot.common.audio.reading import open_audio
from firstshot.common.errors import InputError


def folder_of(names):
    for name in names:
        (path := Path("new", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(wav_bytes(np.zeros(RATE // 4)))
    return Path("new")


def names_in(paths):
    return [path.relative_to("new").as_posix() for path in paths]


@pytest.mark.parametrize(
    "names",
    [
        ["take.wav", "take 1.wav", "take 2.wav", "take 2a.wav", "take 10.wav", "take 100.wav"],
        [*(f"{0x5E90A480 + 10 * number:08X}.WAV" for number in range(30)), "test 2.wav", "test 10.wav"],
        [f"rec_{number:04x}_left.wav" for number in (9, 10, 15, 16, 159, 160, 256, 0xA000, 0xFFFF)],
        [f"{day}/take.wav" for day in ("2027.1.1", "2027.1.2", "2027.1.9", "2027.1.10", "2027.2.10", "2027.10.1")],
        ["2027.1.9.wav", "2027.1.10.wav", "2027.1.10 (2).wav", "2027.1.10 (10).wav"],
        ["20270109_235950.wav", "20270110_000000.wav", "20270110_000000a.wav", "20270110_000010.wav"],
        ["9999.wav", "10000.wav", "cafe9.wav", "cafe10.wav", "rec.9", "rec.10"],
    ],
    ids=["takes", "hexadecimal time", "hexadecimal counter", "dotted folders", "dotted files", "times", "counters"],
)
def test_files_come_in_the_order_in_which_they_were_made(names):
    assert names_in(audio_paths(folder_of(names))) == names


def test_audio_under_any_suffix_is_used_and_the_other_files_are_counted(caplog):
    folder = folder_of(["a.wav", "a.wav.bak", "a.wav~", "no suffix"])
    kinds = {"b.ts": "mpegts", "c.m4b": "ipod", "d.3ga": "3gp", "e.adts": "adts"}
    for name, format in kinds.items():
        encoded(folder / name, hum(0), "aac", format=format)
    encoded(folder / "f.spx", hum(0), "libopus", format="ogg")
    with zipfile.ZipFile(folder / "backup.zip", "w") as archive:
        archive.write(encoded("inside.mp3", hum(0, 5), "mp3"))
    (folder / "notes.txt").write_text("notes " * 500, encoding="utf-16")
    (folder / "code.ts").write_text("let level = 1;\n" * 500)
    (folder / "quiet.pcm").write_bytes(np.random.default_rng(0).integers(-2, 2, 10 * RATE, np.int16).tobytes())
    (folder / "broken.wav").write_text("no audio")
    files = open_files(folder)
    assert names_in(files.readable) == ["a.wav", *kinds, "f.spx", "no suffix"]
    assert ["broken.wav cannot be read" in fault for fault in files.faults] == [True]
    assert files.notices == caplog.messages == [f"Files skipped as not audio: 6 ({folder / 'a.wav~'}, ...)."]


def test_a_folder_that_is_named_twice_counts_once_and_links_to_files_keep_their_own_order():
    folder = folder_of(["day/a.wav", "day/b.wav"])
    Path("alias").symlink_to(folder)
    (folder / "latest").symlink_to("day")
    (folder / "day/up").symlink_to("..")
    files = open_files([folder, folder.absolute(), "alias", "new/day/../day", "alias/day/b.wav"])
    assert (names_in(files.readable), files.notices) == (["day/a.wav", "day/b.wav"], [])
    Path("ordered").mkdir()
    for number, name in enumerate("bab"):
        Path(f"ordered/{number}.wav").symlink_to(f"../new/day/{name}.wav")
    assert [path.resolve().stem for path in open_files("ordered").readable] == list("bab")


def test_a_recording_that_was_cut_off_is_used_with_a_notice_and_a_clip_is_refused(caplog):
    whole = open_audio(saved("whole.wav", hum(0, 4))).read(RATE)
    for name in ("a.wav", "b.wav"):
        Path(name).write_bytes(Path("whole.wav").read_bytes()[: 44 + 4 * RATE + 1])
    files = open_files(["a.wav", "b.wav", "whole.wav"])
    np.testing.assert_array_equal(files.all()[Path("a.wav")].read(RATE), whole[: 2 * RATE])
    (notice,) = files.notices
    assert ("a.wav is cut off" in notice, "1 more" in notice, caplog.messages) == (True, True, [notice])
    assert open_recording("a.wav") == files.readable[Path("a.wav")]
    with pytest.raises(InputError, match="is cut off"):
        open_audio("a.wav")
