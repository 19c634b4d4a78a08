"""A `Detector`'s parameters, by scikit-learn's conventions: stored as they are given, and checked by `fit`."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np

from firstshot.common.backends.calibration import DEFAULT_FALSE_ALARM_RATE, require_rate
from firstshot.common.errors import UsageError, require_known
from firstshot.common.method import Settings
from firstshot.common.storage.files import as_path
from firstshot.common.system import DEVICES
from firstshot.config import Config, resolve_config
from firstshot.config.catalogue import Change, parse_change
from firstshot.config.features import FeatureFunction
from firstshot.config.resolving import Assignments, features_recipe

DEFAULT_SYSTEM = "multiview"
OWN_SYSTEM = "own"  # the name of one that `features` or `backend` makes


class Parameters:
    _estimator_type = "outlier_detector"  # as scikit-learn before 1.6 asks

    def __init__(
        self,
        system: str = DEFAULT_SYSTEM,
        *,
        features: FeatureFunction | str | None = None,
        backend: Any = None,
        false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE,
        channel: int | None = None,
        keep_outliers: bool = False,
        preset: str = "fast",
        config: str | os.PathLike[str] | Config | None = None,
        seed: int = 0,
        device: str = "auto",
        cache: bool = False,
        **settings: Any,
    ) -> None:
        self.system = system
        self.features = features
        self.backend = backend
        self.false_alarm_rate = false_alarm_rate
        self.channel = channel
        self.keep_outliers = keep_outliers
        self.preset = preset
        self.config = config
        self.seed = seed
        self.device = device
        self.cache = cache
        self._settings = settings

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The named parameters, and those of the system's settings that were given."""
        return {name: getattr(self, name) for name in _DEFAULTS} | self._settings

    def set_params(self, **params: Any) -> Self:
        """They take effect with the next `fit`, apart from `false_alarm_rate` and `device`, which do at once."""
        for name, value in params.items():
            if name in _DEFAULTS:
                setattr(self, name, value)
            else:
                self._settings[name] = value
        return self

    def __repr__(self) -> str:
        changed = {name: value for name, value in self.get_params().items() if value != _DEFAULTS.get(name, ...)}
        changed.pop("system", None)
        shown = [f"{name}={'...' if isinstance(value, Config) else repr(value)}" for name, value in changed.items()]
        return f"{type(self).__name__}({', '.join([repr(self.system), *shown])})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags  # takes a second, and only scikit-learn asks

        return Tags(self._estimator_type, TargetTags(required=False))

    def config_with(self, assignments: Assignments = ()) -> Config:
        """The systems of its preset and config file, with settings as `--set` takes them."""
        file = None if self.config is None else as_path(self.config, "a config file")
        return resolve_config(self.preset, file, assignments)

    def _resolved(self) -> tuple[str, Config]:
        """The system's name, and a config that holds it with the settings that were given."""
        self._check_types()
        if isinstance(self.config, Config):
            config = replace(self.config, recipes=dict(self.config.recipes), ensembles=dict(self.config.ensembles))
        else:
            config = self.config_with()
        require_known("system", [self.system], config.names)
        # `multiview__neighbours` reaches a member of an ensemble, or the system that gives the features.
        own = {key: value for key, value in self._settings.items() if "__" not in key}
        for key, value in self._settings.items():
            if key not in own:
                config.apply(parse_change(key.replace("__", "."), value))
        system = self.system
        if self.features is not None or self.backend is not None:
            if isinstance(self.features, str) and ".py" not in self.features:
                require_known("system", [self.features], config.names)
            recipe = features_recipe(config, self.features or system, self.backend, Path())
            system = OWN_SYSTEM
            config.recipes[system] = replace(recipe, family=system)
        for key, value in own.items():
            if system in config.ensembles and key in Settings.model_fields:
                _apply_to_members(config, Change(system, key, value))
            else:
                config.apply(Change(system, key, value))
        return system, config

    def _fixed_by_fit(self) -> dict[str, Any]:
        """For a model's record, which a later `set_params` must not change."""
        channel = None if self.channel is None else int(self.channel)
        return {
            "preset": self.preset,
            "keep_outliers": bool(self.keep_outliers),
            "seed": int(self.seed),
            "channel": channel,
        }

    def _check_types(self) -> None:
        require_rate(self.false_alarm_rate)
        require_known("device", [self.device], DEVICES)
        for name, value in {"seed": self.seed, "channel": 0 if self.channel is None else self.channel}.items():
            if not isinstance(value, Integral) or value < 0:
                raise UsageError(f"`{name}` must be a whole number from 0 on, not {value!r}.")
        for name, value in {"keep_outliers": self.keep_outliers, "cache": self.cache}.items():
            if not isinstance(value, Integral | np.bool_):
                raise UsageError(f"`{name}` must be True or False, not {value!r}.")
        if not isinstance(self.system, str):
            raise UsageError("Name one system. A function goes in `features`, and a new ensemble in a config file.")
        if not (self.features is None or isinstance(self.features, str) or callable(self.features)):
            raise UsageError("`features` must be a function of (samples, rate), or a system's name.")
        if self.features is not None and self.system not in (DEFAULT_SYSTEM, OWN_SYSTEM):
            raise UsageError("Give a system or `features`, not both.")
        if not isinstance(self.config, str | os.PathLike | Config | None):
            raise UsageError("`config` must be the path of a config file. Give settings as keywords.")


def _apply_to_members(config: Config, change: Change) -> None:
    """With `front_end="both"`, each uses the far microphone as it does on an edition with one."""
    for name in filter(config.recipes.__contains__, config.with_members([change.name])):
        own = config.recipes[name].settings.with_far_microphone
        config.apply(Change(name, change.key, own if change.value == "both" else change.value))


_DEFAULTS: Mapping[str, Any] = {
    name: parameter.default
    for name, parameter in inspect.signature(Parameters).parameters.items()
    if parameter.kind is not parameter.VAR_KEYWORD
}
