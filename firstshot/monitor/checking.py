"""How well a model tells a user's own faulty recordings from healthy ones."""

import logging
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from firstshot.common import metrics
from firstshot.common.audio.audio_files import Paths, name_of
from firstshot.common.errors import InputError
from firstshot.detector import Detector
from firstshot.monitor.finding import Finding
from firstshot.monitor.judge import Judge
from firstshot.monitor.scan import RecordingScan

logger = logging.getLogger(__name__)

RATES = (0.2, 0.1, 0.05, 0.02, 0.01)
MISTAKES = 5  # of each kind


class Threshold(NamedTuple):
    nominal_rate: float  # the `false_alarm_rate` that gives it
    score: float
    false_alarm_rate: float  # the share of the healthy windows above it
    hit_rate: float  # and of the faulty ones


@dataclass(frozen=True)
class Check:
    """All figures count windows."""

    healthy_windows: int
    faulty_windows: int
    auc: float
    partial_auc: float  # up to 10% false alarms
    thresholds: list[Threshold]
    false_alarms: list[Finding]  # the highest-scoring healthy windows that the model flags
    misses: list[Finding]  # the lowest-scoring faulty windows that it does not
    unreadable: list[str]


def check(
    model: Detector,
    healthy: Paths,
    faulty: Paths,
    *,
    channel: int | None = None,
    device: str = "auto",
    skips_unreadable: bool = False,
) -> Check:
    """Score recordings whose state is known. Files that the model was fitted on are left out."""
    judge = Judge(model, None, channel, device)
    scans = [RecordingScan(judge, recordings, skips_unreadable) for recordings in (healthy, faulty)]
    healthy_files = {path.resolve() for path in scans[0].files}
    if in_both := [path for path in scans[1].files if path.resolve() in healthy_files]:
        raise InputError(
            f"{name_of(in_both[0])} is given as both healthy and faulty. Keep the two in separate folders."
        )
    normal, anomalous = _unheard(scans[0], "healthy"), _unheard(scans[1], "faulty")

    scores = np.array([each.score for each in (*normal, *anomalous)])
    is_faulty = np.arange(len(scores)) >= len(normal)
    thresholds = []
    for rate in sorted({*RATES, judge.false_alarm_rate}, reverse=True):
        threshold = model.calibration(rate, judge.channels).threshold
        flagged = scores > threshold
        thresholds.append(
            Threshold(rate, threshold, float(flagged[~is_faulty].mean()), float(flagged[is_faulty].mean()))
        )
    return Check(
        len(normal),
        len(anomalous),
        metrics.auc(is_faulty, scores),
        metrics.partial_auc(is_faulty, scores),
        thresholds,
        sorted((each for each in normal if each.flagged), key=lambda each: -each.score)[:MISTAKES],
        sorted((each for each in anomalous if not each.flagged), key=lambda each: each.score)[:MISTAKES],
        [*scans[0].unreadable, *scans[1].unreadable],
    )


def _unheard(scan: RecordingScan, state: str) -> list[Finding]:
    """A model gives its own training audio a flattering score."""
    findings = list(scan.with_progress())
    fitted_files = scan.judge.profile.fitted_among(scan.files)
    kept = [each for each in findings if each.file not in fitted_files]
    if not kept:
        raise InputError(f"No {state} window is new to the model. Give recordings that it was not fitted on.")
    if fitted_files:
        logger.warning(
            "Left out %d %s files that the model was fitted on, such as %s.",
            len(fitted_files), state, name_of(min(fitted_files)),
        )  # fmt: skip
    if troubled := [each for each in kept if each.has_trouble]:
        logger.warning(
            "%d %s windows have no signal or are clipped, such as %s. Their scores tell of the recorder.",
            len(troubled), state, name_of(troubled[0].file),
        )  # fmt: skip
    return kept
