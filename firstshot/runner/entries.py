"""Named entries: which systems go into each zip, for `run` and `package` alike."""

import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from firstshot.common.dcase.editions import NEWEST, Edition, Wanted, edition_of, settled
from firstshot.common.dcase.run_record import read_record
from firstshot.common.dcase.score_files import score_files_in
from firstshot.common.errors import InputError, UsageError, require_known
from firstshot.common.storage.files import visible
from firstshot.submission.package import Package, package

if TYPE_CHECKING:
    from firstshot.systems.registry import Entry

logger = logging.getLogger(__name__)

SUBMISSION_FOLDER = "submission"
_RESULTS = Path("results")


def members_of(name: str, finished: Collection[str], edition: Edition) -> tuple[list[str], str]:
    """The entry's systems in the zip's order, or none if it cannot be made, and those that it goes without."""
    entry = _entries()[name]
    ranked = list(dict.fromkeys([*(entry.far_first if edition.far_microphone else ()), *entry.systems]))
    members = [system for system in ranked if system in finished][: edition.max_systems]
    absent = ",".join(system for system in ranked[: edition.max_systems] if system not in finished)
    if entry.needs_all and absent:
        return [], absent
    if members and absent:
        logger.info("The %s entry goes without %s, which did not run.", name, absent)
    return members, absent


def draft_entries(out: Path, planned: Sequence[str], finished: Sequence[str], edition: Edition) -> list[Package]:
    """A draft of each entry that the run planned and can make, or else of its first systems, in the order named."""
    entries = {}
    for name in (name for name, entry in _entries().items() if set(entry.systems) <= set(planned)):
        members, absent = members_of(name, finished, edition)
        if members:
            entries[name] = members
        else:
            logger.info("No %s entry: it needs %s.", name, absent)
    if finished and not entries:
        entries[""] = list(finished[: edition.max_systems])
    return [
        package([out / system for system in members], out / SUBMISSION_FOLDER, entry=name)
        for name, members in entries.items()
    ]


def resolve_entry(given: list[Path], results: Path | None, wanted: Wanted) -> tuple[str, list[Path]]:
    """The entry's name, if `given` is one, and the score folders. A score folder outranks an entry of its name."""
    name = str(given[0])
    has_scores = given[0].is_dir() and score_files_in(given[0])
    if len(given) > 1 or (results is None and (has_scores or name not in _entries())):
        if results is not None:
            raise UsageError("--results is for one named entry. Leave it out, and give each folder's whole path.")
        if len(given) == 1 and name == given[0].name and not given[0].exists():
            raise InputError(f"{name} is neither a folder nor an entry. The entries are: {', '.join(_entries())}.")
        return "", given
    require_known("entry", [name], _entries())
    results = results or _only_run(wanted)
    if not results.is_dir():
        raise InputError(f"{results} is not a folder. Give --results the folder of an `eval` run.")
    finished = {
        folder.name: record for folder in visible(results) if (record := read_record(folder)) and record.complete
    }
    edition = settled(wanted, next((record.data_edition for record in finished.values()), None))
    members, absent = members_of(name, finished, edition or NEWEST)
    if not members:
        raise InputError(f"{results} lacks what the {name} entry needs. Run `firstshot run eval --systems {absent}`.")
    return name, [results / system for system in members]


def _entries() -> Mapping[str, "Entry"]:
    """The registry takes long to import, and score folders are packaged without it."""
    from firstshot.systems.registry import ENTRIES

    return ENTRIES


def _only_run(wanted: Wanted) -> Path:
    runs = sorted(_RESULTS.glob(f"{edition_of(wanted).name if wanted else '*'}/eval"))
    runs = [run for run in runs if run.parent.name.isdigit()] or runs  # the demo's only if there is no other
    if len(runs) != 1:
        found = f"several: {', '.join(map(str, runs))}" if runs else f"none in {_RESULTS}/"
        raise InputError(f"An entry is made from an `eval` run, and there are {found}. Give --results its folder.")
    return runs[0]
