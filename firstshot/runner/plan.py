"""What a run will do and what it cannot, worked out, checked and put in words before any of it starts."""

import logging
import os
import textwrap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from firstshot.common.backends.fusion import Ensemble
from firstshot.common.dcase.data_sources import find_machines
from firstshot.common.dcase.dataset import Dataset
from firstshot.common.dcase.ground_truth import is_labelled, truth_of
from firstshot.common.errors import CAN_INSTALL, DownloadError, InputError, MissingLibraryError, require_known
from firstshot.common.nets.hardware import Gpu, usable_cores, usable_gpus
from firstshot.common.storage.cache import Cache
from firstshot.config import Config, resolve_config
from firstshot.config.catalogue import shared_fits
from firstshot.config.recipe import Recipe
from firstshot.config.sweeps import add_variants
from firstshot.detector.fitting import device_for
from firstshot.options import Options
from firstshot.runner.data import RunData, classifier_notices
from firstshot.runner.jobs import Job
from firstshot.runner.slurm import gpu_options
from firstshot.systems.thuee_pretrained.settings import ENCODERS

logger = logging.getLogger(__name__)

START_SECONDS = 3  # the imports of a method with a network
SLURM_CORES = 4  # for each job

# Of GPU memory at `paper`, by method, as benchmarks/memory.py estimates it. The rest keep few weights and activations.
PAPER_GIGABYTES = {"eat_lora": 4, "multires": 6, "thuee_man": 7, "beats_lora": 8, "beats_lora_bands": 8}
PAPER_GIGABYTES |= {"gisp_panns": 9, "gisp_twfr_gmm": 9} | {method.name: 11 for method in ENCODERS}
MOST_NAMED = 6


@dataclass(frozen=True)
class Step:
    """One fit on every machine, with one seed."""

    systems: Mapping[str, Recipe]  # those that it serves
    seed: int
    jobs: Sequence[Job]

    @property
    def recipe(self) -> Recipe:
        return self.jobs[0].recipe

    @property
    def name(self) -> str:
        return next(iter(self.systems)) if len(self.systems) == 1 else self.recipe.family

    def seconds_left(self, cores: int) -> float:
        left = [seconds for job in self.jobs if (seconds := job.core_seconds_left())]
        sharing = min(len(left), cores) if self.recipe.method.one_core else cores
        return START_SECONDS * self.recipe.settings.can_use_gpu + sum(left) / sharing if left else 0


@dataclass
class Plan:
    options: Options
    data: RunData
    systems: Sequence[str]  # in the order in which they were named, and then their members
    has_truth: bool = False
    steps: list[Step] = field(default_factory=list)
    ensembles: dict[str, Ensemble] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # the reason, by system
    must_run: Collection[str] = ()  # the systems that are failures if they are left out
    notices: list[str] = field(default_factory=list)

    @property
    def dataset(self) -> Dataset:
        return self.data.dataset

    @property
    def out(self) -> Path:
        edition = "generated" if self.dataset.generated else self.dataset.edition.name
        return self.options.out or Path("results", edition, self.dataset.split)

    @property
    def is_named(self) -> bool:
        """Whether the user chose the systems, so that one that cannot run is a failure."""
        return bool(self.options.systems or self.options.sweep)

    @cached_property
    def cores(self) -> int:
        return self.options.cores or (usable_cores() if self.options.slurm is None else SLURM_CORES)

    @property
    def gpus(self) -> Sequence[Gpu]:
        """Those of this computer that the run may use."""
        return () if self.options.device == "cpu" or self.options.slurm is not None else usable_gpus()

    @property
    def has_gpu(self) -> bool:
        return bool(self.gpus or (self.options.device != "cpu" and gpu_options(self.options.slurm or {})))

    @property
    def uses_gpu(self) -> bool:
        return any(step.jobs[0].device != "cpu" for step in self.steps)

    def folder(self, seed: int) -> Path:
        return self.out if seed == self.options.seeds[0] else self.out / f"seed{seed}"

    def tell(self, notice: str) -> None:
        """Once, since many systems find the same, or the same of a few other clips."""
        subject = notice.rpartition(": ")[0] or notice
        if not any(each.startswith(subject) for each in self.notices):
            logger.warning("%s", notice)
            self.notices.append(notice)

    def announce(self) -> None:
        logger.info("%s", _brief(self))
        logger.debug("%s", _in_detail(self))
        for notice in self.notices:
            logger.warning("%s", notice)


def make_plan(options: Options) -> Plan:
    config = resolve_config(options.preset, options.config, options.settings)
    systems = _chosen_systems(options, config)
    recipes = {name: config.recipes[name] for name in systems if name in config.recipes}
    lacking = _lacking_libraries(recipes)
    wants_gpu = options.device in ("cuda", "mps") and any(each.settings.can_use_gpu for each in recipes.values())
    if wants_gpu and options.slurm is None and not lacking:
        from firstshot.common.nets.device import Compute  # loads torch

        Compute.choose(options.device, "fp32")
    folders = find_machines(options.data, options.split, options.wanted, options.machines)
    settings = [each.settings for each in recipes.values() if each.channel is None and not each.is_own]
    data = RunData(options, folders, options.cores or usable_cores(), settings)
    plan = Plan(options, data, systems, _check_truth(data), left_out=lacking, notices=data.notices())
    if plan.dataset.edition.far_microphone:
        _choose_front_ends(plan, config)
    plan.must_run = systems if plan.is_named else [name for name, each in recipes.items() if not each.is_whole_system]

    for shared in shared_fits(config, [name for name in systems if name not in lacking]):
        try:
            plan.steps += [Step(shared, seed, _jobs(plan, shared, seed)) for seed in dict.fromkeys(options.seeds)]
        except DownloadError:
            raise  # the networks would otherwise be left out, or learn from a part of the data
        except InputError as error:
            plan.left_out |= dict.fromkeys(shared, str(error))
    plan.steps.sort(key=lambda step: sum(sum(job.cost) for job in step.jobs))
    by_attributes = (step for step in plan.steps if getattr(step.recipe.settings, "labels", None) == "attributes")
    if classifiers := [step for step in by_attributes if step.recipe.method.classifies]:
        training = [unit for job in classifiers[0].jobs for unit in job.training]
        plan.notices += classifier_notices(list(dict.fromkeys(step.name for step in classifiers)), training)
    short = dict.fromkeys(step.name for step in plan.steps if data.lacks_other_set(step.recipe.settings))
    if short and plan.dataset.edition.official:
        plan.notices.append(
            f"{', '.join(short)}: the published recipe trains on the development and additional sets together, and "
            f"--data holds only the {options.split} set. Expect other scores than with both."
        )
    for name, ensemble in config.ensembles.items():
        if name in systems:
            if absent := [member for member in ensemble.weights if member in plan.left_out]:
                plan.left_out[name] = f"It needs {', '.join(absent)}."
            else:
                plan.ensembles[name] = ensemble
    return plan


def _choose_front_ends(plan: Plan, config: Config) -> None:
    """On an edition with a far microphone, each system takes its own default, unless it was given another channel."""
    used: dict[str, str] = {}
    for name in filter(config.recipes.__contains__, plan.systems):
        recipe = config.recipes[name]
        channel = plan.options.channel if recipe.channel is None else recipe.channel
        config.recipes[name] = recipe.on_edition(channel == 0)
        settings = config.recipes[name].settings
        used[name] = f"channel {channel} alone" if settings.uses_one_channel else f"front_end={settings.front_end}"
    uses = "; ".join(by_reason({name: use for name, use in used.items() if name not in plan.left_out}))
    plan.notices.append(f"Channel 0 is the near microphone, and 1 the far one. {uses}.")


def _chosen_systems(options: Options, config: Config) -> list[str]:
    everything = config.names
    variants = add_variants(config, options.sweep, options.systems)
    reference = [options.against] if options.against else []
    require_known("system", [*options.systems, *reference], config.names)
    chosen = [*options.systems, *variants] or everything
    return config.with_members([*chosen, *reference])


def _lacking_libraries(recipes: Mapping[str, Recipe]) -> dict[str, str]:
    reasons = {}
    for name, recipe in recipes.items():
        try:
            recipe.require_libraries()
        except MissingLibraryError as error:
            if os.environ.get(CAN_INSTALL):
                raise
            reasons[name] = str(error)
    return reasons


def _check_truth(data: RunData) -> bool:
    """Whether the run can score itself. A wrong folder is named now, and not after the training."""
    dataset, ground_truth = data.dataset, data.options.ground_truth
    if ground_truth is None:
        return all(is_labelled(unit.test_clips) for unit in dataset.units)
    for unit in dataset.units:
        truth_of(unit.test_clips, dataset.edition, unit.machine, unit.section, ground_truth, data.folders[unit.machine])
    return True


def _jobs(plan: Plan, recipes: Mapping[str, Recipe], seed: int) -> list[Job]:
    recipe = next(iter(recipes.values()))
    settings, data = recipe.settings, plan.data
    if settings.needs_gpu and not plan.is_named and not plan.has_gpu:
        raise InputError("It takes many hours without a GPU. Name it in --systems to run it all the same.")
    device = device_for(settings, plan.options.device, settings.can_use_gpu and plan.has_gpu)
    whole, jobs = data.group_for(recipe.grouping, recipe.channel), []
    for unit in (*whole.training, *whole.scored):
        for clip in (*unit.train, *unit.test):
            recipe.require_channels(clip.audio)
    with recipe.running():
        for group in recipe.grouping.share_out(whole):
            bound = recipe.bound_to(group.scored, data.dataset.edition, Cache())
            job = Job(bound, group.training, group.scored, seed, device, Cache(), group.labelled)
            counts_macs = data.dataset.edition.asks_macs and data.dataset.split == "eval"
            jobs.append(replace(job, models=bound.models(job.training_data().fitted), counts_macs=counts_macs))
    return jobs


def _brief(plan: Plan) -> str:
    """The data, the systems with their total time, and all that cannot run."""
    data, options = plan.dataset, plan.options
    train, test = sum(len(unit.train) for unit in data.units), sum(len(unit.test) for unit in data.units)
    kind = "Generated audio in the layout of " if data.generated else ""
    running = [name for name in plan.systems if name not in plan.left_out]
    systems = ", ".join(running) if len(running) <= MOST_NAMED else f"{len(running)} systems"
    seeds = f"{len(options.seeds)} seeds" if len(options.seeds) > 1 else f"seed {options.seeds[0]}"
    seconds = sum(step.seconds_left(plan.cores) for step in plan.steps)
    on_gpu = seconds > 0 and plan.uses_gpu
    lines = [
        f"{kind}{data.edition.title}, {data.split}: {', '.join(data.machines)}",
        f"{train:,} training and {test:,} test clips; preset {options.preset}; {seeds}",
    ]
    if running:
        lines.append(f"{systems}: {_duration(seconds, plan.cores)}{', and much less on the GPU' if on_gpu else ''}")
    if options.preset != "tiny" and on_gpu and plan.gpus:
        lines += _memory_advice(plan)
    return "\n".join(lines + [textwrap.indent(f"Left out: {line}", "  ") for line in by_reason(plan.left_out)])


def _memory_advice(plan: Plan) -> list[str]:
    memory, methods = min(gpu.gigabytes for gpu in plan.gpus), {step.recipe.method.name for step in plan.steps}
    needs = {name: gigabytes for name, gigabytes in PAPER_GIGABYTES.items() if name in methods}
    lines = []
    if plan.options.preset == "fast" and (fitting := [name for name in needs if needs[name] <= memory]):
        lines.append(f"This GPU should be large enough for --preset paper with {', '.join(fitting)}.")
    if larger := [f"{name} (about {needs[name]} GB)" for name in needs if needs[name] > memory]:
        lines.append(f"At --preset paper, its {memory:.0f} GB need a smaller batch_size for {', '.join(larger)}.")
    return lines


def _in_detail(plan: Plan) -> str:
    seconds: dict[str, float] = {}
    for step in plan.steps:
        machines = sorted({unit.machine for job in step.jobs for unit in job.training})
        learning = f" (learning from {', '.join(machines)})" if machines != sorted(plan.dataset.machines) else ""
        names = ", ".join(step.systems) + learning
        seconds[names] = seconds.get(names, 0) + step.seconds_left(plan.cores)
    lines = [f"  {names}: {_duration(left, plan.cores)}" for names, left in seconds.items()]
    return "\n".join(lines + ([f"  {', '.join(plan.ensembles)}: from those scores"] if plan.ensembles else []))


def by_reason(reasons: Mapping[str, str]) -> list[str]:
    """One line for the systems that share a reason."""
    systems: dict[str, list[str]] = {}
    for system, reason in reasons.items():
        systems.setdefault(reason, []).append(system)
    return [f"{', '.join(names)}: {reason}" for reason, names in systems.items()]


def _duration(seconds: float, cores: int) -> str:
    if seconds == 0:
        return "done before"
    if seconds < 100:
        amount = f"{max(seconds, 1):.0f} s"
    elif seconds < 6000:
        amount = f"{seconds / 60:.0f} min"
    else:
        amount = f"{seconds / 3600:.0f} h"
    return f"roughly {amount} on {cores} CPU {'core' if cores == 1 else 'cores'}"
