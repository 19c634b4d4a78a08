import csv
import io
import json
import re
from pathlib import Path

import pytest
from made_up import as_development, names_of, write_record, write_rows, write_system, write_truth
from rich.console import Console

from firstshot.common.dcase.run_record import NOT_PRETRAINED, TUNED_ON_TEST
from firstshot.eval.exports import result_files
from firstshot.eval.ranking import rankings, read_standings
from firstshot.eval.report import report_html
from firstshot.eval.tables import brief_tables, leaders_table, result_tables


def system(name, gain=1.0, count=24, machines=("shaker",), **record):
    folder = write_system(f"run/{name}", gain, count=count, machines=machines, labelled=True)
    return write_record(folder, **record)


def rows(resamples=100):
    return read_standings([Path("run")], resamples=resamples)


def printed(table):
    console = Console(width=80, file=io.StringIO())
    console.print(table)
    return console.file.getvalue()


@pytest.mark.parametrize(
    ("digests", "expected"),
    [
        (["content-1", "content-1", "content-2"], ["ab", "c"]),
        (["1", "2", "2"], ["bc", "a"]),
        (["content-1", "1", None], ["abc"]),  # only the names can decide
        (["content-1", "content-2", None], ["a", "b", "c"]),
    ],
)
def test_results_on_other_data_are_ranked_apart(digests, expected):
    for name, digest in zip("abc", digests, strict=True):
        folder = system(name, data_digest=digest or "")
        if digest is None:
            (folder / "run.json").unlink()
    assert ["".join(row.name for row in ranking.rows) for ranking in rankings(rows(0))] == expected


def test_results_on_other_clips_share_no_table_and_no_comparison():
    system("ae_mse", 0)
    system("mine", 2)
    system("other", 3, count=20)
    found = rows()
    for table in result_tables(found):
        assert not ("mine" in table.markdown() and "| other |" in table.markdown())
        assert "test set" in table.title
    exported = json.loads(result_files(found)["results.json"])
    assert [(each["test_set"], each["leader"] and each["leader"]["against"]) for each in exported] == [
        (1, "mine"),
        (1, None),
        (2, None),
    ]
    assert report_html(found).count('class="ranking"') == 2


def test_false_alarms_are_shown_for_each_domain():
    names = [labelled for _, labelled in names_of(2023, "00", 16)]
    flagged = [int(index in (0, 2, 6, 10)) for index in range(16)]  # of four normal clips, one source and three target
    write_rows("run/a/anomaly_score_fan_section_00_test.csv", names, range(16))
    write_rows("run/a/decision_result_fan_section_00_test.csv", names, flagged)
    found = rows()
    ranking, _, decisions = result_tables(found)
    for table in (ranking, decisions):
        assert list(zip(table.headings, table.rows[0], strict=True))[-2:] == [
            ("False alarms source", "25.0"),
            ("False alarms target", "75.0"),
        ]
    files = result_files(found)
    for line in (json.loads(files["results.json"]), next(csv.DictReader(io.StringIO(files["results.csv"])))):
        assert (float(line["false_alarm_rate"]), float(line["false_alarm_rate_target"])) == (0.25, 0.75)
    assert '<td class="wide">25.0</td><td class="wide">75.0</td>' in report_html(found)
    assert "25.0 / 75.0" in printed(leaders_table(found))


@pytest.mark.parametrize(("year", "split"), [(2022, "evaluation"), (2023, "evaluation"), (2023, "development")])
def test_a_table_read_alone_has_its_split_and_its_metric(year, split):
    for name in "ab":
        folder = write_system(
            f"run/{name}", year=year, count=8, machines=["fan"] if year == 2022 else None, labelled=True
        )
        if split == "development":
            as_development(folder)
    for table in result_tables(rows(0)):
        for text in (table.markdown(), table.latex()):
            assert f"DCASE {year} {split} split" in text
            assert "against the anomalies of both domains" in text


@pytest.mark.parametrize("count", [200, 24])
def test_published_figures_stand_only_beside_the_official_set(count):
    system("multires", count=count, machines=None, split="eval")
    found = rows(0)
    for text in (result_tables(found)[0].markdown(), report_html(found)):
        assert ("Published" in text, "ASDKit" in text) == (count == 200, count == 200)
    assert (result_tables(found)[0].rows[0][-1] == "68.6") == (count == 200)


def test_a_sweep_has_its_settings_as_columns():
    system("plain")
    assert len(brief_tables(rows(0))) == 1
    for neighbours in (2, 5):
        swept = {"multiview.neighbours": str(neighbours), "multiview.bands": "64"}
        changes = [f"multiview.neighbours={neighbours}", "multiview.channel=1"]
        system(f"variant{neighbours}", neighbours / 2, swept=swept, changed_settings=changes)
    found = rows(0)
    _, table = brief_tables(found)
    assert table in result_tables(found)
    assert table.headings == ["Variant", "multiview.neighbours", "multiview.bands", "Official score"]
    assert [row[:3] for row in table.rows] == [["variant5", "5", "64"], ["variant2", "2", "64"]]
    assert "With multiview.channel=1 (variant5, variant2)." in result_tables(found)[0].notes
    assert "<th>multiview.neighbours</th>" in report_html(found)
    for text in (table.markdown(), report_html(found), " ".join(leaders_table(found).notes)):
        assert "tuning on these test labels" in text


def test_each_system_is_compared_with_the_best_that_was_pretrained():
    for name, gain in {"ae_mse": 0, "second": 1, "best": 2}.items():
        system(name, gain)
    system("random", 9, caveats=[NOT_PRETRAINED])
    found = {row.name: row for row in rows()}
    assert found["best"].to_leader is None
    gap = found["second"].result.ranking_score() - found["best"].result.ranking_score()
    assert found["second"].to_leader[:2] == ("best", gap)
    titles = [table.title.partition(":")[0] for table in result_tables(list(found.values()))]
    assert titles[1:3] == ["Paired comparison with ae_mse", "Paired comparison with the leader, best"]


def test_the_leaders_fit_a_small_terminal():
    gains = {"ae_mse": 0, "ae_mahala": 0.1, **{f"thuee_unispeech_tf_none{number}": number / 4 for number in range(6)}}
    for name, gain in gains.items():
        system(name, gain, generated=True, preset="tiny")
    system("weighed", 3, generated=True, caveats=[TUNED_ON_TEST])
    system("random", 9, generated=True, caveats=[NOT_PRETRAINED])
    table = leaders_table(rows())
    names = [row[0] for row in table.rows]
    assert names[:3] == [f"weighed ({TUNED_ON_TEST})", "thuee_unispeech_tf_none5", "thuee_unispeech_tf_none4"]
    assert set(names[3:]) == {"ae_mse", "ae_mahala"}
    lines = printed(table).strip().splitlines()
    assert (len(lines) <= 12, max(map(len, lines)) <= 80) == (True, True)
    assert all(any(row[0] in line and row[-1] in line for line in lines) for row in table.rows)
    assert "The report has all 10" in lines[-1]
    assert printed(leaders_table([])) == ""


def test_tuned_figures_are_marked_in_every_table_and_export():
    system("ae_mse", 0)
    system("best", 3)
    system("weighed", caveats=[TUNED_ON_TEST])
    found = rows()
    assert all(f"weighed ({TUNED_ON_TEST})" in table.markdown() for table in result_tables(found))
    files = result_files(found) | {"report.html": report_html(found)}
    assert [name for name, text in files.items() if TUNED_ON_TEST not in text] == [
        "ae_mse_result.csv",
        "best_result.csv",
    ]


def test_several_years_give_one_table_of_systems_by_year(cli):
    for year, names in {2026: "ab", 2020: "ab", 2023: "abc"}.items():
        for gain, name in enumerate(names):
            write_system(f"results/{year}/{name}", gain, year=year, count=8)
        write_truth(f"dcase{year}_evaluator", year, count=8)
    truths = [part for year in (2020, 2023, 2026) for part in ("--ground-truth", f"dcase{year}_evaluator")]
    command = ["score", "results", "--resamples", 100, "--against", "a", "--out", "out"]
    assert "2026, and 0 of the names" in cli(*command, *truths[:4]).err
    for _ in range(2):  # and it knows its own files again
        assert cli(*command, *truths).status == 0
    exported = {Path(each["path"]).parts[1:]: each for each in json.loads(Path("out/results.json").read_text())}
    assert [exported[year, "b"]["comparison"]["against"] for year in ("2020", "2026")] == ["2020/a", "2026/a"]
    _, _, headings, _, *lines = Path("out/results.md").read_text(encoding="utf-8").splitlines()[:7]
    assert headings == "| System | 2020 eval | 2023 eval (partial set) | 2026 eval (partial set) |"
    assert f"| c | - | {100 * exported['2023', 'c']['official_score']:.1f} | - |" in lines
    assert "Systems by year" in Path("out/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("with_valve", [False, True])
def test_clips_without_anomalies_give_false_alarms(cli, with_valve):
    names = [labelled for _, labelled in names_of(2023, "00", 16)]
    for name, flagged in {"a": [1, 1, 0, 1, 0, 1, 0, 0], "b": [0] * 8}.items():
        write_rows(f"run/{name}/anomaly_score_fan_section_00_test.csv", names[::2], range(8))
        write_rows(f"run/{name}/decision_result_fan_section_00_test.csv", names[::2], flagged)
        if with_valve:
            write_rows(f"run/{name}/anomaly_score_valve_section_00_test.csv", names, [0, 1] * 8)
    for _ in range(2):
        outcome = cli("score", "run", "--out", "out", "--resamples", 100)
        assert (outcome.status, "Hint" in outcome.out) == (0, False)
    assert result_tables(rows())[-1].rows == [["a", "25.0", "75.0"], ["b", "0.0", "0.0"]]
    assert "25.0 / 75.0" in printed(leaders_table(rows()))
    texts = {path.name: path.read_text(encoding="utf-8") for path in Path("out").glob("[ar]*")}
    assert not any(re.search(r"(?i)\bnan\b", text) for text in texts.values())
    assert "No test clip of fan is anomalous" in texts["report.html"]
    first, _ = json.loads(texts["results.json"])
    assert (first["official_score"], first["false_alarm_rate"]) == (1 if with_valve else None, 0.25)
