"""The other commands as whole processes, and `detect` on long recordings beside merely decoding them."""

import argparse
import shutil
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import numpy as np
import soundfile
import soxr
from measure import firstshot, measure

FORMATS = (("wav", 16_000, 1), ("wav", 48_000, 2), ("flac", 44_100, 2), ("ogg", 44_100, 2), ("mp3", 44_100, 2))


def long_recording(path: Path, clips: list[Path], rate: int, channels: int, minutes: int) -> float:
    """Write it, and return the seconds that decoding it takes."""
    with soundfile.SoundFile(path, "w", rate, channels) as file:
        for clip in islice(cycle(clips), 6 * minutes):
            samples, own_rate = soundfile.read(clip, dtype="float32")
            file.write(np.tile(np.resize(soxr.resample(samples, own_rate, rate), 10 * rate)[:, None], channels))
    started = time.perf_counter()
    for _ in soundfile.blocks(path, 10 * rate, dtype="float32"):
        pass
    return time.perf_counter() - started


def known_clips(clips: list[Path]) -> list[str]:
    return [f"--{'faulty' if 'anomaly' in clip.name else 'healthy'}={clip}" for clip in clips]


def stream_and_report(folder: Path, path: Path, seconds: int) -> None:
    """The same file through a pipe, and with a report."""
    piped = 'cat "$1" | "$0" -m firstshot detect --model model - --json'
    cost = measure(["sh", "-c", piped, sys.executable, path], folder)
    print(f"  as a stream: {cost}, {seconds / cost.seconds:.0f}x real time", flush=True)
    cost = firstshot(folder, "detect", "--model", "model", path, "--report", "report.html")
    print(f"  with --report: {cost}, {(folder / 'report.html').stat().st_size / 1e6:.1f} MB", flush=True)


def editions(folder: Path, machine: Path, repeats: int = 3) -> None:
    """The same clips under DCASE's names and in plain folders, in turns and each time with an empty cache."""
    for number, clip in enumerate(sorted(machine.glob("t*/*.wav"))):
        part, label = clip.parent.name, "anomaly" if "anomaly" in clip.name else "normal"
        places = [
            f"dcase2027t2/dev_data/raw/m/{part}/section_00_source_{part}_{label}_{number:04d}.wav",
            f"dcase2027t2/eval_data/raw/n/{part}/section_00_{number:04d}.wav",
            f"plain/m/{part}/{label if part == 'test' else ''}/take {number}.wav",
        ]
        for place in places:
            (folder / place).parent.mkdir(parents=True, exist_ok=True)
            (folder / place).symlink_to(clip)
    seconds: dict[str, list[float]] = {"dcase2027t2": [], "plain": []}
    for data in list(seconds) * repeats:
        shutil.rmtree(folder / "cache", ignore_errors=True)
        seconds[data].append(firstshot(folder, "run", "dev", "--data", data, "--systems", "multiview").seconds)
    named, plain = map(median, seconds.values())
    print(f"run dev: {named:.2f} s under DCASE's names, {plain:.2f} s in plain folders: {plain / named:.2f}x")
    (folder / "2027.yaml").write_text("year: 2027\neval_machines: [n]\n")
    for command in (
        ["score", "results/plain/dev"],
        ["run", "eval", "--data", "dcase2027t2", "--edition", "2027.yaml", "--systems", "multiview"],
        ["package", "results/2027/eval/multiview"],
    ):
        print(f"{' '.join(command)}: {firstshot(folder, *command)}", flush=True)
    print(f"validate: {firstshot(folder, 'validate', next(folder.glob('results/2027/eval/submission/*.zip')))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("machine", type=Path, help="a machine's folder, with train/ and test/")
    parser.add_argument("--minutes", type=int, default=60)
    parser.add_argument("--editions", action="store_true", help="only a new year and an own benchmark")
    args = parser.parse_args()
    train, clips = args.machine.absolute() / "train", sorted(args.machine.absolute().glob("test/*.wav"))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        editions(folder, args.machine.absolute())
        if args.editions:
            return
        print(f"python -c pass: {measure([sys.executable, '-c', 'pass'], folder)}")
        for command in (
            ["--help"],
            ["systems"],
            ["fit", train, "--model", "model"],
            ["detect", "--model", "model", clips[0]],
            ["check", "--model", "model", *known_clips(clips)],
        ):
            print(f"{command[0]}: {firstshot(folder, *command)}", flush=True)
        for suffix, rate, channels, minutes in [
            (*FORMATS[0], 10 * args.minutes),
            *((*each, args.minutes) for each in FORMATS),
        ]:
            path = folder / f"long.{suffix}"
            decoding = long_recording(path, clips, rate, channels, minutes)
            cost = firstshot(folder, "detect", "--model", "model", path, "--csv", "found.csv")
            print(
                f"{minutes} min, {suffix}, {rate} Hz x {channels}: {cost}, "
                f"{60 * minutes / cost.seconds:.0f}x real time; decoding {decoding:.1f} s",
                flush=True,
            )
            if minutes > args.minutes:
                stream_and_report(folder, path, 60 * minutes)
        print(f"demo: cold {firstshot(folder, 'demo')}; warm {firstshot(folder, 'demo')}")
        print(f"package: {firstshot(folder, 'package', 'thuee', '--results', 'results/demo/eval')}")
        print(f"validate: {firstshot(folder, 'validate', next(folder.glob('results/demo/eval/submission/*.zip')))}")


if __name__ == "__main__":
    main()
