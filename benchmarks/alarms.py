"""Warnings and alarms on real machines, through the commands that a user would type.

    python benchmarks/alarms.py --healthy washer/ --wearing bearing/ --labelled valve/

A healthy or wearing machine has its recordings in order: `earlier/` is fitted, and `later/` is watched.
A labelled one has `train/`, and either `healthy/` and `faulty/`, or `test/` with DCASE's names.
"""

import argparse
import io
import json
import logging
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from itertools import count, cycle, islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import soundfile

from firstshot.cli import app
from firstshot.common.audio.audio_files import audio_paths
from firstshot.detector import Detector

Record = dict[str, Any]
ONE_IN, CYCLES, RUNS = 20, 30, 7
COMPARED = ("kind", "level", "elapsed", "windows", "affected", "cleared")


class Machine:
    def __init__(self, normal: Sequence[Path], folder: Path, options: Sequence[str]) -> None:
        self.model, self._folder, self._numbers = folder / "model", folder, count()
        self.run("fit", *normal, *options)
        self.window = Detector.load(self.model).window

    def run(self, *arguments: object) -> str:
        with redirect_stdout(io.StringIO()) as output:
            app([*map(str, arguments), "--model", str(self.model)], standalone_mode=False)
        return output.getvalue()

    def watch(self, *arguments: object) -> tuple[list[Record], Record]:
        """The events, and the summary."""
        *records, summary = map(json.loads, self.run("detect", *arguments, "--json").splitlines())
        return [each for each in records if "level" in each], summary

    def new_place(self) -> Path:
        (place := self._folder / str(next(self._numbers))).mkdir()
        return place

    def in_order(self, files: Iterable[Path]) -> Path:
        place = self.new_place()
        for number, path in enumerate(files):
            (place / f"{number:06d}{path.suffix}").symlink_to(path.absolute())
        return place


def raised(events: Sequence[Record], level: str) -> list[float]:
    """In seconds since the watch began."""
    return [each["elapsed"] + each["raised"] - each["start"] for each in events if each["level"] == level]


def counts(summary: Record) -> str:
    hours, share = summary["seconds"] / 3600, summary["flagged"] / summary["windows"]
    return f"{hours:.2f} h, {share:.0%} flagged, {summary['warnings']} warnings, {summary['alarms']} alarms"


def delays(events: Sequence[Record], onset: float) -> str:
    firsts = {
        level: min((each for each in raised(events, level) if each > onset), default=None)
        for level in ("warning", "alarm")
    }
    return ", ".join(
        f"no {level}" if first is None else f"{level} after {first - onset:.0f} s" for level, first in firsts.items()
    )


def healthy(machine: Machine, later: Path) -> None:
    kept = machine.new_place()
    _, summary = machine.watch(later, "--keep-audio", kept)
    print(f"  {counts(summary)}")
    if false_alarms := sorted(kept.glob("alarm_*")):
        machine.run("fit", *false_alarms, "--add")
        windows = len(list(kept.glob("alarm_*/*")))
        print(f"  after adding the alarms' {windows} windows: {counts(machine.watch(later)[1])}")
    print(f"  a squeal in one file of {ONE_IN}: {delays(machine.watch(with_squeals(machine, later))[0], 0)}")


def with_squeals(machine: Machine, later: Path) -> Path:
    """A generated fault, a tone as loud as the recording, in every twentieth file."""
    files, place = audio_paths(later)[: ONE_IN * CYCLES], machine.new_place()
    for row in range(ONE_IN - 1, len(files), ONE_IN):
        samples, rate = soundfile.read(files[row])
        files[row] = place / f"{row}.wav"
        squeal = np.sqrt(2) * samples.std() * np.sin(np.arange(len(samples)))  # at a sixth of the rate
        soundfile.write(files[row], (samples.T + squeal).T, rate, "FLOAT")
    return machine.in_order(files)


def wearing(machine: Machine, later: Path) -> None:
    events, summary = machine.watch(later)
    left = {
        level: [round((summary["seconds"] - each) / machine.window) for each in raised(events, level)]
        for level in ("warning", "alarm")
    }
    print(f"  {counts(summary)}; of {summary['windows']} windows, so many were left: {left}")


def labelled(machine: Machine, fine: Sequence[Path], faulty: Sequence[Path]) -> None:
    rng = np.random.default_rng(0)
    fine, faulty = ([files[row] for row in rng.permutation(len(files))] for files in (fine, faulty))
    summary = machine.watch(machine.in_order(fine))[1]
    print(f"  healthy: {counts(summary)}")
    print(f"  then faulty: {delays(machine.watch(machine.in_order([*fine, *faulty]))[0], summary['seconds'])}")
    sources = cycle([cycle(fine)] * (ONE_IN - 1) + [cycle(faulty)])
    rare = machine.in_order(map(next, islice(sources, ONE_IN * CYCLES)))
    print(f"  faulty in one file of {ONE_IN}: {delays(machine.watch(rare)[0], 0)}")
    print(f"  whole, as a stream and in {RUNS} runs: {three_ways(machine, [*fine, *faulty, *fine])}")


def three_ways(machine: Machine, files: Sequence[Path]) -> str:
    """The runs each find that one file has grown."""
    place, samples = machine.new_place(), np.concatenate([soundfile.read(each)[0] for each in files])
    soundfile.write(whole := place / "whole.wav", samples, soundfile.info(files[0]).samplerate, "PCM_16")
    ways = [machine.watch(whole)[0]]
    with whole.open() as stream, patch("sys.stdin", stream):
        ways.append(machine.watch("-")[0])
    ways.append([])
    content = whole.read_bytes()
    for run in range(1, RUNS + 1):
        (growing := place / "growing.wav").write_bytes(content[: len(content) * run // RUNS])
        ways[-1] += machine.watch(growing, "--state", place / "state.json")[0]
    last_news = [{each["number"]: [each[key] for key in COMPARED] for each in events} for events in ways]
    return (
        f"the same {len(last_news[0])} events"
        if last_news[0] == last_news[1] == last_news[2]
        else f"DIFFERENT: {last_news}"
    )


def added_against_whole(whole: Machine, earlier: Path, later: Path, options: Sequence[str]) -> None:
    """The last third of the training audio is added to a model of the rest."""
    files = audio_paths(earlier)
    grown = Machine(files[: 2 * len(files) // 3], whole.new_place(), options)
    grown.run("fit", *files[2 * len(files) // 3 :], "--add")
    findings = [list(Detector.load(each.model).detect(later)) for each in (whole, grown)]
    scores, flags = (
        np.array([[getattr(each, key) for each in own] for own in findings]) for key in ("score", "flagged")
    )
    median, most = np.quantile(abs(scores[0] - scores[1]), (0.5, 1))
    print(
        f"  --add against one fit: scores differ by {median:.2f} (median) and {most:.2f} at most, correlate by "
        f"{np.corrcoef(scores)[0, 1]:.3f}, and {np.mean(flags[0] == flags[1]):.1%} of the flags agree"
    )


def labelled_files(folder: Path) -> list[list[Path]]:
    if (folder / "test").is_dir():
        return [sorted((folder / "test").glob(f"*{label}*")) for label in ("normal", "anomaly")]
    return [audio_paths(folder / part) for part in ("healthy", "faulty")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for kind in ("--healthy", "--wearing", "--labelled"):
        parser.add_argument(kind, type=Path, nargs="+", default=[], metavar="DIR")
    parser.add_argument("--system", default="multiview")
    parser.add_argument("--preset", default="fast")
    parser.add_argument("--compare-add", action="store_true", help="also compare `fit --add` with one fit on all")
    args = parser.parse_args()
    options = ["--system", args.system, "--preset", args.preset]
    logging.disable(logging.WARNING)
    for folder in (*args.healthy, *args.wearing, *args.labelled):
        with tempfile.TemporaryDirectory() as scratch:
            machine = Machine([folder / ("train" if folder in args.labelled else "earlier")], Path(scratch), options)
            print(f"{folder}, in windows of {machine.window:.3g} s", flush=True)
            if folder in args.labelled:
                labelled(machine, *labelled_files(folder))
                continue
            if args.compare_add:
                added_against_whole(machine, folder / "earlier", folder / "later", options)
            (healthy if folder in args.healthy else wearing)(machine, folder / "later")


if __name__ == "__main__":
    main()
