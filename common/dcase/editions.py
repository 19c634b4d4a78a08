"""What differs between the years of DCASE Task 2, in one table."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Literal

from firstshot.common.dcase.clip_names import ClipName
from firstshot.common.errors import UsageError, require_known

Split = Literal["dev", "eval"]
SPLITS: tuple[Split, ...] = ("dev", "eval")
DEFAULT_YEAR = 2023


class Task(Enum):
    """The three forms that the task has had. Each has its own file names and its own metric."""

    IDS = "machine ids in one domain"
    KNOWN_DOMAIN = "sections, with each test clip's domain given"
    HIDDEN_DOMAIN = "sections, with the test domain hidden"


@dataclass(frozen=True)
class Edition:
    year: int
    task: Task
    records: tuple[int, int, int]  # on Zenodo: development, additional training, evaluation
    dev_machines: tuple[str, ...]
    eval_machines: tuple[str, ...]
    sections_per_machine: int = 1
    zip_names: tuple[str, str, str] = ("dev_{}", "eval_data_{}_train", "eval_data_{}_test")
    revised_zips: tuple[str, ...] = ()  # published again with `_r2` after the name

    @property
    def folder(self) -> str:
        return f"dcase{self.year}t2"

    @property
    def test_folders(self) -> tuple[str, ...]:
        return ("source_test", "target_test") if self.task is Task.KNOWN_DOMAIN else ("test",)

    def machines(self, split: Split) -> tuple[str, ...]:
        return self.dev_machines if split == "dev" else self.eval_machines

    def eval_sections(self, machine: str) -> tuple[str, ...]:
        """A machine's sections in the evaluation set, or its ids in 2020."""
        if self.task is Task.IDS:
            return _EVAL_IDS_2020.get(machine, ("01", "03", "05"))
        return ("03", "04", "05") if self.sections_per_machine > 1 else ("00",)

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


_EVAL_IDS_2020 = {"ToyCar": ("05", "06", "07"), "ToyConveyor": ("04", "05", "06")}
_MACHINES_2020 = _names("ToyCar ToyConveyor fan pump slider valve")
_MACHINES_2021 = _names("ToyCar ToyTrain fan gearbox pump slider valve")
_MACHINES_2022 = _names("ToyCar ToyTrain bearing fan gearbox slider valve")

EDITIONS = {
    edition.year: edition
    for edition in (
        Edition(
            2020,
            Task.IDS,
            (3678171, 3727685, 3841772),
            _MACHINES_2020,
            _MACHINES_2020,
            sections_per_machine=3,  # at least: most development machines have four
            zip_names=("dev_data_{}", "eval_data_train_{}", "eval_data_test_{}"),
        ),
        Edition(
            2021,
            Task.KNOWN_DOMAIN,
            (4562016, 4660992, 4884786),
            _MACHINES_2021,
            _MACHINES_2021,
            sections_per_machine=3,
            zip_names=("dev_data_{}", "eval_data_{}_train", "eval_data_{}_test"),
        ),
        Edition(
            2022,
            Task.HIDDEN_DOMAIN,
            (6355122, 6462969, 6586456),
            _MACHINES_2022,
            _MACHINES_2022,
            sections_per_machine=3,
        ),
        Edition(
            2023,
            Task.HIDDEN_DOMAIN,
            (7882613, 7830345, 7860847),
            _MACHINES_2022,
            _names("ToyDrone ToyNscale ToyTank Vacuum bandsaw grinder shaker"),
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
        same_sections = (edition.sections_per_machine > 1) == several_sections
        years_from_default = abs(edition.year - DEFAULT_YEAR)
        return edition.year == hint, same_sections, known, -years_from_default

    return max(possible, key=match)
