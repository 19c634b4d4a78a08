"""What a submission says about one system: from its run's record, the team file and its development run."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from firstshot.common.dcase.editions import Task
from firstshot.common.dcase.ground_truth import is_labelled
from firstshot.common.dcase.run_record import TUNED_ON_TEST, read_record
from firstshot.common.dcase.score_files import ScoreFolder, read_folder
from firstshot.common.errors import InputError
from firstshot.eval.scoring import RANKED, Result, evaluate
from firstshot.submission.review import some
from firstshot.submission.rules import DESCRIPTION_FIELDS, MAX_ABBREVIATION
from firstshot.submission.team import ExternalData, SystemNotes, Team

_MODEL_ADDRESSES = {"Cnn14_mAP=0.431.pth": "https://zenodo.org/records/3987831"}
_DEVELOPMENT_USAGE = "development_data_usage"
_TUNED_USAGE = "tuning on its test labels, so the development results are optimistic"


@dataclass(frozen=True)
class EnteredSystem:
    label: str
    folder: ScoreFolder
    name: str
    abbreviation: str
    description: dict[str, Any]  # what is unknown is None
    parameters: int | None
    macs: int | str | None
    external: list[ExternalData]
    development: Result | None
    no_development: str  # why a run's system has no development result

    @classmethod
    def of(cls, folder: ScoreFolder, team: Team, number: int) -> Self:
        record, notes = folder.record, team.systems.get(folder.name, SystemNotes())
        name = folder.marked(notes.name or _name(folder))
        models = [ExternalData(name=model, url=_address(model)) for model in (record.models if record else ())]
        development, no_development = _development(folder, notes.development)
        description = dict.fromkeys(DESCRIPTION_FIELDS) | _description(folder) | notes.description
        if _is_tuned(development):
            description[_DEVELOPMENT_USAGE] = ", ".join(filter(None, [description[_DEVELOPMENT_USAGE], _TUNED_USAGE]))
        return cls(
            label=f"{team.label}_{number}",
            folder=folder,
            name=f"{name} (on generated audio)" if folder.generated else name,
            abbreviation=notes.abbreviation or _abbreviation(folder.name) or f"system{number}",
            description=description,
            parameters=record.parameters if record and notes.parameters is None else notes.parameters,
            macs=record.macs if record and notes.macs is None else notes.macs,
            external=[*models, *notes.external_datasets],
            development=development,
            no_development=no_development,
        )


def meta_yaml(system: EnteredSystem, team: Team) -> str:
    """The fields follow real 2022 and 2025 entries; what is unknown is null."""
    complexity: dict[str, Any] = {"total_parameters": system.parameters}
    if system.folder.edition.asks_macs or system.macs is not None:
        complexity["MACS"] = system.macs
    content = {
        "submission": {
            "label": system.label,
            "name": system.name,
            "abbreviation": system.abbreviation,
            "authors": _authors(team),
        },
        "system": {
            "description": system.description,
            "complexity": complexity,
            "external_datasets": [each.model_dump() for each in system.external] or None,
            "source_code": team.source_code or None,
        },
        "results": {"development_dataset": _results(system.development) if system.development else None},
    }
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True, width=120)


def development_notes(systems: Sequence[EnteredSystem]) -> list[str]:
    """What a team should know of its development results, with the remedy where there are none."""
    by_problem: dict[str, list[str]] = {}
    for system in systems:
        result = system.development
        problems = [f"are null, since {system.no_development}"] if system.no_development else []
        if _is_tuned(result):
            problems.append("are tuned on their own test labels, as meta.yaml says, and so optimistic")
        if result and result.gap and not system.folder.generated:
            problems.append(f"are not for the official set: {result.gap}")
        for problem in problems:
            by_problem.setdefault(problem, []).append(system.folder.name)
    notes = [f"The development results of {', '.join(names)} {problem}." for problem, names in by_problem.items()]
    if any(system.no_development for system in systems):
        notes.append("Repeat the `eval` command with `dev`, into the folder `dev` beside it, and package again.")
    return notes


def _development(folder: ScoreFolder, given: Path | None) -> tuple[Result | None, str]:
    """The result, or why there is none. Unless `given`, it is from the `dev` run beside, if that is the same system."""
    run = _sibling_run(folder)
    if given is None:
        if folder.record is None:
            return None, ""
        if (record := read_record(run / folder.name)) is None:
            return None, f"no run of it is in {run}"
        if not record.complete:
            return None, f"its run in {run} was interrupted"
        found, wanted = (each.recipe | {"seed": each.seed} for each in (record, folder.record))
        if differences := list(_differences(found, wanted)):
            return None, f"its run in {run} has {some(differences)}"
    scores = read_folder(given, folder.edition) if given else read_folder(run / folder.name)
    if all(is_labelled(unit.scores) for unit in scores.units):
        return evaluate(scores), ""
    if given:
        raise InputError(f"{given} has no labelled clip names. Give `development` the scores of the development set.")
    return None, f"the clips of its run in {run} have no labels"


def _is_tuned(result: Result | None) -> bool:
    return bool(result and result.record and (TUNED_ON_TEST in result.record.caveats or result.record.swept))


def _sibling_run(folder: ScoreFolder) -> Path:
    run = folder.path.resolve().parent.parent / "dev"
    return Path(os.path.relpath(run)) if run.is_relative_to(Path.cwd()) else run


def _differences(found: Mapping[str, Any], wanted: Mapping[str, Any]) -> Iterator[str]:
    for key in dict.fromkeys([*wanted, *found]):
        own, other = found.get(key, "unset"), wanted.get(key, "unset")
        if isinstance(own, dict) and isinstance(other, dict):
            yield from _differences(own, other)
        elif own != other:
            yield f"{key}={own} in place of {other}"


def _name(folder: ScoreFolder) -> str:
    if folder.record is None:
        return folder.name
    summary = folder.record.summary.removeprefix("Ours: ")  # the kit's voice, which here would be the team's
    return f"{folder.name}: {summary} (built with the firstshot kit)"


def _abbreviation(name: str) -> str:
    """A long name loses its first word and its middle, since the rest is where the systems of one entry differ.

    >>> [_abbreviation(name) for name in ("ae_mse", "thuee_ensemble1", "thuee_unispeech_tf_min")]
    ['aemse', 'ensemble1', 'unispefmin']
    """
    words = name.replace("_", " ").split()
    if len("".join(words)) > MAX_ABBREVIATION and len(words) > 1:
        words = words[1:]
    letters = "".join(words)
    if len(letters) <= MAX_ABBREVIATION:
        return letters
    return letters[: MAX_ABBREVIATION - 4] + letters[-4:]


def _address(model: str) -> str | None:
    return _MODEL_ADDRESSES.get(model) or (f"https://huggingface.co/{model}" if "/" in model else None)


def _description(folder: ScoreFolder) -> dict[str, Any]:
    record = folder.record
    if record is None:
        return {}
    threshold = f"threshold for {100 * record.false_alarm_rate:g}% false alarms on unseen normal training clips"
    description: dict[str, Any] = {"decision_making": threshold}
    if record.members:
        description["ensemble_method_subsystem_count"] = len(record.members)
    if record.models:
        description["external_data_usage"] = "pre-trained model"
    if set(record.training_data) - {*folder.edition.eval_machines, *(unit.machine for unit in folder.units)}:
        description[_DEVELOPMENT_USAGE] = "training"
    return description | record.description


def _authors(team: Team) -> list[dict[str, Any]]:
    return [
        {
            "lastname": author.lastname,
            "firstname": author.firstname,
            "email": author.email,
            **({"corresponding": True} if author is team.corresponding else {}),
            "affiliation": {
                "institution": author.institution,
                "department": author.department or None,
                "location": author.location or None,
            },
        }
        for author in team.authors
    ]


def _results(result: Result) -> dict[str, dict[str, float]]:
    edition = result.edition
    prefix = "harmonic_mean_" if len(edition.sections) > 1 and edition.task is not Task.IDS else ""
    return {
        machine: {
            prefix + name: round(100 * result.mean([name], machine), 2)
            for name in RANKED[edition.task]
            if result.values([name], machine)
        }
        for machine in result.machines
    }
