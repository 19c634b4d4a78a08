"""What a run has come to, with its tables and report, which are rewritten as each system finishes."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from firstshot.common.dcase.ground_truth import where_published
from firstshot.common.dcase.run_record import read_record
from firstshot.common.dcase.score_files import read_folder
from firstshot.common.errors import InputError
from firstshot.common.storage.files import write_text
from firstshot.eval.exports import NO_TABLE, REPORT_FILE, TABLE_FILE
from firstshot.eval.ranking import Standing, standings
from firstshot.eval.report import report_html
from firstshot.eval.scoring import Result, evaluate
from firstshot.eval.table_formats import Table
from firstshot.eval.tables import result_tables
from firstshot.runner.plan import Plan, by_reason
from firstshot.runner.results import current_folders

if TYPE_CHECKING:
    from firstshot.submission.package import Package

logger = logging.getLogger(__name__)


@dataclass
class Run:
    out: Path
    packages: list["Package"] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # the reason, by system
    left_out: dict[str, str] = field(default_factory=dict)  # likewise, for systems that cannot run here
    notices: list[str] = field(default_factory=list)  # about the data and the thresholds
    results: dict[int, list[Result]] = field(default_factory=dict)  # by seed; empty without ground truth
    standings: list[Standing] = field(default_factory=list)  # of the first seed
    tables: list[Table] = field(default_factory=list)
    no_table: str = ""  # why there are no tables, if so

    def refresh(self, plan: Plan, seed: int, fresh: Collection[str]) -> None:
        """Only the `fresh` systems are read and resampled."""
        absent = self.left_out | self.failures
        folders = [folder for folder in current_folders(plan, seed) if folder.name not in absent]
        notices = [*plan.notices, *(f"No result for {line}" for line in by_reason(absent))]
        known = {each.folder.path: each for each in self.results.get(seed, []) if each.folder.name not in fresh}
        try:
            if not plan.has_truth:
                raise InputError(f"The clip names carry no labels. {where_published(plan.dataset.edition)}")
            self.results[seed] = [
                known.get(folder) or evaluate(read_folder(folder), plan.options.ground_truth) for folder in folders
            ]
        except InputError as error:  # the scores are sound, even if the test set allows no metric
            self.no_table = f"{NO_TABLE} {error}"
            records = [record for folder in folders if (record := read_record(folder))]
            write_text(plan.folder(seed) / TABLE_FILE, f"{self.no_table}\n")
            write_text(plan.folder(seed) / REPORT_FILE, report_html([], records, [self.no_table, *notices]))
            return
        for result in self.results[seed]:
            if result.folder.name in fresh:
                logger.debug("  %s: %.1f", result.folder.marked(result.folder.name), 100 * result.ranking_score())
        first = plan.options.seeds[0]
        if seed != first:
            self._write(plan, seed, [], notices)
        self._write(plan, first, [each for own in self.results.values() for each in own], notices)

    def _write(self, plan: Plan, seed: int, reseeded: list[Result], notices: list[str]) -> None:
        results, against = self.results.get(seed, []), plan.options.against
        has_reference = any(each.folder.name == against for each in results)
        self.standings = standings(results, reseeded, against if has_reference else None)
        self.tables = result_tables(self.standings)
        audio = {(unit.machine, each.name): each.audio for unit in plan.dataset.units for each in unit.test}
        write_text(plan.folder(seed) / TABLE_FILE, "\n".join(table.markdown() for table in self.tables))
        write_text(
            plan.folder(seed) / REPORT_FILE, report_html(self.standings, notices=notices, audio=audio.__getitem__)
        )
