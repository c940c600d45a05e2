import json
import re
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


def test_the_automatic_eps_is_set_beside_the_best(tmp_path):
    settings = [*TINY, "clustering.eps=auto", "train.epochs=1"]
    command = [sys.executable, "-m", "benchmarks.eps", "--out", tmp_path / "run", *settings]
    line = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    ours, best, eps = map(float, re.findall(r"\d\.\d+", line))
    assert 0 < ours <= best <= 1 and 0.2 <= eps <= 0.8
