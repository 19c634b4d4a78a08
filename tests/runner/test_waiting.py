import subprocess
import sys

import pytest

from firstshot.detector import Detector
from firstshot.options import Options
from firstshot.run import run


@pytest.fixture
def terminal(monkeypatch, capsys):
    """Gives what has been written to it."""

    def written_by(work):
        monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
        work()
        return capsys.readouterr().err

    return written_by


@pytest.mark.parametrize(("quiet_seconds", "is_shown"), [(0, True), (1000, False)])
def test_reading_has_a_bar_if_it_takes_long(terminal, edition, monkeypatch, quiet_seconds, is_shown):
    monkeypatch.setattr("firstshot.common.progress_bars.QUIET_SECONDS", quiet_seconds)
    of_run = terminal(lambda: run(Options("dev", data=edition, systems="gisp_max_gmm", machines="GenFan")))
    of_fit = terminal(lambda: Detector("gisp_max_gmm").fit(edition / "dev_data/raw/GenFan/train"))
    assert ["Reading clips" in of_run, "Reading clips" in of_fit] == [is_shown] * 2


def test_packaging_folders_does_not_import_the_systems(tmp_path):
    (tmp_path / "anomaly_score_fan_section_00_test.csv").write_text("section_00_0000.wav,1\n")
    code = (
        "import sys, pathlib; from firstshot.runner.entries import resolve_entry;"
        "resolve_entry([pathlib.Path()], None, None); print('firstshot.systems.registry' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
