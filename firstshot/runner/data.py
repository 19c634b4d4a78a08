"""A run's clips: checked, screened, and with whatever else the networks learn from."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress
from pathlib import Path

from firstshot.common.audio.clip import Clip, Feature
from firstshot.common.audio.reading import Audio
from firstshot.common.dcase.attributes import read_attribute_tables
from firstshot.common.dcase.data_sources import find_machines, training_folders
from firstshot.common.dcase.dataset import Dataset, Unit, load_dataset, load_training_units
from firstshot.common.dcase.editions import NEWEST, SPLITS, Edition, Split
from firstshot.common.dcase.layout import CLIP_FOLDERS
from firstshot.common.errors import DownloadError, InputError
from firstshot.common.method import Group, Settings, SharedSettings
from firstshot.common.screening.copies import Opening, shared_clips
from firstshot.common.screening.training_set import TrainingSet, screen, screening_features, usual_rate
from firstshot.common.state import State
from firstshot.common.storage.cache import Cache, digest
from firstshot.common.storage.code_identity import code_digest
from firstshot.common.system import Context
from firstshot.options import Options

MAX_SHARED_SHARE = 0.02  # of a section's test clips: the official data may hold a few in its training set too
NO_LABELS = "It needs labelled development clips, normal and anomalous. Add dev_data/ to the data."


@dataclass
class RunData:
    options: Options
    folders: Mapping[str, Path]  # by machine
    cores: int
    settings: Sequence[Settings] = ()  # of the kit's systems that will run, whose features the first read computes
    _sets: dict[str, TrainingSet] = field(default_factory=dict)
    _shared: dict[str, tuple[Unit, ...]] = field(default_factory=dict)

    @cached_property
    def dataset(self) -> Dataset:
        """As it is on disk."""
        options, features_for = self.options, partial(_features_for, self.settings)
        return load_dataset(
            self.folders, options.split, options.wanted, options.channel, self.cores, features_for, options.data
        )

    def group_for(self, settings: Settings, channel: int | None) -> Group:
        """All that a method learns from and scores, on that channel or else the run's."""
        scored = self.dataset.units
        training = self._shared_units(settings.training_sets) if isinstance(settings, SharedSettings) else scored
        labelled = self._labelled if settings.wants_labels else ()
        if channel is not None:
            training, scored, labelled = (_on_channel(units, channel) for units in (training, scored, labelled))
        return Group(self._screened(training), scored, self._screened(labelled))

    def _shared_units(self, sets: str) -> tuple[Unit, ...]:
        if sets not in self._shared:
            folders, features_for, edition = self._folders_of(sets), partial(_features_for, ()), self.dataset.edition
            units = load_training_units(folders, self.options.channel, self.cores, features_for, edition)
            self._shared[sets] = tuple(units)
        return self._shared[sets]

    def lacks_other_set(self, settings: Settings) -> bool:
        """Whether a network should learn from the development and the additional set, and only one is there."""
        return isinstance(settings, SharedSettings) and settings.training_sets == "both" and self._has_one_set

    @cached_property
    def _labelled(self) -> tuple[Unit, ...]:
        """The development units that have normal and anomalous test clips, whichever machines are run."""
        edition = self.dataset.edition
        try:
            folders = find_machines(self.options.data, "dev", edition, ())
        except DownloadError:
            raise
        except InputError as error:
            raise InputError(f"{NO_LABELS} ({error})") from None
        units = load_dataset(folders, "dev", edition, self.options.channel, self.cores).units
        labelled = tuple(unit for unit in units if {each.anomalous for each in unit.test} == {False, True})
        if not labelled:
            raise InputError(NO_LABELS)
        return labelled

    def notices(self) -> list[str]:
        """Raises `InputError` if the test clips are in the training set."""
        notices = list(self._edition_notice())
        for unit in self.dataset.units:
            found = [
                *self._training_set(unit).notices(),
                *self._unlisted(unit),
                *self._leaks(unit),
                *_other_rates(unit),
            ]
            notices += [f"{self.dataset.edition.unit_name(*unit.key)}: {notice}" for notice in found]
        if ignored := [machine for machine, folder in self.folders.items() if (folder / "supplemental").is_dir()]:
            notices.append(f"No built-in system uses supplemental/, which is there for {', '.join(ignored)}.")
        channels = max(each.audio.channels for unit in self.dataset.units for each in (*unit.train, *unit.test))
        if channels > 1 and not self.dataset.edition.far_microphone:
            notices.append(f"Channel {self.options.channel} of the clips' {channels} is used. --channel chooses.")
        return notices

    def _edition_notice(self) -> Iterator[str]:
        edition = self.dataset.edition
        if edition.is_new and self.options.edition is None:
            yield (
                f"{edition.title} is newer than this kit, so it takes the rules of {NEWEST.year} and the machines in "
                "the data. If its task page says otherwise, give --edition a file with what differs."
            )
        if not edition.official and not edition.is_plain:
            yield f"No year has these machines, so they run as {edition.title}. For a new year, give --year."

    def _unlisted(self, unit: Unit) -> Iterator[str]:
        """A row with a mistyped name would leave its clip without the label that was meant."""
        folder = self.folders[unit.machine]
        if (folder / (file := f"attributes_{unit.section}.csv")).is_file():
            table = read_attribute_tables(folder, unit.names)
            absent = [clip.name for clip in unit.train_clips if clip.stem not in table]
            repeats_names = [each.attributes for each in unit.train] == [each.attributes for each in unit.train_clips]
            if absent and (len(absent) == len(unit.train) or not repeats_names):
                yield f"{file} has no row for {len(absent)} of the training clips, such as {absent[0]}."

    @cached_property
    def _has_one_set(self) -> bool:
        return set(self._folders_of("both")) == set(self._folders_of("own"))

    def _folders_of(self, sets: str) -> list[tuple[str, Path]]:
        splits: list[Split] = [self.options.split]
        splits += [each for each in SPLITS if sets == "both" and each not in splits]
        return training_folders(self.options.data, splits, self.dataset.edition)

    def _training_set(self, unit: Unit) -> TrainingSet:
        """The one that the unit's `Detector` will have, which a shared network must know earlier."""
        if unit.train_digest not in self._sets:
            self._sets[unit.train_digest] = screen(unit.train, Context(0, Cache(), self.cores))
        return self._sets[unit.train_digest]

    def _screened(self, units: Sequence[Unit]) -> tuple[Unit, ...]:
        return tuple(replace(unit, train=tuple(self._training_set(unit).clips)) for unit in units)

    def _leaks(self, unit: Unit) -> Iterator[str]:
        is_audible, context = ~self._training_set(unit).silent, Context(0, Cache(), self.cores)
        audible, test = list(compress(unit.train, is_audible)), [each.audio for each in unit.test]

        def compared() -> State:
            openings = context.features(Opening(), [each.audio for each in unit.train])[is_audible]
            pairs = shared_clips([each.audio for each in audible], test, openings, context.features(Opening(), test))
            return State(notes={"pairs": pairs})

        key = digest(code_digest(screen.__module__), unit.train_digest, unit.test_digest)
        if not (pairs := context.cache.fetch("leaks", key, compared).notes["pairs"]):
            return
        example = f"train/{audible[pairs[0][0]].name} is the test clip {unit.test[pairs[0][1]].name}"
        if len(pairs) > MAX_SHARED_SHARE * len(test):
            raise InputError(
                f"In {self.folders[unit.machine]}, {len(pairs)} of the {len(test)} test clips are also training clips, "
                f"so their scores would mean nothing: {example}. Remove the copies from train/."
            )
        yield f"{len(pairs)} of the test clips are also training clips, and so score too low: {example}."


def _on_channel(units: Sequence[Unit], channel: int) -> tuple[Unit, ...]:
    def moved(clips: Sequence[Clip]) -> tuple[Clip, ...]:
        return tuple(each.on_channel(channel) for each in clips)

    return tuple(
        replace(unit, train=moved(unit.train), test=moved(unit.test), supplemental=moved(unit.supplemental))
        for unit in units
    )


def _features_for(settings: Sequence[Settings], edition: Edition, path: Path, audio: Audio) -> list[Feature]:
    is_training = next(part for part in reversed(path.parts) if part in CLIP_FOLDERS) == "train"
    screening = screening_features(audio.native_rate) if is_training else [Opening()]
    own = (each.on_edition(edition.far_microphone and audio.channel == 0) for each in settings)
    features = (feature for each in own for feature in each.first_features(audio.native_rate, audio.channels))
    return [*screening, *dict.fromkeys(features)]


def _other_rates(unit: Unit) -> Iterator[str]:
    usual = usual_rate([each.audio for each in unit.train])
    if others := [each for each in (*unit.train, *unit.test) if each.audio.native_rate != usual]:
        yield (
            f"{len(others)} clips are not at {usual:,} Hz like the rest, such as {others[0].name} at "
            f"{others[0].audio.native_rate:,} Hz. Resampling dulls the top of their spectrum, which the baselines and "
            "the reports' systems take for a fault. Use the original files."
        )


def classifier_notices(systems: Sequence[str], training: Sequence[Unit]) -> list[str]:
    """For systems that learn by telling machines and working conditions apart."""
    classes = Counter(key[0] for key in {(*unit.key, each.attributes) for unit in training for each in unit.train})
    if not (few := [machine for machine, count in sorted(classes.items()) if 1 in (count, len(classes))]):
        return []
    cause = f"the clips of {', '.join(few)} have no differing attributes"
    return [
        f"{', '.join(systems)}: {f'the network hears only {few[0]}' if len(classes) == 1 else cause}. It learns by "
        "telling machines and attributes apart, so it may overlook faults."
    ]
