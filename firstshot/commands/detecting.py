"""`fit` and `detect`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from firstshot.commands.shared import Assignments, ConfigFile, Device, Preset

ModelFolder = Annotated[Path, Option("--model", metavar="DIR", help="The model's folder.")]


def fit(
    normal: Annotated[Path, Argument(metavar="NORMAL_DIR", help="Recordings of one healthy machine.")],
    model: ModelFolder,
    system: Annotated[str, Option(help="`firstshot systems` lists them.")] = "multiview",
    false_alarm_rate: Annotated[float, Option(help="The share of normal windows to flag.")] = 0.1,
    window: Annotated[float | None, Option(help="Seconds. Default: a typical recording's length, up to 10.")] = None,
    channel: Annotated[int, Option(help="Which channel to hear, counted from 0.")] = 0,
    preset: Preset = "fast",
    config: ConfigFile = None,
    assignments: Assignments = None,
    seed: Annotated[int, Option(min=0)] = 0,
    device: Device = "auto",
) -> None:
    """Learn a machine's normal sound from your own WAV, FLAC, OGG or MP3 files."""
    from firstshot.detector import fit
    from firstshot.detector.model import require_free

    require_free(model)
    fitted = fit(
        normal,
        system,
        false_alarm_rate=false_alarm_rate,
        window=window,
        channel=channel,
        preset=preset,
        config=config,
        assignments=assignments or (),
        seed=seed,
        device=device,
    )
    fitted.save(model)
    print(
        f"Fitted {fitted.title} on {len(fitted.normal_clips):,} windows of about {fitted.window:.3g} s, into {model}\n"
        f"Scores above {fitted.calibration().threshold:.3g} will be flagged, as about {100 * false_alarm_rate:g}% "
        "of normal windows are."
    )


def detect(
    recordings: Annotated[list[Path], Argument(metavar="FILE_OR_DIR...", help="Recordings of the same machine.")],
    model: ModelFolder,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Write every window here, and print the flagged.")] = None,
    pictures: Annotated[Path | None, Option(metavar="DIR", help="Draw the worst flagged windows here.")] = None,
    false_alarm_rate: Annotated[float | None, Option(help="Default: the model's.")] = None,
    channel: Annotated[int | None, Option(help="Default: the model's.")] = None,
    device: Device = "auto",
) -> None:
    """Score new recordings, window by window, and say what stands out in the flagged ones."""
    from firstshot.detector import Finding, Model
    from firstshot.detector.findings import HEADING, into_csv, into_pictures, line

    fitted = Model.load(model)
    findings: Iterator[Finding] = fitted.detect(recordings, false_alarm_rate, channel, device)
    findings = into_csv(findings, fitted, csv) if csv else findings
    findings = into_pictures(findings, fitted, pictures) if pictures else findings
    windows = flagged = 0
    print(HEADING)
    for finding in findings:
        windows, flagged = windows + 1, flagged + finding.flagged
        if finding.flagged or not csv:
            print(line(finding))
    print(
        f"{fitted.title} flagged {flagged:,} of {windows:,} windows ({flagged / windows:.0%}), at scores above "
        f"{fitted.calibration(false_alarm_rate).threshold:.3g}. "
        f"A healthy machine gives about {100 * (false_alarm_rate or fitted.false_alarm_rate):g}%."
    )


COMMANDS = (fit, detect)
