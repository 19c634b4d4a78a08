import re
from base64 import b64decode
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import soundfile
from made_up import names_of, write, write_rows
from PIL import Image

from firstshot.common.audio.clip_media import MAX_SECONDS, media_of
from firstshot.eval.figures import hardest_clips
from firstshot.eval.ranking import read_standings
from firstshot.eval.report import report_html

NAMES = [labelled for _, labelled in names_of(2023, "00", 12)]
SCORES = [1, 9, 2, 9, 2, 9, 2, 9, 3, 0, 2, 9]  # the source anomaly 9 scores lowest of all


class Tone:
    def __init__(self, hertz=2000, rate=16_000, seconds=1.0, amplitude=0.01):
        self.hertz, self.native_rate, self.seconds, self.amplitude, self.reads = hertz, rate, seconds, amplitude, 0
        self.fingerprint = f"{hertz} Hz"

    def read(self, rate):
        self.reads += 1
        return self.amplitude * np.sin(2 * np.pi * self.hertz * np.arange(int(self.seconds * rate)) / rate)


@pytest.fixture
def rows():
    write_rows("a/anomaly_score_fan_section_00_test.csv", NAMES, SCORES)
    return read_standings([Path("a")], resamples=0)


def decoded(address):
    return BytesIO(b64decode(address.partition(",")[2]))


def test_the_hardest_clip_comes_first_with_a_typical_one_of_its_domain():
    write_rows("a/anomaly_score_fan_section_00_test.csv", NAMES, [1, 8, 0, 8, 2, 8, 0, 8, 9, 8, 0, 8])
    (row,) = read_standings([Path("a")], resamples=0)
    source, target = hardest_clips([row.result])
    assert (source.domain, source.clips[0][:3], source.typical) == ("source", (NAMES[8], False, 1), NAMES[0])
    assert (target.clips[0].outranked, target.typical in NAMES[2::4]) == (1 / 6, True)


@pytest.mark.parametrize(("hertz", "rate"), [(2000, 16_000), (12_000, 48_000)])
def test_a_tone_is_seen_and_heard_at_its_pitch(hertz, rate):
    media = media_of(Tone(hertz, rate))
    picture = np.array(Image.open(decoded(media.picture)))
    height = 1 - picture.mean(axis=1).argmax() / len(picture)
    assert height * media.highest_khz * 1000 == pytest.approx(hertz, rel=0.05)
    samples, new_rate = soundfile.read(decoded(media.sound))
    assert np.abs(np.fft.rfft(samples)).argmax() * new_rate / len(samples) == pytest.approx(hertz, rel=0.01)
    assert (np.abs(samples).max() > 0.5, round(media.level_db)) == (True, -43)


def test_silence_stays_dark_and_a_long_clip_is_cut():
    media = media_of(Tone(seconds=30, amplitude=0))
    assert (np.array(Image.open(decoded(media.picture))).max(), media.seconds) == (0, MAX_SECONDS)


def test_each_clip_is_drawn_once_however_often_the_report_is_written(rows):
    audio = {("fan", name): Tone(100 * place, seconds=0.3) for place, name in enumerate(NAMES, 1)}
    pages = [report_html(rows, audio=audio.__getitem__) for _ in range(2)]
    reads = [tone.reads for tone in audio.values()]
    assert (pages[0] == pages[1], max(reads), sum(reads)) == (True, 1, pages[0].count("<audio"))
    assert "<audio" not in report_html(rows)


def test_score_takes_the_audio_and_survives_a_bad_file(cli, rows):
    write(f"data/fan/test/{NAMES[9]}", "no audio")
    for name in NAMES[:9]:
        soundfile.write(f"data/fan/test/{name}", Tone(seconds=0.3).read(16_000), 16_000)
    assert cli("score", "a", "--data", "data", "--out", "out").status == 0
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert (page.count("<audio"), page.count("<img"), page.count("cannot be read")) == (5, 5, 2)
    assert set(re.findall(r'src="(\w+):', page)) == {"data"}
    assert "Also give --out" in cli("score", "a", "--data", "data").err
    Path("data/fan").rename("data/valve")
    assert "none of the scored clips" in cli("score", "a", "--data", "data", "--out", "out").err
