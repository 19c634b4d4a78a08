"""Runs the manual's page on own ideas from top to bottom, on two generated machines under official names."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np

from firstshot.common.dcase.layout import GENERATED_MARKER
from firstshot.common.dcase.score_files import read_folder

PAGE = Path(__file__).parents[1] / "docs" / "own-ideas.md"
BLOCK = re.compile(r"(?:^`(?P<file>[\w.]+)`:\n\n)?```(?P<language>\w+)\n(?P<code>.*?)```", re.DOTALL | re.MULTILINE)


def scores(system):
    return [score for unit in read_folder(Path("results/2023/dev", system)).units for score in unit.scores.values()]


def test_every_example_runs(cli, edition, monkeypatch, tmp_path):
    data = shutil.copytree(edition, Path("data/dcase2023t2"), ignore=shutil.ignore_patterns(GENERATED_MARKER))
    for old, new in {"GenFan": "fan", "GenPump": "valve", "GenBlower": "shaker", "GenCompressor": "grinder"}.items():
        (machine,) = data.glob(f"*/raw/{old}")
        machine.rename(machine.with_name(new))
    monkeypatch.syspath_prepend(tmp_path)
    printed = {}
    for block in BLOCK.finditer(PAGE.read_text()):
        if block["file"]:
            Path(block["file"]).write_text(block["code"])
        elif block["language"] == "python":
            exec(block["code"], {})
        else:
            for command in block["code"].splitlines():
                words = shlex.split(command)[1:]
                outcome = cli(*words, *(["--data", data, "--cores", 1][: {"run": 4, "embed": 2}.get(words[0], 0)]))
                assert outcome.status == 0, (command, outcome.err)
                printed[command] = outcome.out
    sys.modules.pop("idea")

    def output_of(word):
        return next(out for command, out in printed.items() if word in command)

    assert scores("peaks") == scores("stored") == scores("theirs")
    assert "is a valid draft" in output_of("validate")
    assert (
        len(
            re.findall(
                r"^ *multiview-neighbours-\d-max_sparseness-\d .* [235] +[23] ", output_of("multiview.neighbours"), re.M
            )
        )
        == 6
    )
    assert (
        scores("multiview") == scores("multiview-front_end-near") != scores("multiview-front_end-front.py_emphasised")
    )
    assert scores("peaks-backend-knn-quantile-0.5") != scores("peaks-backend-knn-quantile-0.9")
    assert "tuned_on" in output_of("weigh")
    assert np.load("man_vectors/fan/train.npz")["held_out"].sum() == 8
    assert scores("swapped") != scores("thuee_man")
