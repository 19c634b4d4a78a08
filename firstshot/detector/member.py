"""One method, fitted on one channel of one machine. Only here are systems called, and what they return checked."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress
from numbers import Integral
from typing import Any, Self

import numpy as np

from firstshot.common.audio.clip import Clip, groups_of, target_mask
from firstshot.common.audio.front_ends import KEPT_BYTES
from firstshot.common.audio.reading import Audio
from firstshot.common.backends.calibration import MIN_CALIBRATION_SCORES, held_out, outliers
from firstshot.common.backends.fusion import Scored
from firstshot.common.dcase.dataset import Unit
from firstshot.common.errors import InputError
from firstshot.common.screening.training_set import named
from firstshot.common.state import State, grouped
from firstshot.common.storage.cache import NoCache
from firstshot.common.system import Context, Explanation, Fit, Scores, System, TrainingData, embedded
from firstshot.config.recipe import BACKEND, FRONT_END, Recipe
from firstshot.config.seeds import joined_states, seed_contexts

REPEAT_TOLERANCE = 1e-3  # of the calibration scores' spread; a judgement, far above what rounding gives
TRAINING_BYTES = 2**31  # of a front end's results, kept from epoch to epoch: 3,300 clips of 10 s at 16 kHz


def training_data(machines: Sequence[Sequence[Clip]], labelled: Sequence[Unit] = ()) -> TrainingData:
    """For the first stage, which must not learn from the clips that will calibrate each machine's detector."""
    clips = [each for own in machines for each in own]
    unseen = np.concatenate([held_out(own) for own in machines])
    return TrainingData(list(compress(clips, ~unseen)), list(compress(clips, unseen)), labelled)


def trained_network(recipe: Recipe, data: TrainingData, context: Context) -> State:
    """The first stage. Each seed's training comes from the cache if it is there."""
    networks = [_trained(recipe, data, each) for each in seed_contexts(context, recipe.settings.seeds)]
    if len(networks) == 1:
        return networks[0]
    joined = joined_states(networks)
    return State(joined.arrays, joined.notes | {"_seconds": sum(each.notes["_seconds"] for each in networks)})


def _trained(recipe: Recipe, data: TrainingData, context: Context) -> State:
    cache, key = context.cache, context.checkpoint_key

    def train() -> State:
        started = time.monotonic()
        with recipe.running():
            through = partial(_processed, recipe)
            labelled = [replace(unit, train=through(unit.train), test=through(unit.test)) for unit in data.labelled]
            processed = TrainingData(through(data.fitted, TRAINING_BYTES), through(data.held_out), labelled)
            system = recipe.single_system(replace(context, supplemental=through(context.supplemental)))
            network = _checked_state(recipe, "train", system.train(processed))
        return State(network.arrays, network.notes | {"_seconds": time.monotonic() - started})

    with cache.reserved(key):
        network = cache.fetch("networks", key, train)
    if cache.has("networks", key):  # on a full disk, the last checkpoint is the only copy
        cache.drop("checkpoints", key)
    return network


def _processed(recipe: Recipe, clips: Sequence[Clip], kept_bytes: int = KEPT_BYTES) -> tuple[Clip, ...]:
    """Each with the sound that the recipe's front end makes of it."""
    sounds = zip(clips, recipe.sounds([each.audio for each in clips], kept_bytes), strict=True)
    return tuple(clip if sound is clip.audio else replace(clip, audio=sound) for clip, sound in sounds)


@dataclass(eq=False)
class Member:
    recipes: Mapping[str, Recipe]  # the named systems that this fit serves
    channel: int
    network: State = field(default_factory=State)
    # For each of the detector's clips: whether it was `fitted`, its `groups`, and its `calibration` score or NaN by
    # output. Besides: what the system returned as `detector` and `files`.
    state: State = field(default_factory=State)
    system: System | None = field(default=None, repr=False)  # kept, since it keeps the network that it has built

    @property
    def recipe(self) -> Recipe:
        return next(iter(self.recipes.values()))

    @property
    def calibration(self) -> Scores:
        """By output."""
        return self.state.group("calibration")

    @cached_property
    def detector(self) -> State:
        """As the system's `fit` gave it."""
        return State(self.state.group("detector"), self.state.notes["detector"])

    def fit(self, clips: Sequence[Clip], context: Context, unseen: np.ndarray | None = None) -> State:
        """The second stage. The `unseen` clips, by default the held-out ones, must get a calibration score."""
        recipe, audio = self.recipe, [each.audio for each in clips]
        unseen = held_out(clips) if unseen is None else unseen
        with self._calling(context) as system:
            system.context = replace(system.context, supplemental=_processed(recipe, context.supplemental))
            fit = system.fit(self.network, _processed(recipe, clips), unseen)
        if not isinstance(fit, Fit):
            raise InputError(f"`fit` of {recipe.title} must return Fit(State(...), calibration, parameters).")
        detector = _checked_state(recipe, "fit", fit.detector)
        calibration = _checked_scores(recipe, fit.calibration, audio, unseen & (recipe.origin != "stored"))
        _require_calibration(recipe, calibration)
        arrays = {"groups": groups_of(clips)} | grouped("calibration", calibration)
        arrays |= grouped("files", {name: np.frombuffer(each, np.uint8) for name, each in fit.attachments.items()})
        notes = {"rate": max(each.native_rate for each in audio), "parameters": _checked_counts(recipe, fit.parameters)}
        arrays |= grouped("detector", detector.arrays)
        vars(self).pop("detector", None)  # of an earlier fit
        self.state = State(arrays, notes | {"detector": detector.notes})
        if (recipe.is_own or recipe.hooks.keys() & {FRONT_END, BACKEND}) and recipe.origin != "stored":
            self._require_repeatable([audio[0], audio[len(audio) // 2], audio[-1]], context)
        return self.state

    def among(self, fitted: np.ndarray) -> Self:
        """With its groups and calibration scores for a longer list of clips, of which it has fitted these."""
        groups = np.full(len(fitted), len(fitted))
        groups[fitted] = self.state.arrays["groups"]
        arrays = self.state.arrays | {"fitted": fitted, "groups": groups}
        for output, scores in self.calibration.items():
            arrays[f"calibration/{output}"] = spread_over(scores, fitted)
        return replace(self, state=State(arrays, self.state.notes))

    def score(self, audio: Sequence[Audio], context: Context) -> Scores:
        """By output. `audio` must be on the channel to score."""
        if not audio:
            return {output: np.empty(0) for output in self.recipe.outputs}
        with self._calling(context) as system:
            scores = system.score(self.network, self.detector, self._sounds(audio))
        return _checked_scores(self.recipe, scores, audio, np.ones(len(audio), dtype=bool))

    def scored(self, audio: Sequence[Audio], context: Context) -> dict[str, Scored]:
        """For each of its named systems, with what calibrates them."""
        scores, groups = self.score(audio, context), self.state.arrays.get("groups")
        outputs = {name: recipe.output for name, recipe in self.recipes.items()}
        return {name: Scored(scores[each], self.calibration[each], groups) for name, each in outputs.items()}

    def embed(self, output: str, audio: Sequence[Audio], context: Context) -> np.ndarray:
        with self._calling(context) as system:
            return embedded(system.embed(self.network, self.detector, self._sounds(audio)), output, audio)

    def explain(self, audio: Sequence[Audio], context: Context) -> list[Explanation]:
        with self._calling(context) as system:
            explanations = system.explain(self.detector, self._sounds(audio))
        rows = np.flatnonzero(self.state.arrays["fitted"])
        return [each._replace(nearest=int(rows[each.nearest])) for each in explanations]

    def notices(self, clips: Sequence[Clip]) -> list[str]:
        """For the user. The target domain is rare by design, so its outliers are no news."""
        notices = list(self.detector.notes.get("_notices", ()))
        far = np.any([outliers(each, self.state.arrays["groups"]) for each in self.calibration.values()], axis=0)
        if (far := far & ~target_mask(clips)).any():
            notices.append(f"Unlike all other training clips, and kept: {named(clips, far)}.")
        return notices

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
            self.system.context = replace(context, supplemental=())  # a score comes from its clip alone
            yield self.system
            self.system.context = replace(context, memo={}, supplemental=())  # which holds the caller's audio

    def _sounds(self, audio: Sequence[Audio]) -> Sequence[Audio]:
        """What the system gets. Sound above the training clips' band is new to any system, and no fault."""
        self.recipe.require_channels(min(audio, key=lambda each: each.channels))
        rate = self.state.notes["rate"]
        is_limited = rate and self.recipe.origin != "stored"
        return self.recipe.sounds([each.limited_to(rate) for each in audio] if is_limited else audio)

    def _require_repeatable(self, audio: Sequence[Audio], context: Context) -> None:
        """A clip's score may depend neither on chance nor on the clips that came before it or with it."""
        together = self.score(audio, replace(context, cache=NoCache(), memo={}))
        for row in reversed(range(len(audio))):
            for output, (alone,) in self.score([audio[row]], replace(context, cache=NoCache(), memo={})).items():
                if abs(alone - together[output][row]) > REPEAT_TOLERANCE * np.nanstd(self.calibration[output]):
                    title = " with ".join([self.recipe.title, *map(str, self.recipe.hooks.values())])
                    raise InputError(
                        f"{title} gives {audio[row]} another score each time, or beside other clips. If it "
                        "runs a network, call its `.eval()`: dropout and running statistics are on until then. Seed "
                        "anything random, and take no statistics over clips."
                    )


def spread_over(scores: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """
    >>> spread_over(np.array([1.0, 2]), np.array([True, False, True]))
    array([ 1., nan,  2.])
    """
    spread = np.full(len(mask), np.nan)
    spread[mask] = scores
    return spread


def _checked_scores(recipe: Recipe, given: Any, audio: Sequence[Audio], required: np.ndarray) -> Scores:
    """A float for each clip under each output. Only the clips that are not `required` may have NaN."""
    scores, title = {}, recipe.title
    for output in recipe.outputs:
        try:
            own = np.asarray(given[output], dtype=float)
        except (LookupError, TypeError, ValueError):
            raise InputError(f"{title} must give its scores as {{'{output}': array}}.") from None
        if own.shape != (len(audio),):
            raise InputError(f"{title} gave scores of the shape {own.shape} for {len(audio)} clips. Give one each.")
        is_wrong = np.isinf(own) | (np.isnan(own) & required)
        if is_wrong.any():
            row = int(is_wrong.argmax())
            raise InputError(f"{title} gave the score {own[row]} for {audio[row]}. It must be finite.")
        scores[output] = own
    return scores


def _require_calibration(recipe: Recipe, calibration: Scores) -> None:
    for scores in calibration.values():
        known = scores[np.isfinite(scores)]
        if len(known) < MIN_CALIBRATION_SCORES:
            raise InputError(f"{recipe.family} has scores for fewer than two training clips. A threshold needs more.")
        if recipe.is_own and np.ptp(known) == 0:
            raise InputError(
                f"The calibration scores of {recipe.title} are all {known[0]:g}, which sets no threshold. "
                "Score each training clip with a model that was not fitted on it."
            )


def _checked_counts(recipe: Recipe, given: Any) -> dict[str, int]:
    """The number of parameters of each output."""
    counts = given if isinstance(given, Mapping) else dict.fromkeys(recipe.outputs, given)
    if not all(isinstance(counts.get(output), Integral) for output in recipe.outputs):
        raise InputError(
            f"`fit` of {recipe.title} gave {given!r} as its `parameters`. Give a whole number, or one for each of "
            f"{', '.join(recipe.outputs)}."
        )
    return {output: int(counts[output]) for output in recipe.outputs}


def _checked_state(recipe: Recipe, stage: str, given: Any) -> State:
    """As it will come back from a file, so that a first run and a later one see the same."""
    origin = f"`{stage}` of {recipe.title}"
    if not (isinstance(given, State) and isinstance(given.arrays, Mapping) and isinstance(given.notes, Mapping)):
        raise InputError(f"{origin} must give a State, with a dict of arrays and a dict of notes.")
    arrays = {name: _numbers(value, f"{origin} keeps `{name}`") for name, value in given.arrays.items()}
    try:
        notes = json.loads(json.dumps(given.notes, default=lambda each: each.tolist()))
    except (TypeError, ValueError, AttributeError):
        raise InputError(f"{origin} has notes that are no JSON values. Keep numbers, text and lists.") from None
    return State(arrays, notes)


def _numbers(value: Any, origin: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):  # the last is torch's, for a tensor with a gradient
        array = np.array(None)
    if array.dtype.kind not in "fiub":
        raise InputError(f"{origin}, which is no NumPy array of real numbers. A State is saved without pickle.")
    return array
