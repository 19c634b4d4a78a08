"""`Detector`: features and a back end, fitted on normal clips and calibrated on clips that it was not fitted on."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from firstshot.common.audio.audio_files import open_files
from firstshot.common.audio.clip import Clip
from firstshot.common.audio.reading import Audio
from firstshot.common.backends.calibration import Calibration, rate_notice
from firstshot.common.backends.fusion import Scored, fuse, strongest
from firstshot.common.errors import AudioGoneError, InputError, UsageError
from firstshot.common.nets.hardware import usable_cores
from firstshot.common.screening.training_set import TrainingSet
from firstshot.common.storage.cache import Cache, NoCache
from firstshot.common.storage.files import as_path
from firstshot.common.system import Context, Explanation
from firstshot.config.catalogue import Config, shared_fits
from firstshot.config.features import FeatureFunction
from firstshot.detector import adding
from firstshot.detector.fitting import SharedNetwork, channels_to_fit, fit_channel, require_fittable
from firstshot.detector.inputs import audio_to_score, supplemental_clips, training_clips
from firstshot.detector.member import Member, spread_over
from firstshot.detector.model_folder import Fitted, load_fitted, save_fitted
from firstshot.detector.parameters import Parameters
from firstshot.detector.profile import Profile, profile_features

if TYPE_CHECKING:
    from firstshot.monitor.finding import Finding

logger = logging.getLogger(__name__)


class Detector(Parameters):
    """Any system or ensemble, with its settings as keywords; or `features` and a `backend`.

    Scores follow PyOD: higher is more anomalous, and `predict` gives 1 for an anomaly.

    >>> rng = np.random.default_rng(0)
    >>> detector = Detector("multiview", neighbours=2).fit(rng.normal(0, 0.1, (20, 16_000)), sample_rate=16_000)
    >>> whining = rng.normal(0, 0.1, 16_000) + np.sin(np.arange(16_000))
    >>> detector.predict(whining, sample_rate=16_000)
    array([1])
    """

    fitted_: Fitted  # exists once it is fitted or loaded
    notices_: Sequence[str] = ()  # what the fit has found besides the screening's notices
    _told: set[str]
    _array_rate: int | None = None  # of the arrays that it was fitted on, for scikit-learn, which passes no rate on

    def fit(
        self,
        clips: Any,
        y: Any = None,
        sample_rate: int | None = None,
        *,
        groups: Any = None,
        domains: Any = None,
        conditions: Any = None,
        supplemental: Any = (),
        network: SharedNetwork | None = None,
    ) -> Self:
        """Learn a machine's normal sound from arrays, files or folders. Each array or file is one clip.

        `y` marks anomalies with 1, which are then left out; a single number in its place is the rate. Clips with one
        entry in `groups` never calibrate each other. `domains` are "source" or "target", and `conditions` are what
        classifiers learn to tell apart. `supplemental` clips, such as noise alone, are for a system of one's own.
        With a run's `network` it makes no profile of the audio, and logs nothing.
        """
        if y is not None and np.ndim(y) == 0:
            y, sample_rate = None, y
        system, config = self._resolved()
        names = config.names if network else config.with_members([system])  # a run wants every output of its network
        fits = shared_fits(config, names)
        recipes = {name: recipe for each in fits for name, recipe in each.items()}
        for name, recipe in () if network else recipes.items():
            require_fittable(name, recipe)
        given, is_normal = training_clips(clips, sample_rate, y, groups, domains, conditions)
        channels = channels_to_fit(given, self.channel, list(recipes.values()))
        further = supplemental_clips(supplemental, sample_rate)
        alone = Context(int(self.seed), NoCache(), usable_cores(), self.device, supplemental=further)
        context = network.context if network else alone

        members = []
        for each in fits:
            pinned = recipes[min(each)].channel
            members += [Member(each, channel) for channel in (channels if pinned is None else [pinned])]
        ensembles = {name: ensemble for name, ensemble in config.ensembles.items() if name in names}
        unfitted = Fitted(system, ensembles, members, channels, is_normal, self._fixed_by_fit())
        self._fit(unfitted, given, context, self.keep_outliers, network)
        self._array_rate = sample_rate
        return self

    def add(self, recordings: Any, sample_rate: int | None = None) -> Self:
        """Fit again with more healthy audio, which is cut into windows, and of which none is taken for a fault.

        A system whose features the model keeps, as `multiview`'s, does without the earlier audio. Others read it again.
        """
        fitted, profile = self.fitted_, self.profile_
        if not (sample_rate or self._array_rate):  # files, which may be far longer than a clip
            recordings = list(open_files(recordings).all().values())
        new = adding.new_clips(self._opened(recordings, sample_rate), profile.window)

        def fit_after(earlier: Sequence[Clip]) -> None:
            clips, mask = training_clips(adding.joined(earlier, new), None, None, None, None, None)
            members = [Member(each.recipes, each.channel) for each in fitted.members]
            unfitted = Fitted(fitted.system, fitted.ensembles, members, fitted.channels, mask, fitted.parameters)
            self._fit(unfitted, clips, replace(self.new_context(), memo=adding.RecallingMemo()), keep_outliers=True)

        try:
            fit_after(adding.without_audio(fitted.clips, profile))
        except AudioGoneError:
            fit_after(adding.with_audio(fitted.clips, profile, fitted.system))
        self.profile_.window = profile.window
        return self

    def decision_function(self, clips: Any, sample_rate: int | None = None) -> np.ndarray:
        """One score for each clip, which does not depend on the other clips."""
        return self.assess(self._opened(clips, sample_rate))[0].test

    def predict(self, clips: Any, sample_rate: int | None = None) -> np.ndarray:
        """1 for each clip that scores above `threshold_`, and 0 for the others."""
        return (self.decision_function(clips, sample_rate) > self.threshold_).astype(int)

    def transform(self, clips: Any, sample_rate: int | None = None) -> np.ndarray:
        """The features that the back end sees: (clips, values) or (clips, bands, values). Channels are joined."""
        system, audio = self.fitted_.system, self._opened(clips, sample_rate)
        if system in self.fitted_.ensembles:
            raise InputError(f"{system} is an ensemble, which has no features. Use one of its members.")
        if not audio:
            raise InputError("No clips were given. Give an array, a path, or a list of either.")
        context = self.new_context()
        features = [
            member.embed(member.recipes[system].output, [each.on_channel(member.channel) for each in audio], context)
            for member in self.fitted_.members
        ]
        return np.concatenate(features, axis=1)

    def detect(
        self, recordings: Any, false_alarm_rate: float | None = None, channel: int | None = None, device: str = "auto"
    ) -> Iterator["Finding"]:
        """Check all files now, and yield a finding for each window as it is scored. An open binary file is a stream."""
        from firstshot.monitor.judge import Judge
        from firstshot.monitor.scan import RecordingScan

        return iter(RecordingScan(Judge(self, false_alarm_rate, channel, device), recordings))

    @property
    def threshold_(self) -> float:
        return self.calibration().threshold

    @property
    def calibration_scores_(self) -> np.ndarray:
        """For each training clip, its score from a model that was not fitted on it, or NaN if there is none."""
        return spread_over(self.assess([])[0].calibration, self.kept_)

    @property
    def kept_(self) -> np.ndarray:
        """A mask of the training clips, without those that were left out on every channel."""
        return self.fitted_.kept

    @property
    def profile_(self) -> Profile:
        if self.fitted_.profile is None:
            raise InputError("A run's detector keeps no profile of its audio. Fit one with `Detector.fit`.")
        return self.fitted_.profile

    @property
    def window(self) -> float:
        """The seconds that `detect` cuts recordings into."""
        return self.profile_.window

    @property
    def title(self) -> str:
        recipes = [member.recipe for member in self.fitted_.members]
        marks = {caveat for each in recipes for caveat in each.caveats}
        marks |= {f"front end {each.settings.front_end}" for each in recipes if not each.settings.uses_one_channel}
        return f"{self.fitted_.system} ({'; '.join(sorted(marks))})" if marks else self.fitted_.system

    def require_channels(self, audio: Audio) -> None:
        """Refuse audio without the far microphone, or without a channel that a member of the ensemble is tied to."""
        for member in self.fitted_.members:
            member.recipe.require_channels(audio)
            if self.fitted_.ensembles and member.recipe.channel is not None:
                audio.on_channel(member.channel)

    def calibration(self, false_alarm_rate: float | None = None, channels: Sequence[int] | None = None) -> Calibration:
        """Where the scores of new normal clips lie, with the threshold for that rate or the detector's own."""
        rate = self.false_alarm_rate if false_alarm_rate is None else false_alarm_rate
        return self.assess([], channels)[0].calibrate(rate)

    def assess(
        self, audio: Sequence[Audio], channels: Sequence[int] | None = None, context: Context | None = None
    ) -> tuple[Scored, list[int]]:
        """The clips' scores with what calibrates them, and for each clip the channel that scored highest.

        `channels` are some of the fitted ones, or for a detector of one channel, any.
        """
        fitted, context = self.fitted_, context or self.new_context()
        channels = channels or fitted.channels
        by_channel = [self.system_scores(audio, channel, context)[fitted.system] for channel in channels]
        if fitted.threshold_rule == 1:
            by_channel = [each._replace(leave_one_out=None, long_tailed=False) for each in by_channel]
        if len(channels) == 1:
            return by_channel[0], [channels[0]] * len(audio)
        joined, winners = strongest(by_channel)
        return joined, [channels[index] for index in winners.tolist()]

    def system_scores(self, audio: Sequence[Audio], channel: int, context: Context) -> dict[str, Scored]:
        """On one channel, for its system, for the members of that, and for the other outputs of their trainings."""
        scores: dict[str, Scored] = {}
        for member, own in self._members_on(channel):
            scores |= member.scored([each.on_channel(own) for each in audio], context)
        for name, ensemble in self.fitted_.ensembles.items():
            scores[name] = fuse([scores[member] for member in ensemble.weights], list(ensemble.weights.values()))
        return scores

    def explain(self, audio: Sequence[Audio], context: Context) -> list[Explanation | None]:
        """Each clip on its own channel, by the first member that can."""
        explanations: dict[int, Explanation] = {}
        for channel in {each.channel for each in audio}:
            rows = [row for row, each in enumerate(audio) if each.channel == channel]
            for member, own in self._members_on(channel):
                if found := member.explain([audio[row].on_channel(own) for row in rows], context):
                    explanations |= zip(rows, found, strict=True)
                    break
        return [explanations.get(row) for row in range(len(audio))]

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write arrays and JSON, with no pickle and no audio. An earlier model stays whole until the new one is."""
        self._check_types()
        parameters = {**self.fitted_.parameters, "false_alarm_rate": float(self.false_alarm_rate)}
        save_fitted(replace(self.fitted_, parameters=parameters), self.profile_, folder)

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        features: FeatureFunction | str | None = None,
        config: str | os.PathLike[str] | None = None,
        **own: Any,
    ) -> Self:
        """A model never names code to run, so hand in again the config file or the code that it was fitted with.

        That is `features`, and as further keywords a `front_end`, a `backend` or an `encoder` of one's own.
        """
        file = None if config is None else as_path(config, "a config file")
        fitted = load_fitted(folder, {"features": features, **own}, file)
        recipes = {name: recipe for member in fitted.members for name, recipe in member.recipes.items()}
        detector = cls(fitted.system, config=Config(recipes, dict(fitted.ensembles)), **fitted.parameters)
        detector.fitted_, detector._told = fitted, set()
        return detector

    def new_context(self) -> Context:
        """For one call: it remembers features until it is dropped, and writes no file."""
        self._check_types()
        return Context(self.fitted_.parameters["seed"], NoCache(), usable_cores(), self.device)

    def __sklearn_is_fitted__(self) -> bool:
        return "fitted_" in vars(self)

    def __getattr__(self, name: str) -> NoReturn:
        if name in ("fitted_", "profile_", "kept_", "threshold_", "calibration_scores_", "window", "title"):
            raise NotFittedError("The detector has not been fitted. Call `fit` or `load` first.")
        raise AttributeError(f"A Detector has no attribute '{name}'")

    def _fit(
        self,
        unfitted: Fitted,
        given: Sequence[Clip],
        context: Context,
        keep_outliers: bool,
        network: SharedNetwork | None = None,
    ) -> None:
        members, channels, sets = unfitted.members, unfitted.channels, {}
        for channel in dict.fromkeys([*channels, *(each.channel for each in members)]):
            sets[channel] = fit_channel(
                [each for each in members if each.channel == channel],
                [each.on_channel(channel) for each in given],
                context,
                keep_outliers=keep_outliers,
                network=network,
                cache=Cache() if self.cache else None,
                further_features=[] if network or channel not in channels else profile_features(given, channels),
            )
        kept = np.any([each.kept for each in sets.values()], axis=0)
        clips, of_all = list(compress(given, kept)), unfitted.kept.copy()
        of_all[of_all] = kept
        fitted = replace(unfitted, members=[each.among(sets[each.channel].kept[kept]) for each in members], kept=of_all)
        if not network:
            profile = Profile.of({each: sets[each] for each in channels}, kept, context)
            has_features = all(each.recipe.settings.features(clips[0].audio.native_rate) for each in members)
            remembered = adding.remembered(clips, list(sets), context.memo if has_features else {})
            fitted = replace(fitted, profile=profile, clips=remembered)
        self.fitted_, self._told = fitted, set()
        self.notices_ = [notice for each in fitted.members for notice in each.notices(clips)]
        if not network:
            self._log_notices(sets)

    def _members_on(self, channel: int) -> list[tuple[Member, int]]:
        """Each with the channel that it scores. In an ensemble, a member whose recipe names one keeps it."""
        fitted = self.fitted_
        if len(fitted.channels) > 1 and channel not in fitted.channels:
            raise UsageError(f"The model has the channels {', '.join(map(str, fitted.channels))}, and not {channel}.")
        own = channel if channel in fitted.channels else fitted.channels[0]
        members = [each for each in fitted.members if each.channel == own or each.recipe.channel is not None]
        return [
            (each, each.channel if fitted.ensembles and each.recipe.channel is not None else channel)
            for each in members
        ]

    def _log_notices(self, sets: Mapping[int, TrainingSet]) -> None:
        channels: dict[str, list[int]] = {}
        for channel, training in sets.items():
            for notice in training.notices():
                channels.setdefault(notice, []).append(channel)
        notices = [
            notice if len(own) == len(sets) else f"Channel {', '.join(map(str, own))}: {notice}"
            for notice, own in channels.items()
        ]
        too_few = rate_notice(self.false_alarm_rate, int(np.isfinite(self.calibration_scores_).sum()))
        for notice in filter(None, dict.fromkeys([*notices, *self.notices_, too_few])):
            logger.warning("%s", notice)

    def _opened(self, clips: Any, sample_rate: int | None) -> list[Audio]:
        """Each way in which the clips differ from the training audio is told once."""
        highest_channel = max(member.channel for member in self.fitted_.members)
        audio = audio_to_score(clips, sample_rate or self._array_rate, highest_channel, self.fitted_.profile)
        if profile := self.fitted_.profile:
            for difference, notice in profile.differences(audio, self.fitted_.channels).items():
                if difference not in self._told:
                    self._told.add(difference)
                    logger.warning("%s", notice)
        return audio


class NotFittedError(InputError, AttributeError):
    """Also an AttributeError, so that `hasattr(detector, "threshold_")` tells whether it is fitted."""
