"""What a clip's file name says about it, in every year's form."""

import re
from dataclasses import dataclass
from typing import Literal, cast

Domain = Literal["source", "target"]
DOMAINS: tuple[Domain, Domain] = ("source", "target")
NAME_EXAMPLES = "section_00_source_train_normal_0001_vel_6.wav, section_00_0001.wav or normal_id_00_00000001.wav"

_ID_NAME = re.compile(r"(?:(?P<label>normal|anomaly)_)?id_(?P<section>\d+)_\d+")
_SECTION_NAME = re.compile(
    r"section_(?P<section>\d+)(?:_(?P<domain>source|target))?(?:_(?:train|test))?"
    r"(?:_(?P<label>normal|anomaly))?_\d+(?:_(?P<attributes>.*))?"
)


@dataclass(frozen=True, slots=True)
class ClipName:
    """A parsed file name. What the name hides is None, never a guess."""

    stem: str
    section: str  # the machine id in 2020
    has_id: bool
    domain: Domain | None = None
    anomalous: bool | None = None
    attributes: str | None = None  # opaque, since real values are not reliably key/value pairs

    def __hash__(self) -> int:
        """The stem decides all else. Joining score files by name hashes each clip many times."""
        return hash(self.stem)

    @property
    def name(self) -> str:
        """The name as score files give it."""
        return f"{self.stem}.wav"


def parse_name(name: str) -> ClipName | None:
    """Parse a base name, with or without `.wav`. None if it is no DCASE clip name."""
    stem = name[:-4] if name.lower().endswith(".wav") else name
    match = _SECTION_NAME.fullmatch(stem) or _ID_NAME.fullmatch(stem)
    if match is None:
        return None
    parts = match.groupdict()
    attributes = parts.get("attributes")
    return ClipName(
        stem=stem,
        section=parts["section"],
        has_id=match.re is _ID_NAME,
        domain=cast(Domain | None, parts.get("domain")),
        anomalous=None if parts["label"] is None else parts["label"] == "anomaly",
        attributes=None if attributes in ("", "noAttribute") else attributes,
    )


def parse_path(text: str) -> ClipName | None:
    """Parse a table's cell, which may have a Unix or Windows path before the name."""
    return parse_name(text.replace("\\", "/").rpartition("/")[2])
