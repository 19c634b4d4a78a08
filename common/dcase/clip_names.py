"""What a clip's file name says about it, by an edition's patterns of names."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Literal

Domain = Literal["source", "target"]
DOMAINS: tuple[Domain, Domain] = ("source", "target")

Patterns = tuple[str, ...]  # `{field}` stands for one of `_FIELDS`, and `[...]` may be absent
_ID_NAMES = "[{label}_]id_{section}_{number}.wav"
DCASE_NAMES: Patterns = ("section_{section}[_{domain}][_{part}][_{label}]_{number}[_{attributes}].wav", _ID_NAMES)
PLAIN_NAMES: Patterns = ("train/[{label}/]{path}", "test/{label}/{path}")  # from the machine's folder on
ONLY_SECTION = "00"  # of names that give none

_EXAMPLES = {
    DCASE_NAMES: "section_00_source_train_normal_0001_vel_6.wav, section_00_0001.wav or normal_id_00_00000001.wav",
    PLAIN_NAMES: "train/a.flac, test/normal/b.flac or test/anomaly/c.flac",
}
_FIELDS = {
    "section": r"\d+",
    "number": r"\d+",
    "domain": "source|target",
    "label": "normal|anomaly",
    "part": "train|test",
    "attributes": "[^/]*",
    "machine": "[^/]+",
    "any": "[^/]+",
    "path": ".+",
}
_PIECE = re.compile(r"\{(?P<field>\w+)(?::(?P<words>[\w-]+\|[\w-]+))?\}|.")
_MAX_NAME = 1000  # characters. Longer text is no file's name, and could keep a pattern busy.


@dataclass(frozen=True, slots=True)
class ClipName:
    """A parsed file name. What the name hides is None, never a guess."""

    stem: str
    section: str  # the machine id in 2020
    has_id: bool
    domain: Domain | None = None
    anomalous: bool | None = None
    attributes: str | None = None  # opaque, since real values are not reliably key/value pairs
    suffix: str = ".wav"

    def __hash__(self) -> int:
        """The stem decides all else. Joining score files by name hashes each clip many times."""
        return hash(self.stem)

    @property
    def name(self) -> str:
        """The name as score files give it."""
        return self.stem + self.suffix


def parse_name(name: str, patterns: Patterns = DCASE_NAMES) -> ClipName | None:
    """Parse a name, with or without its suffix and folders. None if it fits no pattern.

    >>> clip = parse_name("ng-17.flac", ("{label:ok|ng}-{number}[_{attributes}].flac",))
    >>> clip.name, clip.section, clip.anomalous
    ('ng-17.flac', '00', True)
    """
    for pattern in patterns if len(name) <= _MAX_NAME else ():
        expression, suffix = compiled(pattern)
        if match := expression.fullmatch(name[: -len(suffix)] if suffix and name.lower().endswith(suffix) else name):
            parts = match.groupdict()
            return ClipName(
                stem=parts["stem"],
                section=parts.get("section") or ONLY_SECTION,
                has_id=pattern == _ID_NAMES,
                domain=DOMAINS[bool(parts["second_domain"])] if parts.get("domain") else None,
                anomalous=bool(parts["second_label"]) if parts.get("label") else None,
                attributes=None if parts.get("attributes") in ("", "noAttribute") else parts.get("attributes"),
                suffix=suffix,
            )
    return None


def parse_path(text: str, patterns: Patterns = DCASE_NAMES) -> ClipName | None:
    """Parse a table's cell, which may have a Unix or Windows path before the name."""
    return parse_name(text.replace("\\", "/"), patterns)


def examples_of(patterns: Patterns) -> str:
    return _EXAMPLES.get(patterns) or " or ".join(patterns)


@cache
def compiled(pattern: str) -> tuple[re.Pattern[str], str]:
    """The expression for all but the suffix, and the suffix. A malformed pattern raises `re.error`."""

    def translated(piece: re.Match[str]) -> str:
        if (field := piece["field"]) not in _FIELDS:
            if piece[0][0] in "{}":
                raise re.error(f"{piece[0]} is no field")
            return {"[": "(?:", "]": ")?"}.get(piece[0]) or re.escape(piece[0])
        first, _, second = (piece["words"] or _FIELDS[field]).partition("|")
        return f"(?P<{field}>{first}|(?P<second_{field}>{second}))" if second else f"(?P<{field}>{first})"

    body, *suffix = re.split(r"(\.\w+)$", pattern)
    return re.compile(f"(?:.*/)??(?P<stem>{_PIECE.sub(translated, body)})"), "".join(suffix).lower()
