"""`Detector`: features and a back end, fitted on normal clips and calibrated on clips that it has not heard."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn, Self

import numpy as np

from firstshot.common.audio.clip import MIN_TRAINING_CLIPS, Clip
from firstshot.common.backends.calibration import Calibration, rate_notice
from firstshot.common.backends.fusion import Scored
from firstshot.common.errors import InputError
from firstshot.common.nets.hardware import usable_cores
from firstshot.common.state import State
from firstshot.common.storage.cache import Cache, NoCache
from firstshot.common.storage.files import as_path
from firstshot.common.system import Context, System
from firstshot.config import Config
from firstshot.config.recipe import Recipe
from firstshot.detector.channels import channels_to_fit
from firstshot.detector.committee import Committee
from firstshot.detector.fitting import fit_members, require_fittable, shared_fits
from firstshot.detector.inputs import audio_to_score, open_given, training_recordings
from firstshot.detector.member import Member
from firstshot.detector.model_folder import Fitted, OwnParts, load_fitted, save_fitted
from firstshot.detector.parameters import Parameters
from firstshot.detector.profile import Profile
from firstshot.detector.training_set import screened_for_fit
from firstshot.own.function import FeatureFunction

logger = logging.getLogger(__name__)

MAX_TRAINING_CLIPS = 20_000


class Detector(Parameters):
    """Any system or ensemble, with its settings as keywords; or `features` and a `backend`.

    Scores follow PyOD: higher is more anomalous, and `predict` gives 1 for an anomaly.

    >>> rng = np.random.default_rng(0)
    >>> detector = Detector("multiview", neighbours=2).fit(rng.normal(0, 0.1, (20, 16_000)), sample_rate=16_000)
    >>> whining = rng.normal(0, 0.1, 16_000) + np.sin(np.arange(16_000))
    >>> detector.predict(whining, sample_rate=16_000)
    array([1])
    """

    # These exist once it is fitted or loaded.
    committee_: Committee
    profile_: Profile
    kept_: np.ndarray  # a mask of the training clips, without those that the screening left out

    def fit(
        self,
        clips: Any,
        sample_rate: int | None = None,
        *,
        groups: Any = None,
        domains: Any = None,
        conditions: Any = None,
    ) -> Self:
        """Learn a machine's normal sound from arrays, files or folders. Each array or file is one clip.

        Clips with one entry in `groups` never calibrate each other. `domains` are "source" or "target", and
        `conditions` are what classifiers learn to tell apart.
        """
        system, config = self._resolved()
        names = config.with_members([system])
        fits = shared_fits(config, names)
        for recipes in fits:
            require_fittable(*next(iter(recipes.items())))
        recordings = training_recordings(open_given(clips, sample_rate), groups, domains, conditions)
        if not MIN_TRAINING_CLIPS <= len(recordings) <= MAX_TRAINING_CLIPS:
            raise InputError(
                f"A detector takes {MIN_TRAINING_CLIPS} to {MAX_TRAINING_CLIPS:,} clips, not {len(recordings):,}. "
                "`firstshot.detector.fit` cuts long recordings into clips."
            )
        fixed = [next(iter(recipes.values())).channel for recipes in fits]
        channels = channels_to_fit([each.audio for each in recordings], self.channel, fixed)
        heard = sorted({*channels, *(each for each in fixed if each is not None)})
        training = screened_for_fit(recordings, heard, self.keep_outliers)
        context = replace(self.new_context(), cache=Cache() if self.cache else NoCache())
        jobs = [
            (recipes, channel)
            for recipes, own in zip(fits, fixed, strict=True)
            for channel in (channels if own is None else [own])
        ]
        members, training = fit_members(jobs, training, context)
        ensembles = {name: ensemble for name, ensemble in config.ensembles.items() if name in names}
        self.profile_ = Profile.of(training.recordings, channels, context.threads)
        self.committee_, self.kept_ = Committee(system, ensembles, members, channels), training.kept
        if notice := rate_notice(self.false_alarm_rate, int(np.isfinite(self.calibration_scores_).sum())):
            logger.warning("%s", notice)
        return self

    @classmethod
    def on_network(
        cls, recipe: Recipe, system: System, network: State, recordings: Sequence[Clip], context: Context, key: str
    ) -> Self:
        """The second stage alone, cached under `key`: a run screens its clips and trains a shared network first."""
        recipes = {output: replace(recipe, output=output) for output in recipe.outputs}

        def fit() -> State:
            return Member.fit(recipes, network, recordings, context, system).to_state()

        member = Member.from_state(recipes, network, context.cache.fetch("detectors", key, fit))
        member.system = system
        detector = cls(recipe.output, config=Config(recipes), seed=context.seed, device=context.device)
        detector.committee_ = Committee(recipe.output, {}, [member], [member.channel])
        detector.kept_ = np.ones(len(recordings), dtype=bool)
        return detector

    def decision_function(self, clips: Any, sample_rate: int | None = None) -> np.ndarray:
        """One score for each clip, which does not depend on the other clips."""
        audio = audio_to_score(clips, sample_rate, self.committee_.highest_channel)
        return self.committee_.assess(audio, self.new_context()).scored.test

    def predict(self, clips: Any, sample_rate: int | None = None) -> np.ndarray:
        """1 for each clip that scores above `threshold_`, and 0 for the others."""
        return (self.decision_function(clips, sample_rate) > self.threshold_).astype(int)

    def transform(self, clips: Any, sample_rate: int | None = None) -> np.ndarray:
        """The features that the back end sees: (clips, values) or (clips, bands, values)."""
        audio = audio_to_score(clips, sample_rate, self.committee_.highest_channel)
        if not audio:
            raise InputError("No clips were given. Give an array, a path, or a list of either.")
        return self.committee_.embed(audio, self.new_context())

    @property
    def threshold_(self) -> float:
        return self.calibration().threshold

    @property
    def calibration_scores_(self) -> np.ndarray:
        """For each training clip, its score from a model that has not heard it, or NaN if there is none."""
        scores = np.full(len(self.kept_), np.nan)
        scores[self.kept_] = self._training_scores().calibration
        return scores

    def calibration(self, false_alarm_rate: float | None = None, channel: int | None = None) -> Calibration:
        """Where the scores of new normal clips lie, with the threshold for that rate or the detector's own."""
        rate = self.false_alarm_rate if false_alarm_rate is None else false_alarm_rate
        return self._training_scores(channel).calibrate(rate)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write arrays and JSON, with no pickle and no audio. An earlier model stays whole until the new one is."""
        self._check_types()
        parameters = {
            "preset": self.preset,
            "keep_outliers": bool(self.keep_outliers),
            "false_alarm_rate": float(self.false_alarm_rate),
            "seed": int(self.seed),
            "channel": None if self.channel is None else int(self.channel),
        }
        save_fitted(Fitted(self.committee_, self.profile_, self.kept_), parameters, folder)

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        features: FeatureFunction | str | None = None,
        config: str | os.PathLike[str] | None = None,
    ) -> Self:
        """A model never names code to run, so hand in again the function or the config file that it was fitted with."""
        file = None if config is None else as_path(config, "a config file")
        fitted, parameters = load_fitted(folder, OwnParts(features, file))
        committee = fitted.committee
        recipes = {name: recipe for member in committee.members for name, recipe in member.recipes.items()}
        detector = cls(committee.system, config=Config(recipes, dict(committee.ensembles)), **parameters)
        detector.committee_, detector.profile_, detector.kept_ = fitted
        return detector

    def __getattr__(self, name: str) -> NoReturn:
        if name in ("committee_", "profile_", "kept_", "threshold_", "calibration_scores_"):
            raise NotFittedError("The detector has not been fitted. Call `fit` or `load` first.")
        raise AttributeError(f"A Detector has no attribute '{name}'")

    def new_context(self) -> Context:
        """For one call: it remembers features until it is dropped, and writes no file."""
        self._check_types()
        return Context(int(self.seed), NoCache(), usable_cores(), self.device, memo={})

    def _training_scores(self, channel: int | None = None) -> Scored:
        return self.committee_.assess([], self.new_context(), channel).scored


class NotFittedError(InputError, AttributeError):
    """Also an AttributeError, so that `hasattr(detector, "threshold_")` tells whether it is fitted."""
