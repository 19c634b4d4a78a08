"""Clips that belong together: far closer to each other than to the rest, and not recurring elsewhere.

Windows of a recording, pieces of a take, stretches of a day and trimmed copies are all such groups. A clip that is
scored against its own group seems more normal than any new clip will, so groups are left out whole to calibrate.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from firstshot.common.backends.neighbours import squared_distances

GAP = 2  # a cluster is so many times as far from all other clips as it is wide; a judgement
MAX_CLUSTER = 50  # clips
MAX_ALIKE_BY_CHANCE = 3  # clips that may share one fault. More, in several places, are a way of running.
BELOW_CHANCE = 0.7  # of the distance between takes of steady noise. Trimmed copies of such noise have up to 0.4.
RARE_SHARE = 0.15

STRETCHES = 10  # at least, for sound that drifts
MAX_STRETCH_SHARE = 0.27  # a take among four stays whole
# By how many times a stretch is further from all other clips than its halves are from each other. Takes of ten real
# machines, cut into pieces, had medians of 1.5 to 5.5.
OWN_TAKE, OWN_MODE = 1.15, 6

MIN_TAKES_IN_ORDER = 15  # fewer are about ten stretches as they are
MIN_NEARBY_SHARE, MIN_STANDARD_ERRORS = 0.4, 4  # chance gives 0.2, and two modes, one after the other, 0.36
SAMPLED_CLIPS = 500


def numbered(keys: Iterable[Hashable]) -> np.ndarray:
    """From 0, in the order of first appearance.

    >>> numbered("bab").tolist()
    [0, 1, 0]
    """
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=int)


def find_groups(
    spectra: np.ndarray, files: np.ndarray, conditions: np.ndarray, chance_db: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each clip's group, and a mask of the clips in a rare way of running.

    `spectra` is (2, clips, bands), mean and loudest, in the order of recording. `conditions` numbers the working
    conditions that are labelled. New clips will have those too, so none of them is left out whole.
    """
    leaders = np.arange(len(files))  # the first clip of each one's cluster
    is_rare = np.zeros(len(files), dtype=bool)
    mean, loudest = spectra - spectra.mean(axis=2, keepdims=True)  # a copy may have another gain
    for view in (loudest, mean):
        for rows, width_db in _clusters(view):
            is_labelled = np.flatnonzero(conditions == conditions[rows[0]]).tolist() == rows
            is_few = len(rows) <= RARE_SHARE * len(files)
            is_one_event = len(rows) <= MAX_ALIKE_BY_CHANCE or (is_few and rows[-1] - rows[0] < len(rows))
            if width_db < BELOW_CHANCE * chance_db or (is_one_event and not is_labelled):
                leaders[rows] = leaders[rows[0]]
            elif view is mean and is_few and not is_labelled:
                is_rare[rows] = True
    is_rare &= 2 * is_rare.sum() < len(files)  # nothing is rare where nothing is common

    groups, is_leader = np.empty(len(files), dtype=int), np.isin(range(len(files)), leaders)
    for condition in np.unique(conditions[is_leader]):
        own = is_leader & (conditions == condition)
        groups[own] = condition * len(files) + _groups_in_order(spectra[0, own], numbered(files[own].tolist()))
    return numbered(groups[leaders].tolist()), is_rare


def _groups_in_order(spectra: np.ndarray, files: np.ndarray) -> np.ndarray:
    """Each clip's file, or its stretch where neighbours sound alike or one file is too much to leave out whole."""
    is_long = 2 * np.bincount(files)[files] >= len(files)
    takes = numbered(np.where(is_long, -1 - np.arange(len(files)), files).tolist())
    groups = takes.copy()
    rows = np.flatnonzero(is_long | _neighbours_are_alike(spectra, takes))
    for stretch in _stretches(spectra, takes, rows) if len(rows) else ():
        groups[stretch] = takes[stretch[0]]
    return groups


def _neighbours_are_alike(spectra: np.ndarray, takes: np.ndarray) -> bool:
    """Whether the nearest other take lies within a tenth of the set, in the order of files, more often than chance."""
    count = takes.max() + 1
    if count < MIN_TAKES_IN_ORDER:
        return False
    sample, reach = np.arange(0, len(takes), len(takes) // SAMPLED_CLIPS + 1), max(count // STRETCHES, 3)
    nearby = 0
    for rows, block in squared_distances(spectra[sample], spectra):
        own = takes[sample[rows], None]
        block[own == takes] = np.inf
        nearby += int(np.sum(abs(takes[block.argmin(axis=1), None] - own) <= reach))
    chance = 2 * reach / count
    standard_error = np.sqrt(chance * (1 - chance) / min(count, len(sample)))
    return nearby / len(sample) >= max(MIN_NEARBY_SHARE, chance + MIN_STANDARD_ERRORS * standard_error)


def _clusters(spectra: np.ndarray) -> Iterator[tuple[list[int], float]]:
    """The sets of a few clips that a gap parts from all others, each with its width as a root mean square in dB."""
    most = min(MAX_CLUSTER, len(spectra) // 3)
    votes: Counter[tuple[int, ...]] = Counter()
    widths: dict[tuple[int, ...], float] = {}
    for own, block in squared_distances(spectra, spectra):
        np.fill_diagonal(block[:, own], np.inf)
        within_gap = np.count_nonzero(block <= GAP**2 * block.min(axis=1, keepdims=True), axis=1)
        for row in np.flatnonzero(within_gap < most):
            nearest = np.argpartition(block[row], most)[:most]
            nearest = nearest[np.argsort(block[row, nearest])]
            squares = block[row, nearest]
            for last in np.flatnonzero(squares[1:] > GAP**2 * squares[:-1]):
                members = tuple(sorted([own.start + row, *nearest[: last + 1]]))
                votes[members] += 1
                widths[members] = np.sqrt(squares[last] / spectra.shape[1])
    return ((list(members), widths[members]) for members, count in votes.items() if count == len(members))


def _stretches(spectra: np.ndarray, takes: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Cut consecutive `rows` where the sound changes most, until each stretch is a tenth of the clips or one take."""
    cuts = np.flatnonzero(np.diff(takes[rows])) + 1
    if not len(cuts) or len(rows) * STRETCHES <= len(takes):
        yield rows
        return
    sums = np.cumsum(spectra[rows] - spectra[rows].mean(axis=0), axis=0, dtype=float)[cuts - 1]
    changes = np.square(sums).sum(axis=1) / (cuts * (len(rows) - cuts))
    is_central = 5 * np.minimum(cuts, len(rows) - cuts) >= len(rows)  # or steady sound would be peeled clip by clip
    halves = np.split(rows, [cuts[(changes * is_central).argmax()]])
    if len(rows) <= MAX_STRETCH_SHARE * len(takes):
        within = _usual_distance(spectra[halves[0]], spectra[halves[1]])
        outside = _usual_distance(spectra[rows], np.delete(spectra, rows, axis=0))
        # A way of running that nothing else is like can only be calibrated by itself.
        if OWN_TAKE * within < outside < OWN_MODE * within:
            yield rows
            return
    for half in halves:
        yield from _stretches(spectra, takes, half)


def _usual_distance(spectra: np.ndarray, others: np.ndarray) -> float:
    """The median distance to the nearest of the others, for a sample."""
    sample = spectra[:: len(spectra) // 100 + 1]
    return float(np.sqrt(np.median(np.hstack([block.min(axis=1) for _, block in squared_distances(sample, others)]))))
