from pathlib import Path

import pytest

from firstshot.config import resolve_config


def test_set_outranks_the_file_and_the_file_the_preset():
    Path("c.yaml").write_bytes("\ufeffae_mse:\r\n  epochs: 7\r\n  learning_rate: 1e-4\r\ngisp_max_gmm:\r\n".encode())
    settings = resolve_config("tiny", Path("c.yaml"), ["ae_mahala.epochs = 9"]).recipes["ae_mse"].settings
    assert (settings.epochs, settings.learning_rate, settings.width) == (9, 1e-4, 32)


def test_the_printed_settings_are_a_config_file(cli):
    Path("c.yaml").write_text(cli("systems", "--settings", "--preset", "tiny").out)
    assert resolve_config("paper", Path("c.yaml")) == resolve_config("tiny")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--systems", "ae_mse,gisp_maxgmm"], "Did you mean 'gisp_max_gmm'?"),
        (["--set", "ae.epoch=3"], "Did you mean 'epochs'?"),
        (["--set", "epochs=3"], "system.setting=value"),
        (["--set", "ae.epochs=0"], "epochs: Input should be greater"),
        (["--set", "ae.learning_rate=nan"], "finite"),
        (["--set", "ae_mse.epochs=3", "--set", "ae_mahala.epochs=4"], "two values"),
        (["--preset", "fats"], "Did you mean 'fast'?"),
        (["--year", "2019"], "Unknown year"),
        (["--false-alarm-rate", "10"], "such as 0.1"),
        (["--seed", "1", "--seeds", "2"], "not both"),
    ],
)
def test_wrong_usage_exits_with_2_and_the_remedy(cli, edition, options, message):
    outcome = cli("run", "dev", "--data", edition, *options)
    assert outcome.status == 2
    assert message in outcome.err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ae:\n\tepochs: 3\n", "line 2"),
        ("ae:\n  epochs: 3\nae:\n  width: 4\n", "line 3: 'ae' is given twice"),
        ("epochs: 3\n", "must be a system's name"),
        ("- ae\n", "`key: value`"),
        ("ae:\n  epochs: [1, 2]\n", "single value"),
        ("[" * 5000, "20 levels"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_config_file_is_named(cli, edition, text, message):
    Path("c.yaml").write_text(text)
    outcome = cli("run", "dev", "--data", edition, "--config", "c.yaml")
    assert outcome.status != 0
    assert "c.yaml" in outcome.err
    assert message in outcome.err
