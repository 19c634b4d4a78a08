import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from firstshot.common.backends.calibration import held_out
from firstshot.common.dcase.clip_csv import read_numbers
from firstshot.common.dcase.layout import GENERATED_MARKER
from firstshot.common.dcase.run_record import read_record
from firstshot.common.dcase.score_files import read_folder
from firstshot.common.errors import InputError
from firstshot.common.system import TrainingData
from firstshot.options import Options
from firstshot.run import run
from firstshot.runner.jobs import Job
from firstshot.systems.baseline_ae.system import AutoencoderSystem
from firstshot.systems.gisp_twfr_gmm.system import GaussianSystem
from firstshot.systems.registry import ENSEMBLES, METHODS, SYSTEMS

QUICK = ["ae.epochs=2", *(f"{each.name}.steps=3" for each in METHODS if "steps" in each.settings.model_fields)]
TINY = ["--preset", "tiny", "--cores", 1, *(f"--set={each}" for each in QUICK)]
EVERY = [*SYSTEMS, *ENSEMBLES]
BASIC = ["ae_mse", "ae_mahala", "gisp_max_gmm"]
GMM = ["gisp_max_gmm"]


def quick_run(data, out="out", split="dev", **options):
    defaults = {"preset": "tiny", "settings": QUICK, "cores": 1, "systems": BASIC}
    return run(Options(split, data=data, out=Path(out), **defaults | options))


def csv_bytes(out):
    return {path.relative_to(out): path.read_bytes() for path in Path(out).glob("*/*.csv")}


def outputs(out, system):
    units = read_folder(Path(out, system)).units
    return {
        (unit.machine, clip.name): (unit.scores[clip], unit.decisions[clip]) for unit in units for clip in unit.scores
    }


def test_dev_writes_official_files_and_the_table(cli, edition):
    outcome = cli("run", "dev", "--data", edition, *TINY)
    assert outcome.status == 0
    out = Path("results/generated/dev")
    for system in EVERY:
        assert {path.name for path in (out / system).glob("*.csv")} == {
            f"{kind}_{machine}_section_00_test.csv"
            for kind in ("anomaly_score", "decision_result")
            for machine in ("GenFan", "GenPump")
        }
        result = json.loads(cli("score", out / system, "--json").out)
        assert result["generated"]
        assert (
            f"| {read_folder(out / system).marked(system)} | {100 * result['official_score']:.1f} |"
            in (out / "results.md").read_text()
        )
    assert "generated audio" in outcome.out
    assert "Published" not in outcome.out
    record = read_record(out / "ae_mse")
    assert (record.preset, record.seed, record.settings["epochs"], record.year) == ("tiny", 0, 2, 2023)


def test_one_seed_gives_one_result_on_any_number_of_cores(edition, monkeypatch, tmp_path):
    quick_run(edition, "one")
    monkeypatch.setenv("FIRSTSHOT_CACHE", str(tmp_path / "cold"))
    both = quick_run(edition, "two", cores=2, seeds=[0, 1])
    assert csv_bytes("two") == csv_bytes("one") != {}
    assert outputs("two/seed1", "ae_mse") != outputs("one", "ae_mse")
    assert "over 2 seeds" in both.tables[-1].markdown()


def test_a_score_depends_on_neither_the_name_nor_the_other_clips_or_machines(own_edition):
    quick_run(own_edition, "dev", systems=EVERY)
    machine = own_edition / "dev_data/raw/GenPump"
    shutil.rmtree("cache")
    names = {}
    for index, path in enumerate(sorted((machine / "test").iterdir(), reverse=True)):
        if index % 3:
            path.unlink()
        else:
            names[path.rename(path.with_name(f"section_00_{index:04d}.wav")).name] = path.name
    finished = quick_run(own_edition, "anonymous", systems=EVERY, machines=["GenPump"])
    assert not finished.tables
    for system in EVERY:
        labelled = outputs("dev", system)
        assert outputs("anonymous", system) == {
            ("GenPump", new): labelled["GenPump", old] for new, old in names.items()
        }


def test_eval_gives_the_scores_of_dev(own_edition):
    systems = [*BASIC, "thuee_man"]
    quick_run(own_edition, "dev", systems=systems)
    # The machine moves to the other set, which leaves the shared networks' training data as it was.
    (own_edition / "dev_data/raw/GenPump").rename(own_edition / "eval_data/raw/GenPump")
    shutil.rmtree("cache")
    quick_run(own_edition, "eval", "eval", systems=systems, machines=["GenPump"])
    for system in systems:
        assert len(outputs("eval", system)) > 0 and outputs("eval", system).items() <= outputs("dev", system).items()


def test_held_out_clips_reach_no_gradient_step_and_alone_calibrate(edition, dataset, monkeypatch):
    seen, train = set(), AutoencoderSystem.train
    monkeypatch.setattr(
        AutoencoderSystem,
        "train",
        lambda self, data: seen.update(each.name for each in data.fitted) or train(self, data),
    )
    quick_run(edition, systems=["ae_mse"], machines=["GenFan"])
    unit = dataset.units[0]
    assert [each.name not in seen for each in unit.train] == held_out(unit.train).tolist()
    assert read_record(Path("out/ae_mse")).units["GenFan_section_00"].calibration_clips == 8


def test_eval_scores_itself_when_given_ground_truth(edition):
    finished = quick_run(edition, split="eval", systems=GMM, ground_truth=edition / "ground_truth")
    assert finished.results[0][0].machines == ["GenBlower", "GenCompressor"]
    assert finished.packages[0].path.name.startswith("DRAFT_generated_")


def test_wrong_ground_truth_is_named_before_any_work(edition, monkeypatch):
    monkeypatch.delattr(Job, "run")
    with pytest.raises(InputError, match="does not exist"):
        quick_run(edition, split="eval", ground_truth=Path("elsewhere"))


@pytest.mark.parametrize("year", [2020, 2021])
def test_older_years_get_their_own_names_and_metric(edition, year):
    machine = Path("data/fan")
    for index, path in enumerate(sorted(edition.glob("dev_data/raw/GenFan/*/*.wav"))):
        _, _, domain, part, label, *_ = path.name.split("_")
        if year == 2020:
            place = machine / part / f"{label}_id_0{index % 2}_{index:08d}.wav"
        else:
            place = machine / (f"{domain}_test" if part == "test" else part) / path.name
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, place)
    finished = quick_run(Path("data"), systems=[*BASIC, "thuee_ensemble1", "thuee_hubert"])
    assert not finished.failures
    result = finished.results[0][0]
    assert (result.edition.year, result.official_score is None) == (year, year == 2020)
    expected = ["id_00", "id_01"] if year == 2020 else ["section_00_source_test", "section_00_target_test"]
    written = sorted(path.name for path in Path("out/ae_mahala").glob("anomaly*"))
    assert written == [f"anomaly_score_fan_{name}.csv" for name in expected]


def test_silence_mixed_lengths_and_no_target_domain(own_edition):
    for path in own_edition.glob("dev_data/raw/GenFan/*/*.wav"):
        soundfile.write(path, np.zeros(16000), 16000)
    for index, path in enumerate(own_edition.glob("dev_data/raw/GenPump/*/*.wav")):
        soundfile.write(
            path, soundfile.read(path)[0].repeat(18)[: 288_000 if index % 9 == 0 else 4000 + 250 * index], 16000
        )
        if "target" in path.name:
            path.unlink()
    finished = quick_run(own_edition, systems=EVERY)
    assert not finished.failures
    assert [result.gap for result in finished.results[0]] == ["a machine has test clips of one domain only"] * len(
        EVERY
    )


def test_a_finished_run_is_not_done_again(edition, monkeypatch):
    quick_run(edition, "first")
    monkeypatch.delattr(Job, "run")
    assert not quick_run(edition, "second").failures
    assert csv_bytes("second") == csv_bytes("first")
    quick_run(edition, "third", false_alarm_rate=0.4)
    flagged = [sum(flag for _, flag in outputs(out, "gisp_max_gmm").values()) for out in ("first", "third")]
    assert flagged[0] < flagged[1]


def test_a_damaged_or_unwritable_cache_changes_nothing(edition, monkeypatch):
    quick_run(edition, "first", systems=GMM)
    for index, path in enumerate(Path("cache").rglob("*.safetensors")):
        content = path.read_bytes()
        path.write_bytes(content[:-3] + bytes([content[-3] ^ 255]) + content[-2:] if index % 2 else content[:50])
    quick_run(edition, "damaged", systems=GMM)
    Path("file").touch()
    monkeypatch.setenv("FIRSTSHOT_CACHE", "file/cache")
    quick_run(edition, "unwritable", systems=GMM)
    assert csv_bytes("first") == csv_bytes("damaged") == csv_bytes("unwritable")


def test_a_replaced_clip_is_scored_anew(own_edition):
    quick_run(own_edition, systems=GMM)
    before = outputs("out", *GMM)
    first, second, *_ = sorted(own_edition.glob("dev_data/raw/GenFan/test/*"))
    shutil.copy2(second, first)
    quick_run(own_edition, systems=GMM)
    assert outputs("out", *GMM) == before | {("GenFan", first.name): before["GenFan", second.name]}


def test_a_rerun_leaves_no_stale_csv_and_keeps_the_users_files(edition):
    quick_run(edition)
    notes = Path("out/gisp_max_gmm/notes.csv")
    notes.write_text("mine")
    finished = quick_run(edition, systems=GMM, machines=["GenFan"])
    assert [unit.machine for unit in read_folder(notes.parent).units] == ["GenFan"]
    assert notes.read_text() == "mine"
    assert [result.folder.name for result in finished.results[0]] == GMM


def test_earlier_systems_on_the_same_clips_stay_in_the_table(edition):
    quick_run(edition, systems=["ae_mse"])
    assert "Over baseline" in quick_run(edition, systems=GMM).tables[0].headings


def test_an_interrupted_write_is_never_scored(edition, monkeypatch):
    quick_run(edition, systems=GMM)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("firstshot.runner.results.write_bytes", lambda path, text: 1 / 0)
        quick_run(edition, systems=GMM, machines=["GenFan"])
    with pytest.raises(InputError, match="interrupted"):
        read_folder(Path("out/gisp_max_gmm"))
    quick_run(edition, systems=GMM, machines=["GenFan"])
    assert len(read_folder(Path("out/gisp_max_gmm")).units) == 1


def test_an_output_folder_is_never_muddled(edition, own_edition):
    quick_run(edition, systems=GMM)
    with pytest.raises(InputError, match="holds generated dev results"):
        quick_run(edition, split="eval")
    for marker in own_edition.rglob(GENERATED_MARKER):
        marker.unlink()
    with pytest.raises(InputError, match="holds generated dev results"):
        quick_run(own_edition)
    Path("out/gisp_max_gmm/run.json").unlink()
    with pytest.raises(InputError, match="not written by firstshot"):
        quick_run(edition)


def test_a_system_that_gives_nan_fails_and_the_others_finish(cli, edition, monkeypatch):
    monkeypatch.setattr(GaussianSystem, "score", lambda *given: {"gisp_max_gmm": np.full(len(given[-1]), np.nan)})
    outcome = cli("run", "dev", "--data", edition, *TINY, "--out", "out", "--systems", ",".join(BASIC))
    assert outcome.status == 1
    assert "gisp_max_gmm gave the score nan for" in outcome.err
    assert "Traceback" not in outcome.err
    assert not Path("out/gisp_max_gmm").exists()
    assert len(read_numbers(Path("out/ae_mse/anomaly_score_GenFan_section_00_test.csv"))) == 12


def test_a_test_set_without_anomalies_gets_scores_and_false_alarms(own_edition):
    for path in own_edition.glob("dev_data/raw/GenPump/test/*anomaly*"):
        path.unlink()
    finished = quick_run(own_edition)
    assert finished.tables[-1].headings == ["System", "GenPump source", "GenPump target"]
    assert len(csv_bytes("out")) == 4 * len(BASIC)


def test_the_table_says_where_its_rows_were_made_differently(edition):
    quick_run(edition, systems=["ae_mse"])
    notes = quick_run(edition, systems=GMM, seeds=[3]).tables[0].notes
    assert {"Preset tiny, seed 3 (gisp_max_gmm).", "With ae.epochs=2 (ae_mse)."} <= set(notes)


def test_a_fault_in_the_other_set_stops_only_the_shared_networks(own_edition):
    bad = next(own_edition.glob("eval_data/raw/*/train/*.wav"))
    bad.write_bytes(b"")
    finished = quick_run(own_edition, systems=[*GMM, "thuee_man"])
    assert str(bad) in finished.failures["thuee_man"]
    assert [result.folder.name for result in finished.results[0]] == GMM


def test_a_network_that_was_trained_again_gets_a_new_detector(edition, monkeypatch):
    def threshold():
        quick_run(edition, systems=["ae_mse"], machines=["GenFan"])
        return read_record(Path("out/ae_mse")).units["GenFan_section_00"].threshold

    before = threshold()
    for kind in ("networks", "scores"):
        shutil.rmtree(Path("cache", kind))
    train = AutoencoderSystem.train
    # As a GPU would differ.
    monkeypatch.setattr(AutoencoderSystem, "train", lambda system, data: train(system, TrainingData(data.fitted[1:])))
    assert threshold() != before


def test_the_report_is_there_as_soon_as_the_first_system_is(edition, monkeypatch):
    def interrupt(*given):
        raise KeyboardInterrupt

    monkeypatch.setattr(AutoencoderSystem, "train", interrupt)
    with pytest.raises(KeyboardInterrupt):
        quick_run(edition)
    assert "gisp_max_gmm" in Path("out/report.html").read_text()
