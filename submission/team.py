"""The team file: who submits."""

import re
import unicodedata
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError, model_validator

from firstshot.common.errors import InputError
from firstshot.common.yaml_files import describe, read_mapping

FORMAT_VERSION = 1
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]


class Author(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    firstname: Text
    lastname: Text
    email: Annotated[Text, StringConstraints(pattern=r"^\S+@\S+$")]
    institution: Text
    department: str = ""
    location: str = ""
    corresponding: bool = False


class Team(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format: int = Field(default=FORMAT_VERSION, ge=1, le=FORMAT_VERSION)
    institute: Text  # its abbreviation, for the label
    authors: list[Author] = Field(min_length=1, max_length=100)
    label_name: str = ""  # for a last name that has no plain Latin form
    source_code: str = ""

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
        return f"{name}_{_label_part(self.institute, 'institute')}_task2"


def read_team(path: Path) -> Team:
    try:
        return Team.model_validate(read_mapping(path))
    except ValidationError as error:
        raise InputError(f"{path}: {describe(error)}. `firstshot package --help` shows a whole team file.") from None


def _label_part(text: str, key: str) -> str:
    """The organisers split labels on `_` and file names on `.`, so a part keeps only letters, digits and hyphens."""
    decomposed = unicodedata.normalize("NFKD", text)
    part = "".join(character for character in decomposed if character.isalnum() or character == "-")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9-]{0,63}", part):
        raise ValueError(f"'{text}' cannot be part of a label; set `{key}` in the letters A to Z")
    return part


PLACEHOLDER = Team(
    institute="Draft",
    authors=[
        Author(firstname="First name", lastname="Placeholder", email="name@example.org", institution="Institution")
    ],
)
