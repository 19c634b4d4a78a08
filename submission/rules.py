"""What the challenge asks of a submission, and the record of one that is only a draft."""

import re
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from firstshot.common.dcase.clip_names import DCASE_NAMES
from firstshot.common.dcase.editions import YEARS, Edition
from firstshot.common.errors import InputError
from firstshot.common.storage.files import read_text

UnitKey = tuple[str, str]  # machine and section

MAX_ABBREVIATION = 10
TASK_FOLDER = "task2"
# The organisers split labels on `_` and file names on `.`, so a part has neither.
LABEL_PART = r"[A-Za-z0-9][A-Za-z0-9-]{0,63}"
LABEL = re.compile(rf"(?P<team>{LABEL_PART}_{LABEL_PART}_{TASK_FOLDER})_(?P<number>[1-9])")
LABEL_FORM = f"<Last>_<Institute>_{TASK_FOLDER}_<number>"
META_ENDING, REPORT_ENDING = ".meta.yaml", ".technical_report.pdf"
DRAFT_NAME = "DRAFT.json"

# Unconfirmed: these follow real entries or some years' rules. docs/submission.md lists them for users to check.
MAX_WRAPPING_FOLDERS = 1  # above the task folder; we write none
USUAL_REPORT_PAGES = 5  # where an edition's own limit is not known
DESCRIPTION_FIELDS = (  # of a 2022 and a 2025 entry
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


class Draft(BaseModel):
    """It marks a zip as a draft, says why, and lists the clips that the zip is checked against."""

    firstshot_draft_format: Literal[1] = 1
    year: int = Field(ge=YEARS[0], le=YEARS[-1])
    reasons: list[str] = Field(min_length=1)
    clips: dict[str, dict[str, list[str]]] = Field(min_length=1, max_length=1000)  # by machine and section


def read_draft(path: Path) -> Draft:
    try:
        return Draft.model_validate_json(read_text(path))
    except ValidationError:
        raise InputError(f"{path} is damaged, or from a later firstshot. Package the entry again.") from None


def official_units(edition: Edition) -> list[UnitKey]:
    return [(machine, section) for machine in edition.eval_machines for section in edition.eval_sections(machine)]


def official_clips(edition: Edition, section: str, given: set[str]) -> set[str] | None:
    """A section's clip names, in the numbering that `given` uses. None if the edition does not tell them."""
    numberings = [
        {f"section_{section}_{first + index:04d}.wav" for index in range(edition.test_clips or 0)}
        for first in edition.first_numbers
    ]
    return max(numberings, key=lambda names: len(names & given), default=None) if edition.names == DCASE_NAMES else None
