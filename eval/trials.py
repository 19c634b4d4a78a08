"""One unit's test clips as arrays, and which of them enter each area under the curve."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from firstshot.common.dcase.clip_names import DOMAINS
from firstshot.common.dcase.editions import Edition, Task
from firstshot.common.dcase.ground_truth import anonymous_names, truth_of
from firstshot.common.dcase.score_files import UnitScores

# The values that enter each form's ranking figure.
RANKED = {
    Task.IDS: ("auc", "pauc"),
    Task.KNOWN_DOMAIN: ("auc_source", "auc_target", "pauc_source", "pauc_target"),
    Task.HIDDEN_DOMAIN: ("auc_source", "auc_target", "pauc"),
}


@dataclass(frozen=True, eq=False)
class Trials:
    """In the order of the official names, so that two systems' arrays line up."""

    names: Sequence[str]
    anomalous: np.ndarray
    target: np.ndarray
    scores: np.ndarray
    flagged: np.ndarray | None = None
    official_names: tuple[str, ...] = ()  # the same whether a file lists evaluation clips with or without labels

    @classmethod
    def of(cls, unit: UnitScores, edition: Edition, ground_truth: Path | None) -> Self:
        truth = truth_of(unit.scores, edition, unit.machine, unit.section, ground_truth, unit.origin)
        anonymous = anonymous_names(unit.scores, edition, unit.machine, unit.section, ground_truth, unit.origin)
        official_name = {clip: anonymous.get(clip, clip).stem for clip in unit.scores}
        clips = sorted(unit.scores, key=official_name.__getitem__)
        return cls(
            names=[clip.name for clip in clips],
            anomalous=np.array([truth[clip].anomalous for clip in clips]),
            target=np.array([truth[clip].target for clip in clips]),
            scores=np.array([unit.scores[clip] for clip in clips]),
            flagged=None if unit.decisions is None else np.array([unit.decisions[clip] for clip in clips]),
            official_names=tuple(official_name[clip] for clip in clips),
        )

    @property
    def domains(self) -> dict[str, np.ndarray]:
        """The clips of each domain that has any."""
        return {name: mask for name, mask in zip(DOMAINS, (~self.target, self.target), strict=True) if mask.any()}

    def domain_of(self, index: int) -> str:
        return "target" if self.target[index] else "source"

    def has_both_labels(self, members: np.ndarray) -> bool:
        return bool(self.anomalous[members].any() and not self.anomalous[members].all())

    def selections(self, task: Task) -> Iterator[tuple[str, np.ndarray]]:
        """Each area's name, with a mask of the clips that enter it."""
        if task is not Task.KNOWN_DOMAIN:
            every_clip = np.ones_like(self.anomalous)
            yield "auc", every_clip
            yield "pauc", every_clip
        if task is not Task.IDS:
            for domain, members in self.domains.items():
                # Since 2022, a domain's normal clips face the anomalies of both domains.
                yield f"auc_{domain}", members | self.anomalous if task is Task.HIDDEN_DOMAIN else members
                yield f"pauc_{domain}", members
