"""The L2 distance to the nearest centre of an attribute group."""

import numpy as np


def group_centres(embeddings: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return np.stack([embeddings[groups == group].mean(axis=0, dtype=np.float64) for group in np.unique(groups)])


def nearest_distances(embeddings: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return np.array([np.linalg.norm(centres - each, axis=1).min() for each in embeddings])


def held_out_distances(embeddings: np.ndarray, groups: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """Each held-out clip against centres made without it. The rest are NaN: training has drawn them together."""
    centres, (_, own, sizes) = (
        group_centres(embeddings, groups),
        np.unique(groups, return_inverse=True, return_counts=True),
    )
    scores = np.full(len(embeddings), np.nan)
    for row in np.flatnonzero(held_out):
        distances, size = np.linalg.norm(centres - embeddings[row], axis=1), sizes[own[row]]
        # Leaving a clip out moves its group's centre straight away from it.
        distances[own[row]] = distances[own[row]] * size / (size - 1) if size > 1 else np.inf
        scores[row] = distances.min()
    return scores
