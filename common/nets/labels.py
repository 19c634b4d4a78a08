"""The classes that a classifier learns: the clips' attributes, clusters where there are none, or a user's own."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from firstshot.common.audio.clip import Clip, target_mask
from firstshot.common.audio.reading import Audio
from firstshot.common.errors import InputError
from firstshot.common.hooks import Hook
from firstshot.common.nets.own_parts import own_label
from firstshot.common.nets.training_settings import ClassifierSettings
from firstshot.common.system import TrainingData

MIN_CLUSTER_CLIPS = 5  # on average; a judgement, so that a small set is not split into single clips


def relabelled(
    data: TrainingData, settings: ClassifierSettings, features: Callable[[Sequence[Audio]], np.ndarray], seed: int
) -> TrainingData:
    """With the classes that `settings.labels` ask for in each clip's own fields, where every objective looks."""
    clips, fitted = [*data.fitted, *data.held_out], len(data.fitted)
    if isinstance(settings.labels, Hook):
        clips = [Clip(each.audio, each.name, machine=own_label(settings.labels, each)) for each in clips]
        if len({each.machine for each in clips[:fitted]}) < 2:
            raise InputError(f"labels={settings.labels} gives all training clips one class. A classifier needs two.")
    for machine in settings.clustered_machines(data.fitted):
        rows = np.flatnonzero([each.machine == machine for each in clips])
        own = [clips[row] for row in rows]
        values = features([each.audio for each in own]).reshape(len(own), -1)
        clusters = pseudo_labels(values, target_mask(own), rows < fitted, settings.clusters, seed)
        for row, clip, cluster in zip(rows, own, map(str, clusters), strict=True):
            clips[row] = replace(clip, attributes=cluster, conditions=(("cluster", cluster),))
    return replace(data, fitted=clips[:fitted], held_out=clips[fitted:])


def pseudo_labels(values: np.ndarray, is_target: np.ndarray, is_fitted: np.ndarray, most: int, seed: int) -> np.ndarray:
    """k-means on the fitted clips of the larger domain. The other domain is the class -1.

    >>> pseudo_labels(np.array([[0.0], [1], [9], [8], [5]]), np.arange(5) == 4, np.arange(5) != 3, most=7, seed=0)
    array([ 1,  1,  0,  0, -1], dtype=int32)
    """
    from sklearn.cluster import KMeans  # takes a second to import

    is_common = is_target == (is_target[is_fitted].mean() > 0.5)
    fitted = values[is_common & is_fitted]
    count = min(max(len(fitted) // MIN_CLUSTER_CLIPS, 2), most, len({each.tobytes() for each in fitted}))
    with threadpool_limits(1):  # several threads add up in any order, and a resumed training needs the same classes
        return np.where(is_common, KMeans(count, random_state=seed % 2**32).fit(fitted).predict(values), -1)
