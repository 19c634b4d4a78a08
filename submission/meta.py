"""A system's meta.yaml. The fields follow real 2022 and 2025 entries; what is unknown is null."""

from typing import Any

import yaml

from firstshot.common.editions import Task
from firstshot.common.score_files import ScoreFolder
from firstshot.eval.scoring import RANKED, Result
from firstshot.submission.team import Team

MAX_ABBREVIATION = 10
DESCRIPTION_FIELDS = (
    "input_sampling_rate",
    "data_augmentation",
    "front_end",
    "acoustic_features",
    "embeddings",
    "machine_learning_method",
    "aggregation_method",
    "domain_adaptation_method",
    "domain_generalization_method",
    "ensemble_method_subsystem_count",
    "decision_making",
    "attribute_usage",
    "external_data_usage",
    "development_data_usage",
)


def meta_yaml(label: str, team: Team, folder: ScoreFolder, development: Result | None) -> str:
    record = folder.record
    name = folder.marked(f"{folder.name}: {record.summary}" if record else folder.name)
    content = {
        "submission": {
            "label": label,
            "name": f"{name} (on generated audio)" if folder.generated else name,
            "abbreviation": _abbreviation(folder.name),
            "authors": _authors(team),
        },
        "system": {
            "description": dict.fromkeys(DESCRIPTION_FIELDS) | _description(folder),
            "complexity": {"total_parameters": record.parameters if record else None},
            "external_datasets": _external(folder) or None,
            "source_code": team.source_code or None,
        },
        "results": {"development_dataset": _results(development) if development else None},
    }
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True, width=120)


def _abbreviation(name: str) -> str:
    """A long name loses its first word and its middle, since the rest is where the systems of one entry differ."""
    words = name.split("_")
    letters = "".join(words if len("".join(words)) <= MAX_ABBREVIATION else words[1:] or words)
    return letters if len(letters) <= MAX_ABBREVIATION else letters[: MAX_ABBREVIATION - 4] + letters[-4:]


def _external(folder: ScoreFolder) -> list[dict[str, str | None]]:
    models = folder.record.models if folder.record else {}
    return [{"name": name, "url": f"https://huggingface.co/{name}" if "/" in name else None} for name in models]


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


def _description(folder: ScoreFolder) -> dict[str, Any]:
    record = folder.record
    if record is None:
        return {}
    threshold = f"threshold for {100 * record.false_alarm_rate:g}% false alarms on unseen normal training clips"
    members = (
        {"ensemble_method_subsystem_count": len(record.settings["weights"])} if "weights" in record.settings else {}
    )
    external = {"external_data_usage": "pre-trained model"} if record.models else {}
    return {"decision_making": threshold, **members, **external, **record.description}


def _results(result: Result) -> dict[str, dict[str, float]]:
    edition = result.edition
    prefix = "harmonic_mean_" if edition.sections_per_machine > 1 and edition.task is not Task.IDS else ""
    return {
        machine: {
            prefix + name: round(100 * result.mean([name], machine), 2)
            for name in RANKED[edition.task]
            if result.values([name], machine)
        }
        for machine in result.machines
    }
