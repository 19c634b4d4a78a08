"""What TWFR-GMM would score with each unit's r chosen on its test labels: a ceiling, and never a result."""

import argparse
from pathlib import Path

import numpy as np

from firstshot.common import metrics
from firstshot.common.audio.clip import target_mask
from firstshot.common.backends.gaussian import Whitening
from firstshot.common.dcase.dataset import load_dataset
from firstshot.common.dcase.layout import machine_folders
from firstshot.common.storage.cache import NoCache
from firstshot.common.system import Context
from firstshot.systems.gisp_twfr_gmm.settings import TWFR_PERTURB

SETTINGS = TWFR_PERTURB.preset("fast")


def areas_by_r(unit):
    """(candidates, areas), without SMOTE, which the 40-clip splits do not need."""
    feature = TWFR_PERTURB.system(SETTINGS, Context(0, NoCache())).feature
    train, test = (np.stack([feature(each.audio) for each in part], axis=1) for part in (unit.train, unit.test))
    anomalous, target = np.array([each.anomalous for each in unit.test]), target_mask(unit.test)
    areas = []
    for normal, new in zip(train, test, strict=True):
        gaussian = Whitening.fit(normal, SETTINGS.shrinkage, SETTINGS.regulariser)
        scores = gaussian.surprise(gaussian.apply_together(new))
        has_domains = target.any()
        areas.append(
            metrics.official_areas(anomalous, target, scores) if has_domains else [metrics.auc(anomalous, scores)]
        )
    return np.array(areas)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help="edition folders, whose scores are averaged")
    rows = []
    for data in parser.parse_args().data:
        dataset = load_dataset(machine_folders(data, "dev"), "dev")
        units = [areas_by_r(unit) for unit in dataset.units]
        mean = np.mean if dataset.edition.year == 2020 else metrics.harmonic_mean
        choices = [[unit[SETTINGS.candidates.index(r)] for unit in units] for r in (0, 1)]
        choices.append([max(unit, key=mean) for unit in units])
        rows.append([mean(np.concatenate(each)) for each in choices])
    print("r = 0: {:.1f}; r = 1: {:.1f}; best r in hindsight: {:.1f}".format(*100 * np.mean(rows, axis=0)))


if __name__ == "__main__":
    main()
