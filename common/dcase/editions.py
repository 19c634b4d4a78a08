"""What differs between the years of DCASE Task 2, in one table."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal

from firstshot.common.dcase.clip_names import DOMAINS, ClipName, Domain
from firstshot.common.errors import UsageError, require_known

Split = Literal["dev", "eval"]
SPLITS: tuple[Split, ...] = ("dev", "eval")
DEFAULT_YEAR = 2023
CLIPS_PER_SECTION = 200  # in a test set, since 2022


class Task(Enum):
    """The three forms that the task has had. Each has its own file names and its own metric."""

    IDS = "machine ids in one domain"
    KNOWN_DOMAIN = "sections, with each test clip's domain given"
    HIDDEN_DOMAIN = "sections, with the test domain hidden"


@dataclass(frozen=True, eq=False)
class Edition:
    year: int
    task: Task
    records: tuple[int, int, int]  # on Zenodo: development, additional training, evaluation
    dev_machines: tuple[str, ...]
    eval_machines: tuple[str, ...]
    sections: tuple[str, ...] = ("00",)  # of a machine in the evaluation set, or its ids
    other_sections: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # of machines that differ
    zip_names: tuple[str, str, str] = ("dev_{}", "eval_data_{}_train", "eval_data_{}_test")
    revised_zips: tuple[str, ...] = ()  # published again with `_r2` after the name
    checksums: Mapping[str, str] = field(default_factory=dict)  # each zip's MD5, by its name without `.zip`
    truth_source: str = ""  # where the ground truth is, unless that is nttcslab's evaluator of the year
    has_clip_list: bool = True  # whether the official baseline's eval_data_list_<year>.csv may stand in for that
    mislabelled: tuple[str, ...] = ()  # machines whose published labelled names contradict the official ground truth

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
        return f"{machine}_{'id' if self.task is Task.IDS else 'section'}_{section}"


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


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

EDITIONS = {
    edition.year: edition
    for edition in (
        Edition(
            2020,
            Task.IDS,
            (3678171, 3727685, 3841772),
            _MACHINES_2020,
            _MACHINES_2020,
            sections=("01", "03", "05"),
            other_sections={"ToyCar": ("05", "06", "07"), "ToyConveyor": ("04", "05", "06")},
            truth_source="the clip list from https://zenodo.org/records/3951620",
            zip_names=("dev_data_{}", "eval_data_train_{}", "eval_data_test_{}"),
        ),
        Edition(
            2021,
            Task.KNOWN_DOMAIN,
            (4562016, 4660992, 4884786),
            _MACHINES_2021,
            _MACHINES_2021,
            sections=("03", "04", "05"),
            truth_source="a clone of https://github.com/y-kawagu/dcase2021_task2_evaluator",
            zip_names=("dev_data_{}", "eval_data_{}_train", "eval_data_{}_test"),
        ),
        Edition(
            2022,
            Task.HIDDEN_DOMAIN,
            (6355122, 6462969, 6586456),
            _MACHINES_2022,
            _MACHINES_2022,
            sections=("03", "04", "05"),
            truth_source="a clone of https://github.com/Kota-Dohi/dcase2022_evaluator",
            has_clip_list=False,
            # 608 of their 1,200 labels in the baseline's list differ from the evaluator's ground_truth_data/.
            mislabelled=("ToyCar", "ToyTrain"),
        ),
        Edition(
            2023,
            Task.HIDDEN_DOMAIN,
            (7882613, 7830345, 7860847),
            _MACHINES_2022,
            _names("ToyDrone ToyNscale ToyTank Vacuum bandsaw grinder shaker"),
            checksums=_MD5_2023,
        ),
        Edition(
            2024,
            Task.HIDDEN_DOMAIN,
            (10902294, 11259435, 11363076),
            _MACHINES_2022,
            _names(
                "3DPrinter AirCompressor BrushlessMotor HairDryer HoveringDrone "
                "RoboticArm Scanner ToothBrush ToyCircuit"
            ),
            revised_zips=("eval_data_3DPrinter_train", "eval_data_RoboticArm_train"),
        ),
        Edition(
            2025,
            Task.HIDDEN_DOMAIN,
            (15097779, 15392814, 15519362),
            _MACHINES_2022,
            _names("AutoTrash BandSealer CoffeeGrinder HomeCamera Polisher ScrewFeeder ToyPet ToyRCCar"),
        ),
        Edition(
            2026,
            Task.HIDDEN_DOMAIN,
            (19336329, 20151556, 20437238),
            _names("ToyCar ToyCarEmu bearingEmu fan gearboxEmu sliderEmu valveEmu"),
            _names("BlowerDustCollector Sander SewingMachine ToothBrush ToyDrone"),
            revised_zips=("dev_ToyCar",),
            has_clip_list=False,
        ),
    )
}


def edition_of(year: int) -> Edition:
    require_known("year", [str(year)], list(map(str, EDITIONS)))
    return EDITIONS[year]


def year_in(names: Iterable[str]) -> int | None:
    """The year of the first name that holds one, as `dcase2023t2` and `DCASE2024T2fan` do."""
    years = (int(year) for name in names for year in re.findall(r"dcase[_ -]?(20\d\d)", name, re.IGNORECASE))
    return next((year for year in years if year in EDITIONS), None)


def identify(
    clips: Collection[ClipName], machines: Collection[str], *, split_by_domain: bool, year: int | None, hint: int | None
) -> Edition:
    """The edition of some clips: `year` if given, else `hint` if the names allow it, else the best match.

    From 2023 on, formats and metric are the same, so a tie between those years changes no figure.
    """
    has_ids = any(clip.has_id for clip in clips)
    has_domains = all(clip.domain for clip in clips)
    several_sections = any(int(clip.section) > 0 for clip in clips)
    allowed = {Task.IDS: has_ids, Task.KNOWN_DOMAIN: has_domains, Task.HIDDEN_DOMAIN: not has_ids}
    if year is not None:
        if not allowed[edition_of(year).task]:
            example = min(clips, key=lambda clip: (not clip.has_id, bool(clip.domain))).name
            raise UsageError(f"Names such as {example} are not those of {year}. Correct the year, or leave it out.")
        return EDITIONS[year]
    # 2021 has a metric of its own, so a folder's name alone must not choose it.
    allowed[Task.KNOWN_DOMAIN] &= split_by_domain or several_sections
    allowed[Task.HIDDEN_DOMAIN] &= not (split_by_domain and has_domains)
    possible = [edition for edition in EDITIONS.values() if allowed[edition.task]]

    def match(edition: Edition) -> tuple[bool, bool, int, int]:
        known = max(len(set(machines) & set(names)) for names in (edition.dev_machines, edition.eval_machines))
        same_sections = (len(edition.sections) > 1) == several_sections
        years_from_default = abs(edition.year - DEFAULT_YEAR)
        return edition.year == hint, same_sections, known, -years_from_default

    return max(possible, key=match)
