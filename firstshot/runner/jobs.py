"""A job is one recipe on one group of machines with one seed. Each stage is cached under a key of its inputs."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean

import numpy as np

from firstshot.common.dcase.dataset import Unit
from firstshot.common.dcase.run_record import TUNED_ON_TEST
from firstshot.common.method import Cost
from firstshot.common.screening.training_set import screen
from firstshot.common.state import State, grouped
from firstshot.common.storage.cache import Cache, digest
from firstshot.common.storage.code_identity import code_digest
from firstshot.common.system import Context, TrainingData
from firstshot.config import Config
from firstshot.config.recipe import Recipe
from firstshot.config.seeds import seed_contexts
from firstshot.detector import Detector
from firstshot.detector.fitting import SharedNetwork, network_key
from firstshot.detector.member import spread_over, trained_network, training_data
from firstshot.runner.macs import count_macs


@dataclass(frozen=True, eq=False)
class Job:
    recipe: Recipe
    training: tuple[Unit, ...]  # what the network learns from, after screening
    units: tuple[Unit, ...]  # what is scored
    seed: int
    device: str
    cache: Cache
    labelled: tuple[Unit, ...] = ()  # see `TrainingData`
    models: Mapping[str, str] = field(default_factory=dict)  # from `Settings.check`
    counts_macs: bool = False  # only where a zip needs them, since the counter is slow to import

    @cached_property
    def network_key(self) -> str:
        clips = [unit.train_digest for unit in self.training], [unit.test_digest for unit in self.labelled]
        supplemental = [unit.supplemental_digest for unit in self.training]
        return network_key(self.recipe, self.models, self.seed, self.device, [clips, supplemental])

    @cached_property
    def cost(self) -> Cost:
        one, seeds = self.recipe.settings.cost(self.training, self.units), self.recipe.settings.seeds
        return Cost(seeds * one.training, seeds * one.scoring)

    @property
    def caveats(self) -> list[str]:
        has_seen_labels = {unit.key for unit in self.labelled} & {unit.key for unit in self.units}
        return [*self.recipe.caveats, TUNED_ON_TEST] if has_seen_labels else self.recipe.caveats

    def training_data(self) -> TrainingData:
        return training_data([unit.train for unit in self.training], self.labelled)

    def core_seconds_left(self) -> float:
        is_done = all(self.cache.has("scores", self._score_key(unit)) for unit in self.units)
        return 0 if is_done else self._training_seconds_left() + self.cost.scoring

    @cached_property
    def cached_outcomes(self) -> list[State] | None:
        """What `run` returns, if all of it is there. This loads none of the method's libraries."""
        outcomes = [outcome for unit in self.units if (outcome := self.cache.get("scores", self._score_key(unit)))]
        return outcomes if len(outcomes) == len(self.units) else None

    def run(self, threads: int, report: Callable[[float], None]) -> list[State]:
        """For each unit: the groups `test` and `calibration` with each output's scores, and notes on the fit."""
        try:
            return [self._outcome(unit, network) for unit, network in self.networks(threads, report)]
        finally:
            self.recipe.with_inputs(self.cache)

    def networks(self, threads: int, report: Callable[[float], None]) -> Iterator[tuple[Unit, SharedNetwork]]:
        """Each unit with the trained network, and a context that reports its part of the work."""
        context = Context(self.seed, self.cache, threads, self.device, self.network_key, report)
        training_seconds = self._training_seconds_left()
        training_share = training_seconds and training_seconds / (training_seconds + self.cost.scoring)
        supplemental = tuple(dict.fromkeys(clip for unit in self.training for clip in unit.supplemental))
        training = replace(context.part(0, training_share), memo={}, supplemental=supplemental)
        state = trained_network(self.recipe, self.training_data(), training)
        with self.recipe.running():
            system = self.recipe.system(context)
        edges = np.linspace(training_share, 1, len(self.units) + 1).tolist()
        for unit, start, stop in zip(self.units, edges, edges[1:], strict=False):
            own = replace(context.part(start, stop), memo={}, supplemental=unit.supplemental)
            yield unit, SharedNetwork(state, system, own)

    def detector(self, unit: Unit, network: SharedNetwork) -> Detector:
        """The challenge's labels are trusted, so no training clip is taken for a fault."""
        config = Config({output: replace(self.recipe, output=output) for output in self.recipe.outputs})
        channel = unit.train[0].audio.channel
        detector = Detector(self.recipe.output, config=config, channel=channel, keep_outliers=True, seed=self.seed)
        return detector.fit(unit.train, network=network)

    def _training_seconds_left(self) -> float:
        each_seed = seed_contexts(
            Context(self.seed, self.cache, checkpoint_key=self.network_key), self.recipe.settings.seeds
        )
        return self.cost.training * fmean(not self.cache.has("networks", each.checkpoint_key) for each in each_seed)

    def _outcome(self, unit: Unit, network: SharedNetwork) -> State:
        def score() -> State:
            started, share = time.monotonic(), len(unit.train) / (len(unit.train) + len(unit.test))
            detector = self.detector(unit, network._replace(context=network.context.part(0, share)))
            (member,), audio = detector.fitted_.members, [each.audio for each in unit.test]
            arrays = grouped("files", member.state.group("files"))
            arrays["groups"] = np.nan_to_num(spread_over(member.state.arrays["groups"], detector.kept_)).astype(int)
            for output, scored in detector.system_scores(audio, member.channel, network.context.part(share, 1)).items():
                arrays[f"test/{output}"] = scored.test
                arrays[f"calibration/{output}"] = spread_over(scored.calibration, detector.kept_)
            notes = network.state.notes | member.detector.notes
            told = {name: note for name, note in notes.items() if not name.startswith("_")}
            seconds = time.monotonic() - started + network.state.notes["_seconds"] / len(self.units)
            macs = count_macs(member, audio[0], network.context) if self.counts_macs else None
            facts = {"fit": told, "notices": detector.notices_, "seconds": seconds, "macs": macs}
            return State(arrays, member.state.notes | facts)

        return self.cache.fetch("scores", self._score_key(unit), score)

    def _score_key(self, unit: Unit) -> str:
        screening = code_digest(screen.__module__)
        clips = unit.train_digest, unit.test_digest, unit.supplemental_digest
        return digest(self.network_key, self.recipe.detector_identity, screening, clips, self.counts_macs)
