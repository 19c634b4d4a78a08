"""Which test clips are anomalous and which are from the target domain: from their names, or the organisers' files."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from firstshot.common.dcase.clip_csv import Rows, no_clip_name, read_flags, read_rows, require_same_clips, write_values
from firstshot.common.dcase.clip_names import ClipName, parse_path
from firstshot.common.dcase.editions import Edition, Task
from firstshot.common.dcase.score_files import file_name, file_names
from firstshot.common.errors import InputError

LABEL_FOLDER, DOMAIN_FOLDER, NAME_FOLDER = "ground_truth_data", "ground_truth_domain", "ground_truth_attributes"
_EVALUATORS = {2021: "y-kawagu/dcase2021_task2_evaluator", 2022: "Kota-Dohi/dcase2022_evaluator"}


class Truth(NamedTuple):
    anomalous: bool
    target: bool


def is_labelled(clips: Collection[ClipName]) -> bool:
    return all(clip.anomalous is not None for clip in clips)


def truth_of(
    clips: Collection[ClipName], edition: Edition, machine: str, section: str, source: Path | None, origin: Path | str
) -> dict[ClipName, Truth]:
    """The truth for exactly one unit's `clips`, which came from `origin`."""
    if is_labelled(clips):
        return {clip: _stated(clip) for clip in clips}
    if source is None:
        raise InputError(f"The clip names in {origin} carry no labels. {where_published(edition)}")

    source = _root_of(source)
    label_paths = [source / LABEL_FOLDER / name for name in file_names("ground_truth", edition, machine, section)]
    domain_paths = [source / DOMAIN_FOLDER / label_paths[0].name] if edition.task is Task.HIDDEN_DOMAIN else []
    if absent := [path for path in label_paths + domain_paths if not path.is_file()]:
        listing, names = _labelled_names(source, edition, machine, section)
        if listing is None:
            raise InputError(f"{absent[0] if source.is_dir() else source} does not exist. {where_published(edition)}")
        if not names:
            unit = edition.unit_name(machine, section)
            raise InputError(
                f"{listing} lists no clips of {unit}. Check its year, and that a line `{machine}` is right above them."
            )
        require_same_clips(origin, clips, names, listing.name)
        return {clip: _stated(names[clip]) for clip in clips}

    anomalous = read_flags(*label_paths)
    require_same_clips(origin, clips, anomalous, "the ground truth")
    if not domain_paths:
        return {clip: Truth(anomalous[clip], clip.domain == "target") for clip in clips}
    target = read_flags(*domain_paths)
    require_same_clips(domain_paths[0], target, anomalous, f"{LABEL_FOLDER}/{label_paths[0].name}")
    return {clip: Truth(anomalous[clip], target[clip]) for clip in clips}


def anonymous_names(
    clips: Collection[ClipName], edition: Edition, machine: str, section: str, source: Path | None, origin: Path | str
) -> dict[ClipName, ClipName]:
    """For evaluation clips under their labelled names, the names that they have in the set. Otherwise empty."""
    if source is None or not is_labelled(clips):
        return {}
    listing, names = _labelled_names(_root_of(source), edition, machine, section)
    anonymous = {labelled: clip for clip, labelled in names.items()}
    # Development clips need no ground truth, and share at most a few names with it.
    if listing is None or len(anonymous.keys() & clips) <= len(clips) / 2:
        return {}
    require_same_clips(origin, clips, anonymous, listing.name)
    return anonymous


def write_truth(folder: Path, edition: Edition, machine: str, section: str, truth: Mapping[ClipName, Truth]) -> None:
    name = file_name("ground_truth", edition, machine, section)
    write_values(folder / LABEL_FOLDER / name, {clip: each.anomalous for clip, each in truth.items()})
    write_values(folder / DOMAIN_FOLDER / name, {clip: each.target for clip, each in truth.items()})


def where_published(edition: Edition) -> str:
    if edition.task is Task.IDS:
        advice = "the clip list from https://zenodo.org/records/3951620"
    else:
        repository = _EVALUATORS.get(edition.year, f"nttcslab/dcase{edition.year}_task2_evaluator")
        advice = f"a clone of https://github.com/{repository}, which holds {LABEL_FOLDER}/"
    if edition.year <= 2025:
        advice += f", or datasets/eval_data_list_{edition.year}.csv from nttcslab/dcase2023_task2_baseline_ae"
    return f"Give --ground-truth {advice}."


def _root_of(source: Path) -> Path:
    return source.parent if source.name in (LABEL_FOLDER, DOMAIN_FOLDER, NAME_FOLDER) else source


def _stated(clip: ClipName) -> Truth:
    return Truth(bool(clip.anomalous), clip.domain == "target")


def _labelled_names(source: Path, edition: Edition, machine: str, section: str) -> tuple[Path | None, Rows[ClipName]]:
    """The file that maps the unit's anonymous names to labelled ones, if `source` has one, and that map."""
    own = source / NAME_FOLDER / file_name("ground_truth", edition, machine, section)
    lists = [source / folder / f"eval_data_list_{edition.year}.csv" for folder in ("", "datasets")]
    path = next((each for each in (source, own, *lists, source / "eval_data_list.csv") if each.is_file()), None)
    if path is None:
        return None, Rows()
    status = path.stat()
    units = _read_names(path, path.absolute(), status.st_mtime_ns, status.st_size)
    opening_line = "" if path == own else machine  # a unit's own file names no machine
    return path, units.get((opening_line, int(section)), Rows())


@lru_cache(maxsize=64)
def _read_names(path: Path, *version: object) -> dict[tuple[str, int], Rows[ClipName]]:
    """Labelled names by machine and section. A line of one cell opens a machine; `version` only keys the cache."""
    units: dict[tuple[str, int], Rows[ClipName]] = {}
    machine = ""
    for row in read_rows(path):
        clip, rest = row.clip()
        if clip is None:
            if ".wav" in "".join(row.cells).lower() or (units and len(row.cells) > 1):
                raise no_clip_name(row)
            if len(row.cells) == 1 and path.parent.name != NAME_FOLDER:
                machine = row.cells[0]
            continue
        labelled = parse_path(rest[0]) if rest else None
        if labelled is None or labelled.anomalous is None:
            raise InputError(
                f"{row.place}: no labelled name follows {clip.name}. "
                f"Give --ground-truth an eval_data_list CSV, or the folder that holds {LABEL_FOLDER}/."
            )
        opposite_label = "0" if labelled.anomalous else "1"
        if rest[-1] == opposite_label:
            raise InputError(f"{row.place}: the label {rest[-1]} contradicts the name {labelled.name}. Correct one.")
        units.setdefault((machine, int(clip.section)), Rows()).add(clip, labelled, row.place)
    return units
