"""A user's estimator as a back end. A model keeps the features in place of a pickle, and fits it again when loaded."""

import copy
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from pydantic import ConfigDict, PrivateAttr

from firstshot.common.backends.backend import Backend, BackendFit, NormalFeatures, folds, joined_bands
from firstshot.common.errors import InputError
from firstshot.common.hooks import Hook, OwnOr
from firstshot.common.state import Arrays, State

FOLDS = 10  # each lacks a tenth of the clips, and so scores a little high
PROBES = 8  # made-up clips whose scores show how the estimator behaves
FAR_DEVIATIONS = 10  # where clips lie that any detector should take for anomalies
TOLERANCE = 0.01  # of the scores' spread: another processor rounds differently
# With the sign that makes higher more anomalous. The first found is used: scikit-learn's, PyOD's, or a plain one.
SCORING_METHODS = {"score_samples": -1, "decision_function": 1, "score": 1}

Scorer = Callable[[np.ndarray], np.ndarray]


class OwnBackend(Backend):
    """Its further settings are keywords for the user's class. Bands are joined into one vector."""

    model_config = ConfigDict(extra="allow")

    backend: Annotated[str | Hook, OwnOr()]
    _fitted: dict[str, Scorer] = PrivateAttr(default_factory=dict)  # by its model's checksum

    def fit(self, normal: NormalFeatures, threads: int = 1, seed: int = 0) -> BackendFit:
        features = joined_bands(normal.values)
        calibration = np.full(len(features), np.nan)
        for left_out in folds(normal.groups, FOLDS):
            calibration[left_out] = self._scorer(features[~left_out], seed)(features[left_out])
        scorer, probes = self._scorer(features, seed), _probes(features)
        far = probes + FAR_DEVIATIONS * features.std(axis=0) * np.random.default_rng(0).choice([-1, 1], probes.shape)
        if scorer(far.astype(probes.dtype)).max() < np.nanquantile(calibration, 0.1):
            raise InputError(
                f"{self.backend} scores clips that are far from all training clips as the most normal. `score` and "
                "`decision_function` must be higher for anomalies, and `score_samples` lower. Turn the sign."
            )
        spread = np.array(np.nanstd(calibration))
        model = {"features": features, "seed": np.array(seed), "probes": scorer(probes), "spread": spread}
        return BackendFit(model, calibration)

    def score(self, model: Arrays, features: np.ndarray, threads: int = 1) -> np.ndarray:
        """Clip by clip, since some estimators, such as PyOD's ECOD, rank a clip among all that are scored with it."""
        key = State(model).checksum
        if key not in self._fitted:
            scorer = self._scorer(model["features"], int(model["seed"]))
            if not abs(scorer(_probes(model["features"])) - model["probes"]).max() <= TOLERANCE * model["spread"]:
                raise InputError(
                    f"{self.backend} gives other scores when it is fitted again on the same features, which is how a "
                    "model is kept. Seed anything random. For a saved model, use the back end that it was fitted with."
                )
            self._fitted[key] = scorer
        return np.concatenate([self._fitted[key](row[None]) for row in joined_bands(features)])

    def _scorer(self, features: np.ndarray, seed: int) -> Scorer:
        estimator = self._new_estimator(seed)
        name = next((each for each in SCORING_METHODS if hasattr(estimator, each)), None)
        if name is None or not hasattr(estimator, "fit"):
            raise InputError(
                f"{self.backend} is no back end. Give it `fit(features)`, and one of {', '.join(SCORING_METHODS)} for "
                "new features. scikit-learn's LocalOutlierFactor needs novelty=True for that."
            )
        estimator.fit(features.copy())

        def scores(new: np.ndarray) -> np.ndarray:
            given = np.asarray(getattr(estimator, name)(new.copy()), dtype=float)
            if given.shape != (len(new),):
                raise InputError(
                    f"`{name}` of {self.backend} gave the shape {given.shape} for {len(new)} clips. Give one each."
                )
            return SCORING_METHODS[name] * given

        return scores

    def _new_estimator(self, seed: int) -> Any:
        """Unfitted, and with the seed wherever a `random_state` is left open, also in the steps of a pipeline."""
        assert isinstance(self.backend, Hook)
        given = self.backend.load()
        estimator = given(**self.model_extra or {}) if isinstance(given, type) else copy.deepcopy(given)
        if hasattr(estimator, "get_params"):
            parameters = estimator.get_params().items()
            estimator.set_params(**{key: seed for key, value in parameters if "random_state" in key and value is None})
        return estimator

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"__pydantic_private__": {"_fitted": {}}}


def _probes(features: np.ndarray) -> np.ndarray:
    """Between training clips, since a nearest neighbour gives each of those the same score."""
    return (2 * features[:PROBES] + features[::-1][:PROBES]) / 3
