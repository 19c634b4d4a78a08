"""Systems from WAV to CSV, cold and warm, beside a plain librosa loop that only computes the spectrograms."""

import argparse
import tempfile
import time
from pathlib import Path

import librosa
from measure import firstshot


def plain_loop(files: list[Path]) -> float:
    started = time.perf_counter()
    for file in files:
        samples, rate = librosa.load(file, sr=None)
        librosa.feature.melspectrogram(y=samples, sr=rate, n_fft=1024, hop_length=512, n_mels=128)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Further options go to `firstshot run dev`.")
    parser.add_argument("data", type=Path, help="an edition folder, such as data/dcase2023t2")
    parser.add_argument("--systems", default="multiview,gisp_max_gmm,gisp_twfr_perturb", help="each is run alone")
    args, options = parser.parse_known_args()

    files = sorted(args.data.glob("dev_data/raw/*/*/*.wav"))
    plain_loop(files[:5])  # librosa's imports and compilation stay out of its time; ours are counted
    for file in files:
        file.read_bytes()  # so that neither side waits for the disk
    plain = plain_loop(files)
    print(f"{len(files):,} clips: librosa loop {plain:.1f} s", flush=True)
    for system in args.systems.split(","):
        with tempfile.TemporaryDirectory() as folder:
            command = ["run", "dev", "--data", args.data.absolute(), "--systems", system, *options]
            cold, warm = firstshot(Path(folder), *command), firstshot(Path(folder), *command)
        print(f"{system}: cold {cold} ({plain / cold.seconds:.2f}x the loop); warm {warm}", flush=True)


if __name__ == "__main__":
    main()
