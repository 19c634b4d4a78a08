import shutil

import numpy as np
import pytest
import soundfile

from firstshot.common.dcase.data_sources import find_machines
from firstshot.common.dcase.dataset import load_dataset
from firstshot.common.errors import InputError, UsageError
from firstshot.common.generator import Size, generate


def load(path, machines=()):
    return load_dataset(find_machines(path, "dev", None, machines), "dev")


@pytest.mark.parametrize("below", ["..", ".", "dev_data", "dev_data/raw"])
def test_the_path_may_be_at_any_level(edition, dataset, below):
    assert load((edition / below).resolve()).digest == dataset.digest


@pytest.mark.parametrize("below", ["GenFan", "GenFan/train"])
def test_the_path_may_be_one_machine(edition, below):
    assert load(edition / "dev_data/raw" / below).machines == ["GenFan"]


def test_clutter_and_copies_are_not_counted(own_edition):
    machine = own_edition / "dev_data/raw/GenFan"
    for copy in ("test_rename", "supplemental", "../__MACOSX/train"):
        shutil.copytree(machine / "test", machine / copy)
    for name in ("._section_00_0001.wav", "Thumbs.db"):
        (machine / "train" / name).write_bytes(b"clutter")
    clip = next((machine / "test").iterdir())
    clip.rename(clip.with_suffix(".WAV"))
    assert [(len(unit.train), len(unit.test)) for unit in load(own_edition).units] == [(34, 12), (34, 12)]


def test_all_bad_files_are_named_at_once(own_edition):
    empty, cut, short, infinite, renamed, *_ = sorted((own_edition / "dev_data/raw/GenFan/train").iterdir())
    empty.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[:20000])
    soundfile.write(short, np.zeros(800), 16000)
    soundfile.write(infinite, np.full(16000, np.nan), 16000, "FLOAT")
    renamed = renamed.rename(renamed.with_name("take 5.wav"))
    with pytest.raises(InputError) as error:
        load(own_edition)
    reasons = {empty: "cannot be read", cut: "is cut off", short: "lasts 0.05 s", infinite: "holds", renamed: "is not"}
    for path, reason in reasons.items():
        assert f"{path} {reason}" in str(error.value)


def test_an_anomaly_among_the_training_clips_is_refused(own_edition):
    machine = own_edition / "dev_data/raw/GenFan"
    shutil.copy(next(machine.glob("test/*anomaly*")), machine / "train")
    with pytest.raises(InputError, match="labelled anomalous"):
        load(own_edition)


@pytest.mark.parametrize(("part", "message"), [("train", "has 0 clips"), ("test", "no WAV files in test")])
def test_half_a_machine_is_refused(own_edition, part, message):
    shutil.rmtree(own_edition / "dev_data/raw/GenFan" / part)
    with pytest.raises(InputError, match=message):
        load(own_edition)


def test_supplemental_clips_and_the_far_microphone_reach_the_units(tmp_path):
    size = Size(source_clips=4, target_clips=0, test_clips=1, seconds=0.5, machines=1, supplemental_clips=2)
    generate(tmp_path / "dcase2026t2", size=size)
    found = load(tmp_path / "dcase2026t2")
    (unit,) = found.units
    assert (found.edition.far_microphone, unit.train[0].audio.channels, len(unit.train)) == (True, 2, 4)
    assert [each.attributes for each in unit.supplemental] == ["noise", "noise"]
    generate(tmp_path / "mono", size=size)
    assert not load((tmp_path / "mono").rename(tmp_path / "dcase2027t2")).edition.far_microphone


@pytest.mark.parametrize(
    ("heading", "row", "label"),
    [("file_name,d1p,d1v", "GenFan/train/{},kind,{}", "kind_{}"), ("File name;Load;", "{};{};", "load_{}")],
)
def test_own_labels_are_the_attributes_and_change_the_key(own_edition, dataset, heading, row, label):
    before = dataset.units[0]
    rows = [row.format(each.name, number % 2) for number, each in enumerate(before.train)]
    (own_edition / "dev_data/raw/GenFan/attributes_00.csv").write_text("\n".join([heading, *rows]))
    after = load(own_edition).units[0]
    assert [each.attributes for each in after.train[:3]] == [label.format(number) for number in (0, 1, 0)]
    assert after.train_digest != before.train_digest
    assert [each.attributes for each in before.train] == [each.attributes for each in before.train_clips]


def test_a_mistyped_machine_gets_the_nearest_name(edition):
    with pytest.raises(UsageError, match="Did you mean 'GenPump'"):
        load(edition, ["genpmup"])


def test_the_other_split_is_not_substituted(own_edition):
    shutil.rmtree(own_edition / "dev_data")
    for below in (".", "eval_data", "eval_data/raw/GenBlower"):
        with pytest.raises(InputError, match="eval data only"):
            load(own_edition / below)


def test_one_seed_generates_the_same_bytes_and_another_does_not(tmp_path):
    def content(name, seed):
        generate(tmp_path / name, seed, Size(source_clips=2, target_clips=1, test_clips=3, seconds=0.5))
        return [path.read_bytes() for path in sorted((tmp_path / name).rglob("*.wav"))]

    first = content("a", 1)
    assert len(set(first)) == 7 * 15
    assert content("b", 1) == first
    assert not set(content("c", 2)) & set(first)
    assert max(abs(soundfile.read(path)[0]).max() for path in tmp_path.rglob("*.wav")) < 0.99
