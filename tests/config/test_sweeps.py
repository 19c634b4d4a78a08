from pathlib import Path

import numpy as np
import pytest

from firstshot.common.errors import InputError
from firstshot.config import resolve_config
from firstshot.config.sweeps import add_variants
from firstshot.options import Options
from firstshot.run import run


@pytest.fixture
def config():
    Path("c.yaml").write_text(
        "systems: {near: {features: multiview, backend: knn, neighbours: 4}}\n"
        "ensembles: {pair: [near, gisp_max_gmm], outer: {pair: 2, ae_mse: 1}}\n"
    )
    return resolve_config("fast", Path("c.yaml"))


def test_a_back_end_is_swept_with_the_settings_that_it_shares(config):
    names = add_variants(config, ["near.backend=density_knn,gaussian", "multiview.backend=knn"])
    assert [config.recipes[name].changes("fast") for name in names] == [
        ["near.neighbours=4"],
        ["near.backend=gaussian"],
        ["multiview.backend=knn"],
    ]
    with pytest.raises(InputError, match="Unknown multiview setting 'backend'"):
        resolve_config("fast", None, ["multiview.backend=knn"])


def test_a_named_ensemble_varies_with_its_members(config):
    names = add_variants(config, {"near": {"neighbours": np.array([1, 2])}}, wanted=["outer"])
    assert names[-1] == "outer-near.neighbours-2"
    assert config.ensembles[names[-1]].weights == {"pair-near.neighbours-2": 2, "ae_mse": 1}
    assert config.with_members(names[-1:])[-2:] == ["near-neighbours-2", "gisp_max_gmm"]
    assert len(names) == 6


def test_a_weight_of_zero_leaves_a_member_out(config):
    names = add_variants(config, "pair.near=0,0.5")
    assert [config.ensembles[name].weights for name in names] == [{"gisp_max_gmm": 1}, {"near": 0.5, "gisp_max_gmm": 1}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sweep": {"multiview.neighbours": 3}}, "needs a list"),
        ({"sweep": 3}, "system.setting=value"),
        ({"sweep": "gisp_ensemble.gisp_max_gmm.n_mels=1,2"}, "start with gisp_max_gmm"),
        ({"settings": {3: 4}}, "must be a system's name"),
        ({"settings": [None]}, "system.setting=value"),
    ],
)
def test_wrong_changes_from_python_are_named(options, message):
    with pytest.raises(InputError, match=message):
        run(Options(data="nowhere", **options))


def test_the_terminal_shows_the_comparison_and_the_seeds_that_were_asked_for(cli, edition):
    arguments = ["--data", edition, "--machines", "GenFan", "--systems", "multiview", "--seeds", 2]
    printed = cli("run", "dev", *arguments, "--against", "gisp_max_gmm").out
    assert "Paired comparison with gisp_max_gmm" in printed
    assert "over 2 seeds" in printed
