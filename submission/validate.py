"""Anyone's zip or folder against the challenge's rules, with all faults at once. Nothing is unpacked."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

from firstshot.common.dcase.clip_names import ClipName, Domain, parse_name
from firstshot.common.dcase.edition_file import edition_in_zip
from firstshot.common.dcase.editions import DEFAULT_YEAR, NEWEST, Edition, Wanted, edition_of, identify, settled
from firstshot.common.dcase.layout import machine_folders, test_files
from firstshot.common.dcase.score_files import (
    DECISIONS,
    MAX_SEARCH_DEPTH,
    SCORES,
    FileName,
    file_name,
    parse_file_name,
    score_files_in,
)
from firstshot.common.errors import InputError
from firstshot.common.storage.files import visible
from firstshot.common.storage.zips import folder_or_zip, stored_names
from firstshot.submission import rules
from firstshot.submission.check_files import REPACKAGE, check_csv, check_report
from firstshot.submission.check_meta import check_meta
from firstshot.submission.review import Review, counted, some
from firstshot.submission.team import PLACEHOLDER

_REMOVE = "Remove what is no part of the entry."

Listing = tuple[set[str], str]  # clip names, and where they are from
Expected = dict[tuple[str, str, Domain | None], Listing | None]  # for each file's machine, section and domain


def validate(path: Path, wanted: Wanted = None, data: Path | None = None) -> Review:
    """`data` is the evaluation audio, whose file names the CSVs must then list."""
    found = Review(path, None if wanted is None else edition_of(wanted).year)
    with found.reading(path):
        root = folder_or_zip(path)
        edition = settled(wanted, edition_in_zip(root))
    if not found.faults:
        check_entry(root, found, edition, data)
    return found


def check_entry(root: Path, found: Review, known: Edition | None, data: Path | None = None) -> None:
    if odd := [name for name in stored_names(root) if "\\" in name or name.startswith("/")]:
        found.fault(root, f"names with backslashes or a leading slash: {some(odd)}", f"Zip it anew. {REPACKAGE}")
    task, systems = _find_systems(root, found)
    found.systems = len(systems)
    if not systems:
        found.fault(root, "no system", f"Add a folder {rules.LABEL_FORM} with its CSVs and meta.yaml.")
        return
    edition, expected = _expectations(task, systems, known, data, found)
    teams = _check_labels(task, systems, edition.max_systems, found)
    first_with: dict[tuple[int, ...], Path] = {}
    for folder in systems[: 2 * edition.max_systems]:  # with more, it is a collection of entries
        _check_other_files(folder, edition, found)
        hashes = _check_outputs(folder, edition, expected, found)
        if hashes and (first := first_with.setdefault(hashes, folder)) is not folder:
            found.warn(folder, f"has the same scores as {first.name}", "Leave one out, or enter another system.")
    if task not in systems:
        _check_reports(task, teams, systems, edition, found)


def _find_systems(root: Path, found: Review) -> tuple[Path, list[Path]]:
    """The task folder and its systems. In a wrong layout, the likeliest ones, so that the other checks still run."""
    nearby = _folders_in(root, depth=rules.MAX_WRAPPING_FOLDERS + 1)
    candidates = [folder for folder in nearby if folder.resolve().name == rules.TASK_FOLDER]
    if len(candidates) > 1:
        found.fault(root, f"several {rules.TASK_FOLDER} folders: {some(candidates)}", "Keep one entry in it.")
    if not candidates:
        found.fault(root, f"no {rules.TASK_FOLDER} folder at the top", f"Put the entry into one. {REPACKAGE}")
        if score_files_in(root):
            return root, [root]
    above_scores = (each for each in _folders_in(root, MAX_SEARCH_DEPTH - 1) if any(map(score_files_in, _below(each))))
    task = candidates[0] if candidates else next(above_scores, root)
    if score_files_in(task):
        found.fault(task, "CSVs outside a system's folder", f"Move them into a folder {rules.LABEL_FORM}.")
    return task, [folder for folder in _below(task) if rules.LABEL.fullmatch(folder.name) or score_files_in(folder)]


def _folders_in(root: Path, depth: int) -> Iterator[Path]:
    """From `root` down, level by level."""
    level = [root]
    for _ in range(depth):
        yield from level
        level = [child for folder in level for child in _below(folder)]
    yield from level


def _below(folder: Path) -> list[Path]:
    return [child for child in visible(folder) if child.is_dir()]


def _expectations(
    task: Path, systems: Sequence[Path], known: Edition | None, data: Path | None, found: Review
) -> tuple[Edition, Expected]:
    """The files that each system must have, with their clips if a draft or the audio tells them."""
    clips: dict[rules.UnitKey, Listing | None] = {}
    if (path := task / rules.DRAFT_NAME).is_file():
        with found.reading(path):
            draft = rules.read_draft(path)
            known, found.draft_reasons = known or edition_of(draft.year), draft.reasons
            for machine, sections in draft.clips.items():
                clips |= {(machine, section): (set(names), "the draft's run") for section, names in sections.items()}
    edition = _edition_of_files(task, systems, known, found)
    found.year = edition.year
    clips = clips or dict.fromkeys(rules.official_units(edition))
    if data is not None:
        recorded = _clips_in(data, edition)
        if not recorded.keys() & clips.keys():
            raise InputError(f"{data} holds no test clips of this entry's machines. Give --data the evaluation set.")
        clips |= {unit: (names, str(data)) for unit, names in recorded.items() if unit in clips}
    if not edition.test_clips and None in clips.values():
        problem = f"the clips were only compared between files, since no fixed number is known for {edition.year}"
        found.warn(task, problem, "Check them with `firstshot validate --data` and the evaluation set.")
    expected: Expected = {}
    for (unit, listing), domain in product(clips.items(), edition.file_domains):
        if listing is None:
            expected[*unit, domain] = None
        elif names := {
            name
            for name in listing[0]
            if domain is None or domain == getattr(parse_name(name, edition.names), "domain", None)
        }:
            expected[*unit, domain] = names, listing[1]
    return edition, expected


def _edition_of_files(task: Path, systems: Sequence[Path], known: Edition | None, found: Review) -> Edition:
    """From the names of the files, which tell it even if none can be read."""
    paths = [path for folder in systems for path in score_files_in(folder)]
    files = {path.name: parsed for path in paths if (parsed := parse_file_name(path.name, known))}
    clips = [ClipName("", file.section, has_id="_id_" in name, domain=file.domain) for name, file in files.items()]
    machines = {file.machine for file in files.values()}
    if known is None:
        by_domain = any(clip.domain for clip in clips)
        known = identify(clips, machines, split_by_domain=by_domain) if clips else edition_of(DEFAULT_YEAR)
        if len(machines.difference(known.eval_machines)) > len(machines) / 2:
            problem = f"no year up to {NEWEST.year} evaluates {some(sorted(machines))}"
            found.fault(task, problem, "For a later one, give --year or --edition.")
    elif not known.eval_machines and not found.draft_reasons:
        problem = f"the machines of {known.title} are not known, so none can be missed"
        found.warn(task, problem, "Give --edition a file with `eval_machines`.")
    return known.holding("eval", {(file.machine, file.section): 0 for file in files.values()})


def _clips_in(data: Path, edition: Edition) -> dict[rules.UnitKey, set[str]]:
    clips: dict[rules.UnitKey, set[str]] = {}
    for machine, folder in machine_folders(data, "eval", edition).items():
        for clip in filter(None, (parse_name(name, edition.names) for name in test_files(folder, edition))):
            clips.setdefault((machine, clip.section), set()).add(clip.name)
    return clips


def _check_labels(task: Path, systems: Sequence[Path], most: int, found: Review) -> list[str]:
    """Returns the labels without their numbers."""
    if len(systems) > most:
        found.fault(task, f"{len(systems)} systems", f"Keep at most {most}.")
    labels = []
    for folder in systems:
        if (label := rules.LABEL.fullmatch(folder.resolve().name)) and int(label["number"]) <= most:
            labels.append(label)
        else:
            fix = f"Name it {rules.LABEL_FORM}, with only A to Z, digits and hyphens, and a number up to {most}."
            found.fault(folder, "the folder's name is no label", fix)
    teams = list(dict.fromkeys(label["team"] for label in labels))
    numbers = [int(label["number"]) for label in labels]
    if len(teams) > 1:
        found.fault(task, f"labels of several teams: {some(teams)}", "Let the labels differ in their numbers alone.")
    elif len(labels) == len(systems) and numbers != list(range(1, len(labels) + 1)):
        found.warn(task, "the systems' numbers have a gap", "Check that no system is missing, and number them from 1.")
    if PLACEHOLDER.label in teams and not found.draft_reasons:
        found.fault(task, "the label is a draft's placeholder", "Package the entry with --team.")
    return teams


def _check_outputs(folder: Path, edition: Edition, expected: Expected, found: Review) -> tuple[int, ...]:
    """A system's CSV files. Returns a hash of each file's scores."""
    outputs = {path.name: path for path in score_files_in(folder)}
    spellings = {_meaning(file): name for name in outputs if (file := parse_file_name(name, edition))}
    hashes = []
    for key, kind in product(expected, [SCORES, DECISIONS] if edition.decisions else [SCORES]):
        name = file_name(kind, edition, *key)
        path = outputs.pop(name if name in outputs else spellings.get(_meaning(FileName(kind, *key)), ""), None)
        if path is None:
            fix = f"Add every file that {edition.year} asks for, or give --year if it is another."
            found.fault(folder, f"no {name}", fix)
            continue
        if path.name != name:
            found.fault(path, f"must be named {name}", "Rename it: the evaluator skips a system that lacks a file.")
        with found.reading(path):
            if values := check_csv(path, kind, edition.names, found):
                hashes += [hash(frozenset(values.items()))] if kind == SCORES else []
                names, listing = set(values), expected[key]
                if listing is None and (official := rules.official_clips(edition, key[1], names)):
                    listing = official, "the evaluation set"
                elif listing is None:  # nothing else tells the clips, so later files are compared with this one
                    listing = expected[key] = names, path.name
                    if edition.test_clips not in (None, len(names)) and key[2] is None:
                        found.fault(path, counted(len(names), "clip"), f"List all {edition.test_clips} of a section.")
                _check_clips(path, names, *listing, found)
    for name, path in outputs.items():
        tell = found.warn if not edition.decisions and name.startswith(DECISIONS) else found.fault
        tell(path, f"no file that {edition.year} asks for", "Remove it, or correct its machine and section.")
    return tuple(hashes)


def _check_clips(path: Path, names: set[str], expected: set[str], source: str, found: Review) -> None:
    fix = f"List exactly the clips of {source}. The evaluator pairs rows by position, and reads no names."
    if absent := sorted(expected - names):
        found.fault(path, f"lacks {counted(len(absent), 'clip')}: {some(absent)}", fix)
    if extra := sorted(names - expected):
        found.fault(path, f"has {counted(len(extra), 'clip')} too many: {some(extra)}", fix)


def _meaning(name: FileName) -> FileName:
    """Equal for the spellings of one file's name."""
    return name._replace(machine=name.machine.lower(), section=name.section.lstrip("0"))


def _check_other_files(folder: Path, edition: Edition, found: Review) -> None:
    outputs = {path.name for path in score_files_in(folder)}
    paths = [path for path in visible(folder) if path.name not in outputs]
    label = folder.resolve().name
    wanted = label + rules.META_ENDING
    candidates = [path for path in paths if path.suffix in (".yaml", ".yml")]
    meta = min(candidates, key=lambda path: path.name != wanted, default=None)
    if meta is None or meta.name != wanted:
        found.fault(folder, f"no {wanted}", f"Give each system a <label>{rules.META_ENDING}. {REPACKAGE}")
    if meta is not None:
        with found.reading(meta):
            check_meta(meta, label, edition.asks_macs, found)
    if strays := [path.name for path in paths if path is not meta]:
        found.warn(folder, f"also holds {some(strays)}", _REMOVE)


def _check_reports(task: Path, teams: Sequence[str], systems: Sequence[Path], edition: Edition, found: Review) -> None:
    numbers = [
        "",
        *(f"_{number + 1}" for number in range(edition.max_systems)),
    ]  # real entries have both; we write none
    allowed = [team + number + rules.REPORT_ENDING for team in teams for number in numbers]
    reports = [path for path in visible(task) if path.suffix.lower() == ".pdf"]
    wanted = allowed[0] if allowed else f"<Last>_<Institute>_{rules.TASK_FOLDER}{rules.REPORT_ENDING}"
    if not reports:
        found.fault(task, "no technical report", f"Add it as {wanted}, beside the systems' folders.")
    for path in reports:
        if allowed and path.name not in allowed:
            found.fault(path, "not the report's name", f"Name it {wanted}, and keep no other PDF.")
        with found.reading(path):
            check_report(path, edition, found)
    known = {rules.DRAFT_NAME, *(path.name for path in [*systems, *reports, *score_files_in(task)])}
    if strays := [path.name for path in visible(task) if path.name not in known]:
        found.warn(task, f"also holds {some(strays)}", _REMOVE)
