"""What every back end takes and gives."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from firstshot.common.audio.clip import Clip, groups_of, target_mask
from firstshot.common.state import Arrays


@dataclass(frozen=True)
class NormalFeatures:
    """The features of a machine's normal clips, and what a back end may know about each clip."""

    values: np.ndarray  # (clips, values) or (clips, bands, values)
    groups: np.ndarray  # numbered from 0; clips of one group never calibrate each other
    is_target: np.ndarray
    held_out: np.ndarray  # these must get a calibration score, however many clips there are

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """For independent clips of one domain."""
        nothing = np.zeros(len(values), dtype=bool)
        return cls(np.asarray(values), np.arange(len(values)), nothing, nothing)

    @classmethod
    def about(cls, values: np.ndarray, clips: Sequence[Clip], held_out: np.ndarray) -> Self:
        return cls(values, groups_of(clips), target_mask(clips), held_out)

    def subset(self, mask: np.ndarray) -> Self:
        """Those clips alone, with their groups numbered anew."""
        groups = np.unique(self.groups[mask], return_inverse=True)[1]
        return type(self)(self.values[mask], groups, self.is_target[mask], self.held_out[mask])


class BackendFit(NamedTuple):
    model: Arrays
    calibration: np.ndarray  # each clip's score from a model without its group. Of very many clips, some are NaN.


class Backend(BaseModel):
    """A back end's fields are its settings. It holds nothing fitted: `fit` returns plain arrays for `score`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @abstractmethod
    def fit(self, normal: NormalFeatures, threads: int = 1, seed: int = 0) -> BackendFit:
        """The model does not depend on `normal.held_out`. A group that is nearly all the clips gets no calibration."""

    @abstractmethod
    def score(self, model: Arrays, features: np.ndarray, threads: int = 1) -> np.ndarray:
        """One float for each clip, higher meaning more anomalous, and the same whatever the other clips are."""


def joined_bands(features: np.ndarray) -> np.ndarray:
    """(clips, values), with any bands side by side."""
    return features.reshape(len(features), math.prod(features.shape[1:]))


def folds(groups: np.ndarray, most: int) -> list[np.ndarray]:
    """Masks of whole groups to leave out in turn, but none that would leave fewer than two clips to fit.

    Dealing the groups out in turn spreads the target domain, whose names sort together, over the folds.

    >>> [np.flatnonzero(mask).tolist() for mask in folds(np.array([0, 0, 1, 2, 3]), most=2)]
    [[0, 1, 3], [2, 4]]
    """
    places = np.unique(groups, return_inverse=True)[1] % most
    masks = [places == fold for fold in range(places.max() + 1)]
    return [mask for mask in masks if (~mask).sum() >= 2]
