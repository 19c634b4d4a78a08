"""Which test clips are anomalous and which are from the target domain: from their names, or the organisers' files."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from firstshot.common.dcase.clip_csv import Rows, format_values, read_flags, read_rows, require_same_clips
from firstshot.common.dcase.clip_names import ClipName, Patterns, parse_path
from firstshot.common.dcase.editions import Edition, Task
from firstshot.common.dcase.score_files import file_name
from firstshot.common.errors import InputError
from firstshot.common.storage.files import write_text

LABEL_FOLDER, DOMAIN_FOLDER, NAME_FOLDER = "ground_truth_data", "ground_truth_domain", "ground_truth_attributes"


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
        return _stated({clip: clip for clip in clips}, edition, machine, section, origin)
    if source is None:
        raise InputError(f"The clip names in {origin} carry no labels. {where_published(edition)}")

    source = _root_of(source)
    files = [file_name("ground_truth", edition, machine, section, domain) for domain in edition.file_domains]
    label_paths = [source / LABEL_FOLDER / name for name in files]
    domain_paths = [source / DOMAIN_FOLDER / files[0]] if edition.task is Task.HIDDEN_DOMAIN else []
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
        return _stated(names, edition, machine, section, listing)

    anomalous = read_flags(*label_paths, names=edition.names)
    require_same_clips(origin, clips, anomalous, "the ground truth")
    if not domain_paths:
        return {clip: Truth(anomalous[clip], clip.domain == "target") for clip in clips}
    target = read_flags(*domain_paths, names=edition.names)
    require_same_clips(domain_paths[0], target, anomalous, f"{LABEL_FOLDER}/{files[0]}")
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
    write_text(folder / LABEL_FOLDER / name, format_values({clip: each.anomalous for clip, each in truth.items()}))
    write_text(folder / DOMAIN_FOLDER / name, format_values({clip: each.target for clip, each in truth.items()}))


def where_published(edition: Edition) -> str:
    advice = f"a clone of https://github.com/nttcslab/dcase{edition.year}_task2_evaluator"
    if edition.is_new or not edition.official:
        advice = f"a folder that holds {LABEL_FOLDER}/ and {DOMAIN_FOLDER}/, once there is one"
    advice = edition.truth_source or advice
    if edition.has_clip_list:
        advice += f", or datasets/eval_data_list_{edition.year}.csv from nttcslab/dcase2023_task2_baseline_ae"
    return f"Give --ground-truth {advice}."


def _stated(
    names: Mapping[ClipName, ClipName], edition: Edition, machine: str, section: str, origin: Path | str
) -> dict[ClipName, Truth]:
    """What each clip's labelled name says. Every such name passes here, whether from a list or from test_rename/."""
    if machine in edition.mislabelled and edition.split_of(machine, section) == "eval":
        raise InputError(
            f"{origin}: the labelled names of {' and '.join(edition.mislabelled)} in {edition.year}'s evaluation set, "
            "as in the baseline's clip list and test_rename/, contradict the official ground truth. "
            f"Score the clips under their anonymous names, as in test/. {where_published(edition)}"
        )
    return {clip: Truth(bool(name.anomalous), name.domain == "target") for clip, name in names.items()}


def _root_of(source: Path) -> Path:
    return source.parent if source.name in (LABEL_FOLDER, DOMAIN_FOLDER, NAME_FOLDER) else source


def _labelled_names(source: Path, edition: Edition, machine: str, section: str) -> tuple[Path | None, Rows[ClipName]]:
    """The file that maps the unit's anonymous names to labelled ones, if `source` has one, and that map."""
    own = source / NAME_FOLDER / file_name("ground_truth", edition, machine, section)
    lists = [source / folder / f"eval_data_list_{edition.year}.csv" for folder in ("", "datasets")]
    path = next((each for each in (source, own, *lists, source / "eval_data_list.csv") if each.is_file()), None)
    if path is None:
        return None, Rows()
    status = path.stat()
    units = _read_names(path, edition.names, path.absolute(), status.st_mtime_ns, status.st_size)
    opening_line = "" if path == own else machine  # a unit's own file names no machine
    return path, units.get((opening_line, int(section)), Rows())


@lru_cache(maxsize=64)
def _read_names(path: Path, names: Patterns, *version: object) -> dict[tuple[str, int], Rows[ClipName]]:
    """Labelled names by machine and section. A line of one cell opens a machine; `version` only keys the cache."""
    units: dict[tuple[str, int], Rows[ClipName]] = {}
    machine = ""
    for row in read_rows(path, names):
        clip, rest = row.clip(may_be_heading=not units or len(row.cells) == 1)
        if clip is None:
            if len(row.cells) == 1 and path.parent.name != NAME_FOLDER:
                machine = row.cells[0]
            continue
        labelled = parse_path(rest[0], names) if rest else None
        if labelled is None or labelled.anomalous is None:
            raise InputError(f"{row.place}: no labelled name follows {clip.name}. Give the evaluator's whole folder.")
        opposite_label = "0" if labelled.anomalous else "1"
        if rest[-1] == opposite_label:
            raise InputError(f"{row.place}: the label {rest[-1]} contradicts the name {labelled.name}. Correct one.")
        units.setdefault((machine, int(clip.section)), Rows()).add(clip, labelled, row.place)
    return units
