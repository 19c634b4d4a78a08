"""A clip as a small spectrogram and a small MP3, to stand inside a page."""

from base64 import b64encode
from io import BytesIO
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from firstshot.common.audio.reading import Audio

MAX_SECONDS = 20  # the challenge's longest clips last 18 s
# The rest are judgements, for a page that stays small.
WIDTH, HEIGHT = 240, 128
RANGE_DB = 60

_FFT_SIZE, _HOP = 512, 256
_SHADES = 32
_COLOURS = np.array([(8, 6, 30), (70, 20, 115), (185, 55, 110), (250, 140, 60), (252, 250, 190)])  # quiet to loud
_SILENCE = 1e-14  # in power
_BITS_PER_SAMPLE = 2
_QUICK_ENCODING = {"compression_level": "7"}  # several times as fast as the default


class ClipMedia(NamedTuple):
    picture: str  # data addresses
    sound: str
    seconds: float
    highest_khz: float
    level_db: float  # of full scale


def media_of(audio: "Audio") -> ClipMedia:
    """The clip's first `MAX_SECONDS`."""
    rate = 16_000 if audio.native_rate <= 16_000 else 32_000
    samples = audio.read(rate)[: MAX_SECONDS * rate].astype(float)
    samples -= samples.mean()
    level = 10 * np.log10(np.mean(samples**2) + _SILENCE)
    picture, sound = _address("image/png", _picture(samples)), _address("audio/mpeg", _sound(samples, rate))
    return ClipMedia(picture, sound, len(samples) / rate, rate / 2000, float(level))


def _picture(samples: np.ndarray) -> bytes:
    """Time runs to the right, and frequency upwards on a linear scale."""
    from PIL import Image

    from firstshot.common.audio.spectral import band_power, hann, mean_bank  # scoring without audio needs no SciPy

    bank = mean_bank(range(1, _FFT_SIZE // 2 + 2, _FFT_SIZE // 2 // HEIGHT), _FFT_SIZE)
    bands = band_power(np.pad(samples, _FFT_SIZE // 2), hann(_FFT_SIZE), _HOP, bank).T
    columns = [part.mean(axis=0) for part in np.array_split(bands, min(WIDTH, len(bands)))]
    levels = 10 * np.log10(np.transpose(columns)[::-1] + _SILENCE)

    darkest = max(np.quantile(levels, 0.999) - RANGE_DB, 10 * np.log10(_SILENCE))
    brightness = np.clip((levels - darkest) / RANGE_DB, 0, 1)
    image = Image.fromarray(np.round(brightness * (_SHADES - 1)).astype(np.uint8))
    places, anchors = np.linspace(0, 1, _SHADES), np.linspace(0, 1, len(_COLOURS))
    palette = np.transpose([np.interp(places, anchors, channel) for channel in _COLOURS.T])
    image.putpalette(palette.astype(np.uint8).tobytes())
    content = BytesIO()
    image.save(content, "PNG", optimize=True)
    return content.getvalue()


def _sound(samples: np.ndarray, rate: int) -> bytes:
    """Machine recordings are quiet, so each is brought to the same peak."""
    import av

    peak = max(np.abs(samples).max(), np.sqrt(_SILENCE))
    frame = av.AudioFrame.from_ndarray(np.array([0.7 * samples / peak], np.float32), format="fltp", layout="mono")
    frame.sample_rate = rate
    content = BytesIO()
    with av.open(content, "w", format="mp3") as file:
        stream = file.add_stream("mp3", rate, _QUICK_ENCODING, layout="mono", bit_rate=_BITS_PER_SAMPLE * rate)
        file.mux([*stream.encode(frame), *stream.encode()])
    return content.getvalue()


def _address(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{b64encode(content).decode()}"
