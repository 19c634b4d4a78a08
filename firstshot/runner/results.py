"""A finished system's scores and record, in the run's output folder, where only an earlier run's files are deleted."""

import logging
import math
import platform
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from firstshot import __version__
from firstshot.common.backends.calibration import rate_notice
from firstshot.common.backends.fusion import Scored, fuse
from firstshot.common.dcase.clip_csv import format_values
from firstshot.common.dcase.edition_file import to_store
from firstshot.common.dcase.run_record import RECORD_NAME, TUNED_ON_TEST, RunRecord, UnitRecord, read_record
from firstshot.common.dcase.score_files import UnitScores, official_files, score_files_in
from firstshot.common.errors import InputError
from firstshot.common.state import State
from firstshot.common.storage.files import locked, require_writable, visible, write_bytes
from firstshot.config.stored import CALIBRATION_FOLDER, calibration_file
from firstshot.eval.exports import REPORT_FILE, TABLE_FILE, require_own_results
from firstshot.runner.plan import Plan, Step

UnitKey = tuple[str, str]  # machine and section

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    record: RunRecord  # `write_system` adds the units, the files and the totals
    scores: Mapping[UnitKey, Scored]  # with a calibration score or NaN for every training clip, screened out or not
    parameters: dict[str, int | None]  # by network, so that an ensemble counts a shared one once; None if unknown
    macs: dict[str, int | None]  # likewise
    seconds: dict[str, float]  # by fit, likewise
    fits: Mapping[UnitKey, State] = field(default_factory=dict)  # from `Job.run`; an ensemble has none


def system_outcome(plan: Plan, step: Step, name: str, states: Sequence[State]) -> Outcome:
    """`states` has one for each unit of the step's jobs."""
    recipe, jobs, data, options = step.systems[name], step.jobs, plan.dataset, plan.options
    fits = dict(zip([unit.key for job in jobs for unit in job.units], states, strict=True))
    settings = recipe.described() | ({"training_sets": "own"} if plan.data.lacks_other_set(recipe.settings) else {})
    rate = settings.get("sample_rate") or states[0].notes["fit"].get("sample_rate")
    description = {"input_sampling_rate": f"{rate / 1000:g}kHz"} if rate and isinstance(rate, int | float) else {}
    record = RunRecord(
        system=name,
        summary=recipe.summary,
        year=data.edition.year,
        edition=to_store(data.edition),
        split=data.split,
        generated=data.generated,
        data_digest=data.digest,
        training_data=sorted({unit.machine for job in jobs for unit in job.training}),
        channel=options.channel if recipe.channel is None else recipe.channel,
        preset=options.preset,
        settings=settings,
        changed_settings=recipe.changes(options.preset),
        seed=step.seed,
        false_alarm_rate=options.false_alarm_rate,
        versions={"firstshot": __version__, "python": platform.python_version()} | recipe.code.libraries,
        models=dict(jobs[0].models),
        caveats=list(dict.fromkeys(caveat for job in jobs for caveat in job.caveats)),
        description=description | recipe.description,
        parameters=None,
        units={},
        files=[],
        swept=dict(recipe.swept),
    )
    scores = {
        key: Scored(each.group("test")[recipe.output], each.group("calibration")[recipe.output], each.arrays["groups"])
        for key, each in fits.items()
    }
    count = max(each.notes["parameters"][recipe.output] for each in states) if recipe.is_whole_system else None
    seconds = sum(each.notes["seconds"] for each in states)
    macs = max((each.notes["macs"] for each in states if each.notes.get("macs") is not None), default=None)
    return Outcome(
        record, scores, {jobs[0].network_key: count}, {jobs[0].network_key: macs}, {recipe.work: seconds}, fits
    )


def ensemble_outcome(plan: Plan, name: str, finished: Mapping[str, Outcome]) -> Outcome:
    ensemble, edition = plan.ensembles[name], plan.dataset.edition
    members = [finished[member] for member in ensemble.weights]
    records, weights = [member.record for member in members], list(ensemble.weights.values())
    scores = {key: fuse([member.scores[key] for member in members], weights) for key in members[0].scores}
    is_tuned_here = any(f"{edition.name}/{edition.unit_name(*key)}" in ensemble.tuned_on for key in scores)
    tuning = [{"development_data_usage": "choice of ensemble weights"}] if ensemble.tuned_on else []
    parameters, macs = _largest([each.parameters for each in members]), _largest([each.macs for each in members])
    facts = {
        "system": name,
        "summary": ensemble.summary,
        "channel": plan.options.channel,
        "settings": {"weights": dict(ensemble.weights), "members": {each.system: each.settings for each in records}},
        "changed_settings": sorted({change for each in records for change in each.changed_settings}),
        "training_data": sorted({machine for each in records for machine in each.training_data}),
        "models": {model: revision for each in records for model, revision in each.models.items()},
        "versions": {library: version for each in records for library, version in each.versions.items()},
        "caveats": sorted({caveat for each in records for caveat in each.caveats + [TUNED_ON_TEST] * is_tuned_here}),
        "description": _merged([each.description for each in records] + tuning),
        "swept": dict(ensemble.swept),
    }
    seconds = {work: seconds for member in members for work, seconds in member.seconds.items()}
    return Outcome(records[0].model_copy(update=facts), scores, parameters, macs, seconds)


def _largest(counts: Sequence[Mapping[str, int | None]]) -> dict[str, int | None]:
    largest: dict[str, int | None] = {}
    for network, count in (pair for each in counts for pair in each.items()):
        largest[network] = None if count is None else max(count, largest.get(network) or 0)
    return largest


def _total(counts: Mapping[str, int | None]) -> int | None:
    return None if None in counts.values() else sum(filter(None, counts.values()))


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
        if (record.data_edition.name, record.split, record.generated) != (
            data.edition.name,
            data.split,
            data.generated,
        ):
            kind = "generated" if record.generated else record.data_edition.name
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


def write_system(plan: Plan, outcome: Outcome) -> None:
    """Calibrate, decide, and write the official CSVs and the calibration scores with their record."""
    data, rate = plan.dataset, plan.options.false_alarm_rate
    units, unit_records, texts = [], {}, {}
    for unit in data.units:
        name, scored = data.edition.unit_name(*unit.key), outcome.scores[unit.key]
        calibration, fit = scored.calibrate(rate), outcome.fits.get(unit.key, State())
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
            notes=fit.notes.get("fit", {}),
            **vars(calibration),
        )
        for notice in fit.notes.get("notices", ()):
            plan.tell(f"{name}: {notice}")
    if too_few := rate_notice(rate, min(each.calibration_clips for each in unit_records.values())):
        plan.tell(too_few)
    texts |= official_files(data.edition, units)
    files = {name: text.encode() for name, text in texts.items()}
    files |= {name: array.tobytes() for fit in outcome.fits.values() for name, array in fit.group("files").items()}
    record = outcome.record.model_copy(update={"units": unit_records})
    record.parameters, record.macs = _total(outcome.parameters), _total(outcome.macs)
    record.seconds = round(sum(outcome.seconds.values()), 2)
    _replace_files(plan.folder(record.seed) / record.system, files, record)


def _replace_files(folder: Path, files: dict[str, bytes], record: RunRecord) -> None:
    """Subfolders that this run does not write to are kept: their proxy clips took hours, and may be its input."""
    earlier = set(old.files if (old := read_record(folder)) else ())
    places = {(folder / name).parent for name in files}
    kept = {name for name in earlier if (folder / name).parent not in places}
    # Until the last line the record claims both runs' files and is incomplete, so a kill leaves nothing to misread.
    record.model_copy(update={"files": sorted({*earlier, *files}), "complete": False}).write(folder)
    for name, content in files.items():
        write_bytes(folder / name, content)
    for name in earlier - kept - files.keys():
        (folder / name).unlink(missing_ok=True)
    record.model_copy(update={"files": sorted({*kept, *files})}).write(folder)


def _records(out: Path) -> dict[Path, RunRecord]:
    return {folder: record for folder in visible(out) if (record := read_record(folder))}
