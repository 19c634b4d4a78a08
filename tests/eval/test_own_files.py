import threading
from pathlib import Path

import pytest
from made_up import write, write_system

from firstshot.common.errors import InputError
from firstshot.common.storage.files import locked
from firstshot.eval.exports import SIGNATURES, require_own_results
from firstshot.eval.report import report_html

NAMES = [*SIGNATURES, "a_result.csv"]
EVALUATOR_START = "fan\nsection,AUC (all),AUC (source),AUC (target),pAUC\n00,0.5,0.5,0.5,0.5\n\nofficial score,,0.5\n"
# The starts of what version 0.2.0 wrote.
RELEASED = [
    ("results.md", "## DCASE 2023 metric, in percent (partial set)\n\n| System | Official score | 95% interval |\n"),
    ("results.md", "No table. a.csv must list the same clips as b:\n  c.wav is missing\n"),
    ("results.tex", "\\begin{table}\n\\centering\n\\caption{DCASE 2020 metric, in percent. Not comparable"),
    ("a_result.csv", EVALUATOR_START),
]


@pytest.mark.parametrize(("year", "systems"), [(2020, "a"), (2021, "a"), (2023, "ab")])
def test_what_score_wrote_may_be_replaced(cli, year, systems):
    for name in systems:
        write_system(f"run/{name}", year=year, count=8, labelled=True)
    assert cli("score", "run", "--out", "out", "--resamples", 100).status == 0
    assert all(Path("out", name).stat().st_size for name in NAMES)
    require_own_results(Path("out"), NAMES)


@pytest.mark.parametrize(("name", "text"), [*RELEASED, ("report.html", report_html([]))], ids=lambda text: text[:12])
def test_earlier_files_and_those_without_a_table_may_be_replaced(name, text):
    write(name, text)
    require_own_results(Path(), NAMES)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("results.md", "## DCASE 2023 results, in percent\n\nOur notes.\n"),
        ("results.md", "No table. Not yet.\n\nOur notes.\n"),
        ("results.tex", "\\begin{table}\n\\centering\n\\caption{Our results}\n"),
        ("results.tex", "\\begin{table}\n\\centering\n\\caption{Our results, in percent}\n"),
        ("results.csv", "system,year,score\n"),
        ("results.json", '{\n  "system": "ours",\n  "score": 1\n}\n'),
        ("report.html", "<!doctype html>\n<title>DCASE 2023 Task 2 results</title>"),
        ("a_result.csv", EVALUATOR_START + "official score ci95,,1.5e-05\n"),
    ],
)
def test_a_users_file_is_kept(name, text):
    write(name, text)
    with pytest.raises(InputError, match=f"{name} was not written by firstshot"):
        require_own_results(Path(), NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_score_refuses_a_users_file_before_it_reads_any_scores(cli, name):
    write("a/anomaly_score_fan_section_00_test.csv", "unreadable")
    write(name, "Our notes")
    outcome = cli("score", "a", "--out", ".")
    assert (outcome.status, f"{name} was not written by firstshot" in outcome.err) == (1, True)
    assert {path.name: path.read_text() for path in Path().glob("*.*") if path.stat().st_size} == {name: "Our notes"}


def test_score_refuses_a_place_that_cannot_be_written_to(cli):
    write("file", "")
    assert "cannot be written to" in cli("score", "absent", "--out", "file/out").err


def test_score_waits_for_a_run_that_writes_the_folder(cli, caplog):
    holding = threading.Event()

    def run():
        with locked(Path("out")):
            holding.set()
            for _ in range(500):
                if "Waiting" in caplog.text:
                    break
                threading.Event().wait(0.01)
            write_system("out/a", count=8, labelled=True)

    thread = threading.Thread(target=run)
    thread.start()
    holding.wait()
    outcome = cli("score", "out", "--out", "out", "--resamples", 0)
    thread.join()
    assert (outcome.status, Path("out/a_result.csv").exists()) == (0, True)
