import csv
import io
import json
from pathlib import Path

import pytest
from made_up import as_development, names_of, write_record, write_rows, write_system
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
