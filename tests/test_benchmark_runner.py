import json
import subprocess
import sys
from pathlib import Path


def test_a_stage_is_timed_beside_its_peers(tmp_path):
    file = tmp_path / "results.json"
    command = [sys.executable, "-m", "benchmarks", "search", "--sizes", "small", "--json", file]
    subprocess.run([*command, "--threads", "1"], cwd=Path(__file__).parents[1], check=True)
    (case,) = json.loads(file.read_text())
    ours, peer = case["contenders"]["dist-reid"], case["contenders"]["blocked torch.topk"]
    assert peer["ratio"] == peer["seconds"] / ours["seconds"]
    assert 0 < ours["beyond_imports_gb"] < ours["peak_gb"] - 0.1
