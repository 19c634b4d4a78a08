"""A draft of the technical report, typeset from the run with Typst: its citations and its tables of results."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.resources import files
from typing import Any, NamedTuple

import typst
from jinja2 import Environment, PackageLoader, StrictUndefined

from firstshot import __version__
from firstshot.common.dcase.editions import Task
from firstshot.common.dcase.score_files import read_folder
from firstshot.common.errors import InputError
from firstshot.eval import tables
from firstshot.eval.ranking import BASELINES, Ranking, Standing, rankings, standings
from firstshot.eval.scoring import RANKED, Result, evaluate
from firstshot.eval.table_formats import Table
from firstshot.submission.check_files import TO_WRITE
from firstshot.submission.meta import EnteredSystem
from firstshot.submission.team import Team

_BEYOND_OWN_FONTS = re.compile(r"[^\x00-\u052f\u1e00-\u206f]")  # Latin, Greek, Cyrillic and punctuation

# The keys of templates/references.bib, by what a description or a pretrained model's name calls the technique.
_TECHNIQUES = {
    r"\bSMOTE\b": "smote",
    r"(?i)\bmixup\b": "mixup",
    r"(?i)\bArcFace\b": "arcface",
    r"(?i)\bsub-cluster AdaCos\b": "subcluster",
    r"\bLoRA\b": "lora",
    r"(?i)\blocal.density|\bdensity_knn\b": "density",
    r"(?i)\bdeviation pooling": "pooling",
    r"\bwhitened_knn\b|\bLedoit": "ledoit",
    r"(?i)\btime-weighted frequency": "twfr",
    r"\bMobileFaceNet": "mobilefacenet",
    r"\bPANNs\b|\bCnn14": "panns",
    r"(?i)\baudioldm": "audioldm",
    r"\bAST\b|/ast-": "ast",
    r"\bBEATs": "beats",
    r"\bEAT\b": "eat",
    r"(?i)\bwav2vec ?2": "wav2vec2",
    r"(?i)\bhubert": "hubert",
    r"(?i)\bunispeech": "unispeech",
    r"(?i)\bwavlm": "wavlm",
}


class ResultTables(NamedTuple):
    """For the systems that share one set of development clips. Both tables fit a column of the page."""

    ranking: Ranking
    best: Standing  # of the entry's own systems
    overall: Table
    columns: dict[str, Result]  # of the table by machine: the baselines, and then the systems' numbers
    marks: list[str]  # what each asterisk stands for


class _TypstCode(str):
    """The kit's own text, which enters the source as it is."""


def report_source(systems: Sequence[EnteredSystem], team: Team, reasons: Sequence[str]) -> str:
    """Typst source that stands alone, for the team to edit."""
    environment = Environment(
        loader=PackageLoader("firstshot.submission"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_literal,
    )
    edition = systems[0].folder.edition
    names = _kit_systems(systems)
    references = (files("firstshot.submission") / "templates" / "references.bib").read_text(encoding="utf-8")
    return environment.get_template("technical_report.typ").render(
        edition=edition,
        team=team,
        places=list(dict.fromkeys(author.affiliation for author in team.authors)),
        systems=systems,
        results=list(_result_tables(systems)),
        reasons=reasons,
        uses=lambda pattern: any(re.fullmatch(pattern, name) for name in names),
        cited=_cited,
        task_citation=_TypstCode(f"@dcase{edition.year}" if f"{{dcase{edition.year}," in references else ""),
        label_of=lambda table, number: _TypstCode(f"<{table}-{number}>"),
        references=_TypstCode(references.replace("VERSION", __version__).strip()),
        to_write=TO_WRITE,
        tables=tables,
        RANKED=RANKED,
        Task=Task,
    )


def typeset(source: str) -> bytes:
    """With Typst's own fonts the bytes are the same on every machine. Other scripts need the system's."""
    return typst.compile(source.encode(), ignore_system_fonts=not _BEYOND_OWN_FONTS.search(source))


def _result_tables(systems: Sequence[EnteredSystem]) -> Iterator[ResultTables]:
    numbers = {system.development: str(number) for number, system in enumerate(systems, 1) if system.development}
    headings = {each: BASELINES[each.folder.name] for each in _baselines_beside(list(numbers))} | numbers
    rows = [
        replace(row, name=f"{'System' if row.result in numbers else 'Baseline'} {headings[row.result]}")
        for row in standings(list(headings))
    ]
    for ranking in rankings(rows):
        if best := next((row for row in ranking.rows if row.result in numbers), None):
            shown = [(row, "*" if row.label != row.name else "") for row in rows if row.clip_set == best.clip_set]
            marks = [f"{mark} {row.label}." for row, mark in shown if mark]
            overall = tables.short_table(
                {row.name + mark: row for row, mark in shown}, ranking, marks + ranking.caveats()
            )
            columns = {headings[row.result] + mark: row.result for row, mark in shown}
            yield ResultTables(ranking, best, overall, columns, marks)


def _baselines_beside(results: Sequence[Result]) -> list[Result]:
    """The autoencoders that were run on the same clips, in the folders that hold `results`."""
    known = {result.folder.path.resolve() for result in results}
    found = []
    for result in results:
        for path in (result.folder.path.resolve().with_name(name) for name in BASELINES):
            if path.is_dir() and path not in known:
                with suppress(InputError):  # a baseline that cannot be read is no fault of the entry
                    baseline = evaluate(read_folder(path, result.edition))
                    if baseline.has_clips_of(result):
                        found.append(baseline)
                        known.add(path)
    return found


def _kit_systems(systems: Sequence[EnteredSystem]) -> set[str]:
    """The words that may name a system of the kit: each system, its members, and those of its summary."""
    names: set[str] = set()
    for system in systems:
        if record := system.folder.record:
            names.update([record.system, *_members(record.settings), *re.findall(r"\w+", record.summary)])
    return names


def _members(settings: Mapping[str, Any]) -> Iterator[str]:
    members = settings.get("members")
    if isinstance(members, dict):
        for name, own_settings in members.items():
            yield name
            yield from _members(own_settings if isinstance(own_settings, dict) else {})


def _cited(value: object) -> _TypstCode:
    """A list such as `transformer, ArcFace` as Typst content, with a citation after each technique that has one."""
    parts = []
    for part in str(value).split(", "):
        citations = "".join(f" @{key}" for pattern, key in _TECHNIQUES.items() if re.search(pattern, part))
        parts.append(f"#{_literal(part)}{citations}")
    return _TypstCode(f"[{', '.join(parts)}]")


def _literal(value: object) -> str:
    """Every value enters as a string literal, so that none is ever markup."""
    if isinstance(value, _TypstCode):
        return value
    text = " ".join(str(value).split())
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
