import json
import subprocess
import sys
from pathlib import Path

from support.tiny import TINY


def test_a_stage_is_timed_beside_its_peers(tmp_path):
    file = tmp_path / "results.json"
    command = [sys.executable, "-m", "benchmarks", "search", "--sizes", "small", "--json", file]
    subprocess.run([*command, "--threads", "1"], cwd=Path(__file__).parents[1], check=True)
    (case,) = json.loads(file.read_text())
    ours, peer = case["contenders"]["dist-reid"], case["contenders"]["blocked torch.topk"]
    assert peer["ratio"] == peer["seconds"] / ours["seconds"]
    assert 0 < ours["beyond_imports_gb"] < ours["peak_gb"] - 0.1


def test_each_automatic_eps_is_set_beside_the_best(tmp_path):
    command = [sys.executable, "-m", "benchmarks.eps", "--out", tmp_path / "run", *TINY]
    table = subprocess.check_output(
        [*command, "clustering.eps=auto"], cwd=Path(__file__).parents[1], text=True
    )
    rows = [list(map(float, line.strip("|").split("|"))) for line in table.splitlines()[2:]]
    records = map(json.loads, (tmp_path / "run" / "metrics.jsonl").read_text().splitlines())
    assert [row[:2] for row in rows] == [[record["epoch"], record["eps"]] for record in records]
    assert len(rows) == 2 and all(0 < ari <= best for _, _, ari, _, best in rows)
