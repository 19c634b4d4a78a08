from pathlib import Path

import pytest

from firstshot.common.dcase.clip_names import parse_name
from firstshot.common.dcase.edition_file import read_edition, wanted_edition
from firstshot.common.dcase.editions import EDITIONS, Task
from firstshot.common.errors import InputError


def read(text):
    Path("edition.yaml").write_text(text)
    return read_edition(Path("edition.yaml"))


def test_another_year_passes_on_its_rules_and_none_of_its_data():
    edition = read("year: 2027\nlike: 2021\ndev_machines: a, b\nzip_names: {dev: 'all_{machine}'}")
    assert (edition.title, edition.name, edition.task) == ("DCASE 2027", "2027", Task.KNOWN_DOMAIN)
    assert (edition.dev_machines, edition.eval_machines, edition.downloads) == (("a", "b"), (), {})
    assert edition.zip_names == {**EDITIONS[2021].zip_names, "dev": "all_{machine}"}
    assert read("year: 2027").far_microphone


def test_a_file_may_amend_a_known_year():
    edition = read("year: 2026\nmax_pages: 4")
    assert vars(edition) == vars(EDITIONS[2026]) | {"max_pages": 4}
    with pytest.raises(InputError, match="is for 2026, not 2025"):
        wanted_edition(2025, Path("edition.yaml"))


def test_a_pattern_takes_its_own_words_and_leaves_other_characters_literal():
    edition = read("year: 2027\nnames: 's{section}+[{domain:src|tgt}.{label:ok|ng}.]{number}.flac'")
    clip = parse_name("s01+tgt.ok.7.FLAC", edition.names)
    assert (clip.name, clip.section, clip.domain, clip.anomalous) == ("s01+tgt.ok.7.flac", "01", "target", False)
    assert parse_name("s01+7", edition.names).anomalous is None
    assert parse_name("s01+tgtXok.7.flac", edition.names) is None


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("year: 27", "year: give one from 2020 on"),
        ("firstshot_edition_format: 2", "Upgrade firstshot"),
        ("eval_machine: [a]", "Did you mean 'eval_machines'"),
        ("like: 2019", "after `like:` '2019'. .*Choose from"),
        ("task: auc", "task: .* Give one of one_domain"),
        ("eval_machines: [../a]", "eval_machines: '../a' cannot be used. Give the names"),
        ("test_clips: many", "test_clips: .* Give a number"),
        ("names: '{nummer}.wav'", r"names: .*\{nummer\} is no field.* Give patterns"),
        ("names: '[a{number}.wav'", "names: .* is no pattern"),
        ("names: 'a{number}'", "names: .* suffix"),
        ("names: {number}", "names: .* in quotes"),
        ("downloads: {dev: 123}", "dev_machines: `downloads` needs it"),
        ("downloads: {dev: 'file:///data'}", "downloads: .* Zenodo record"),
        ("zip_names: {dev: '{machine.x}'}", "zip_names: .* such as"),
        ("score_files: 'a/{machine}'", "score_files: .* such as"),
        ("task: known_domain", r"score_files: give it \{domain\}"),
    ],
)
def test_a_faulty_file_gets_its_key_and_the_remedy(line, message):
    with pytest.raises(InputError, match=f"^edition.yaml: .*{message}"):
        read(line if line.startswith("year") else f"year: 2027\n{line}")
