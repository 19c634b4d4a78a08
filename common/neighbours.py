"""Nearest-neighbour detection on embeddings: the mean cosine distance to the k nearest normal clips."""

import numpy as np


def neighbour_scores(
    queries: np.ndarray,
    memory: np.ndarray,
    k: int,
    is_target: np.ndarray | None = None,
    own_rows: np.ndarray | None = None,
) -> np.ndarray:
    """With `is_target`, the smaller of a source and a target detector's scores.

    `own_rows` gives each query's row in `memory`, which it then does not meet.
    """
    memory = _unit_length(memory)
    domains = [np.ones(len(memory), dtype=bool)] if is_target is None else [~is_target, is_target]
    scores = np.empty(len(queries))
    # One query at a time: a matrix product's last bits depend on how many rows it has.
    for index, query in enumerate(_unit_length(queries)):
        distances = 1 - np.einsum("cd,d->c", memory, query)
        others = np.arange(len(memory)) != (-1 if own_rows is None else own_rows[index])
        nearest = (np.sort(distances[members & others])[:k] for members in domains)
        scores[index] = min(each.mean() for each in nearest if len(each))
    return scores


def held_out_neighbour_scores(
    memory: np.ndarray, k: int, held_out: np.ndarray, is_target: np.ndarray | None = None
) -> np.ndarray:
    """Each held-out clip against all the others. The rest are NaN: training has drawn their embeddings together."""
    scores = np.full(len(memory), np.nan)
    scores[held_out] = neighbour_scores(memory[held_out], memory, k, is_target, np.flatnonzero(held_out))
    return scores


def _unit_length(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype(np.float64)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
