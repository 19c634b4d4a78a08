"""From one machine's normal clips to a detector's members: channels, screening, and both stages of each."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from firstshot.common.audio.clip import MIN_TRAINING_CLIPS, Clip, Feature, groups_of, target_mask
from firstshot.common.audio.reading import Audio
from firstshot.common.backends.calibration import MAX_OUTLIER_SHARE, outliers
from firstshot.common.errors import InputError
from firstshot.common.method import Settings
from firstshot.common.nets.hardware import usable_gpus
from firstshot.common.progress_bars import progress_bar
from firstshot.common.screening.training_set import TrainingSet, screen, screening_features, usual_rate
from firstshot.common.state import State
from firstshot.common.storage.cache import Cache, digest
from firstshot.common.system import Context, System
from firstshot.config.recipe import Recipe, recipes_of
from firstshot.config.seeds import seeded_key
from firstshot.detector.member import Member, trained_network, training_data
from firstshot.systems.multiview.settings import MULTIVIEW

logger = logging.getLogger(__name__)

TRAINING_SHARE = 0.8  # of a network's progress bar
# The score is on multiview's scale. benchmarks/screening.py shows how many real faults and healthy clips pass both.
FAULT_DEVIATIONS, FAULT_SCORE = 5, 2
MIN_ISOLATION = 2  # in median distances between neighbours; a judgement
# The most clips of one group that are taken for a fault. Healthy phases of a real washer and compressor had 2 to 8%.
MAX_FAULT_CLIPS, MAX_FAULT_SHARE = 8, 0.01
SAMPLED_CLIPS = 24
DEAD_BELOW_DB = 60  # under the loudest channel: an input with nothing plugged in
SAME_ABOVE = 0.9999  # a correlation that only a copy of a channel reaches, at any gain


class SharedNetwork(NamedTuple):
    """A first stage that a run has trained, for the detectors of several units."""

    state: State
    system: System  # which builds the network once
    context: Context  # with the run's cache, cores and progress


def device_for(settings: Settings, wanted: str, has_gpu: bool | None = None) -> str:
    """Wherever that comes to the CPU, it is "cpu", and so one key in the cache. Looking for a GPU may load torch."""
    if not settings.can_use_gpu:
        return "cpu"
    if wanted == "auto" and not (usable_gpus() if has_gpu is None else has_gpu):
        return "cpu"
    return wanted


def network_key(recipe: Recipe, models: Mapping[str, str], seed: int, device: str, clips: object) -> str:
    return seeded_key(seed, digest(recipe.network_identity, models, device, clips))


def require_fittable(name: str, recipe: Recipe) -> None:
    """On clips alone, without the rest of a data set."""
    recipe.require_libraries()
    if recipe.origin == "stored":
        raise InputError(f"{name} reads stored values and no audio, so only `firstshot run` can use it.")
    if recipe.settings.wants_labels:
        raise InputError(f"{name} needs labelled anomalies of other machines. Choose another system.")


def fit_channel(
    members: Sequence[Member],
    clips: Sequence[Clip],
    context: Context,
    *,
    keep_outliers: bool,
    network: SharedNetwork | None,
    cache: Cache | None,
    further_features: Sequence[Feature],
) -> TrainingSet:
    """Screen the clips, and fit the members, which are on their channel. `cache` is for their trainings."""
    audio = [each.audio for each in clips]
    rate, judge = usual_rate(audio), None if keep_outliers else _outlier_judge(members, audio[0].channel)
    fewest = min(audio, key=lambda each: each.channels)
    for member in members:
        member.recipe.require_channels(fewest)
    settings = [each.recipe.settings for each in (*members, judge) if each]
    own = [feature for each in settings for feature in each.first_features(rate, fewest.channels)]
    context.prefetch(list(dict.fromkeys([*screening_features(rate), *own, *further_features])), audio)
    training = screen(clips, context)
    if network is None:
        _require_enough(training)
    if judge:
        judge.fit(training.clips, context, unseen=np.ones(len(training.clips), dtype=bool))
        training = training.without(_likely_faults(judge, training, context))
    for member in members:
        if member is not judge or training.set_aside.any():
            _fit_member(member, training.clips, context, network, cache)
    return training


def _outlier_judge(members: Sequence[Member], channel: int) -> Member:
    """multiview looks for faults among any system's training clips, since it scores each of them as a new clip."""
    own = [each for each in members if each.recipe.method is MULTIVIEW and each.recipe.backend is None]
    single = (each for each in own if each.recipe.settings.seeds == 1)
    return next(single, None) or Member(recipes_of(MULTIVIEW, "fast"), channel)


def _likely_faults(judge: Member, training: TrainingSet, context: Context) -> np.ndarray:
    """The outliers to set aside. Many are a way of running, and the target domain is rare by design."""
    clips, groups = training.clips, groups_of(training.clips)
    longest = np.clip(len(clips) // 10, 1, max(MAX_FAULT_CLIPS, MAX_FAULT_SHARE * len(clips)))
    is_far = _far_clips(judge, clips)
    # A longer stretch is a way of running that was recorded once. What lies no further out may be another.
    is_long = is_far & (np.bincount(groups, is_far)[groups] > longest)
    scores = judge.calibration[MULTIVIEW.name]
    is_far &= scores > scores[is_long].max(initial=0)
    isolation = np.where(training.rare[training.kept], 1, judge.detector.arrays["isolation"])
    is_sparse = isolation > max(MIN_ISOLATION, np.quantile(isolation, 0.9, method="lower"))
    suspects = is_far | is_sparse
    if not suspects.any():
        return suspects
    # Left out together, a few faults that sound alike no longer vouch for each other. And a healthy clip at the edge
    # of a drifting stretch has its neighbours again.
    regrouped = [replace(each, group=-1) if own else each for each, own in zip(clips, suspects, strict=True)]
    second = Member(judge.recipes, judge.channel)
    second.fit(regrouped, context, unseen=suspects)
    faults = suspects & _far_clips(second, regrouped)
    if faults.sum() > longest or is_long.any():  # a machine with many rare sounds
        faults &= is_far
    return faults & (faults.sum() <= min(max(MAX_OUTLIER_SHARE * len(clips), 1), len(clips) - MIN_TRAINING_CLIPS))


def _far_clips(judge: Member, clips: Sequence[Clip]) -> np.ndarray:
    scores = judge.calibration[MULTIVIEW.name]
    return outliers(scores, groups_of(clips), FAULT_DEVIATIONS) & (scores > FAULT_SCORE) & ~target_mask(clips)


def _require_enough(training: TrainingSet) -> None:
    kept = int(training.usable.sum())
    if not training.has_enough:
        raise InputError(
            f"Of the {len(training.given)} clips, {kept} are neither silent nor a copy on channel "
            f"{training.given[0].audio.channel}, and a detector needs {MIN_TRAINING_CLIPS}. "
            "Add recordings, shorten the window, or try another channel."
        )
    if kept - np.bincount(groups_of(training.clips)).max() < MIN_TRAINING_CLIPS - 1:
        raise InputError("One group has nearly all clips, so none could set its threshold. Give smaller `groups`.")


def _fit_member(
    member: Member, clips: Sequence[Clip], context: Context, network: SharedNetwork | None, cache: Cache | None
) -> None:
    recipe = member.recipe
    if network:
        member.network, member.system = network.state, network.system
        # A network that was lost and trained again may differ, and must not meet the old one's detector.
        made_of = context.checkpoint_key, network.state.checksum, recipe.detector_identity
        key = digest(made_of, _identities(clips, context))
        member.state = context.cache.fetch("detectors", key, lambda: member.fit(clips, context))
        return

    data = training_data([clips])
    models, device = recipe.models(data.fitted), device_for(recipe.settings, context.device)
    share = TRAINING_SHARE if recipe.settings.can_use_gpu else 0
    with progress_bar(recipe.family, 1, bar_format="{l_bar}{bar}| {elapsed}") as bar:
        threads = 1 if recipe.method.one_core else context.threads
        context = replace(context, device=device, threads=threads, report=lambda done: bar.update(min(done, 1) - bar.n))
        training = context.part(0, share)
        if cache and recipe.settings.can_use_gpu:
            key = network_key(recipe.with_inputs(cache), models, context.seed, device, _identities(clips, context))
            training = replace(training, cache=cache, checkpoint_key=key)
        member.network = trained_network(recipe, data, training)
        member.fit(clips, context.part(share, 1)).notes["models"] = models


def _identities(clips: Sequence[Clip], context: Context) -> list[object]:
    return [[each.identity for each in own] for own in (clips, context.supplemental)]


def channels_to_fit(clips: Sequence[Clip], chosen: int | None, recipes: Sequence[Recipe]) -> list[int]:
    """For a front end that takes all channels at once, this is the near one alone."""
    fixed = [each.channel for each in recipes]
    if None not in fixed:
        return [each for each in fixed if each is not None][:1]
    if chosen is not None or not all(each.settings.uses_one_channel for each in recipes):
        return [int(chosen or 0)]
    audio = [each.audio for each in clips]
    fewest = min(audio, key=lambda each: each.channels)
    if any(each.channels > fewest.channels for each in audio):
        logger.warning("Only the first %d of the channels are used, since %s has no more.", fewest.channels, fewest)
    return _distinct_channels(audio, fewest.channels) if fewest.channels > 1 else [0]


def _distinct_channels(audio: Sequence[Audio], count: int) -> list[int]:
    """Of the first `count` channels, those that are neither dead nor a copy of an earlier one."""
    sampled = audio[:: math.ceil(len(audio) / SAMPLED_CLIPS)]
    # Of the samples' differences, so that an offset or a hum that two microphones share does not make them one.
    covariance = np.sum([np.cov(np.diff(each.read_channels(each.native_rate)[:count])) for each in sampled], axis=0)
    levels = np.sqrt(np.diagonal(covariance))
    distinct: list[int] = []
    for channel in np.flatnonzero(levels > levels.max() * 10 ** (-DEAD_BELOW_DB / 20)).tolist():
        correlations = np.abs(covariance[channel, distinct]) / (levels[channel] * levels[distinct])
        if not (correlations > SAME_ABOVE).any():
            distinct.append(channel)
    return distinct or [0]
