"""Fitting any system on a folder of normal recordings."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
from tqdm import tqdm

from firstshot.common.attributes import conditions_of
from firstshot.common.audio import MAX_SECONDS, Audio
from firstshot.common.cache import Cache
from firstshot.common.calibration import DEFAULT_FALSE_ALARM_RATE, held_out, require_rate
from firstshot.common.clips import Clip, parse_name
from firstshot.common.dataset import MIN_TRAINING_CLIPS, Recording, Unit
from firstshot.common.errors import InputError, UsageError, listed, require_known
from firstshot.common.features import extract
from firstshot.common.hardware import usable_cores, usable_gpus
from firstshot.common.method import Group
from firstshot.common.state import State
from firstshot.common.system import Context, Scores, System, TrainingData
from firstshot.config import resolve_config, with_members
from firstshot.detector.model import Member, Model
from firstshot.detector.pictures import PREVIEW_RATE, preview
from firstshot.detector.recordings import open_recordings, printable
from firstshot.jobs import Job, device_for, versions
from firstshot.systems.registry import SYSTEMS

DEFAULT_SYSTEM = "multiview"
USUAL_WINDOW, MIN_WINDOW = 10.0, 0.5
MIN_WINDOWS = 8  # that shorter windows aim at, where the usual ones are too few
FOLDS, FOLDS_OF_MANY, MANY_WINDOWS = 10, 3, 2000
MAX_SHARE_LEFT_OUT = 0.6  # of the windows. A detector without more of them is no guide to the whole one.
MIN_CALIBRATION_WINDOWS = 4
MAX_WINDOWS = 20_000


def fit(
    normal: str | os.PathLike[str],
    system: str = DEFAULT_SYSTEM,
    *,
    false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE,
    window: float | None = None,
    channel: int = 0,
    preset: str = "fast",
    config: Path | None = None,
    assignments: Sequence[str] = (),
    seed: int = 0,
    device: str = "auto",
) -> Model:
    """Learn the sound of one machine from a folder of recordings, or a single one, in which it is healthy."""
    require_rate(false_alarm_rate)
    if window is not None and not MIN_WINDOW <= window <= MAX_SECONDS / 2:
        raise UsageError(f"A window lasts {MIN_WINDOW} to {MAX_SECONDS // 2} seconds, not {window}.")
    resolved, folder = resolve_config(preset, config, assignments), Path(normal)
    require_known("system", [system], [*SYSTEMS, *resolved.ensembles])
    files = open_recordings(folder, channel)
    window = window or _window_for(list(files.values()))
    windows = _Windows(folder, files, window)

    systems, members = with_members([system], resolved.ensembles), {}
    for method in {SYSTEMS[name].name: SYSTEMS[name] for name in systems if name in SYSTEMS}.values():
        settings = resolved.settings[method.name]
        if settings.wants_labels:
            raise InputError(f"{method.name} needs labelled anomalies of other machines. Choose another --system.")
        settings.share_out(Group((windows.unit,), (windows.unit,), ()))
        job = Job(
            method,
            settings,
            (windows.unit,),
            (),
            seed,
            device_for(settings, device, settings.can_use_gpu and bool(usable_gpus())),
            Cache(),
        )
        members[method.name] = _fit_member(replace(job, models=settings.check(windows.unit.train)), windows)
    ensembles = {name: dict(each.weights) for name, each in resolved.ensembles.items() if name in systems}
    notes = {"preset": preset, "seed": seed, "versions": versions()}
    return Model(system, window, channel, false_alarm_rate, members, ensembles, windows.names, windows.previews, notes)


def _window_for(recordings: Sequence[Audio]) -> float:
    """As long as a typical recording, up to 10 s, so that what is scored later is cut to the same length."""
    seconds = [each.seconds for each in recordings]
    window = min(USUAL_WINDOW, float(np.quantile(seconds, 0.5, weights=seconds, method="inverted_cdf")))
    if sum(len(each.windows(window)) for each in recordings) <= MIN_TRAINING_CLIPS:
        window = sum(seconds) / MIN_WINDOWS
    return max(window, MIN_WINDOW)


class _Windows:
    """The training clips: each window that is neither silent nor a copy of another."""

    def __init__(self, folder: Path, files: Mapping[Path, Audio], seconds: float) -> None:
        if faulty := [str(path) for path in files if (clip := parse_name(path.stem)) and clip.anomalous]:
            raise InputError(f"Fitting takes normal recordings only. Move these, named as anomalies:{listed(faulty)}")
        if sum(audio.seconds for audio in files.values()) > MAX_WINDOWS * seconds:
            raise InputError(f"{folder} holds more than {MAX_WINDOWS:,} windows of {seconds:g} s. Fit on a part of it.")
        pieces = [(path, each) for path, audio in files.items() for each in audio.windows(seconds)]
        distinct: dict[bytes, tuple[Path, Audio, np.ndarray]] = {}
        heard = tqdm(
            extract(_hash_and_preview, [each for _, each in pieces], usable_cores()),
            "Reading",
            len(pieces),
            False,
            disable=None,
        )
        for piece, (key, picture) in zip(pieces, heard, strict=True):
            if picture.any():
                distinct.setdefault(key, (*piece, picture))
        if len(distinct) < MIN_TRAINING_CLIPS:
            raise InputError(
                f"{folder} gives {len(distinct)} different windows of {seconds:g} s that are not silent, and a "
                f"detector needs {MIN_TRAINING_CLIPS}. Add recordings, shorten --window, or try another --channel."
            )
        paths, audio, previews = zip(*distinct.values(), strict=True)
        self.previews = np.stack(previews)
        names = [path.relative_to(folder) if folder.is_dir() else Path(path.name) for path in paths]
        self.names = [
            printable(name.as_posix()) + ("" if each.offset is None else f" at {each.start_seconds:.0f} s")
            for name, each in zip(names, audio, strict=True)
        ]
        self.unit = Unit("machine", "00", tuple(map(_recording, names, audio)), ())
        # Neighbouring windows are more alike than new recordings will be. A lone recording is left out in stretches.
        origins = np.unique(paths, return_inverse=True)[1]
        self.origins = origins if origins.any() else np.arange(len(paths)) * min(FOLDS, len(paths)) // len(paths)
        self.can_be_left_out = np.bincount(self.origins)[self.origins] <= MAX_SHARE_LEFT_OUT * len(paths)
        if self.can_be_left_out.sum() < MIN_CALIBRATION_WINDOWS:
            raise InputError(
                f"{paths[self.can_be_left_out.argmin()]} is nearly all the audio, and the other recordings are too "
                "short to set a threshold on. Add recordings, or fit on that file alone."
            )

    def held_out(self, seed: int) -> np.ndarray:
        """Whole recordings, with about as many windows as a run would hold out."""
        wanted, mask = held_out(self.unit, seed).sum(), np.zeros(len(self.origins), dtype=bool)
        sizes, shuffled = np.bincount(self.origins), np.random.default_rng(seed).permutation(self.origins.max() + 1)
        for origin in sorted(shuffled.tolist(), key=lambda each: max(sizes[each], wanted)):
            if mask.sum() < wanted and mask.sum() + sizes[origin] <= MAX_SHARE_LEFT_OUT * len(mask):
                mask |= self.origins == origin
        return mask


def _hash_and_preview(audio: Audio) -> tuple[bytes, np.ndarray]:
    samples = audio.read(PREVIEW_RATE)
    return hashlib.sha256(samples.tobytes()).digest(), preview(samples)


def _recording(name: Path, audio: Audio) -> Recording:
    """A subfolder counts as a working condition, for the systems that learn by telling conditions apart."""
    clip = parse_name(name.stem) or Clip(name.stem, "00", False, None, False, "-".join(name.parent.parts) or None)
    return Recording("machine", replace(clip, section="00"), audio, conditions_of(clip, {}))


def _fit_member(job: Job, windows: _Windows) -> Member:
    recordings, unseen = windows.unit.train, windows.held_out(job.seed)
    data = TrainingData(list(compress(recordings, ~unseen)), list(compress(recordings, unseen)))
    with tqdm(desc=job.method.name, total=1, bar_format="{l_bar}{bar}| {elapsed}", leave=False, disable=None) as bar:
        context = Context(job.seed, job.cache, usable_cores(), job.device, job.network_key, memo={})
        network = job.network(replace(context, report=lambda done: bar.update(done - bar.n)), data)
    system = job.system(context)
    fitted = system.fit(network, recordings, unseen)
    calibration = fitted.calibration
    if len(set(windows.origins.tolist())) < len(recordings):
        calibration = _across_recordings(system, network, windows, calibration)
    if any(np.isfinite(scores).sum() < 2 for scores in calibration.values()):
        raise InputError(
            f"{job.method.name} has too little to set a threshold on, once a recording is left out. "
            "Add recordings, or shorten --window."
        )
    return Member(job.settings, dict(job.models), network, fitted.detector, calibration)


def _across_recordings(system: System, network: State, windows: _Windows, own: Scores) -> Scores:
    """Score the windows that `own` has scores for again, each by a detector that has heard none of its recording."""
    recordings = windows.unit.train
    unseen = np.all([np.isfinite(scores) for scores in own.values()], axis=0) & windows.can_be_left_out
    folds = np.full(len(recordings), -1)
    for index, origin in enumerate(np.unique(windows.origins[unseen])):
        folds[windows.origins == origin] = index % (FOLDS if len(recordings) < MANY_WINDOWS else FOLDS_OF_MANY)
    calibration = {name: np.full(len(recordings), np.nan) for name in own}
    for fold in tqdm(range(folds.max() + 1), "Setting the threshold", leave=False, disable=None):
        rest, scored = list(compress(recordings, folds != fold)), unseen & (folds == fold)
        if len(rest) >= MIN_TRAINING_CLIPS:
            detector = system.fit(network, rest, np.arange(len(rest)) < 2).detector
            for name, scores in system.score(
                network, detector, [each.audio for each in compress(recordings, scored)]
            ).items():
                calibration[name][scored] = scores
    return calibration
