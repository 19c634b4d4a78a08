import re
import shutil
from base64 import b64decode
from io import BytesIO
from pathlib import Path

import numpy as np
import soundfile
from humming_model import humming_model, played
from hums import hum, write

from firstshot.detector import Model, fit
from firstshot.monitor.output.pictures import SideBySide


def loudest_hertz(page):
    """Of each player."""
    sounds = [soundfile.read(BytesIO(b64decode(each)))[0] for each in re.findall('audio/mpeg;base64,([^"]+)', page)]
    return [round(np.abs(np.fft.rfft(each, 16000)).argmax(), -1) for each in sounds]


def test_the_report_plays_training_audio_only_while_it_is_where_it_was(cli):
    fit(write("normal/long.wav", hum(0, 24)), window=1, channel=0).save("model")
    write(name := "<b>'&.wav", played("...FFFFFF"))
    assert cli("detect", "--model", "model", name, "--report", "out/report.html").status == 0
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert (loudest_hertz(page), page.count("data:image/webp")) == ([3500, 440], 3)
    assert "From 0:00:03 in &lt;b&gt;&#39;&amp;.wav, raised at 0:00:07" in page
    assert not re.search("<script|https?:|was not found", page)

    write("normal/long.wav", hum(0, 24, pitch=900))
    assert cli("detect", "--model", "model", name, "--report", "out/report.html").status == 0
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert (loudest_hertz(page), "a healthy window of the new audio" in page) == ([3500, 440], True)
    shutil.rmtree("normal")
    assert Model.load("model").profile_.training_audio(0, 0) is None


def test_a_report_with_many_events_lists_all_and_shows_the_gravest(cli, monkeypatch):
    monkeypatch.setattr("firstshot.monitor.output.event_report.MOST_SHOWN", 1)
    humming_model().save("model")
    cli("detect", "--model", "model", write("a.wav", played("000" + "." * 12 + "FFFF")), "--report", "report.html")
    _, stop, fault = Path("report.html").read_text(encoding="utf-8").split("<section")
    assert ("No signal" in stop, "<img" in stop, "<img" in fault) == (True, False, True)


def test_a_report_without_events_shows_the_worst_window(cli):
    humming_model().save("model")
    cli("detect", "--model", "model", write("a.wav", played("F")), "--report", "report.html")
    assert loudest_hertz(Path("report.html").read_text(encoding="utf-8")) == [3500]


def test_a_picture_holds_the_whole_band_of_a_wide_model():
    rng = np.random.default_rng(0)
    soundfile.write("normal.wav", rng.normal(0, 0.02, 8 * 48000), 48000)
    soundfile.write("new.wav", rng.normal(0, 0.02, 48000) + 0.1 * np.sin(np.arange(48000) * np.pi * 5 / 6), 48000)
    model = fit("normal.wav", window=1)
    profile = model.profile_
    own, normal = SideBySide.of(next(model.detect("new.wav")), profile).images
    assert abs(profile.scale.hertz[(own - normal).mean(axis=1).argmax()] - 20_000) < 200
