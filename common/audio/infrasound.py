"""Taking out what nobody hears: a recorder's offset, its settling, and infrasound.

Leaving out the lowest bins of a spectrum is not enough, since a strong drift leaks into their neighbours. A recursive
filter would take longer than the spectra themselves, and would ring at the start of a clip.
"""

from functools import cache, lru_cache

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded

STEPS_PER_SECOND = 250
CUTOFF_HZ = 36
ORDER = 6  # takes 59 dB off at 20 Hz, and 0.2 dB at 50 Hz
MARGIN = 2  # steps beyond each end, into which the smoother continues the drift
SAMPLES_AT_ONCE = 2**18


def without_infrasound(samples: np.ndarray, rate: int) -> np.ndarray:
    """Subtract a smooth curve through the means of 4 ms steps, in place. `rate` is a multiple of 250.

    The first and the last step are dropped: there a resampler turns an offset into a click.

    >>> settling = np.exp(-np.arange(16_000, dtype=np.float32) / 1600)
    >>> bool(abs(without_infrasound(settling, 16_000)).max() < 1e-4)
    True
    """
    size = rate // STEPS_PER_SECOND
    steps = samples[size : (len(samples) // size - 1) * size].reshape(-1, size)
    means = np.pad(np.einsum("ts->t", steps) / size, MARGIN)
    drift = cho_solve_banded((_smoother(len(steps)), False), means, check_finite=False)
    # Both the means and the spline flatten a curve a little, and this sharpens it by as much.
    knots = (drift[1:-1] - np.diff(drift, 2) / 6).astype(np.float32)
    around = np.column_stack([knots[:-2], knots[1:-1], knots[2:]])
    count = SAMPLES_AT_ONCE // size
    for start in range(0, len(steps), count):
        steps[start : start + count] -= around[start : start + count] @ _spline(size)
    return steps.ravel()


@lru_cache(maxsize=8)
def _smoother(steps: int) -> np.ndarray:
    """The banded Cholesky factor of Whittaker's smoother, which follows a drift right up to a clip's ends."""
    stiffness = (2 * np.sin(np.pi * CUTOFF_HZ / STEPS_PER_SECOND)) ** (-2 * ORDER)
    difference = np.diff(np.eye(ORDER + 1), ORDER)[:, 0]
    length = steps + 2 * MARGIN
    diagonals = np.zeros((ORDER + 1, length))
    for offset in range(ORDER + 1):
        products = difference[offset:] * difference[: ORDER + 1 - offset]
        diagonals[ORDER - offset, offset:] = stiffness * np.convolve(np.ones(length - ORDER), products)
    diagonals[ORDER, MARGIN:-MARGIN] += 1
    return cholesky_banded(diagonals)


@cache
def _spline(size: int) -> np.ndarray:
    """(3, size): the weights of the previous, own and next knot in a quadratic B-spline."""
    place = (np.arange(size, dtype=np.float32) + 0.5) / size
    return np.stack([(1 - place) ** 2 / 2, 0.5 + place * (1 - place), place**2 / 2])
