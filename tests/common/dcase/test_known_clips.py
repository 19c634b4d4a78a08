import pickle
from pathlib import Path

import numpy as np
from recorded import RATE, encoded, hum, saved

from firstshot.common.audio.reading import open_audio
from firstshot.common.dcase.known_clips import open_clips


def opened(paths, channel=0):
    return list(open_clips([paths], channel, cores=2).values())


def test_known_clips_are_not_opened_again(monkeypatch):
    paths = [saved("a.wav", hum(0)), encoded("b.mp3", hum(1), "mp3"), saved("c.wav", hum(2))]
    first = opened(paths)
    expected = [open_audio(path).fingerprint for path in paths]
    with monkeypatch.context() as patch:
        patch.setattr("firstshot.common.audio.reading.file_track", None)
        patch.setattr("firstshot.common.audio.reading.Audio.read_channels", None)
        again = opened(paths)
        assert again == first
        assert [each.fingerprint for each in pickle.loads(pickle.dumps(again))] == expected
    np.testing.assert_array_equal(again[1].read(RATE), first[1].read(RATE))

    saved("new.wav", hum(3)).replace("a.wav")
    Path("c.wav").write_bytes(b"no audio")
    changed, same, broken, missing = opened([*paths, Path("d.wav")])
    assert (changed.fingerprint != expected[0], same.fingerprint) == (True, expected[1])
    assert ("c.wav cannot be read" in str(broken), "d.wav cannot be read" in str(missing)) == (True, True)
    assert "no channel 1" in str(opened(paths[:1], 1)[0])
