"""`beats_bands` and `varmin_knn` against the public code of the 2026 recipe: agreement, and speed in one run.

It needs kasahart/asd-experiments at 1a16087, and what asdkit_reference.py needs: the public side runs the BEATs of its
makers, as ASDKit holds it. Both sides get the same random weights at full size, and run in fp32 from loading the
weights to the scores. The back end is timed alone on blends of the clips' features, 1,000 to fit and 200 to score.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from asdkit_parity import difference
from asdkit_reference import random_beats

from firstshot.common.audio.parallel import tune_process
from firstshot.common.backends.backend import NormalFeatures
from firstshot.common.backends.varmin_knn import VarminKnn
from firstshot.common.nets.bands import deviation_pooling
from firstshot.common.nets.hardware import usable_cores
from firstshot.detector import Detector

PASS_MARK = 1e-5


def their_tokens(path, files):
    """(frames, bands, width) for each file, behind the subtraction."""
    from asd_min.pooling import sequence_to_time_frequency
    from asd_min.waveform import condition_audio, load_audio
    from asdkit.models.pretrained_models.beats.BEATs import BEATs, BEATsConfig

    saved = torch.load(path, weights_only=True)
    model = BEATs(BEATsConfig(saved["cfg"])).eval()
    model.load_state_dict(saved["model"])
    for file in files:
        with torch.inference_mode():
            tokens, _ = model.extract_features(torch.tensor(condition_audio(load_audio(file), "w1"))[None])
        yield sequence_to_time_frequency(tokens, (tokens.shape[1] // 8, 8))[0]


def their_pooling(tokens):
    from asd_min.pooling import frequency_pooling

    return frequency_pooling(tokens[None], mode="rdp", gamma=4)[0]


def their_scores(features, fitted):
    """As its runner does, it also scores the training clips, for the threshold."""
    from asd_min.beam import BEAMVarianceMin

    names, backend = np.arange(len(features)).astype(str), BEAMVarianceMin(rescale_k=4)
    normal = {"embed_freq": features[:fitted], "path": names[:fitted]}
    backend.fit(normal)
    backend.anomaly_score(normal)
    return backend.anomaly_score({"embed_freq": features[fitted:], "path": names[fitted:]})["main"]


def our_scores(features, fitted, threads):
    model = VarminKnn().fit(NormalFeatures.of(features[:fitted]), threads).model
    return VarminKnn().score(model, features[fitted:], threads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("public", type=Path, help="asd-experiments at 1a16087")
    parser.add_argument("checkout", type=Path, help="ASDKit at ed27d82")
    parser.add_argument("machine", type=Path, help="with train/ and test/ of stereo clips")
    parser.add_argument("--clips", type=int, default=12, help="to fit, and half as many to score")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy computer, held to one core by taskset")
    args = parser.parse_args()
    sys.path[:0] = [str(args.public / "src"), str(args.checkout)]
    tune_process()
    threads = usable_cores()
    torch.set_num_threads(threads)
    torch.manual_seed(0)

    def timed(work):
        clock = time.process_time if args.cpu_time else time.perf_counter
        started = clock()
        return work(), clock() - started

    def theirs():
        tokens = list(their_tokens(path, train + test))
        features = torch.stack([their_pooling(each) for each in tokens]).numpy()
        return tokens, features, their_scores(features, len(train))

    def ours():
        options = {"front_end": "far_subtracted", "keep_outliers": True, "device": "cpu"}
        return Detector("beats_bands", preset="paper", model=str(path), **options).fit(train).decision_function(test)

    train = sorted(args.machine.glob("train/*.wav"))[: args.clips]
    test = sorted(args.machine.glob("test/*.wav"))[: args.clips // 2]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "BEATs.pt")
        random_beats({}, path.parent)
        (tokens, features, expected), their_seconds = timed(theirs)
        scores, our_seconds = timed(ours)
    print(f"WAV to scores, {len(tokens)} clips: {their_seconds:.1f} s, ours {our_seconds:.1f} s, ", end="")
    print(f"{their_seconds / our_seconds:.2f}x")

    blends = np.random.default_rng(0).dirichlet(np.full(len(features), 0.5), 1200).astype(np.float32)
    many = np.tensordot(blends, features, 1)
    rounds = [
        (timed(lambda: their_scores(many, 1000)), timed(lambda: our_scores(many, 1000, threads))) for _ in range(5)
    ]
    their_seconds, our_seconds = np.median([[side[1] for side in each] for each in rounds], axis=0)
    print(
        f"varmin_knn, 1,000 clips: {their_seconds:.2f} s, ours {our_seconds:.2f} s, {their_seconds / our_seconds:.1f}x"
    )

    differences = {
        "pooling, of its largest value": max(
            difference(deviation_pooling(each.transpose(0, 1), 4), their_pooling(each)) for each in tokens
        ),
        "varmin_knn on the clips": abs(our_scores(features, len(train), 1) - expected).max(),
        "varmin_knn on the blends": abs(rounds[0][0][0] - rounds[0][1][0]).max(),
        "WAV to scores": abs(scores - expected).max(),
    }
    print(f"The scores range over {np.ptp(expected):.1e}, and those of the blends over {np.ptp(rounds[0][0][0]):.1e}.")
    for name, found in differences.items():
        print(f"{name}: {found:.1e}, {'passes' if found <= PASS_MARK else 'FAILS'}")
    sys.exit(not all(found <= PASS_MARK for found in differences.values()))


if __name__ == "__main__":
    main()
