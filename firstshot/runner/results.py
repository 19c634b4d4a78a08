"""A run's output folder. It deletes only what an earlier run wrote, and never mixes two runs' files."""

import logging
import math
import platform
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from firstshot import __version__
from firstshot.common.backends.calibration import rate_notice
from firstshot.common.dcase.clip_csv import format_values
from firstshot.common.dcase.run_record import RECORD_NAME, RunRecord, UnitRecord, read_record
from firstshot.common.dcase.score_files import UnitScores, official_files, score_files_in
from firstshot.common.errors import InputError
from firstshot.common.storage.files import locked, require_writable, visible, write_bytes
from firstshot.config.stored import CALIBRATION_FOLDER, calibration_file
from firstshot.eval.exports import REPORT_FILE, TABLE_FILE, require_own_results
from firstshot.runner.outcomes import Outcome
from firstshot.runner.plan import Plan

logger = logging.getLogger(__name__)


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
