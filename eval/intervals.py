"""Intervals and p values that allow for the luck of the test clips, and of the seeds where there are several."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

DEFAULT_RESAMPLES = 1000  # a judgement: 25 then lie beyond each end of the interval
CONFIDENCE = 0.95
_ROUNDING = 1e-12  # a smaller difference between two scores is none
_MOST_CELLS = 2**15  # of clips times resamples at a time, which keeps the arrays in the CPU's cache


class Interval(NamedTuple):
    low: float
    high: float


class Trials(NamedTuple):
    """A figure for each seed, and for each seed on the same resamples of the clips."""

    values: np.ndarray  # (seeds,)
    resampled: np.ndarray  # (seeds, resamples)


def estimate(*terms: Trials) -> tuple[float, np.ndarray]:
    """The sum of the terms' means over their seeds, and its resamples, for `interval_of` and `p_value`.

    At every level, the clips' margin and the seeds' t margin add in quadrature, which errs on the wide side with few
    seeds. With two, Welch's degrees of freedom covered as little as 83% in a simulation with Gaussian scores.
    """
    value = sum(float(term.values.mean()) for term in terms)
    resampled = np.sort(np.sum([term.resampled.mean(axis=0) for term in terms], axis=0))
    for term in terms:
        if (seeds := len(term.values)) > 1:
            from scipy.special import ndtri, stdtrit  # slow to import

            levels = np.arange(1, len(resampled) + 1) / (len(resampled) + 1)
            t, z = stdtrit(seeds - 1, levels), ndtri(levels)
            # Seeds also differ by which clips suit them. The resamples hold that part already, with a normal margin.
            by_clips = (term.resampled - term.resampled.mean(axis=1, keepdims=True)).var(axis=0, ddof=1).mean()
            squared_margin = np.maximum(t**2 * term.values.var(ddof=1) - z**2 * by_clips, 0) / seeds
            middle = np.median(resampled)
            resampled = middle + np.sign(z) * np.sqrt((resampled - middle) ** 2 + squared_margin)
    return value, resampled


def interval_of(estimate: float, resampled: np.ndarray, lowest: float = 0) -> Interval:
    tail = (1 - CONFIDENCE) / 2
    # With very few clips most resamples may have an area of 0, and so a score of 0: no median to shift by.
    has_collapsed = lowest == 0 and np.median(resampled) < _ROUNDING
    spread = resampled if has_collapsed else _centred(estimate, resampled)
    low, high = np.quantile(spread, [tail, 1 - tail], method="weibull")
    high = max(high, estimate)
    return Interval(max(float(low), lowest), min(float(high), 1))


def p_value(difference: float, resampled: np.ndarray) -> float:
    """Two-sided, for no difference: the level at which the interval would just reach zero."""
    centred = _centred(difference, resampled)
    beyond = min((centred <= _ROUNDING).sum(), (centred >= -_ROUNDING).sum())
    return min(1.0, float(2 * (beyond + 1) / (len(centred) + 1)))


def resample_weights(strata: np.ndarray, resamples: int, seed: str) -> Iterator[np.ndarray]:
    """How often each clip is drawn, in batches of (clips, resamples)."""
    rng = np.random.default_rng(zlib.crc32(seed.encode(errors="replace")))
    step = max(1, _MOST_CELLS // len(strata))
    for start in range(0, resamples, step):
        batch = min(step, resamples - start)
        weights = np.empty((len(strata), batch))
        for stratum in np.unique(strata):
            members = strata == stratum
            size = int(members.sum())
            # Drawing one clip fewer (Rao and Wu) undoes the plain bootstrap's too small variance in small strata.
            draws = max(size - 1, 1)
            cells = rng.integers(size, size=(draws, batch)) * batch + np.arange(batch)  # so that one count serves all
            weights[members] = np.bincount(cells.ravel(), minlength=size * batch).reshape(size, batch) * (size / draws)
        yield weights


def _centred(estimate: float, resampled: np.ndarray) -> np.ndarray:
    """Resampling pulls a harmonic mean down, so plain percentiles would sit too low."""
    return resampled + (estimate - np.median(resampled))
