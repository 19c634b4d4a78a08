"""Max-GMM from WAV to CSV, against a plain librosa loop that only computes the spectrograms."""

import argparse
import statistics
import time
from pathlib import Path

import librosa
from measure import cold_run


def plain_loop(files: list[Path]) -> float:
    started = time.perf_counter()
    for file in files:
        samples, rate = librosa.load(file, sr=None)
        librosa.feature.melspectrogram(y=samples, sr=rate, n_fft=1024, hop_length=512, n_mels=128)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="an edition folder, such as data/dcase2023t2")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    files = sorted(args.data.glob("dev_data/raw/*/*/*.wav"))
    plain_loop(files[:5])  # librosa's imports and compilation stay out of its time; ours are counted
    ratios = []
    for _ in range(args.repeats):
        for file in files:
            file.read_bytes()  # so that neither side waits for the disk
        plain, ours = plain_loop(files), cold_run(args.data, "--systems", "gisp_max_gmm")
        ratios.append(plain / ours.seconds)
        print(f"{len(files)} clips: librosa {plain:.1f} s; firstshot {ours}; {ratios[-1]:.2f}x", flush=True)
    print(f"median {statistics.median(ratios):.2f}x")


if __name__ == "__main__":
    main()
