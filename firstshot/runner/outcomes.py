"""A finished system's scores with how they were made, from its jobs or from an ensemble's members."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from firstshot.common.backends.fusion import Ensemble, Scored
from firstshot.common.dcase.dataset import Dataset
from firstshot.common.dcase.run_record import TUNED_ON_TEST
from firstshot.common.state import State
from firstshot.config.recipe import Recipe
from firstshot.detector.detector import with_ensembles
from firstshot.runner.data import RunData
from firstshot.runner.jobs import Job

UnitKey = tuple[str, str]  # machine and section


@dataclass(frozen=True)
class Outcome:
    summary: str
    scores: Mapping[UnitKey, Scored]  # with a calibration score or NaN for every training clip, screened out or not
    notes: Mapping[UnitKey, dict[str, Any]]
    settings: dict[str, Any]
    changed_settings: list[str]
    swept: Mapping[str, str]
    training_data: list[str]
    models: dict[str, str]
    libraries: dict[str, str]
    caveats: list[str]
    description: dict[str, str]
    parameters: dict[str, int | None]  # by network, so that an ensemble counts a shared one once; None if unknown
    seconds: dict[str, float]  # by fit, likewise
    channel: int | None = None  # if it is not the run's
    notices: Mapping[UnitKey, list[str]] = field(default_factory=dict)
    attachments: Mapping[str, bytes] = field(default_factory=dict)


def system_outcome(
    recipe: Recipe, preset: str, data: RunData, jobs: Sequence[Job], states: Sequence[Sequence[State]]
) -> Outcome:
    units = [unit for job in jobs for unit in job.units]
    by_unit = dict(zip([unit.key for unit in units], chain.from_iterable(states), strict=True))
    settings = recipe.described() | ({"training_sets": "own"} if data.lacks_other_set(recipe.settings) else {})
    rate = settings.get("sample_rate") or states[0][0].notes["fit"].get("sample_rate")
    description = {"input_sampling_rate": f"{rate / 1000:g}kHz"} if rate and isinstance(rate, int | float) else {}
    parameters = max(each.notes["parameters"][recipe.output] for each in by_unit.values())
    return Outcome(
        summary=recipe.summary,
        scores={key: _scored(each, recipe.output) for key, each in by_unit.items()},
        notes={key: each.notes["fit"] for key, each in by_unit.items()},
        settings=settings,
        changed_settings=recipe.changes(preset),
        swept=recipe.swept,
        training_data=sorted({unit.machine for job in jobs for unit in job.training}),
        models=dict(jobs[0].models),
        libraries=recipe.code.libraries,
        caveats=list(dict.fromkeys(caveat for job in jobs for caveat in job.caveats)),
        description=description | recipe.description,
        parameters={jobs[0].network_key: parameters if recipe.counts_parameters else None},
        seconds={recipe.work: sum(each.notes["seconds"] for each in by_unit.values())},
        channel=recipe.channel,
        notices={key: each.notes["notices"] for key, each in by_unit.items()},
        attachments={name: array.tobytes() for each in by_unit.values() for name, array in each.group("files").items()},
    )


def _scored(state: State, output: str) -> Scored:
    return Scored(state.group("test")[output], state.group("calibration")[output], state.arrays["groups"])


def ensemble_outcome(name: str, ensemble: Ensemble, finished: Mapping[str, Outcome], dataset: Dataset) -> Outcome:
    members = [finished[member] for member in ensemble.weights]
    scores = {}
    for key in members[0].scores:
        known = {member: finished[member].scores[key] for member in ensemble.weights}
        scores[key] = with_ensembles(known, {name: ensemble})[name]
    caveats = {caveat for member in members for caveat in member.caveats}
    units = {f"{dataset.edition.year}/{dataset.edition.unit_name(*key)}" for key in scores}
    if units.intersection(ensemble.tuned_on):
        caveats.add(TUNED_ON_TEST)
    descriptions = [member.description for member in members]
    if ensemble.tuned_on:
        descriptions.append({"development_data_usage": "choice of ensemble weights"})
    parameters: dict[str, int | None] = {}
    for member in members:
        for network, count in member.parameters.items():
            parameters[network] = None if count is None else max(count, parameters.get(network) or 0)
    return Outcome(
        summary=ensemble.summary,
        scores=scores,
        notes={key: {} for key in scores},
        settings={
            "weights": dict(ensemble.weights),
            "members": {member: finished[member].settings for member in ensemble.weights},
        },
        changed_settings=sorted({change for member in members for change in member.changed_settings}),
        swept=ensemble.swept,
        training_data=sorted({machine for member in members for machine in member.training_data}),
        models={model: revision for member in members for model, revision in member.models.items()},
        libraries={library: version for member in members for library, version in member.libraries.items()},
        caveats=sorted(caveats),
        description=_merged(descriptions),
        parameters=parameters,
        seconds={work: seconds for member in members for work, seconds in member.seconds.items()},
    )


def _merged(descriptions: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """Each field lists what any member has in it, once."""
    parts: dict[str, list[str]] = {}
    for description in descriptions:
        for key, text in description.items():
            parts.setdefault(key, []).extend(text.split(", "))
    return {key: ", ".join(dict.fromkeys(each)) for key, each in parts.items()}
