"""Both stages of every member of a detector, on one machine's screened clips."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from firstshot.common.audio.clip import Clip
from firstshot.common.errors import InputError
from firstshot.common.method import Settings
from firstshot.common.nets.hardware import usable_gpus
from firstshot.common.progress_bars import progress_bar
from firstshot.common.storage.cache import NoCache, digest
from firstshot.common.storage.code_identity import code_digest
from firstshot.common.system import Context
from firstshot.config import Config
from firstshot.config.recipe import Recipe
from firstshot.detector.member import Member, trained_network, training_data
from firstshot.detector.training_set import TrainingSet
from firstshot.systems.multiview.settings import MULTIVIEW

TRAINING_SHARE = 0.8  # of a network's progress bar


def shared_fits(config: Config, names: Sequence[str]) -> list[dict[str, Recipe]]:
    """The recipes among `names`, with those that one fit serves together."""
    by_work: dict[str, dict[str, Recipe]] = {}
    for name in names:
        if recipe := config.recipes.get(name):
            by_work.setdefault(recipe.work, {})[name] = recipe
    return list(by_work.values())


def device_for(settings: Settings, wanted: str, has_gpu: bool | None = None) -> str:
    """Wherever that comes to the CPU, it is "cpu", and so one key in the cache. Looking for a GPU may load torch."""
    if not settings.can_use_gpu:
        return "cpu"
    if wanted == "auto" and not (usable_gpus() if has_gpu is None else has_gpu):
        return "cpu"
    return wanted


def network_key(recipe: Recipe, models: Mapping[str, str], seed: int, device: str, clips: object) -> str:
    return digest(recipe.network_identity, code_digest(Member.__module__), models, seed, device, clips)


def require_fittable(name: str, recipe: Recipe) -> None:
    """On clips alone, without the rest of a data set."""
    recipe.require_libraries()
    if not recipe.hears_audio:
        raise InputError(f"{name} reads stored values and hears no audio, so only `firstshot run` can use it.")
    if recipe.settings.wants_labels:
        raise InputError(f"{name} needs labelled anomalies of other machines. Choose another system.")


def fit_members(
    jobs: Sequence[tuple[Mapping[str, Recipe], int]], training: TrainingSet, context: Context
) -> tuple[list[Member], TrainingSet]:
    """One for each set of recipes and channel. multiview goes first, since it may find clips that none should fit."""
    early = {
        number: fit_member(recipes, training.recordings, channel, context)
        for number, (recipes, channel) in enumerate(jobs)
        if all(each.method is MULTIVIEW and each.backend is None for each in recipes.values())
    }
    if early:
        heard = training.after_hearing(np.fmax.reduce([each.calibration[MULTIVIEW.name] for each in early.values()]))
        if heard.kept.sum() < training.kept.sum():
            early = {}
        training = heard
    training.log_notices()
    members = [
        early.get(number) or fit_member(recipes, training.recordings, channel, context)
        for number, (recipes, channel) in enumerate(jobs)
    ]
    return members, training


def fit_member(recipes: Mapping[str, Recipe], recordings: Sequence[Clip], channel: int, context: Context) -> Member:
    recordings = [replace(each, audio=each.audio.on_channel(channel)) for each in recordings]
    recipe = next(iter(recipes.values()))
    data = training_data([recordings], context.seed)
    models = recipe.models(data.fitted)
    device = device_for(recipe.settings, context.device)
    context = replace(context, device=device, threads=1 if recipe.method.one_core else context.threads)
    if not isinstance(context.cache, NoCache):
        key = network_key(recipe, models, context.seed, device, [each.identity for each in recordings])
        context = replace(context, checkpoint_key=key)
    training_share = TRAINING_SHARE if recipe.settings.can_use_gpu else 0
    with progress_bar(recipe.family, 1, bar_format="{l_bar}{bar}| {elapsed}") as bar:
        context = replace(context, report=lambda done: bar.update(min(done, 1) - bar.n))
        network = trained_network(recipe, data, context.part(0, training_share))
        member = Member.fit(recipes, network, recordings, context.part(training_share, 1))
    member.models = models
    return member
