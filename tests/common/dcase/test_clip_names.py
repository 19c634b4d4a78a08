import pytest

from firstshot.common.dcase.clip_names import parse_name
from firstshot.common.dcase.editions import EDITIONS, identify
from firstshot.common.errors import UsageError


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("normal_id_02_00000007.wav", ("02", None, False, None)),
        ("anomaly_id_00_00000001.WAV", ("00", None, True, None)),
        ("id_05_00000123.wav", ("05", None, None, None)),
        ("section_03_target_test_0012.wav", ("03", "target", None, None)),
        ("section_01_source_test_anomaly_0003.wav", ("01", "source", True, None)),
        ("section_00_0199.wav", ("00", None, None, None)),
        ("section_00_test_0000.wav", ("00", None, None, None)),
        ("section_00_source_train_normal_0001_volt_1.5_wt_200.wav", ("00", "source", False, "volt_1.5_wt_200")),
        ("section_00_target_train_normal_0001_ac_0.03_.wav", ("00", "target", False, "ac_0.03_")),
        ("section_00_source_normal_0035_weight15_BckgF", ("00", "source", False, "weight15_BckgF")),
        ("section_00_source_test_normal_0001_noAttribute.wav", ("00", "source", False, None)),
        ("section_00_source_test_normal_0001_target_anomaly.wav", ("00", "source", False, "target_anomaly")),
    ],
)
def test_every_years_names(name, expected):
    clip = parse_name(name)
    assert (clip.section, clip.domain, clip.anomalous, clip.attributes) == expected
    assert parse_name(clip.name) == clip


@pytest.mark.parametrize("name", ["recording.wav", "section_00.wav", "section_00_machine_0001_.wav", "._id_00_1.wav"])
def test_other_names_are_not_guessed_at(name):
    assert parse_name(name) is None


def year_of(name, machines, split_by_domain=False, year=None, hint=None, title=None):
    return identify(
        [parse_name(name)], machines, split_by_domain=split_by_domain, wanted=year, hint=hint, own_title=title
    ).year


@pytest.mark.parametrize("year", [2023, 2024, 2025, 2026])
def test_evaluation_machines_tell_the_year(year):
    assert year_of("section_00_0001", EDITIONS[year].eval_machines) == year


def test_names_tell_the_older_years_and_outrank_a_misleading_folder():
    assert year_of("id_01_00000001", ["fan"], hint=2023) == 2020
    assert year_of("section_03_source_test_0001", ["fan"], split_by_domain=True) == 2021
    assert year_of("section_03_0001", ["fan"], hint=2021) == 2022
    assert year_of("section_00_source_test_normal_0001", ["fan"], hint=2021) == 2023
    assert year_of("section_00_0001", ["fan"], hint=2025) == 2025


def test_machines_that_no_year_has_together_take_no_years_name():
    assert year_of("section_00_0001", ["fan", "valve"], title="mine") == 2023
    assert year_of("section_00_0001", ["fan", "my machine"], title="mine") is None
    assert year_of("section_00_0001", ["fan", "my machine"], hint=2023, title="mine") is None
    assert year_of("section_00_0001", ["fan"], hint=2027, title="mine") == 2027


def test_a_year_that_contradicts_the_names_is_refused():
    with pytest.raises(UsageError, match="not those of 2023"):
        year_of("id_01_00000001", ["fan"], year=2023)
    with pytest.raises(UsageError, match="not those of 2021"):
        year_of("section_00_0001", ["fan"], year=2021)
