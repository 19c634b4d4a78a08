import csv
import json
import re
from pathlib import Path

from hums import hum, write

TITLE = "Pumps <A> & Co"


def test_an_own_benchmark_has_auc_and_pauc_under_its_own_name(cli):
    for folder, seeds in {"train": range(20), "test/normal": range(20, 26), "test/anomaly": range(26, 32)}.items():
        for seed in seeds:
            write(f"{TITLE}/pump/{folder}/take {seed}.wav", hum(seed, whine=0.1 * (seed > 27)))
    ran = cli("run", "dev", "--data", TITLE, "--systems", "gisp_max_gmm", "--cores", 1, "--out", "run")
    assert re.search(r"Mean +95% +pAUC.*\n.*AUC +interval +pAUC +interval", ran.out)
    for _ in range(2):  # and it knows its own files again
        scored = cli("score", "run", "--out", "out", "--resamples", 100)
        assert scored.status == 0
    texts = {path.as_posix(): path.read_text(encoding="utf-8") for path in Path().glob("[ro]u[nt]/*.*")}
    for text in [ran.out, scored.out, *texts.values()]:
        assert not re.search(r"DCASE|(?i:official|partial set|split,.*percent|\bids?\b[^=]|None,)", text)
    assert texts["run/results.md"].startswith(r"## Pumps \<A\> \& Co, in percent")
    assert "<h1>Results: Pumps &lt;A&gt; &amp; Co</h1>" in texts["out/report.html"]
    result, (line,) = json.loads(texts["out/results.json"]), csv.DictReader(texts["out/results.csv"].splitlines())
    assert result["interval"][0] < result["mean_auc"] <= result["interval"][1]
    assert result["pauc_interval"][0] < result["mean_pauc"] <= result["pauc_interval"][1]
    assert (line["title"], float(line["pauc_low"])) == (TITLE, result["pauc_interval"][0])
