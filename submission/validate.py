"""Anyone's zip or folder against the challenge's rules, with all faults at once. Nothing is unpacked."""

from collections.abc import Sequence
from pathlib import Path

from firstshot.common.dcase.clip_names import ClipName, parse_name
from firstshot.common.dcase.editions import DEFAULT_YEAR, Edition, Task, edition_of, identify
from firstshot.common.dcase.layout import machine_folders, test_files
from firstshot.common.dcase.score_files import parse_file_name, score_files_in
from firstshot.common.dcase.score_search import MAX_SEARCH_DEPTH
from firstshot.common.errors import InputError
from firstshot.common.storage.files import visible
from firstshot.common.storage.zip_paths import folder_or_zip, stored_names
from firstshot.submission import rules
from firstshot.submission.check_csv import REPACKAGE
from firstshot.submission.check_report import check_report
from firstshot.submission.check_system import REMOVE, Expected, Listing, check_copies, check_system
from firstshot.submission.draft import DRAFT_NAME, read_draft
from firstshot.submission.review import Review, some
from firstshot.submission.team import PLACEHOLDER


def validate(path: Path, year: int | None = None, data: Path | None = None) -> Review:
    """`data` is the evaluation audio, whose file names the CSVs must then list."""
    if year is not None:
        edition_of(year)
    found = Review(path, year)
    with found.reading(path):
        root = folder_or_zip(path)
    if not found.faults:
        check_entry(root, found, data)
    return found


def check_entry(root: Path, found: Review, data: Path | None = None) -> None:
    if odd := [name for name in stored_names(root) if "\\" in name or name.startswith("/")]:
        found.fault(root, f"names with backslashes or a leading slash: {some(odd)}", f"Zip it anew. {REPACKAGE}")
    task, systems = _find_systems(root, found)
    found.systems = len(systems)
    if not systems:
        found.fault(root, "no system", f"Add a folder {rules.LABEL_FORM} with its CSVs and meta.yaml.")
        return
    expected = _expectations(task, systems, data, found)
    teams = _check_labels(task, systems, found)
    checked = systems[: 2 * rules.MAX_SYSTEMS]  # with more, it is a collection of entries
    for folder in checked:
        check_system(folder, expected, found)
    check_copies(checked, found)
    if task not in systems:
        _check_reports(task, teams, systems, found)


def _find_systems(root: Path, found: Review) -> tuple[Path, list[Path]]:
    """The task folder and its systems. In a wrong layout, the likeliest ones, so that the other checks still run."""
    level = [root]
    candidates = [root] if root.resolve().name == rules.TASK_FOLDER else []
    for _ in range(rules.MAX_WRAPPING_FOLDERS + 1):
        level = [child for folder in level for child in visible(folder) if child.is_dir()]
        candidates += [folder for folder in level if folder.name == rules.TASK_FOLDER]
    if len(candidates) > 1:
        found.fault(root, f"several {rules.TASK_FOLDER} folders: {some(candidates)}", "Keep one entry in it.")
    if not candidates:
        found.fault(root, f"no {rules.TASK_FOLDER} folder at the top", f"Put the entry into one. {REPACKAGE}")
        if score_files_in(root):
            return root, [root]
    task = candidates[0] if candidates else _above_scores(root)
    if score_files_in(task):
        found.fault(task, "CSVs outside a system's folder", f"Move them into a folder {rules.LABEL_FORM}.")
    folders = [child for child in visible(task) if child.is_dir()]
    return task, [folder for folder in folders if rules.LABEL.fullmatch(folder.name) or score_files_in(folder)]


def _above_scores(root: Path) -> Path:
    """The first folder on the way down whose own folders hold scores."""
    level = [root]
    for _ in range(MAX_SEARCH_DEPTH):
        below = [(folder, child) for folder in level for child in visible(folder) if child.is_dir()]
        if parent := next((folder for folder, child in below if score_files_in(child)), None):
            return parent
        level = [child for _, child in below]
    return root


def _expectations(task: Path, systems: Sequence[Path], data: Path | None, found: Review) -> Expected:
    clips: dict[rules.UnitKey, Listing | None] = {}
    if (task / DRAFT_NAME).is_file():
        with found.reading(task / DRAFT_NAME):
            draft = read_draft(task / DRAFT_NAME)
            found.year, found.draft_reasons = found.year or draft.year, draft.reasons
            for machine, sections in draft.clips.items():
                clips |= {(machine, each): Listing(set(sections[each]), "the draft's run") for each in sections}
    edition = edition_of(found.year) if found.year else _likeliest_edition(systems)
    found.year = edition.year
    clips = clips or dict.fromkeys(rules.official_units(edition))
    if data is not None:
        recorded = _clips_in(data, edition)
        if not recorded.keys() & clips.keys():
            raise InputError(f"{data} holds no test clips of this entry's machines. Give --data the evaluation set.")
        clips |= {unit: Listing(names, str(data)) for unit, names in recorded.items() if unit in clips}
    if edition.task is not Task.HIDDEN_DOMAIN and None in clips.values():
        problem = f"the clips were only compared between files, since {edition.year} has no fixed number"
        found.warn(task, problem, "Check them with `firstshot validate --data` and the evaluation set.")
    return Expected(edition, clips)


def _likeliest_edition(systems: Sequence[Path]) -> Edition:
    """From the names of the files, which tell it even if none can be read."""
    paths = [path for folder in systems for path in score_files_in(folder)]
    files = {path.name: parsed for path in paths if (parsed := parse_file_name(path.name))}
    clips = [
        ClipName(
            stem="", section=file.section, has_id="_id_" in name, domain=file.domain, anomalous=None, attributes=None
        )
        for name, file in files.items()
    ]
    if not clips:
        return edition_of(DEFAULT_YEAR)
    by_domain = any(clip.domain for clip in clips)
    return identify(clips, {file.machine for file in files.values()}, split_by_domain=by_domain, year=None, hint=None)


def _clips_in(data: Path, edition: Edition) -> dict[rules.UnitKey, set[str]]:
    clips: dict[rules.UnitKey, set[str]] = {}
    for machine, folder in machine_folders(data, "eval", edition.year).items():
        for clip in filter(None, (parse_name(path.name) for path in test_files(folder))):
            clips.setdefault((machine, clip.section), set()).add(clip.name)
    return clips


def _check_labels(task: Path, systems: Sequence[Path], found: Review) -> list[str]:
    """Returns the labels without their numbers."""
    if len(systems) > rules.MAX_SYSTEMS:
        found.fault(task, f"{len(systems)} systems", f"Keep at most {rules.MAX_SYSTEMS}.")
    labels = []
    for folder in systems:
        if label := rules.LABEL.fullmatch(folder.resolve().name):
            labels.append(label)
        else:
            fix = f"Name it {rules.LABEL_FORM}, with only A to Z, digits and hyphens in each part."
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


def _check_reports(task: Path, teams: Sequence[str], systems: Sequence[Path], found: Review) -> None:
    allowed = [team + number + rules.REPORT_ENDING for team in teams for number in rules.REPORT_NUMBERS]
    reports = [path for path in visible(task) if path.suffix.lower() == ".pdf"]
    wanted = allowed[0] if allowed else f"<Last>_<Institute>_{rules.TASK_FOLDER}{rules.REPORT_ENDING}"
    if not reports:
        found.fault(task, "no technical report", f"Add it as {wanted}, beside the systems' folders.")
    for path in reports:
        if allowed and path.name not in allowed:
            found.fault(path, "not the report's name", f"Name it {wanted}, and keep no other PDF.")
        with found.reading(path):
            check_report(path, found)
    known = {DRAFT_NAME, *(path.name for path in [*systems, *reports, *score_files_in(task)])}
    if strays := [path.name for path in visible(task) if path.name not in known]:
        found.warn(task, f"also holds {some(strays)}", REMOVE)
