"""What a run will do, worked out and checked before any of it starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import joblib

from firstshot.common.cache import Cache
from firstshot.common.dataset import Dataset, load_dataset
from firstshot.common.editions import SPLITS, Split, edition_of
from firstshot.common.errors import UsageError, require_known
from firstshot.common.ground_truth import is_labelled, truth_of
from firstshot.common.sources import find_machines
from firstshot.common.system import Method, Settings
from firstshot.config import resolve_settings
from firstshot.jobs import Job
from firstshot.systems.registry import SYSTEMS
from firstshot.workers import process_count

DEVICES = ("auto", "cpu", "cuda", "mps")
START_SECONDS = 5  # a method's imports


@dataclass(frozen=True)
class Options:
    """The options of `firstshot run`, under the same names."""

    split: Split
    data: Path | None = None
    year: int | None = None
    systems: Sequence[str] = ()  # all, if empty
    machines: Sequence[str] = ()  # all, if empty
    preset: str = "fast"
    seeds: Sequence[int] = (0,)
    config: Path | None = None
    assignments: Sequence[str] = ()  # --set
    ground_truth: Path | None = None
    out: Path | None = None
    false_alarm_rate: float = 0.1
    channel: int = 0
    device: str = "auto"
    cores: int | None = None

    def __post_init__(self) -> None:
        require_known("split", [self.split], SPLITS)
        require_known("device", [self.device], DEVICES)
        require_known("system", self.systems, SYSTEMS)
        if not 0 < self.false_alarm_rate < 1:
            raise UsageError(
                f"The false-alarm rate is a fraction between 0 and 1, such as 0.1, not {self.false_alarm_rate}."
            )
        if not self.seeds or self.channel < 0 or (self.cores is not None and self.cores < 1):
            raise UsageError("A run needs at least one seed and one core, and channels count from 0.")
        if self.year is not None:
            edition_of(self.year)


@dataclass(frozen=True)
class Step:
    """One method on every machine, with one seed."""

    method: Method
    settings: Settings
    systems: Sequence[str]  # those of the method that were asked for
    seed: int
    jobs: Sequence[Job]

    def seconds_left(self, cores: int) -> float:
        pending = [job for job in self.jobs if not job.cached_outcomes()]
        if not pending:
            return 0
        sharing = process_count(pending, cores) if self.method.one_core else cores
        return START_SECONDS + sum(job.core_seconds for job in pending) / sharing


@dataclass(frozen=True)
class Plan:
    options: Options
    dataset: Dataset
    systems: Sequence[str]
    steps: Sequence[Step]
    out: Path
    cores: int
    has_truth: bool

    def folder(self, seed: int) -> Path:
        return self.out if seed == self.options.seeds[0] else self.out / f"seed{seed}"

    def describe(self) -> str:
        data = self.dataset
        train, test = (sum(len(getattr(unit, part)) for unit in data.units) for part in ("train", "test"))
        kind = "Generated audio in the layout of DCASE" if data.generated else "DCASE"
        seeds = ", ".join(map(str, self.options.seeds))
        lines = [
            f"{kind} {data.edition.year}, {data.split}: {', '.join(data.machines)}",
            f"{train:,} training and {test:,} test clips; preset {self.options.preset}; seed {seeds}",
        ]
        seconds: dict[str, float] = {}
        for step in self.steps:
            names = ", ".join(step.systems)
            seconds[names] = seconds.get(names, 0) + step.seconds_left(self.cores)
        return "\n".join(lines + [f"  {names}: {_duration(left, self.cores)}" for names, left in seconds.items()])


def make_plan(options: Options) -> Plan:
    systems = list(dict.fromkeys(options.systems or SYSTEMS))
    methods = {SYSTEMS[system].name: SYSTEMS[system] for system in systems}
    settings = resolve_settings(options.preset, options.config, options.assignments)
    folders = find_machines(options.data, options.split, options.year, options.machines)
    dataset = load_dataset(folders, options.split, options.year, options.channel)

    has_truth = options.ground_truth is not None or all(
        is_labelled([each.clip for each in unit.test]) for unit in dataset.units
    )
    if has_truth:
        for unit in dataset.units:  # so that a wrong folder is named now, and not after the training
            clips = [each.clip for each in unit.test]
            truth_of(clips, dataset.edition, unit.machine, unit.section, options.ground_truth, folders[unit.machine])

    cache, steps = Cache(), []
    groups = [tuple(unit for unit in dataset.units if unit.machine == machine) for machine in dataset.machines]
    for seed in dict.fromkeys(options.seeds):
        for name, method in methods.items():
            jobs = [Job(method, settings[name], units, seed, options.device, cache) for units in groups]
            steps.append(Step(method, settings[name], [each for each in systems if each in method.systems], seed, jobs))
    steps.sort(key=lambda step: sum(job.core_seconds for job in step.jobs))
    out = options.out or Path("results", "generated" if dataset.generated else str(dataset.edition.year), options.split)
    return Plan(options, dataset, systems, steps, out, options.cores or joblib.cpu_count(), has_truth)


def _duration(seconds: float, cores: int) -> str:
    if seconds == 0:
        return "done before"
    amount, unit = (
        (seconds, "s") if seconds < 100 else (seconds / 60, "min") if seconds < 6000 else (seconds / 3600, "h")
    )
    return f"roughly {amount:.0f} {unit} on {cores} CPU {'core' if cores == 1 else 'cores'}"
