"""What a run finds in its data before it starts: what it refuses, and what it tells the user."""

from collections.abc import Iterator, Sequence
from statistics import mode

from firstshot.common.audio.clip import MIN_TRAINING_CLIPS
from firstshot.common.dcase.dataset import Unit
from firstshot.common.errors import InputError
from firstshot.detector.training_set import lone_target_notice
from firstshot.runner.data import RunData

MAX_SHARED_SHARE = 0.02  # of a section's test clips: the official data may hold a few in its training set too


def data_notices(data: RunData) -> list[str]:
    """Raises `InputError` if the test clips are in the training set."""
    notices = []
    for screened in data.units:  # examines them all together
        unit = data.dataset.unit(screened.key)
        name = data.dataset.edition.unit_name(unit.machine, unit.section)
        notices += [f"{name}: {notice}" for notice in _unit_notices(unit, data)]
    if lone := sum(data.training_set(unit).lone_target_clips for unit in data.dataset.units):
        notices.append(lone_target_notice(lone))
    if ignored := [machine for machine, folder in data.folders.items() if (folder / "supplemental").is_dir()]:
        notices.append(f"No system uses supplemental/, which is there for {', '.join(ignored)}.")
    channels = max(each.audio.channels for unit in data.dataset.units for each in (*unit.train, *unit.test))
    if channels > 1:
        notices.append(f"The clips have {channels} channels, and channel {data.channel} is heard. --channel chooses.")
    return notices


def classifier_notices(systems: Sequence[str], training: Sequence[Unit]) -> list[str]:
    """For systems that learn by telling machines and working conditions apart."""
    machines = sorted({unit.machine for unit in training})
    classes: dict[str, set[tuple[str, str]]] = {machine: set() for machine in machines}
    for unit in training:
        classes[unit.machine] |= {(each.section, each.attributes) for each in unit.train}
    names, notices = ", ".join(systems), []
    if len(machines) == 1:
        notices.append(
            f"{names}: the network hears only {machines[0]}. It learns by telling sounds apart, so expect less than "
            "with several machines in --data."
        )
    if plain := [machine for machine in machines if len(classes[machine]) == 1]:
        notices.append(
            f"{names}: the clips of {', '.join(plain)} have no differing attributes, so the network need only "
            "recognise the machine, and may overlook its faults."
        )
    return notices


def _unit_notices(unit: Unit, data: RunData) -> Iterator[str]:
    training = data.training_set(unit)
    if training.kept.sum() < MIN_TRAINING_CLIPS:
        yield "Nearly all training clips are silent or copies, so the scores mean nothing. Check audio and --channel."
    else:
        yield from training.notices()
    yield from _leaks(unit, data)
    yield from _other_rates(unit)


def _leaks(unit: Unit, data: RunData) -> Iterator[str]:
    pairs, test, folder = data.leaks(unit), unit.test, data.folders[unit.machine]
    if not pairs:
        return
    example = f"train/{pairs[0][0].name} is the test clip {pairs[0][1].name}"
    if len(pairs) > MAX_SHARED_SHARE * len(test):
        raise InputError(
            f"In {folder}, {len(pairs)} of the {len(test)} test clips are also training clips, so their scores would "
            f"mean nothing: {example}. Remove the copies from train/."
        )
    yield f"{len(pairs)} of the test clips are also training clips, and so score too low: {example}."


def _other_rates(unit: Unit) -> Iterator[str]:
    usual = mode(each.audio.native_rate for each in unit.train)
    if others := [each for each in (*unit.train, *unit.test) if each.audio.native_rate != usual]:
        yield (
            f"{len(others)} clips are not at {usual:,} Hz like the rest, such as {others[0].name} at "
            f"{others[0].audio.native_rate:,} Hz. Resampling dulls the top of their spectrum, which the baselines and "
            "the reports' systems take for a fault. Use the original files."
        )
