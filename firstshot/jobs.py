"""A job is one method on one machine with one seed. Each of its stages is cached under a key of its inputs."""

import pkgutil
import platform
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import metadata

import numpy as np

from firstshot import __version__
from firstshot.common.cache import Cache, code_digest, digest
from firstshot.common.calibration import held_out
from firstshot.common.dataset import Unit
from firstshot.common.state import State, grouped
from firstshot.common.system import Context, Method, Scores, Settings, System

_LIBRARIES = ("numpy", "scipy", "soundfile", "scikit-learn", "imbalanced-learn", "torch", "torchaudio")


@cache
def versions() -> dict[str, str]:
    own = {"firstshot": __version__, "python": platform.python_version()}
    return own | {name: metadata.version(name) for name in _LIBRARIES}


@dataclass(frozen=True)
class Job:
    method: Method
    settings: Settings
    units: tuple[Unit, ...]
    seed: int
    device: str
    cache: Cache

    @cached_property
    def network_key(self) -> str:
        code = [code_digest(module) for module in (self.method.implementation.partition(":")[0], __name__)]
        training = [unit.train_digest for unit in self.units]
        return digest(self.method.name, code, versions(), self.settings.model_dump(), self.seed, self.device, training)

    @property
    def core_seconds(self) -> float:
        return self.settings.core_seconds(sum(each.audio.seconds for unit in self.units for each in unit.train))

    def cached_outcomes(self) -> list[State] | None:
        """What `run` returns, if all of it is there. This loads none of the method's libraries."""
        outcomes = [outcome for unit in self.units if (outcome := self.cache.get("scores", self._score_key(unit)))]
        return outcomes if len(outcomes) == len(self.units) else None

    def run(self, threads: int, report: Callable[[float], None]) -> list[State]:
        """For each unit: the groups `test` and `calibration` with each system's scores, and notes on the fit."""
        context = Context(self.seed, self.cache, threads, self.device, self.network_key, report)
        system: System = pkgutil.resolve_name(self.method.implementation)(self.settings, context)
        fitted = [
            each
            for unit in self.units
            for each, is_held_out in zip(unit.train, held_out(unit, self.seed), strict=True)
            if not is_held_out
        ]
        network = self.cache.fetch("networks", self.network_key, lambda: system.train(fitted))
        self.cache.drop("checkpoints", self.network_key)
        return [self._outcome(system, network, unit) for unit in self.units]

    def _outcome(self, system: System, network: State, unit: Unit) -> State:
        def fit() -> State:
            unseen = held_out(unit, self.seed)
            result = system.fit(network, unit.train, unseen)
            self._require_finite({name: scores[unseen] for name, scores in result.calibration.items()}, unseen.sum())
            arrays = grouped("detector", result.detector.arrays) | grouped("calibration", result.calibration)
            return State(arrays, {"detector": result.detector.notes, "parameters": result.parameters})

        def score() -> State:
            fitted = self.cache.fetch("detectors", digest(self.network_key, unit.train_digest), fit)
            detector = State(fitted.group("detector"), fitted.notes["detector"])
            scores = system.score(network, detector, [each.audio for each in unit.test])
            self._require_finite(scores, len(unit.test))
            arrays = grouped("test", scores) | grouped("calibration", fitted.group("calibration"))
            return State(arrays, {"parameters": fitted.notes["parameters"], "fit": network.notes | detector.notes})

        return self.cache.fetch("scores", self._score_key(unit), score)

    def _score_key(self, unit: Unit) -> str:
        return digest(self.network_key, unit.train_digest, unit.test_digest)

    def _require_finite(self, scores: Scores, clips: int) -> None:
        for name in self.method.systems:
            if scores[name].shape != (clips,) or not np.isfinite(scores[name]).all():
                raise ArithmeticError(f"{name} did not give each clip of {self.units[0].machine} one finite score")
