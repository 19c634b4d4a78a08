"""Which test clips are anomalous and which are from the target domain: from their names, or the evaluator's files."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from firstshot.common.clip_csv import read_flags, require_same_clips, write_values
from firstshot.common.clips import DOMAINS, Clip
from firstshot.common.editions import Edition, Task
from firstshot.common.errors import InputError
from firstshot.common.score_files import file_name

LABEL_FOLDER, DOMAIN_FOLDER = "ground_truth_data", "ground_truth_domain"


class Truth(NamedTuple):
    anomalous: bool
    target: bool


def is_labelled(clips: Collection[Clip]) -> bool:
    return all(clip.anomalous is not None for clip in clips)


def truth_of(
    clips: Collection[Clip], edition: Edition, machine: str, section: str, folder: Path | None, origin: Path
) -> dict[Clip, Truth]:
    """The truth for exactly one unit's `clips`, which came from `origin`."""
    if is_labelled(clips):
        return {clip: Truth(bool(clip.anomalous), clip.domain == "target") for clip in clips}
    if folder is None:
        raise InputError(f"The clip names in {origin} carry no labels. {where_published(edition)}")
    if folder.name in (LABEL_FOLDER, DOMAIN_FOLDER):
        folder = folder.parent
    domains = DOMAINS if edition.task is Task.KNOWN_DOMAIN else (None,)
    names = [file_name("ground_truth", edition, machine, section, domain) for domain in domains]
    anomalous: dict[Clip, bool] = {}
    for name in names:
        anomalous |= _read(folder / LABEL_FOLDER / name, edition)
    require_same_clips(origin, dict.fromkeys(clips), anomalous, names[0])
    if edition.task is not Task.HIDDEN_DOMAIN:
        return {clip: Truth(anomalous[clip], clip.domain == "target") for clip in clips}
    domain_path = folder / DOMAIN_FOLDER / names[0]
    target = _read(domain_path, edition)
    require_same_clips(domain_path, target, anomalous, f"{LABEL_FOLDER}/{names[0]}")
    return {clip: Truth(anomalous[clip], target[clip]) for clip in clips}


def write_truth(folder: Path, edition: Edition, machine: str, section: str, truth: Mapping[Clip, Truth]) -> None:
    name = file_name("ground_truth", edition, machine, section)
    write_values(folder / LABEL_FOLDER / name, {clip: each.anomalous for clip, each in truth.items()})
    write_values(folder / DOMAIN_FOLDER / name, {clip: each.target for clip, each in truth.items()})


def where_published(edition: Edition) -> str:
    advice = f"Give --ground-truth the folder that holds {LABEL_FOLDER}/"
    if edition.task is Task.IDS:
        return f"{advice}, with a ground_truth_<machine>_id_<II>.csv of `name.wav,0|1` rows for each id."
    repository = {2021: "y-kawagu/dcase2021_task2_evaluator", 2022: "Kota-Dohi/dcase2022_evaluator"}.get(
        edition.year, f"nttcslab/dcase{edition.year}_task2_evaluator"
    )
    return f"{advice}, as a clone of https://github.com/{repository} does."


def _read(path: Path, edition: Edition) -> dict[Clip, bool]:
    if not path.is_file():
        raise InputError(f"{path} does not exist. {where_published(edition)}")
    return read_flags(path)
