"""`fit`, `detect` and `check`."""

import signal
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, BinaryIO

from typer import Argument, Context, Exit, Option

from firstshot.commands.shared import Assignments, ConfigFile, Device, Preset
from firstshot.common.errors import UsageError

ModelFolder = Annotated[Path, Option("--model", metavar="DIR", help="The model's folder.")]
OneChannel = Annotated[int | None, Option(min=0, help="Hear only this one, counted from 0. Default: the model's.")]
OwnCode = Annotated[Path | None, Option("--config", metavar="FILE", help="For a model with your own code: as for fit.")]
FIXED_BY_FIT = ("system", "false_alarm_rate", "window", "channel", "front_end", "preset", "assignments", "seed")


def fit(
    context: Context,
    normal: Annotated[list[Path], Argument(metavar="FILE_OR_DIR...", help="Recordings of one healthy machine.")],
    model: ModelFolder,
    add: Annotated[bool, Option("--add", help="Add them to that model, which keeps its settings.")] = False,
    system: Annotated[str, Option(help="`firstshot systems` lists them.")] = "multiview",
    false_alarm_rate: Annotated[float, Option(help="The share of normal windows to flag.")] = 0.1,
    window: Annotated[float | None, Option(help="Seconds. Default: about 10, or a short recording's length.")] = None,
    channel: Annotated[int | None, Option(help="Hear only this one, counted from 0. Default: each.")] = None,
    front_end: Annotated[str | None, Option(help="For a near and a far microphone: both, or far_subtracted.")] = None,
    keep_outliers: Annotated[bool, Option("--keep-outliers", help="Also fit recordings that stand alone.")] = False,
    preset: Preset = "fast",
    config: ConfigFile = None,
    assignments: Assignments = None,
    seed: Annotated[int, Option(min=0)] = 0,
    device: Device = "auto",
) -> None:
    """Learn a machine's normal sound from your own recordings, such as WAV, FLAC, MP3 or M4A files."""
    from firstshot.detector import Detector, fit
    from firstshot.detector.model_folder import require_free
    from firstshot.monitor.judge import Judge
    from firstshot.monitor.output.text_lines import threshold_lines

    require_free(model)
    # Those that are not given keep the library's defaults, or the model's own values.
    options = [each for each in context.command.params if each.name in FIXED_BY_FIT]
    given = {each: value for each in options if (value := context.params[str(each.name)]) not in (each.default, (), [])}
    if add and given:
        raise UsageError(f"With --add the model keeps its settings. Drop {next(iter(given)).opts[0]}, or fit it anew.")
    if add:
        fitted = Detector.load(model, config=config).set_params(device=device).add(normal)
    else:
        settings = {str(option.name): value for option, value in given.items()}
        fitted = fit(normal, keep_outliers=keep_outliers, config=config, device=device, **settings)
    fitted.save(model)
    windows = len(fitted.profile_.names)
    channels = fitted.fitted_.channels
    used = "" if channels == [0] else f", on channel{'s' * (len(channels) > 1)} {', '.join(map(str, channels))}"
    print(f"Fitted {fitted.title} on {windows:,} windows of {fitted.window:.3g} s{used}, into {model}")
    print("\n".join(threshold_lines(Judge(fitted, None, None, device))))


def detect(
    recordings: Annotated[
        list[Path], Argument(metavar="FILE_OR_DIR...", help="Recordings of the same machine, or - for a piped stream.")
    ],
    model: ModelFolder,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Write a row for every window here.")] = None,
    pictures: Annotated[Path | None, Option(metavar="DIR", help="Draw the worst anomalies here.")] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Write a page to see and hear events on.")] = None,
    state: Annotated[Path | None, Option(metavar="FILE", help="Go on from the last run, and skip its files.")] = None,
    keep_audio: Annotated[Path | None, Option(metavar="DIR", help="Save events' audio here, up to 1 GB.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object a line.")] = False,
    fail_on_alarm: Annotated[bool, Option("--fail-on-alarm", help="Exit with status 3 after any alarm.")] = False,
    fail_on_warning: Annotated[bool, Option("--fail-on-warning", help="The same, after a warning too.")] = False,
    false_alarm_rate: Annotated[
        float | None, Option(help="The share of normal windows to flag. Default: the model's.")
    ] = None,
    channel: OneChannel = None,
    config: OwnCode = None,
    device: Device = "auto",
) -> None:
    """Listen to new recordings or a live stream, and raise an alarm for a fault or for trouble with the recorder."""
    from firstshot.detector import Detector
    from firstshot.monitor.detection import Detection, Outputs
    from firstshot.monitor.judge import Judge
    from firstshot.monitor.scan import RecordingScan
    from firstshot.monitor.state_file import in_sole_use, load_history
    from firstshot.monitor.summary import History, Summary

    source = _stream_among(recordings) or recordings
    fails_on = ("alarm", "warning") if fail_on_warning else ("alarm",) if fail_on_alarm else ()
    outputs = Outputs(csv, pictures, report, state, keep_audio, as_json, fails_on)
    outputs.require_places(recordings)
    judge = Judge(Detector.load(model, config=config), false_alarm_rate, channel, device)
    with in_sole_use(state) if state else nullcontext():
        history = load_history(state, judge) if state else History()
        scan = RecordingScan(judge, source, skips_unreadable=True, position=history.position if state else None)
        detection = Detection(Summary(scan, model, history, keep_audio), outputs)
        usual_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)  # a service is stopped as by Ctrl-C
        try:
            raise Exit(detection.run())
        finally:
            signal.signal(signal.SIGTERM, usual_handler)


def _stream_among(recordings: list[Path]) -> BinaryIO | None:
    """The standard input or a named pipe, with no buffer: Python cannot exit while a thread is reading into one."""
    first, *others = recordings
    if Path("-") not in recordings:
        return first.open("rb", buffering=0) if first.is_fifo() and not others else None
    if others:
        raise UsageError("Give either - or files, not both.")
    if sys.stdin.isatty():
        raise UsageError("Nothing is piped in. Try `ffmpeg -i SOURCE -f wav - | firstshot detect --model DIR -`.")
    return getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)


def check(
    model: ModelFolder,
    healthy: Annotated[list[Path], Option(metavar="DIR", help="Healthy recordings, new to the model. Repeatable.")],
    faulty: Annotated[list[Path], Option(metavar="DIR", help="Faulty recordings. Repeatable.")],
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    channel: OneChannel = None,
    config: OwnCode = None,
    device: Device = "auto",
) -> None:
    """Judge a model on recordings whose state you know: its AUC, its hits and false alarms, and its worst mistakes."""
    from firstshot.detector import Detector
    from firstshot.monitor import check
    from firstshot.monitor.output.records import check_json
    from firstshot.monitor.output.text_lines import check_lines

    fitted = Detector.load(model, config=config)
    result = check(fitted, healthy, faulty, channel=channel, device=device, skips_unreadable=True)
    if as_json:
        print(check_json(result, fitted.profile_.names))
    else:
        names_channels = channel is None and len(fitted.fitted_.channels) > 1
        print("\n".join(check_lines(result, fitted.false_alarm_rate, names_channels)))
    raise Exit(1 if result.unreadable else 0)


COMMANDS = (fit, detect, check)
