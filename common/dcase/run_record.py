"""`run.json`: how the scores beside it were made."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from firstshot.common.dcase.edition_file import CheckedEdition
from firstshot.common.dcase.editions import Edition, Split, edition_of
from firstshot.common.errors import InputError
from firstshot.common.storage.files import read_text, write_text

RECORD_NAME = "run.json"
FORMAT_KEY = "firstshot_run_format"
FORMAT_VERSION = 2  # 1 had no `edition` and no `macs`
CONTENT_DIGEST = "content-"  # starts a digest of the clips' content; version 0.2 made one of the files' inodes

# The caveats that tables and packages act on.
NOT_PRETRAINED = "not pretrained"
TUNED_ON_TEST = "tuned on these test labels"


class UnitRecord(BaseModel):
    training_clips: int
    calibration_clips: int
    test_clips: int
    location: float
    spread: float
    threshold: float
    notes: dict[str, Any]


class RunRecord(BaseModel):
    system: str
    summary: str
    year: int | None  # None for a user's own benchmark
    edition: CheckedEdition | None = None  # None for a built-in year
    split: Split
    generated: bool
    data_digest: str
    training_data: list[str]
    channel: int
    preset: str
    settings: dict[str, Any]
    changed_settings: list[str]  # those that differ from the preset, as `--set` takes them
    seed: int
    false_alarm_rate: float
    versions: dict[str, str]
    models: dict[str, str]  # the revision of each pretrained model
    caveats: list[str]
    description: dict[str, str]
    parameters: int | None  # None where a user's own code or files hide them
    macs: int | None = None  # in the networks, for one clip. None if they were not counted.
    seconds: float | None = None  # of training and scoring, added up over jobs, when that work was first done
    units: dict[str, UnitRecord]
    files: list[str]
    complete: bool = True
    swept: dict[str, str] = {}  # the settings of a sweep's variant, such as {"multiview.neighbours": "2"}

    @property
    def data_edition(self) -> Edition:
        return self.edition or edition_of(self.year or 0)

    @property
    def title(self) -> str:
        return self.data_edition.title

    @property
    def has_content_digest(self) -> bool:
        return self.data_digest.startswith(CONTENT_DIGEST)

    @property
    def members(self) -> list[str]:
        """Of an ensemble; a single system has none."""
        members = self.settings.get("members")
        return list(members) if isinstance(members, dict) else []

    def has_other_data(self, other: "RunRecord") -> bool:
        """Whether the digests show it. Between the two kinds of digest, only the clips' names can decide."""
        return self.has_content_digest == other.has_content_digest and self.data_digest != other.data_digest

    @property
    def recipe(self) -> dict[str, Any]:
        """What makes a system, apart from its seed. Tuning on a set's labels marks that set's results alone."""
        facts = self.model_dump(include={"system", "year", "generated", "channel", "models"})
        return {"settings": self.settings, **facts, "caveats": [each for each in self.caveats if each != TUNED_ON_TEST]}

    def is_repeat_of(self, other: "RunRecord") -> bool:
        """Whether this is a finished run of the same system with another seed, not known to be on other data."""
        if self.system != other.system or self.seed == other.seed or not self.complete or self.has_other_data(other):
            return False
        return self.recipe == other.recipe and self.caveats == other.caveats

    def write(self, folder: Path) -> None:
        content = {FORMAT_KEY: FORMAT_VERSION} | self.model_dump()
        write_text(folder / RECORD_NAME, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def read_record(folder: Path) -> RunRecord | None:
    """None if the folder has no record, or a `run.json` of some other program."""
    path = folder / RECORD_NAME
    if not path.is_file() or FORMAT_KEY not in (text := read_text(path)):
        return None
    try:
        content = json.loads(text)
        if content[FORMAT_KEY] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a later firstshot. Upgrade to read it.")
        return RunRecord.model_validate(content)
    except (ValidationError, ValueError, LookupError, TypeError, RecursionError):
        raise InputError(f"{path} is damaged. Delete its folder and run the system again.") from None
