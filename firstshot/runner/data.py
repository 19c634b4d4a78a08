"""A run's clips on one channel: checked, screened, and with whatever else the networks learn from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from firstshot.common.audio.clip import MIN_TRAINING_CLIPS, Clip
from firstshot.common.dcase.data_sources import find_machines, training_folders
from firstshot.common.dcase.dataset import Dataset, Unit, load_dataset, load_training_units
from firstshot.common.dcase.editions import SPLITS
from firstshot.common.errors import DownloadError, InputError
from firstshot.common.method import Settings, SharedSettings
from firstshot.detector.training_set import TrainingSet
from firstshot.options import Options
from firstshot.runner.examination import Examination, examine
from firstshot.runner.read_ahead import read_ahead

NO_LABELS = "It needs labelled development clips, normal and anomalous. Add dev_data/ to the data."


@dataclass
class RunData:
    options: Options
    folders: Mapping[str, Path]  # by machine
    channel: int
    threads: int
    _examinations: dict[tuple[str, str], Examination] = field(default_factory=dict)
    _shared: dict[str, Sequence[Unit] | InputError] = field(default_factory=dict)

    @cached_property
    def dataset(self) -> Dataset:
        """As it is on disk."""
        read_ahead(self.folders.values(), self.channel, self.threads)
        return load_dataset(self.folders, self.options.split, self.options.year, self.channel, self.threads)

    @cached_property
    def units(self) -> tuple[Unit, ...]:
        """With the training clips that pass the screening."""
        return self._all_screened(self.dataset.units)

    def training_set(self, unit: Unit) -> TrainingSet:
        """The challenge's labels are trusted, and its target domain is rare by design, so outliers stay in."""
        (examination,) = self._examined([unit])
        return TrainingSet(unit.train, examination.screening, keeps_outliers=True)

    def leaks(self, unit: Unit) -> list[tuple[Clip, Clip]]:
        """Each test clip that is also an audible training clip, after that clip."""
        (examination,) = self._examined([unit])
        return [(unit.train[train_row], unit.test[test_row]) for train_row, test_row in examination.leaks]

    def training_units(self, settings: Settings) -> Sequence[Unit]:
        """What a method learns from. A fault in a shared set concerns its users alone, and is looked for once."""
        if not isinstance(settings, SharedSettings):
            return self.units
        options, sets = self.options, settings.training_sets
        if sets not in self._shared:
            others = [each for each in SPLITS if each != options.split]
            splits = [options.split, *others] if sets == "both" else [options.split]
            try:
                folders = training_folders(options.data, splits, self.dataset.edition.year)
                self._shared[sets] = self._all_screened(load_training_units(folders, self.channel, self.threads))
            except InputError as error:
                self._shared[sets] = error
        if isinstance(units := self._shared[sets], InputError):
            raise units
        return units

    @cached_property
    def labelled(self) -> tuple[Unit, ...]:
        """The development units that have normal and anomalous test clips, whichever machines are run."""
        year = self.dataset.edition.year
        try:
            folders = find_machines(self.options.data, "dev", year, ())
        except DownloadError:
            raise
        except InputError as error:
            raise InputError(f"{NO_LABELS} ({error})") from None
        units = load_dataset(folders, "dev", year, self.channel, self.threads).units
        labelled = [unit for unit in units if {each.anomalous for each in unit.test} == {False, True}]
        if not labelled:
            raise InputError(NO_LABELS)
        return self._all_screened(labelled)

    def _examined(self, units: Sequence[Unit]) -> list[Examination]:
        keys = [(unit.train_digest, unit.test_digest) for unit in units]
        if new := {key: unit for key, unit in zip(keys, units, strict=True) if key not in self._examinations}:
            self._examinations.update(zip(new, examine(list(new.values()), self.threads), strict=True))
        return [self._examinations[key] for key in keys]

    def _all_screened(self, units: Sequence[Unit]) -> tuple[Unit, ...]:
        self._examined(units)  # together, which is faster
        return tuple(map(self._screened, units))

    def _screened(self, unit: Unit) -> Unit:
        """An entry needs scores for every machine, so one with hardly any sound keeps all that it has."""
        training = self.training_set(unit)
        if np.count_nonzero(training.kept) < MIN_TRAINING_CLIPS:
            return unit
        return replace(unit, train=tuple(training.recordings))
