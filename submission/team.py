"""The team file: who submits, and what the kit cannot know about the team's own systems."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError, field_validator, model_validator

from firstshot.common.errors import InputError
from firstshot.common.storage.yaml_files import describe, read_mapping
from firstshot.submission.rules import DESCRIPTION_FIELDS, LABEL_PART, MAX_ABBREVIATION, TASK_FOLDER

FORMAT_VERSION = 1
# Latin letters that are not a plain letter with an accent.
_UNDECOMPOSED: dict[int, int | str] = {
    **str.maketrans("ØøŁłĐđ\N{LATIN SMALL LETTER DOTLESS I}", "OoLlDdi"),
    **str.maketrans({"ß": "ss", "Æ": "Ae", "æ": "ae", "Œ": "Oe", "œ": "oe"}),
}
EMAIL = r"^\S+@\S+$"
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]

# The values of the manual's example, which must not reach the organisers. Without the first, an entry is nobody's.
EXAMPLE_IDENTITY = ("ABBREVIATION", "First Last", "name@example.org", "Full name of the institution")
EXAMPLE_DETAILS = ("Optional", "https://example.org/code", "https://example.org/model")


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Author(_Part):
    firstname: Text
    lastname: Text
    email: Annotated[Text, StringConstraints(pattern=EMAIL)]
    institution: Text
    department: str = ""
    location: str = ""
    corresponding: bool = False

    @property
    def affiliation(self) -> str:
        return ", ".join(filter(None, [self.department, self.institution, self.location]))


class ExternalData(_Part):
    name: Text
    url: str | None = None


class SystemNotes(_Part):
    """What is given here outranks the run's record."""

    name: Text | None = None
    abbreviation: Annotated[Text, StringConstraints(max_length=MAX_ABBREVIATION)] | None = None
    parameters: int | None = Field(default=None, ge=0)
    macs: Annotated[Annotated[int, Field(ge=0)] | Text, Field(union_mode="left_to_right")] | None = None
    description: dict[str, Text] = {}
    external_datasets: list[ExternalData] = Field(default=[], max_length=100)
    development: Path | None = None  # the system's score folder for the development set

    @field_validator("description")
    @classmethod
    def _has_known_fields(cls, description: dict[str, str]) -> dict[str, str]:
        if unknown := [key for key in description if key not in DESCRIPTION_FIELDS]:
            raise ValueError(f"'{unknown[0]}' is none of {', '.join(DESCRIPTION_FIELDS)}")
        return description


class Team(_Part):
    format: int = Field(default=FORMAT_VERSION, ge=1, le=FORMAT_VERSION)
    institute: Text  # its abbreviation, for the label
    authors: list[Author] = Field(min_length=1, max_length=100)
    label_name: str = ""  # for a last name that has no plain Latin form
    source_code: str = ""
    title: str = Field(default="", max_length=500)  # of a drafted report
    abstract: str = Field(default="", max_length=5000)
    systems: dict[str, SystemNotes] = Field(default={}, max_length=100)  # by the name of the score folder

    @model_validator(mode="after")
    def _can_be_labelled(self) -> Self:
        if sum(author.corresponding for author in self.authors) > 1:
            raise ValueError("only one author can have `corresponding: true`")
        self.label  # noqa: B018 - raises if there is none
        return self

    @property
    def corresponding(self) -> Author:
        return next((author for author in self.authors if author.corresponding), self.authors[0])

    @property
    def label(self) -> str:
        """`<Last>_<Inst>_task2`, to which each system adds its number."""
        name = _label_part(self.label_name or self.corresponding.lastname, "label_name")
        return f"{name}_{_label_part(self.institute, 'institute')}_{TASK_FOLDER}"


def read_team(path: Path) -> Team:
    """A value that is `null` or empty is unset. Paths in the file are relative to it."""
    try:
        team = Team.model_validate(read_mapping(path))
    except ValidationError as error:
        raise InputError(f"{path}: {describe(error)}. `firstshot package --help` shows a whole team file.") from None
    for notes in team.systems.values():
        notes.development = notes.development and path.parent / notes.development
    return team


def examples_among(values: Iterable[object], examples: Iterable[str]) -> list[str]:
    """
    >>> examples_among(["first last", "Ada Byron", None], EXAMPLE_IDENTITY)
    ["'First Last'"]
    """
    given = {value.casefold() for value in values if isinstance(value, str)}
    return [f"'{example}'" for example in examples if example.casefold() in given]


def _label_part(text: str, key: str) -> str:
    decomposed = unicodedata.normalize("NFKD", text).translate(_UNDECOMPOSED)
    part = "".join(character for character in decomposed if character.isalnum() or character == "-")
    if not re.fullmatch(LABEL_PART, part):
        raise ValueError(f"'{text}' cannot be part of a label; set `{key}` in the letters A to Z")
    return part


PLACEHOLDER = Team(
    institute="Draft",
    authors=[
        Author(firstname="First name", lastname="Placeholder", email="name@example.org", institution="Institution")
    ],
)
