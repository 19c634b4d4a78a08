"""A finished system's scores and record, in the run's output folder, where only an earlier run's files are deleted."""

import logging
import math
import platform
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from firstshot import __version__
from firstshot.common.backends.calibration import rate_notice
from firstshot.common.backends.fusion import Ensemble, Scored
from firstshot.common.dcase.clip_csv import format_values
from firstshot.common.dcase.dataset import Dataset
from firstshot.common.dcase.run_record import RECORD_NAME, TUNED_ON_TEST, RunRecord, UnitRecord, read_record
from firstshot.common.dcase.score_files import UnitScores, official_files, score_files_in
from firstshot.common.errors import InputError
from firstshot.common.state import State
from firstshot.common.storage.files import locked, require_writable, visible, write_bytes
from firstshot.config.recipe import Recipe
from firstshot.config.stored import CALIBRATION_FOLDER, calibration_file
from firstshot.detector.detector import with_ensembles
from firstshot.eval.exports import REPORT_FILE, TABLE_FILE, require_own_results
from firstshot.runner.data import RunData
from firstshot.runner.jobs import Job
from firstshot.runner.plan import Plan

UnitKey = tuple[str, str]  # machine and section

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    summary: str
    scores: Mapping[UnitKey, Scored]  # with a calibration score or NaN for every training clip, screened out or not
    notes: Mapping[UnitKey, dict[str, Any]]
    settings: dict[str, Any]
    changed_settings: list[str]
    swept: Mapping[str, str]
    training_data: list[str]
    models: dict[str, str]
    libraries: dict[str, str]
    caveats: list[str]
    description: dict[str, str]
    parameters: dict[str, int | None]  # by network, so that an ensemble counts a shared one once; None if unknown
    seconds: dict[str, float]  # by fit, likewise
    channel: int | None = None  # if it is not the run's
    notices: Mapping[UnitKey, list[str]] = field(default_factory=dict)
    attachments: Mapping[str, bytes] = field(default_factory=dict)


def system_outcome(
    recipe: Recipe, preset: str, data: RunData, jobs: Sequence[Job], states: Sequence[Sequence[State]]
) -> Outcome:
    units = [unit for job in jobs for unit in job.units]
    by_unit = dict(zip([unit.key for unit in units], chain.from_iterable(states), strict=True))
    settings = recipe.described() | ({"training_sets": "own"} if data.lacks_other_set(recipe.settings) else {})
    rate = settings.get("sample_rate") or states[0][0].notes["fit"].get("sample_rate")
    description = {"input_sampling_rate": f"{rate / 1000:g}kHz"} if rate and isinstance(rate, int | float) else {}
    parameters = max(each.notes["parameters"][recipe.output] for each in by_unit.values())
    return Outcome(
        summary=recipe.summary,
        scores={key: _scored(each, recipe.output) for key, each in by_unit.items()},
        notes={key: each.notes["fit"] for key, each in by_unit.items()},
        settings=settings,
        changed_settings=recipe.changes(preset),
        swept=recipe.swept,
        training_data=sorted({unit.machine for job in jobs for unit in job.training}),
        models=dict(jobs[0].models),
        libraries=recipe.code.libraries,
        caveats=list(dict.fromkeys(caveat for job in jobs for caveat in job.caveats)),
        description=description | recipe.description,
        parameters={jobs[0].network_key: parameters if recipe.counts_parameters else None},
        seconds={recipe.work: sum(each.notes["seconds"] for each in by_unit.values())},
        channel=recipe.channel,
        notices={key: each.notes["notices"] for key, each in by_unit.items()},
        attachments={name: array.tobytes() for each in by_unit.values() for name, array in each.group("files").items()},
    )


def _scored(state: State, output: str) -> Scored:
    return Scored(state.group("test")[output], state.group("calibration")[output], state.arrays["groups"])


def ensemble_outcome(name: str, ensemble: Ensemble, finished: Mapping[str, Outcome], dataset: Dataset) -> Outcome:
    members = [finished[member] for member in ensemble.weights]
    scores = {}
    for key in members[0].scores:
        known = {member: finished[member].scores[key] for member in ensemble.weights}
        scores[key] = with_ensembles(known, {name: ensemble})[name]
    caveats = {caveat for member in members for caveat in member.caveats}
    units = {f"{dataset.edition.year}/{dataset.edition.unit_name(*key)}" for key in scores}
    if units.intersection(ensemble.tuned_on):
        caveats.add(TUNED_ON_TEST)
    descriptions = [member.description for member in members]
    if ensemble.tuned_on:
        descriptions.append({"development_data_usage": "choice of ensemble weights"})
    parameters: dict[str, int | None] = {}
    for member in members:
        for network, count in member.parameters.items():
            parameters[network] = None if count is None else max(count, parameters.get(network) or 0)
    return Outcome(
        summary=ensemble.summary,
        scores=scores,
        notes={key: {} for key in scores},
        settings={
            "weights": dict(ensemble.weights),
            "members": {member: finished[member].settings for member in ensemble.weights},
        },
        changed_settings=sorted({change for member in members for change in member.changed_settings}),
        swept=ensemble.swept,
        training_data=sorted({machine for member in members for machine in member.training_data}),
        models={model: revision for member in members for model, revision in member.models.items()},
        libraries={library: version for member in members for library, version in member.libraries.items()},
        caveats=sorted(caveats),
        description=_merged(descriptions),
        parameters=parameters,
        seconds={work: seconds for member in members for work, seconds in member.seconds.items()},
    )


def _merged(descriptions: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """Each field lists what any member has in it, once."""
    parts: dict[str, list[str]] = {}
    for description in descriptions:
        for key, text in description.items():
            parts.setdefault(key, []).extend(text.split(", "))
    return {key: ", ".join(dict.fromkeys(each)) for key, each in parts.items()}


@contextmanager
def prepared_folders(plan: Plan) -> Iterator[None]:
    """Refuse a folder that this run would damage or muddle, and keep other runs out of it until this one ends."""
    require_writable(plan.out, "--out")
    with locked(plan.out):
        for seed in plan.options.seeds:
            _require_usable(plan.folder(seed), plan)
        yield


def _require_usable(out: Path, plan: Plan) -> None:
    data = plan.dataset
    require_own_results(out, (TABLE_FILE, REPORT_FILE))
    out.mkdir(exist_ok=True)
    records = _records(out)
    for folder, record in records.items():
        if (record.year, record.split, record.generated) != (data.edition.year, data.split, data.generated):
            kind = "generated" if record.generated else record.year
            raise InputError(f"{folder} holds {kind} {record.split} results. Give this run another --out.")
    unit_names = [data.edition.unit_name(*unit.key) for unit in data.units]
    for folder in (out / system for system in plan.systems):
        require_writable(folder / CALIBRATION_FOLDER, "--out")
        in_the_way = [folder / RECORD_NAME, *(calibration_file(folder, name) for name in unit_names)]
        in_the_way += score_files_in(folder) if folder.exists() else []
        own = {folder / name for name in (RECORD_NAME, *records[folder].files)} if folder in records else set()
        if foreign := [path for path in in_the_way if path.exists() and path not in own]:
            raise InputError(f"{foreign[-1]} was not written by firstshot. Move it, or give another --out.")
    earlier = {unit for folder, record in records.items() if folder.name in plan.systems for unit in record.units}
    if dropped := sorted(earlier.difference(unit_names)):
        logger.warning("This replaces results in %s that also cover %s; --out keeps both.", out, ", ".join(dropped))


def current_folders(plan: Plan, seed: int) -> list[Path]:
    """The systems of this run and of earlier ones on the same clips, which is what a table may compare."""
    records = _records(plan.folder(seed))
    return [
        folder for folder, record in records.items() if record.complete and record.data_digest == plan.dataset.digest
    ]


def leftovers(plan: Plan, failed: Collection[str], packages: Collection[Path]) -> list[Path]:
    """What earlier runs wrote into the same folder, and could be taken for this run's."""
    records = _records(plan.out)
    paths = [
        folder
        for folder, record in records.items()
        if folder.name in failed or record.data_digest != plan.dataset.digest
    ]
    own_seeds = {plan.folder(seed) for seed in plan.options.seeds}
    for out in sorted(set(plan.out.glob("seed*/")) - own_seeds):
        for folder, record in _records(out).items():
            now = records.get(plan.out / folder.name)
            if now is None or (record.settings, record.data_digest) != (now.settings, now.data_digest):
                paths.append(folder)
    return paths + [path for path in sorted(plan.out.glob("submission/*.zip")) if path not in packages]


def write_system(plan: Plan, seed: int, system: str, outcome: Outcome) -> None:
    """Calibrate, decide, and write the official CSVs and the calibration scores with their record."""
    data, rate = plan.dataset, plan.options.false_alarm_rate
    units, unit_records, texts = [], {}, {}
    for unit in data.units:
        name, scored = data.edition.unit_name(*unit.key), outcome.scores[unit.key]
        calibration = scored.calibrate(rate)
        scores = dict(zip(unit.test_clips, scored.test.tolist(), strict=True))
        decisions = dict(zip(unit.test_clips, calibration.decide(scored.test).tolist(), strict=True))
        units.append(UnitScores(unit.machine, unit.section, scores, decisions))
        unseen = zip(unit.train_clips, scored.calibration.tolist(), strict=True)
        calibrating = {clip: score for clip, score in unseen if not math.isnan(score)}
        texts[calibration_file(Path(), name).as_posix()] = format_values(calibrating)
        unit_records[name] = UnitRecord(
            training_clips=len(unit.train),
            calibration_clips=len(calibrating),
            test_clips=len(unit.test),
            notes=outcome.notes[unit.key],
            **vars(calibration),
        )
        for notice in outcome.notices.get(unit.key, ()):
            plan.tell(f"{name}: {notice}")
    if too_few := rate_notice(rate, min(each.calibration_clips for each in unit_records.values())):
        plan.tell(too_few)
    texts |= official_files(data.edition, units)
    files = {name: text.encode() for name, text in texts.items()} | dict(outcome.attachments)
    record = _record(plan, seed, system, outcome, unit_records, sorted(files))
    _replace_files(plan.folder(seed) / system, files, record)


def _record(
    plan: Plan, seed: int, system: str, outcome: Outcome, units: dict[str, UnitRecord], files: list[str]
) -> RunRecord:
    data, options = plan.dataset, plan.options
    counts = [count for count in outcome.parameters.values() if count is not None]
    return RunRecord(
        system=system,
        summary=outcome.summary,
        year=data.edition.year,
        split=data.split,
        generated=data.generated,
        data_digest=data.digest,
        training_data=outcome.training_data,
        channel=options.channel if outcome.channel is None else outcome.channel,
        preset=options.preset,
        settings=outcome.settings,
        changed_settings=outcome.changed_settings,
        seed=seed,
        false_alarm_rate=options.false_alarm_rate,
        versions={"firstshot": __version__, "python": platform.python_version()} | outcome.libraries,
        models=outcome.models,
        caveats=outcome.caveats,
        description=outcome.description,
        parameters=sum(counts) if len(counts) == len(outcome.parameters) else None,
        seconds=round(sum(outcome.seconds.values()), 2),
        units=units,
        files=files,
        swept=dict(outcome.swept),
    )


def _replace_files(folder: Path, files: dict[str, bytes], record: RunRecord) -> None:
    """Subfolders that this run does not write to are kept: their proxy clips took hours, and may be its input."""
    earlier = set(_written_files(folder))
    places = {(folder / name).parent for name in files}
    kept = {name for name in earlier if (folder / name).parent not in places}
    # Until the last line the record claims both runs' files and is incomplete, so a kill leaves nothing to misread.
    record.model_copy(update={"files": sorted({*earlier, *files}), "complete": False}).write(folder)
    for name, content in files.items():
        write_bytes(folder / name, content)
    for name in earlier - kept - files.keys():
        (folder / name).unlink(missing_ok=True)
    record.model_copy(update={"files": sorted({*kept, *files})}).write(folder)


def _written_files(folder: Path) -> list[str]:
    return record.files if (record := read_record(folder)) else []


def _records(out: Path) -> dict[Path, RunRecord]:
    return {folder: record for folder in visible(out) if (record := read_record(folder))}
