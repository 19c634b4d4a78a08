"""An edition of the task as one record: a built-in year, a later one, or a user's own benchmark."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from typing import Any, Literal, Self

from firstshot.common.dcase.clip_names import DCASE_NAMES, DOMAINS, PLAIN_NAMES, ClipName, Domain, Patterns
from firstshot.common.errors import UsageError

Split = Literal["dev", "eval"]
SPLITS: tuple[Split, ...] = ("dev", "eval")
Release = Literal["dev", "train", "test"]  # the development set, and the evaluation machines' two parts
DEFAULT_YEAR = 2023
YEARS = range(2020, 2100)


class Task(StrEnum):
    """The three metrics that the task has had."""

    IDS = "one_domain"
    KNOWN_DOMAIN = "known_domain"  # each test clip's domain is given
    HIDDEN_DOMAIN = "hidden_domain"


@dataclass(frozen=True, eq=False, kw_only=True)
class Rules:
    """What an edition passes on to those that are like it."""

    task: Task
    names: Patterns = DCASE_NAMES  # of the clips
    far_microphone: bool = False  # whether channel 0 is near the machine, and channel 1 far from it
    zip_names: Mapping[Release, str]
    score_files: str  # the name after `anomaly_score_`, `decision_result_` or `ground_truth_`
    decisions: bool = True  # whether a system also writes those
    max_systems: int = 4
    asks_macs: bool = False  # multiply-accumulate operations, beside the parameter count


@dataclass(frozen=True, eq=False, kw_only=True)
class Edition(Rules):
    """What is left empty is unknown. A new edition then takes its machines, sections and clip count from the data."""

    year: int | None  # None for a user's own benchmark
    title: str
    dev_machines: tuple[str, ...] = ()
    eval_machines: tuple[str, ...] = ()
    sections: tuple[str, ...] = ()  # of a machine in the evaluation set, or its ids
    other_sections: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # of machines that differ
    test_clips: int | None = None  # of each section
    first_numbers: tuple[int, ...] = ()  # that `section_00_0000.wav` and so on may be counted from
    max_pages: int | None = None  # of the report
    downloads: Mapping[Release, str] = field(default_factory=dict)  # a Zenodo record, or the address of a folder
    revised_zips: tuple[str, ...] = ()  # published again with `_r2` after the name
    checksums: Mapping[str, str] = field(default_factory=dict)  # each zip's MD5, by its name without `.zip`
    truth_source: str = ""  # where the ground truth is, unless that is nttcslab's evaluator of the year
    has_clip_list: bool = False  # whether the official baseline's eval_data_list_<year>.csv may stand in for that
    mislabelled: tuple[str, ...] = ()  # machines whose published labelled names contradict the official ground truth
    partial_attributes: tuple[str, ...] = ()  # machines whose attributes_<SS>.csv says less than their clips' names
    from_toyadmos_and_mimii: bool = False  # whether a report cites these two for the audio

    @property
    def official(self) -> bool:
        return self.year is not None

    @property
    def is_new(self) -> bool:
        """Whether it is a year that the kit does not know."""
        return self.official and self.year not in EDITIONS

    @property
    def is_plain(self) -> bool:
        return self.names == PLAIN_NAMES

    @property
    def name(self) -> str:
        """Of its folder of results. An own benchmark takes neither a year's nor the demo's."""
        if self.official:
            return str(self.year)
        return f"own-{self.title}" if re.fullmatch(r"(?i)\d+|demo|generated", self.title) else self.title

    @property
    def folder(self) -> str:
        return f"dcase{self.year}t2"

    @property
    def test_folders(self) -> tuple[str, ...]:
        return ("source_test", "target_test") if self.task is Task.KNOWN_DOMAIN else ("test",)

    @property
    def file_domains(self) -> tuple[Domain | None, ...]:
        """Only 2021 has a score file for each domain."""
        return DOMAINS if self.task is Task.KNOWN_DOMAIN else (None,)

    def machines(self, split: Split) -> tuple[str, ...]:
        return self.dev_machines if split == "dev" else self.eval_machines

    def eval_sections(self, machine: str) -> tuple[str, ...]:
        """A machine's sections in the evaluation set, or its ids in 2020."""
        return self.other_sections.get(machine, self.sections)

    def split_of(self, machine: str, section: str) -> Split | None:
        """The official set that a unit belongs to, if any.

        >>> EDITIONS[2023].split_of("fan", "00"), EDITIONS[2022].split_of("fan", "03")
        ('dev', 'eval')
        """
        if machine in self.eval_machines and section in self.eval_sections(machine):
            return "eval"
        return "dev" if machine in self.dev_machines else None

    def unit_name(self, machine: str, section: str) -> str:
        return machine if self.is_plain else f"{machine}_{'id' if self.task is Task.IDS else 'section'}_{section}"

    def holding(self, split: Split, test_clips: Mapping[tuple[str, str], int], others: Iterable[str] = ()) -> Self:
        """Completed by the data: the number of test clips for each machine and section, and `others` beside them."""
        counts = set(test_clips.values())
        found = {
            f"{split}_machines": tuple(sorted({*others, *(machine for machine, _ in test_clips)})),
            "sections": tuple(sorted({section for _, section in test_clips})) if split == "eval" else (),
            "test_clips": counts.pop() if len(counts) == 1 else None,
        }
        return self.completed(found)

    def completed(self, found: Mapping[str, Any]) -> Self:
        blanks = [key for key in ("dev_machines", "eval_machines", "sections", "test_clips") if not getattr(self, key)]
        return replace(self, **{key: found[key] for key in blanks if found.get(key)}) if self.is_new else self


Wanted = Edition | int | None  # what a user has asked for: an edition from a file, a year, or nothing


def like(model: Rules, year: int | None, **changes: Any) -> Edition:
    """With the rules of `model`, and none of the facts about its data."""
    rules = {key: getattr(model, key) for key in Rules.__dataclass_fields__}
    return replace(Edition(**rules, year=year, title=f"DCASE {year}"), **changes)


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def _releases(*values: object) -> dict[Any, str]:
    return dict(zip(("dev", "train", "test"), map(str, values), strict=True))


_MACHINES_2020 = _names("ToyCar ToyConveyor fan pump slider valve")
_MACHINES_2021 = _names("ToyCar ToyTrain fan gearbox pump slider valve")
_MACHINES_2022 = _names("ToyCar ToyTrain bearing fan gearbox slider valve")
# As the soundata package lists them. No checksums are known for other years.
_MD5_2023 = {
    "dev_bearing": "8a813bc8d8f156b5395bfccdfac7673c",
    "dev_fan": "9348591e96fb0ad499a1e33b082562fc",
    "dev_gearbox": "b6e55f6a31faa0fc8569ec0afdd53ccf",
    "dev_slider": "b3f8dee36b4718c36d659a4fd1c4afe0",
    "dev_ToyCar": "4e3bf15f4101ed4ed4f1fecde2e2b2a3",
    "dev_ToyTrain": "6b02a6c65eebb3b8b1ae59a6b25bb897",
    "dev_valve": "b2051a2022eadb53cd97581120811cae",
    "eval_data_bandsaw_train": "9274dfe63de028743823f1123f8b4b47",
    "eval_data_bandsaw_test": "2a8e8f39f6584ab366a8f4da52d4d7a6",
    "eval_data_grinder_train": "17569c1f9df23621a0dbabc430684a35",
    "eval_data_grinder_test": "631b3e1608b6077772829a6e68c82c77",
    "eval_data_shaker_train": "35f821b5645b731fb5a1750e33b95fc3",
    "eval_data_shaker_test": "ba98c98caa96051ec80e24e44b8fca56",
    "eval_data_ToyDrone_train": "7fea367d1384a1521ae24f72203238de",
    "eval_data_ToyDrone_test": "fdae7b8d1f4cadb2bea88bc93e2367db",
    "eval_data_ToyNscale_train": "9332822f3e47afd984c01f2ecb5ca3af",
    "eval_data_ToyNscale_test": "62f5f5043d8fb3a305b1c2e1025872de",
    "eval_data_ToyTank_train": "b1fd3ab7de7561290df2d477de1c9d33",
    "eval_data_ToyTank_test": "f5639bf58c47169c622751f19c6fc321",
    "eval_data_Vacuum_train": "1c8de33d9a8c7850a1f7aaddb97d87be",
    "eval_data_Vacuum_test": "a32524fd8c45b574a560685b38acc4e1",
}

_RULES_2020 = Rules(
    task=Task.IDS,
    zip_names=_releases("dev_data_{machine}", "eval_data_train_{machine}", "eval_data_test_{machine}"),
    score_files="{machine}_id_{section}",
    decisions=False,
)
_RULES_2021 = Rules(
    task=Task.KNOWN_DOMAIN,
    zip_names=_releases("dev_data_{machine}", "eval_data_{machine}_train", "eval_data_{machine}_test"),
    score_files="{machine}_section_{section}_{domain}_test",
)
_RULES_2022 = Rules(
    task=Task.HIDDEN_DOMAIN,
    zip_names=_releases("dev_{machine}", "eval_data_{machine}_train", "eval_data_{machine}_test"),
    score_files="{machine}_section_{section}_test",
)
# The data of every year since 2022, where it does not say otherwise.
_recent = partial(
    like,
    _RULES_2022,
    dev_machines=_MACHINES_2022,
    sections=("00",),
    test_clips=200,
    first_numbers=(0, 1),
    has_clip_list=True,
    from_toyadmos_and_mimii=True,
)
_BUILT_IN = (
    like(
        _RULES_2020,
        2020,
        dev_machines=_MACHINES_2020,
        eval_machines=_MACHINES_2020,
        sections=("01", "03", "05"),
        other_sections={"ToyCar": ("05", "06", "07"), "ToyConveyor": ("04", "05", "06")},
        max_pages=5,
        downloads=_releases(3678171, 3727685, 3841772),
        truth_source="the clip list from https://zenodo.org/records/3951620",
        has_clip_list=True,
    ),
    like(
        _RULES_2021,
        2021,
        dev_machines=_MACHINES_2021,
        eval_machines=_MACHINES_2021,
        sections=("03", "04", "05"),
        downloads=_releases(4562016, 4660992, 4884786),
        truth_source="a clone of https://github.com/y-kawagu/dcase2021_task2_evaluator",
        has_clip_list=True,
    ),
    _recent(
        2022,
        eval_machines=_MACHINES_2022,
        sections=("03", "04", "05"),
        downloads=_releases(6355122, 6462969, 6586456),
        truth_source="a clone of https://github.com/Kota-Dohi/dcase2022_evaluator",
        has_clip_list=False,
        # 608 of their 1,200 labels in the baseline's list differ from the evaluator's ground_truth_data/.
        mislabelled=("ToyCar", "ToyTrain"),
    ),
    _recent(
        2023,
        eval_machines=_names("ToyDrone ToyNscale ToyTank Vacuum bandsaw grinder shaker"),
        first_numbers=(0,),
        max_pages=5,
        downloads=_releases(7882613, 7830345, 7860847),
        checksums=_MD5_2023,
        partial_attributes=("Vacuum",),
    ),
    _recent(
        2024,
        eval_machines=_names(
            "3DPrinter AirCompressor BrushlessMotor HairDryer HoveringDrone RoboticArm Scanner ToothBrush ToyCircuit"
        ),
        downloads=_releases(10902294, 11259435, 11363076),
        revised_zips=("eval_data_3DPrinter_train", "eval_data_RoboticArm_train"),
    ),
    _recent(
        2025,
        asks_macs=True,
        eval_machines=_names("AutoTrash BandSealer CoffeeGrinder HomeCamera Polisher ScrewFeeder ToyPet ToyRCCar"),
        downloads=_releases(15097779, 15392814, 15519362),
    ),
    _recent(
        2026,
        far_microphone=True,
        asks_macs=True,
        dev_machines=_names("ToyCar ToyCarEmu bearingEmu fan gearboxEmu sliderEmu valveEmu"),
        eval_machines=_names("BlowerDustCollector Sander SewingMachine ToothBrush ToyDrone"),
        downloads=_releases(19336329, 20151556, 20437238),
        revised_zips=("dev_ToyCar",),
        has_clip_list=False,
        from_toyadmos_and_mimii=False,
    ),
)
EDITIONS = {int(edition.name): edition for edition in _BUILT_IN}
NEWEST = _BUILT_IN[-1]


def edition_of(wanted: Edition | int) -> Edition:
    """A later year has the newest rules."""
    if isinstance(wanted, Edition):
        return wanted
    if wanted not in YEARS:
        raise UsageError(f"Unknown year '{wanted}'. Give one from {YEARS[0]} to {NEWEST.year}, or a later one.")
    return EDITIONS.get(wanted) or like(NEWEST, wanted)


def plain_benchmark(title: str) -> Edition:
    return like(_RULES_2020, None, title=title, names=PLAIN_NAMES, score_files="{machine}", decisions=True)


def settled(wanted: Wanted, stored: Edition | None) -> Edition | None:
    """Between what a user asks for, and the edition that a run or a zip has stored."""
    if wanted is None or (stored and wanted == stored.year):
        return stored
    edition = edition_of(wanted)
    return edition.completed(vars(stored)) if stored and stored.year == edition.year else edition


def year_in(names: Iterable[str]) -> int | None:
    """The year of the first name that holds one, as `dcase2023t2` and `DCASE2024T2fan` do."""
    years = (int(year) for name in names for year in re.findall(r"dcase[_ -]?(20\d\d)", name, re.IGNORECASE))
    return next((year for year in years if year in YEARS), None)


def identify(
    clips: Collection[ClipName],
    machines: Collection[str],
    *,
    split_by_domain: bool,
    wanted: Wanted = None,
    hint: int | None = None,
    own_title: str | None = None,
) -> Edition:
    """The edition of some clips: `wanted` if given, else the year `hint` if the names allow it, else the best match.

    With `own_title`, machines that no year has together are a benchmark of that name.
    From 2023 on, formats and metric are the same, so a tie between those years changes no figure.
    """
    has_ids = any(clip.has_id for clip in clips)
    has_domains = all(clip.domain for clip in clips)
    several_sections = any(int(clip.section) > 0 for clip in clips)
    allowed = {Task.IDS: has_ids, Task.KNOWN_DOMAIN: has_domains, Task.HIDDEN_DOMAIN: not has_ids}
    if wanted is not None:
        edition = edition_of(wanted)
        if edition.official and edition.names == DCASE_NAMES and not allowed[edition.task]:
            example = min(clips, key=lambda clip: (not clip.has_id, bool(clip.domain))).name
            raise UsageError(
                f"Names such as {example} are not those of {edition.year}. Correct the year, or leave it out."
            )
        return edition
    if hint and (hinted := edition_of(hint)).is_new and allowed[hinted.task]:
        return hinted
    # 2021 has a metric of its own, so a folder's name alone must not choose it.
    allowed[Task.KNOWN_DOMAIN] &= split_by_domain or several_sections
    allowed[Task.HIDDEN_DOMAIN] &= not (split_by_domain and has_domains)
    possible = [edition for edition in _BUILT_IN if allowed[edition.task]]
    fitting = [each for each in possible if set(machines) <= {*each.dev_machines, *each.eval_machines}]

    def match(edition: Edition) -> tuple[bool, bool, int, int]:
        known = max(len(set(machines) & set(names)) for names in (edition.dev_machines, edition.eval_machines))
        same_sections = (len(edition.sections) > 1) == several_sections
        return edition.year == hint, same_sections, known, -abs(int(edition.name) - DEFAULT_YEAR)

    if own_title is None or fitting:
        return max(possible if own_title is None else fitting, key=match)
    return like(possible[-1], None, title=own_title, far_microphone=False, decisions=True)
