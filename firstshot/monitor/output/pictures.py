"""A window beside the normal clip that is most like it, as a picture, and which windows get one."""

import gc
import heapq
import logging
import warnings
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from firstshot.common.audio.audio_files import STREAM, name_of, printable
from firstshot.common.errors import InputError
from firstshot.common.progress_bars import progress
from firstshot.common.storage.files import write_bytes
from firstshot.common.system import Explanation
from firstshot.detector.profile import Profile
from firstshot.monitor.finding import FAULT, Event, Finding, Status, explained, hertz, rank_of
from firstshot.monitor.output.text_lines import clock, counted
from firstshot.monitor.summary import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)

MAKER = "firstshot detect"
RANGE_DB = 70
SLOWEST_RHYTHM_HZ = 0.3
LONGEST_NAME = 44
PANEL_INCHES, PANEL_DPI = (4.0, 2.9), 140

MAX_PICTURES = 20
LONGEST_STEM = 60


@dataclass(frozen=True)
class SideBySide:
    finding: Finding
    profile: Profile
    nearest: int  # the training clip
    images: np.ndarray  # (2, bands, columns) in dB, of the window and that clip
    why: Explanation
    has_place: bool  # whether `why` points at certain frequencies

    @classmethod
    def of(cls, finding: Finding, profile: Profile) -> Self:
        """Mean spectra stand in where the system gives no explanation, or where the recorder is at fault."""
        gc.collect()  # earlier figures are cycles, and would pile up
        why = finding.explanation if finding.status is Status.ANOMALY else None
        nearest, scale = why.nearest if why else profile.gain_of(finding.audio).nearest, profile.scale
        previews = np.stack([scale(finding.audio), profile.on(finding.channel).previews[nearest]])
        spectra = Explanation("", 0, 0, 0, nearest, scale.spectrum(previews), scale.rate / 2, 0, "Mean spectrum")
        return cls(finding, profile, nearest, scale.decibels(previews), why or spectra, why is not None)

    def picture(self, names_channels: bool) -> bytes:
        """All three panels as one PNG file."""
        finding = self.finding
        figure = _figure((11, 6.5))
        panels = figure.subplot_mosaic("ab;cc", height_ratios=(3, 2))
        self._spectrogram(0, panels["a"])
        self._spectrogram(1, panels["b"])
        self._curves(panels["c"])
        own_name = f"Flagged: {_short(name_of(Path(finding.file.name)))} at {clock(finding.start)}"
        panels["a"].set_title(own_name, fontsize=9, parse_math=False)
        normal_name = f"Nearest normal: {_short(printable(self.profile.names[self.nearest]))}"
        panels["b"].set_title(normal_name, fontsize=9, parse_math=False)
        figure.suptitle(headline(finding, names_channels), wrap=True, parse_math=False)
        return _saved(figure, "png", dpi=100, metadata={"Software": MAKER})

    def panels(self) -> list[bytes]:
        """Each as a WebP file of its own, for a page that stacks them on a narrow screen."""
        files = []
        for draw in (partial(self._spectrogram, 0), partial(self._spectrogram, 1), self._curves):
            figure = _figure(PANEL_INCHES)
            draw(figure.subplots())
            files.append(_saved(figure, "webp", dpi=PANEL_DPI, pil_kwargs={"quality": 80}))
        return files

    @property
    def _is_rhythm(self) -> bool:
        """Its frequencies are those of strokes, which a spectrogram's axis does not show."""
        return self.why.view == "rhythm"

    def _spectrogram(self, index: int, axes: "Axes") -> None:
        seconds = self.profile.window if index else self.finding.audio.seconds
        top_khz = self.profile.scale.rate / 2000
        lowest, highest = np.quantile(self.images, (0.02, 0.998))
        shown = axes.imshow(
            self.images[index],
            "magma",
            aspect="auto",
            origin="lower",
            extent=(0, seconds, 0, top_khz),
            vmin=max(lowest, highest - RANGE_DB),
            vmax=highest,
        )
        if self.has_place and not self._is_rhythm:
            # Beside the picture, where it hides nothing of the band that it marks.
            edges_khz, beside = (self.why.low_hz / 1000, self.why.high_hz / 1000), axes.get_yaxis_transform()
            axes.plot([1.03] * 2, edges_khz, "<-", color="goldenrod", ms=5, lw=2, transform=beside, clip_on=False)
        axes.set(xlabel="Seconds into the window", ylabel="Frequency (kHz)", ylim=(0, top_khz))
        axes.figure.colorbar(shown, ax=axes, label="dB", pad=0.02)

    def _curves(self, axes: "Axes") -> None:
        why = self.why
        own, normal = why.curves
        places = (np.arange(len(own)) + 0.5) * why.highest_hz / len(own)
        axes.plot(places, normal, color="tab:blue", linewidth=1.2, label="Nearest normal")
        axes.plot(places, own, color="tab:red", linewidth=1.2, label="This window")
        if self.has_place:
            change = f"{hertz(why.low_hz)}-{hertz(why.high_hz)} Hz: {why.change_db:+.1f} dB"
            axes.axvspan(why.low_hz, why.high_hz, color="gold", alpha=0.35, linewidth=0, label=change, zorder=0)
        if self._is_rhythm:
            axes.set(
                xlabel="Repetitions a second (Hz)", ylabel="dB", xscale="log", xlim=(SLOWEST_RHYTHM_HZ, why.highest_hz)
            )
            axes.xaxis.set_major_formatter("{x:g}")
        else:
            axes.set(xlabel="Frequency (Hz)", ylabel="dB", xlim=(0, why.highest_hz))
        axes.set_title(why.title, fontsize=9, wrap=True, parse_math=False)
        axes.legend(fontsize=8)


def headline(finding: Finding, names_channels: bool) -> str:
    channel = f" on channel {finding.channel}" if names_channels else ""
    return f"Score {finding.score:.2f}{channel}. {in_plain_words(explained(finding, finding.gain_db), finding)}"


def in_plain_words(explanation: str, finding: Finding) -> str:
    """With what a view shows in place of its short name, and as the start of a sentence."""
    if why := finding.explanation:
        explanation = explanation.replace(f"{why.view} view", why.title, 1)
    return explanation[:1].upper() + explanation[1:]


def _figure(inches: tuple[float, float]) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=inches, layout="constrained")


def _saved(figure: "Figure", format: str, **options: Any) -> bytes:
    content = BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # a file's name may be in any script
        figure.savefig(content, format=format, **options)
    return content.getvalue()


def _short(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else f"...{name[3 - LONGEST_NAME :]}"


class Gallery:
    """The worst window of each fault, so that one loud fault hides no other, and then the worst anomalies."""

    def __init__(self, folder: Path, summary: Summary) -> None:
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
            try:
                pictures.append((finding, SideBySide.of(finding, profile).picture(names_channels)))
            except InputError as error:  # a recorder may have removed the file, which must not cost the other pictures
                logger.warning("Not drawn: %s", error)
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
