"""`seeds: 4`: several trainings of one system, fused as an ensemble's members are."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from firstshot.common.audio.clip import Clip, groups_of
from firstshot.common.audio.reading import Audio
from firstshot.common.backends.fusion import Scored, fuse
from firstshot.common.state import Arrays, State, grouped
from firstshot.common.system import Context, Explanation, Fit, Scores, System


def seeded_key(seed: int, key: str) -> str:
    """A training's key starts with its seed, so that one seed's key gives those of the others."""
    return key and f"{seed}-{key.rpartition('-')[2]}"


def seed_contexts(context: Context, count: int) -> Iterator[Context]:
    """Seed 0 takes the trainings of the seeds from 0 on, which `--seeds` makes too. Seed 1 takes the next ones."""
    for index in range(count):
        seed, part = context.seed * count + index, context.part(index / count, (index + 1) / count)
        yield replace(part, seed=seed, checkpoint_key=seeded_key(seed, context.checkpoint_key))


def joined_states(states: Sequence[State]) -> State:
    """With the notes of the first as those of all."""
    arrays = {name: array for row, each in enumerate(states) for name, array in grouped(str(row), each.arrays).items()}
    return State(arrays, states[0].notes | {"_seeds": [each.notes for each in states]})


def _parts(joined: State) -> list[State]:
    return [State(joined.group(str(row)), notes) for row, notes in enumerate(joined.notes["_seeds"])]


class SeedMean(System):
    """Its network is the `joined_states` of the trainings."""

    def __init__(self, system_for: Callable[[Context], System], count: int, context: Context) -> None:
        self._systems = [system_for(each) for each in seed_contexts(context, count)]
        self._networks: tuple[State, list[State]] | None = None  # a system knows its network again by identity
        super().__init__(self._systems[0].name, self._systems[0].settings, context)

    def fit(self, network: State, clips: Sequence[Clip], held_out: np.ndarray) -> Fit:
        fits = [system.fit(own, clips, held_out) for system, own in self._each(network)]
        joined = joined_states([each.detector for each in fits])
        unseen = {name: np.array([each.calibration[name] for each in fits], float) for name in fits[0].calibration}
        detector = State(joined.arrays | grouped("unseen", unseen) | {"groups": groups_of(clips)}, joined.notes)
        fused = {name: _fused(detector, name, [np.empty(0)] * len(fits)) for name in unseen}
        # Halfway to the scores on scales that were set without them, as an ensemble's threshold is.
        calibration = {name: (each.calibration + each.unseen) / 2 for name, each in fused.items()}
        one, count = fits[0].parameters, len(fits)
        parameters = {name: each * count for name, each in one.items()} if isinstance(one, dict) else one * count
        return replace(fits[0], detector=detector, calibration=calibration, parameters=parameters)

    def score(self, network: State, detector: State, audio: Sequence[Audio]) -> Scores:
        pairs = zip(self._each(network), _parts(detector), strict=True)
        scores = [system.score(own, fitted, audio) for (system, own), fitted in pairs]
        return {name: _fused(detector, name, [each[name] for each in scores]).test for name in detector.group("unseen")}

    def embed(self, network: State, detector: State, audio: Sequence[Audio]) -> Arrays:
        pairs = zip(self._each(network), _parts(detector), strict=True)
        features = [system.embed(own, fitted, audio) for (system, own), fitted in pairs]
        return {name: np.concatenate([each[name] for each in features], axis=-1) for name in features[0]}

    def explain(self, detector: State, audio: Sequence[Audio]) -> list[Explanation]:
        self._systems[0].context = next(seed_contexts(self.context, len(self._systems)))
        return self._systems[0].explain(_parts(detector)[0], audio)

    def _each(self, network: State) -> Iterator[tuple[System, State]]:
        if self._networks is None or self._networks[0] is not network:
            self._networks = network, _parts(network)
        contexts = seed_contexts(self.context, len(self._systems))
        for system, context, own in zip(self._systems, contexts, self._networks[1], strict=True):
            system.context = context
            yield system, own
            system.context = replace(context, memo={})  # which holds the caller's audio


def _fused(detector: State, output: str, scores: Sequence[np.ndarray]) -> Scored:
    pairs = zip(scores, detector.arrays[f"unseen/{output}"], strict=True)
    members = [Scored(np.asarray(test, float), unseen, detector.arrays["groups"]) for test, unseen in pairs]
    return fuse(members, [1] * len(members))
