"""One method, fitted on one channel of one machine. Only here are systems called and their scores checked."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import TYPE_CHECKING, Self

import numpy as np

from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import Audio
from firstshot.common.backends.calibration import MIN_CALIBRATION_SCORES, held_out
from firstshot.common.dcase.dataset import Unit
from firstshot.common.errors import InputError
from firstshot.common.state import Arrays, State, grouped
from firstshot.common.system import Context, Explanation, Fit, Scores, System, TrainingData
from firstshot.detector.returned import checked_counts, checked_scores, checked_state

if TYPE_CHECKING:
    from firstshot.config.recipe import Recipe


def training_data(machines: Sequence[Sequence[Clip]], seed: int, labelled: Sequence[Unit] = ()) -> TrainingData:
    """For the first stage, which must not learn from the clips that will calibrate each machine's detector."""
    recordings = [each for own in machines for each in own]
    unseen = np.concatenate([held_out(own, seed) for own in machines])
    return TrainingData(list(compress(recordings, ~unseen)), list(compress(recordings, unseen)), labelled)


def trained_network(recipe: "Recipe", data: TrainingData, context: Context) -> State:
    """The first stage, from the cache if it is there under `context.checkpoint_key`."""
    cache, key = context.cache, context.checkpoint_key

    def train() -> State:
        started = time.monotonic()
        with recipe.running():
            network = checked_state(recipe, "train", recipe.system(context).train(data))
        return State(network.arrays, network.notes | {"_seconds": time.monotonic() - started})

    with cache.reserved(key):
        network = cache.fetch("networks", key, train)
    if cache.has("networks", key):  # on a full disk, the last checkpoint is the only copy
        cache.drop("checkpoints", key)
    return network


@dataclass(eq=False)
class Member:
    recipes: Mapping[str, "Recipe"]  # the named systems that this fit serves
    channel: int
    rate: int | None  # the highest of the training clips; model folders of version 1 do not tell it
    network: State
    detector: State
    calibration: Scores  # by output, for each clip that it was fitted on
    parameters: dict[str, int] = field(default_factory=dict)  # likewise
    models: Mapping[str, str] = field(default_factory=dict)  # the revision of each pretrained model
    attachments: Mapping[str, bytes] = field(default_factory=dict)
    system: System | None = field(default=None, repr=False)  # kept, since it keeps the network that it has built

    @property
    def recipe(self) -> "Recipe":
        return next(iter(self.recipes.values()))

    @classmethod
    def fit(
        cls,
        recipes: Mapping[str, "Recipe"],
        network: State,
        recordings: Sequence[Clip],
        context: Context,
        system: System | None = None,
    ) -> Self:
        audio = [each.audio for each in recordings]
        rate = max(each.native_rate for each in audio)
        member = cls(recipes, audio[0].channel, rate, network, detector=State(), calibration={}, system=system)
        recipe, unseen = member.recipe, held_out(recordings, context.seed)
        with member._calling(context) as system:
            fit = system.fit(network, recordings, unseen)
        if not isinstance(fit, Fit):
            raise InputError(f"`fit` of {recipe.title} must return Fit(State(...), calibration, parameters).")
        member.calibration = checked_scores(recipe, fit.calibration, audio, unseen & recipe.hears_audio)
        if any(np.isfinite(scores).sum() < MIN_CALIBRATION_SCORES for scores in member.calibration.values()):
            raise InputError(f"{recipe.family} has scores for fewer than two training clips. A threshold needs more.")
        member.parameters = checked_counts(recipe, fit.parameters)
        member.detector, member.attachments = checked_state(recipe, "fit", fit.detector), fit.attachments
        return member

    def score(self, audio: Sequence[Audio], context: Context) -> Scores:
        """By output. `audio` must be on the channel to hear."""
        if not audio:
            return {output: np.empty(0) for output in self.recipe.outputs}
        with self._calling(context) as system:
            scores = system.score(self.network, self.detector, self._heard(audio))
        return checked_scores(self.recipe, scores, audio, np.ones(len(audio), dtype=bool))

    def embed(self, audio: Sequence[Audio], context: Context) -> Arrays:
        with self._calling(context) as system:
            return system.embed(self.network, self.detector, self._heard(audio))

    def explain(self, audio: Sequence[Audio], context: Context) -> list[Explanation]:
        with self._calling(context) as system:
            return system.explain(self.detector, self._heard(audio))

    def to_state(self) -> State:
        """All but the recipes and the network, which many members may share."""
        arrays = grouped("detector", self.detector.arrays) | grouped("calibration", self.calibration)
        arrays |= grouped("files", {name: np.frombuffer(each, np.uint8) for name, each in self.attachments.items()})
        notes = {"channel": self.channel, "rate": self.rate, "parameters": self.parameters, "models": dict(self.models)}
        return State(arrays, notes | {"detector": self.detector.notes})

    @classmethod
    def from_state(cls, recipes: Mapping[str, "Recipe"], network: State, state: State) -> Self:
        notes = state.notes
        return cls(
            recipes,
            notes["channel"],
            notes["rate"],
            network,
            State(state.group("detector"), notes["detector"]),
            state.group("calibration"),
            notes["parameters"],
            notes["models"],
            {name: array.tobytes() for name, array in state.group("files").items()},
        )

    def __getstate__(self) -> dict[str, object]:
        """For another process, which builds the system again."""
        return vars(self) | {"system": None}

    @contextmanager
    def _calling(self, context: Context) -> Iterator[System]:
        if self.recipe.method.one_core:  # the same thread count, and so the same bits, on any computer
            context = replace(context, threads=1)
        with self.recipe.running():
            if self.system is None or self.system.context.device != context.device:
                self.system = self.recipe.system(context)
            self.system.context = context
            yield self.system
            self.system.context = replace(context, memo=None)  # which holds the caller's audio

    def _heard(self, audio: Sequence[Audio]) -> Sequence[Audio]:
        """Sound above the training clips' band is new to any system, and no fault."""
        if self.rate is None or not self.recipe.hears_audio:
            return audio
        return [each.limited_to(self.rate) for each in audio]
