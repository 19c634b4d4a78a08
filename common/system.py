"""The contract between a system and the code that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from firstshot.common.audio.clip import Clip, Feature, features_key
from firstshot.common.audio.front_ends import Through, unprocessed
from firstshot.common.audio.parallel import extract
from firstshot.common.audio.reading import Audio
from firstshot.common.backends.backend import Backend, NormalFeatures
from firstshot.common.dcase.dataset import Unit
from firstshot.common.errors import InputError, require_known
from firstshot.common.method import Settings
from firstshot.common.progress_bars import progress
from firstshot.common.state import Arrays, State, grouped
from firstshot.common.storage.cache import Cache

Scores = dict[str, np.ndarray]  # for each named system, one float per clip; higher is more anomalous
DEVICES = ("auto", "cpu", "cuda", "mps")
MAX_WATCHED_CLIPS = 128
MAX_VALUES = 2**18  # of one clip's features
SHAPES = "(values,) or (bands, values)"
SettingsT = TypeVar("SettingsT", bound=Settings)


class Explanation(NamedTuple):
    """What a system heard in a clip, beside the normal clip that is most like it.

    >>> print(Explanation("steady", 375, 438, 2.5, 0, np.zeros((2, 8)), 8000, 25.2, "Mean spectrum"))
    steady view, 375-438 Hz, up 25 dB, 2.5 times the usual distance
    """

    view: str
    low_hz: float
    high_hz: float
    ratio: float  # how many times as far from normal as is usual
    nearest: int  # the training clip that is most like it
    curves: np.ndarray  # (2, values): that view of both clips in dB, in even steps from 0 Hz to `highest_hz`
    highest_hz: float
    change_db: float  # from the normal clip to this one, where it is largest between `low_hz` and `high_hz`
    title: str  # says what the curves show

    def __str__(self) -> str:
        size = abs(self.change_db)
        change = f"{'up' if self.change_db >= 0 else 'down'} {size:.{0 if size >= 10 else 1}f} dB"
        decimals = 0 if self.high_hz >= 20 else 1  # a rhythm has only a few strokes a second
        if self.high_hz < 1:
            decimals = 2
        place = f"{self.low_hz:.{decimals}f}-{self.high_hz:.{decimals}f} Hz"
        return f"{self.view} view, {place}, {change}, {self.ratio:.1f} times the usual distance"


@dataclass(frozen=True)
class Context:
    """What a system may use beside its settings."""

    seed: int
    cache: Cache
    threads: int = 1
    device: str = "auto"
    checkpoint_key: str = ""
    report: Callable[[float], object] = lambda fraction_done: None
    memo: dict[tuple[Feature, Audio], np.ndarray] = field(default_factory=dict)  # the features so far
    # Clips of noise alone or of the clean machine, as in 2025: of all machines in `train`, and of the one in `fit`.
    supplemental: Sequence[Clip] = ()

    def __post_init__(self) -> None:
        require_known("device", [self.device], DEVICES)

    def part(self, start: float, stop: float) -> Self:
        """For a piece of the work, which reports its own progress from 0 to 1."""
        return replace(self, report=lambda fraction: self.report(start + fraction * (stop - start)))

    def features(self, feature: Feature, audio: Sequence[Audio]) -> np.ndarray:
        """(clips, ...), computed once."""
        if made := unprocessed(audio):  # so that it is found, if it was computed when the clips were first read
            return self.features(Through(made[0], feature), made[1])
        self.prefetch([feature], audio)
        return np.stack([self.memo[feature, each] for each in audio])

    def prefetch(self, features: Sequence[Feature], audio: Sequence[Audio]) -> None:
        """Make `features` quick for these clips or any part of them, reading each clip at most once."""
        new = [each for each in audio if any((feature, each) not in self.memo for feature in features)]
        if not new:
            return
        computed: dict[Feature, np.ndarray] = {}

        def compute(feature: Feature) -> State:
            if feature not in computed:
                wanted = features[features.index(feature) :]
                rows = extract(partial(_features_of, wanted), new, self.threads)
                columns = zip(*progress("Reading clips", rows, len(new)), strict=True)
                computed.update(zip(wanted, map(np.stack, columns), strict=True))
            return State({"features": computed[feature]})

        for feature in features:
            key = partial(features_key, feature, new, self.checkpoint_key)
            values = self.cache.fetch("features", key, partial(compute, feature)).arrays["features"]
            self.memo.update(((feature, each), row) for each, row in zip(new, values, strict=True))


def _features_of(features: Sequence[Feature], audio: Audio) -> list[np.ndarray]:
    """With one read of the clip."""
    loaded = audio.loaded().sharing() if len(features) > 1 else audio
    return [feature(loaded) for feature in features]


@dataclass(frozen=True)
class TrainingData:
    fitted: Sequence[Clip]
    held_out: Sequence[Clip] = ()  # to watch the training, and never to steer it: they set the thresholds
    labelled: Sequence[Unit] = ()  # development units with their test clips, only if the settings ask for them

    def watched(self, seed: int) -> list[Clip]:
        """Few enough held-out clips that validation takes little of the training's time."""
        rows = np.random.default_rng(seed).permutation(len(self.held_out))[:MAX_WATCHED_CLIPS]
        return [self.held_out[row] for row in sorted(rows.tolist())]


@dataclass(frozen=True)
class Fit:
    """A unit's detector, with the scores that calibrate it.

    `calibration` has one score for each training clip, from a model that has seen neither the clip nor any other of
    its group (`Clip.group`). It may be NaN for clips that are not held out.
    """

    detector: State
    calibration: Scores
    parameters: int | dict[str, int]  # for each named system, if they differ
    attachments: Mapping[str, bytes] = field(default_factory=dict)  # files for the system's results folder, by path


class System(ABC, Generic[SettingsT]):
    """Two stages, each of which returns plain arrays, so that a system needs no code to save or load them."""

    def __init__(self, name: str, settings: SettingsT, context: Context) -> None:
        self.name = name
        self.settings = settings
        self.context = context

    def train(self, data: TrainingData) -> State:
        """Optional first stage: a network, from the normal clips of a group of machines."""
        return State()

    @abstractmethod
    def fit(self, network: State, clips: Sequence[Clip], held_out: np.ndarray) -> Fit:
        """Second stage: a detector, from all normal clips of one unit. `held_out` marks those new to the network."""

    @abstractmethod
    def score(self, network: State, detector: State, audio: Sequence[Audio]) -> Scores:
        """Score each clip from its audio alone, whatever the other clips are."""

    def embed(self, network: State, detector: State, audio: Sequence[Audio]) -> Arrays:
        """For each named system that has features: (clips, values) or (clips, bands, values)."""
        return {}

    def explain(self, detector: State, audio: Sequence[Audio]) -> list[Explanation]:
        """One for each clip, or none from a system that cannot say."""
        return []

    def held_out_scores(self, network: State, clips: Sequence[Clip], held_out: np.ndarray) -> Scores:
        """`Fit.calibration` for a system whose network is its whole detector."""
        calibration = {}
        for name, scores in self.score(network, State(), [each.audio for each in compress(clips, held_out)]).items():
            calibration[name] = np.full(len(clips), np.nan)
            calibration[name][held_out] = scores
        return calibration


class FeatureSystem(System[SettingsT]):
    """Features and a back end: a subclass gives `embed`, and a back end for each named system does the rest."""

    @abstractmethod
    def backends(self) -> dict[str, Backend]:
        """By what each system adds to the method's name, such as "" or "_density"."""

    def fit_features(self, network: State, clips: Sequence[Clip], held_out: np.ndarray) -> tuple[State, np.ndarray]:
        """What `embed` needs, whose arrays it finds in the group "source", and which clips may calibrate.

        By default those are the held-out ones, since a network draws the clips that it has learnt from together.
        """
        return State(), held_out

    def parameters(self, network: State) -> int | dict[str, int]:
        """For `Fit.parameters`."""
        return 0

    def fit(self, network: State, clips: Sequence[Clip], held_out: np.ndarray) -> Fit:
        source, may_calibrate = self.fit_features(network, clips, held_out)
        detector = State(grouped("source", source.arrays), source.notes)
        features = self.embed(network, detector, [each.audio for each in clips])
        arrays, calibration = dict(detector.arrays), {}
        for ending, backend in self.backends().items():
            name = self.name + ending
            fitted = backend.fit(
                NormalFeatures.about(features[name], clips, held_out), self.context.threads, self.context.seed
            )
            arrays |= grouped(f"backend{ending}", fitted.model)
            calibration[name] = np.where(may_calibrate, fitted.calibration, np.nan)
        return Fit(State(arrays, source.notes), calibration, self.parameters(network))

    def score(self, network: State, detector: State, audio: Sequence[Audio]) -> Scores:
        features, scores = self.embed(network, detector, audio), {}
        for ending, backend in self.backends().items():
            name, model = self.name + ending, detector.group(f"backend{ending}")
            scores[name] = backend.score(model, features[name], self.context.threads)
        return scores


class WithBackend(FeatureSystem):
    """Any system's features, scored by another back end."""

    def __init__(self, source: System, output: str, backend: Backend) -> None:
        super().__init__(output, source.settings, source.context)
        self._system, self._backend, self._parameters = source, backend, 0

    @property
    def _source(self) -> System:
        self._system.context = self.context
        return self._system

    def backends(self) -> dict[str, Backend]:
        return {"": self._backend}

    def train(self, data: TrainingData) -> State:
        return self._source.train(data)

    def fit_features(self, network: State, clips: Sequence[Clip], held_out: np.ndarray) -> tuple[State, np.ndarray]:
        own = self._source.fit(network, clips, held_out)
        self._parameters = own.parameters if isinstance(own.parameters, int) else own.parameters[self.name]
        return own.detector, np.isfinite(own.calibration[self.name])

    def parameters(self, network: State) -> int:
        return self._parameters

    def embed(self, network: State, detector: State, audio: Sequence[Audio]) -> Arrays:
        given = self._source.embed(network, State(detector.group("source"), detector.notes), audio)
        return {self.name: embedded(given, self.name, audio)}


def as_features(given: Any, origin: str) -> np.ndarray:
    """Floats of at least 32 bits, from anything like an array. `origin` starts the message, as in "x.npz holds"."""
    if hasattr(given, "detach"):  # a torch tensor
        given = given.detach().cpu().float()
    try:
        array = np.asarray(given)
    except ValueError:
        raise InputError(f"{origin} rows of different lengths. Give each clip {SHAPES}.") from None
    if array.dtype.kind not in "fiub":
        raise InputError(f"{origin} {str(given)[:60]}, and no array of real numbers. Give each clip {SHAPES}.")
    return array.astype(np.result_type(array.dtype, np.float32), copy=False)


def embedded(given: Any, output: str, audio: Sequence[Audio]) -> np.ndarray:
    """The features of one output, from what a system's `embed` has returned."""
    if not (isinstance(given, Mapping) and output in given):
        raise InputError(f"It has no features. Give its System an `embed` method that returns {{'{output}': array}}.")
    return checked_rows(given[output], f"`embed` of {output} gave", audio)


def checked_rows(given: Any, origin: str, audio: Sequence[object]) -> np.ndarray:
    """Features with a usable row for each clip."""
    features = as_features(given, origin)
    if features.shape[:1] != (len(audio),):
        raise InputError(f"{origin} the shape {features.shape} for {len(audio)} clips. Give each one row.")
    for clip, row in zip(audio, features, strict=True):
        if row.ndim not in (1, 2) or not 0 < row.size <= MAX_VALUES:
            raise InputError(
                f"{origin} the shape {row.shape} for {clip}. Give each clip {SHAPES}, pooled over time, "
                f"with up to {MAX_VALUES:,} values."
            )
        if not np.isfinite(row).all():
            raise InputError(f"{origin} NaN or infinity for {clip}. Give finite numbers.")
    return features
