"""Distances between training clips, and which of very many clips a nearest-neighbour back end remembers."""

from collections.abc import Iterator

import numpy as np

from firstshot.common.audio.clip import MIN_TRAINING_CLIPS

DISTANCES_AT_ONCE = 2**17  # stays in the processor's cache
MIN_QUERIES_AT_ONCE = 64  # with fewer, a matrix product waits for memory
MAX_PASSES = 64  # of argmin, about as slow as a sort. A few are several times as fast as a partition.
MAX_MEMORY = 3000
RANDOM_SHARE = 2 / 3  # of a full memory. The rest is for the clips that these match worst.
ROUNDING = 1e-14  # of a squared length. Taking it off makes the distance between equal rows exactly 0.


def squared_distances(queries: np.ndarray, memory: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Blocks of (queries, memory), with the rows of `queries` that each is for.

    For training clips only: the last bits of a matrix product depend on how many rows it has.

    >>> next(squared_distances(np.array([[0.0, 0]]), np.array([[3.0, 4], [0, 0]])))[1].round(9)
    array([[25.,  0.]])
    """
    centre = np.median(memory[:: -(-len(memory) // 100)], axis=0).astype(np.float64)
    memory = memory - centre
    # |q - m|^2 = -2 q.m + |q|^2 + |m|^2, as one product.
    right = np.column_stack([-2 * memory, np.ones(len(memory)), _squared_lengths(memory)]).T
    step = max(DISTANCES_AT_ONCE // len(memory), MIN_QUERIES_AT_ONCE)
    for start in range(0, len(queries), step):
        rows = slice(start, start + step)
        centred = queries[rows] - centre
        block = np.column_stack([centred, _squared_lengths(centred), np.ones(len(centred))]) @ right
        yield rows, np.maximum(block, 0, out=block)


def _squared_lengths(rows: np.ndarray) -> np.ndarray:
    return np.einsum("rv,rv->r", rows, rows) * (1 - ROUNDING)


def nearest_others(memory: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Two of (clips, count): the distances to each clip's nearest other clips, nearest first, and their rows."""
    distances, rows = np.empty((len(memory), count)), np.empty((len(memory), count), dtype=int)
    for own, block in squared_distances(memory, memory):
        np.fill_diagonal(block[:, own], np.inf)
        distances[own], rows[own] = least(block, count)
    return np.sqrt(distances), rows


def least(distances: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Two of (rows, count): each row's least distances in rising order, and their columns."""
    if count > MAX_PASSES:
        columns = distances.argsort()[:, :count]
    else:
        remaining, columns = distances.copy(), np.empty((len(distances), count), dtype=int)
        for column in columns.T:
            column[:] = remaining.argmin(axis=1)
            remaining[np.arange(len(distances)), column] = np.inf
    return np.take_along_axis(distances, columns, axis=1), columns


def distinct(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each set of copies, and each clip's place among those. A copy is no evidence of how clips vary.

    >>> distinct(np.array([5, 6, 5, 7, 8]))
    (array([0, 1, 3, 4]), array([0, 1, 0, 2, 3]))
    """
    places: dict[bytes, int] = {}
    copy_of = np.array([places.setdefault(each.tobytes(), len(places)) for each in features])
    if len(places) < MIN_TRAINING_CLIPS:
        copy_of = np.arange(len(features))
    return np.unique(copy_of, return_index=True)[1], copy_of


def random_rows(clips: int) -> np.ndarray:
    """The part of a full memory that shows what is common. Every n-th clip could miss a phase of a working cycle."""
    return np.sort(np.random.default_rng(0).permutation(clips)[: round(RANDOM_SHARE * MAX_MEMORY)])


def remembered(features: np.ndarray) -> np.ndarray:
    """The rows of (clips, parts, values) to keep: all, or of very many a random sample and what it matches worst.

    Fitting then takes time in proportion to the clips, and scoring a fixed time. A rare mode stays, since the sample
    either holds it or matches it badly.
    """
    if len(features) <= MAX_MEMORY:
        return np.arange(len(features))
    sample = random_rows(len(features))
    rest = np.setdiff1d(np.arange(len(features)), sample)
    worst = np.zeros(len(rest))
    for part in features.swapaxes(0, 1):
        nearest = np.concatenate([block.min(axis=1) for _, block in squared_distances(part[rest], part[sample])])
        if nearest.any():
            worst = np.maximum(worst, nearest / np.median(nearest[nearest > 0]))
    return np.union1d(sample, rest[np.argsort(-worst, kind="stable")[: MAX_MEMORY - len(sample)]])
