"""`multires` and ASDKit's, each trained several times on the same clips for the same number of steps.

ASDKit trains in Lightning and scores with its own back end. Ours holds no clips out here, so that the clips are the
same. All clips must have one length. See asdkit_reference.py for what it needs.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from asdkit_reference import RATE, their_frontend

from firstshot.common import metrics
from firstshot.common.audio.clip import target_mask
from firstshot.common.dcase.dataset import load_dataset
from firstshot.common.dcase.layout import machine_folders
from firstshot.common.nets.objectives import Classes
from firstshot.common.storage.cache import NoCache
from firstshot.common.system import Context, TrainingData
from firstshot.systems.discriminative.system import class_with_domain
from firstshot.systems.registry import SYSTEMS


def ours(args, units, seed):
    settings = SYSTEMS["multires"].settings(epochs=args.epochs, batch_size=args.batch)
    system = SYSTEMS["multires"].system(settings, Context(seed, NoCache(), torch.get_num_threads()))
    network = system.train(TrainingData([each for unit in units for each in unit.train]))
    for unit in units:
        detector = system.fit(network, unit.train, np.zeros(len(unit.train), dtype=bool)).detector
        yield system.score(network, detector, [each.audio for each in unit.test])["multires"]


def theirs(args, units, seed):
    import lightning.pytorch as lightning

    lightning.seed_everything(seed, verbose=False)
    recordings = [each for unit in units for each in unit.train]
    classes = Classes(recordings, class_with_domain)
    one_hot = torch.eye(len(classes))[classes.labels(recordings)]
    examples = [{"wave": wave_of(each), "onehot_main": one_hot[row]} for row, each in enumerate(recordings)]
    with tempfile.TemporaryDirectory() as folder:
        frontend = their_frontend(
            args.checkout, "multires", recordings[0].audio.seconds, len(classes), {}, Path(folder)
        )
        quiet = dict.fromkeys(["enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
        trainer = lightning.Trainer(max_epochs=args.epochs, logger=lightning.loggers.CSVLogger(folder), **quiet)
        trainer.fit(frontend, torch.utils.data.DataLoader(examples, args.batch, shuffle=True))
    from asdkit.backends import Knn

    @torch.no_grad()
    def extracted(clips):
        embeddings = torch.cat([frontend.eval().extractor(wave_of(each)[None]) for each in clips]).numpy()
        return {"embed": embeddings, "is_target": target_mask(clips).astype(int), "section": np.zeros(len(clips))}

    for unit in units:
        is_target = target_mask(unit.train)
        is_rare = is_target.sum() < 0.2 * (~is_target).sum()  # otherwise SMOTE raises an error
        backend = Knn(1, 1, smote_ratio=0.2 if is_rare else 0)
        backend.fit(extracted(unit.train))
        yield backend.anomaly_score(extracted(unit.test))["main"]


def wave_of(recording):
    return torch.tensor(recording.audio.read(RATE))


def official_score(units, scores):
    areas = []
    for unit, own in zip(units, scores, strict=True):
        anomalous = np.array([each.anomalous for each in unit.test])
        areas += metrics.official_areas(anomalous, target_mask(unit.test), own)
    return 100 * metrics.harmonic_mean(areas)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="ASDKit at ed27d82")
    parser.add_argument("data", type=Path, help="a small edition folder, such as data/dcase2023t2")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--batch", type=int, default=16)
    args = parser.parse_args()

    units = load_dataset(machine_folders(args.data, "dev"), "dev").units
    scores = {"ASDKit": [], "firstshot": []}
    for seed in range(args.seeds):
        for program, run in (("ASDKit", theirs), ("firstshot", ours)):
            scores[program].append(official_score(units, run(args, units, seed)))
            print(f"seed {seed}, {program}: {scores[program][-1]:.1f}", flush=True)
    for program, found in scores.items():
        print(f"{program}: mean {np.mean(found):.1f}, standard deviation {np.std(found, ddof=1):.1f}")


if __name__ == "__main__":
    main()
