"""The cost of reading a long recording window by window, in each format, beside libsndfile's plain pass over it.

Then the cost of opening, loading and hashing it as clips, as a first run does.

    python benchmarks/reading.py RECORDING.wav

It needs the ffmpeg program, to make the other formats.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import soundfile

from firstshot.common.audio.reading import open_audio
from firstshot.common.audio.streams import stream_windows

WINDOW_SECONDS = 10
LIBSNDFILE_READS = ("wav", "flac", "mp3", "ogg")


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def read_windows(path: Path, step: int) -> None:
    audio = open_audio(path, max_seconds=float("inf"))
    for window in audio.windows(WINDOW_SECONDS)[::step]:
        window.read(audio.native_rate)


def read_stream(path: Path) -> None:
    with path.open("rb") as file:
        for window in stream_windows(file, WINDOW_SECONDS):
            window.read(window.native_rate)


def compare_on_clips(recording: Path, folder: str) -> None:
    rate, paths = soundfile.info(recording).samplerate, []
    for number, block in enumerate(soundfile.blocks(recording, WINDOW_SECONDS * rate, fill_value=0)):
        paths.append(Path(folder, f"{number}.wav"))
        soundfile.write(paths[-1], block, rate)
    ours = cpu_seconds(lambda: [open_audio(path).loaded().content_key for path in paths])
    plain = cpu_seconds(lambda: [len(soundfile.read(path, dtype="float32")[0]) for path in paths])
    print(
        f"\nA WAV clip, loaded and hashed: {1000 * ours / len(paths):.2f} ms, or {ours / plain:.2f} of soundfile.read"
    )


def main(recording: Path) -> None:
    hours = soundfile.info(recording).duration / 3600
    print("CPU seconds for an hour\n\n| Format | In order | Backwards | As a stream | libsndfile, at once |")
    print("|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for suffix in (*LIBSNDFILE_READS, "aac", "webm"):
            path = Path(folder, f"recording.{suffix}")
            subprocess.run(["ffmpeg", "-v", "error", "-i", recording, path], check=True)
            works = [partial(read_windows, path, 1), partial(read_windows, path, -1), partial(read_stream, path)]
            if suffix in LIBSNDFILE_READS:
                works.append(partial(soundfile.read, path, dtype="float32"))
            print(f"| {suffix} |", " | ".join(f"{cpu_seconds(work) / hours:.2f}" for work in works), "|", flush=True)
        compare_on_clips(recording, folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
