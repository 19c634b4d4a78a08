"""A feature is a function from a clip to an array of fixed size, and a frozen dataclass whose fields key it."""

from collections.abc import Callable, Sequence

import numpy as np

from firstshot.common.audio.reading import Audio
from firstshot.common.storage.cache import digest
from firstshot.common.storage.code_identity import code_digest, is_ours

Feature = Callable[[Audio], np.ndarray]


def features_of(features: Sequence[Feature], audio: Audio) -> list[np.ndarray]:
    """With one read of the clip."""
    loaded = audio.loaded().sharing() if len(features) > 1 else audio
    return [feature(loaded) for feature in features]


def features_key(feature: Feature, audio: Sequence[Audio], system_key: str = "") -> str:
    """Of a feature that is not the kit's, the system's key covers the code."""
    code = code_digest(feature.__module__) if is_ours(feature.__module__) else system_key
    return digest(repr(feature), code, [each.content_key for each in audio])
