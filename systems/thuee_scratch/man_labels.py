"""What MobileAnoNet classifies: the machine, and each working condition that a clip has."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from firstshot.common.audio.clip import Clip

ABSENT = -1


@dataclass(frozen=True)
class Heads:
    machines: list[str]
    conditions: dict[tuple[str, str], list[str]]  # the values of each (machine, parameter)

    @classmethod
    def of(cls, recordings: Sequence[Clip]) -> Self:
        """A parameter with one value gets no head, since its loss would always be 0."""
        values = defaultdict(set)
        for recording in recordings:
            for head, value in _conditions(recording):
                values[head].add(value)
        conditions = {head: sorted(values[head]) for head in sorted(values) if len(values[head]) > 1}
        return cls(sorted({each.machine for each in recordings}), conditions)

    def labels(self, recordings: Sequence[Clip]) -> np.ndarray:
        """(clips, 1 + conditions): the machine, then each head's class, or `ABSENT` where it is not the clip's."""
        columns = {head: column for column, head in enumerate(self.conditions, start=1)}
        labels = np.full((len(recordings), 1 + len(columns)), ABSENT)
        for row, recording in zip(labels, recordings, strict=True):
            row[0] = self.machines.index(recording.machine)
            for head, value in _conditions(recording):
                if value in self.conditions.get(head, ()):
                    row[columns[head]] = self.conditions[head].index(value)
        return labels


def _conditions(recording: Clip) -> Iterator[tuple[tuple[str, str], str]]:
    # Up to 2022, a machine's sections or ids differ too; in 2020 they are all that there is.
    for parameter, value in (("section or id", recording.section), *recording.conditions):
        yield (recording.machine, parameter), value
