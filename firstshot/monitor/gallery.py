"""The folder of pictures: which windows get one, and which earlier pictures make way."""

import heapq
import logging
from pathlib import Path

from firstshot.common.audio.audio_files import STREAM
from firstshot.common.progress_bars import progress
from firstshot.common.storage.files import write_bytes
from firstshot.monitor.event import FAULT, Event
from firstshot.monitor.evidence import rank_of
from firstshot.monitor.finding import Finding, Status
from firstshot.monitor.pictures import MAKER, SideBySide, skipped_if_gone
from firstshot.monitor.scan_summary import ScanSummary
from firstshot.monitor.text_lines import counted

logger = logging.getLogger(__name__)

MAX_PICTURES = 20
LONGEST_STEM = 60


class Gallery:
    """The worst window of each fault, so that one loud fault hides no other, and then the worst anomalies."""

    def __init__(self, folder: Path, summary: ScanSummary) -> None:
        self._folder, self._summary = folder, summary
        self._of_faults: list[Finding] = []
        self._anomalies: list[Finding] = []

    def add(self, finding: Finding) -> None:
        audible = finding.other_channels or finding
        if audible.status is Status.ANOMALY:
            self._anomalies = _worst([*self._anomalies, audible])

    def add_event(self, event: Event) -> None:
        if event.kind == FAULT:
            self._of_faults = _worst([*self._of_faults, event.worst])

    def write(self) -> None:
        """In place of the earlier pictures, since two rankings must not mix."""
        by_place = {(each.file, each.start): each for each in (*self._of_faults, *self._anomalies)}
        chosen = _worst(list(by_place.values())[:MAX_PICTURES])
        profile, names_channels = self._summary.scan.judge.profile, self._summary.names_channels
        pictures = []
        for finding in progress("Drawing", chosen, len(chosen)):
            with skipped_if_gone():
                pictures.append((finding, SideBySide.of(finding, profile).picture(names_channels)))
        self._folder.mkdir(parents=True, exist_ok=True)
        for earlier in filter(_is_ours, self._folder.glob("[0-9][0-9]_*s.png")):
            earlier.unlink()
        for rank, (finding, picture) in enumerate(pictures, start=1):
            write_bytes(self._free_path(rank, finding), picture)
        logger.info("Drew %s into %s, worst first.", counted(len(pictures), "picture"), self._folder)

    def _free_path(self, rank: int, finding: Finding) -> Path:
        stem = "stream" if finding.file == STREAM else finding.file.stem[:LONGEST_STEM]
        while (path := self._folder / f"{rank:02d}_{stem}_{finding.start:.0f}s.png").exists():
            stem += "_"  # a user's own file has that name
        return path


def _worst(findings: list[Finding]) -> list[Finding]:
    return heapq.nlargest(MAX_PICTURES, findings, key=rank_of)


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return MAKER.encode() in file.read(256)
