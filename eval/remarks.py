"""What must be said beside a result: its caveats, its own settings, and signs of a slip in its scores."""

import math
from collections.abc import Sequence
from enum import Enum

from firstshot.common import metrics
from firstshot.eval.scoring import Result, UnitResult

_Z_95 = 1.96  # two-sided


class Hint(Enum):
    """What was seen, and what the system's author should check."""

    WRONG_SIGN = "Anomalies score lower than normal clips", "Check the sign: higher must mean more anomalous."
    CHANCE = "The scores cannot be told from chance", "Check that each score is in its own clip's row."
    CONSTANT = "Every clip has the same score", "Check that the scores were not rounded or clipped."
    FLAGS_ALL = "Every clip is flagged", "Raise the threshold."
    FLAGS_NONE = "No clip is flagged", "Lower the threshold."


def hints_of(result: Result) -> dict[Hint, list[str]]:
    """Signs that scores or decisions are not what their author meant, each with the machines that show it."""
    found: dict[Hint, list[str]] = {}
    for unit in result.units:
        applies = {
            Hint.CONSTANT: unit.scores.min() == unit.scores.max(),
            Hint.FLAGS_ALL: unit.flagged is not None and unit.flagged.all(),
            Hint.FLAGS_NONE: unit.flagged is not None and not unit.flagged.any() and unit.anomalous.any(),
        }
        for hint in filter(applies.get, applies):
            found[hint] = list(dict.fromkeys([*found.get(hint, []), unit.machine]))
    z = _z_score(result.units)
    if z < _Z_95 and found.get(Hint.CONSTANT) != result.machines:
        found[Hint.WRONG_SIGN if z < -_Z_95 else Hint.CHANCE] = result.machines
    return found


def caveats_of(result: Result) -> list[str]:
    caveats = []
    if result.folder.generated:
        caveats.append("Generated audio proves the plumbing, never accuracy")
    elif result.gap:
        caveats.append(f"Not comparable with official results: {result.gap}")
    if result.record and result.record.preset == "tiny" and not result.record.generated:
        caveats.append("The tiny preset shrinks every network, and is for trying the kit")
    return caveats


def settings_of(result: Result, is_mixed: bool) -> list[str]:
    if (record := result.record) is None:
        return []
    caveats = [f"Preset {record.preset}, seed {record.seed}"] if is_mixed else []
    # The swept settings have a table of their own. Either list may name the method by any of its systems.
    swept = {_key_of(setting) for setting in record.swept}
    if changes := [change for change in record.changed_settings if _key_of(change) not in swept]:
        caveats.append(f"With {', '.join(changes)}")
    return caveats


def _z_score(units: Sequence[UnitResult]) -> float:
    """How many standard errors the AUCs within domains lie above chance: van Elteren's stratified rank test."""
    excess = information = 0.0
    for unit in units:
        for members in filter(unit.has_both_labels, unit.domains.values()):
            anomalous = unit.anomalous[members]
            pairs = int(anomalous.sum()) * int((~anomalous).sum())
            precision = 12 * pairs / (len(anomalous) + 1)  # one over the variance of an AUC at chance
            excess += precision * (metrics.auc(anomalous, unit.scores[members]) - 0.5)
            information += precision
    return excess / math.sqrt(information) if information else math.inf


def _key_of(setting: str) -> str:
    """`neighbours`, of `multiview.neighbours` or `multiview.neighbours=2`."""
    return setting.partition("=")[0].split(".", 1)[-1]
