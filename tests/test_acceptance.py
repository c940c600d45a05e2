import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support.processes import has_ended, wait_until

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks import acceptance
from benchmarks.acceptance import Check, Failed


def test_it_carries_on_past_failures_and_leaves_no_process(tmp_path):
    def too_low():
        raise Failed("too low")

    child = tmp_path / "child"
    hang = f"import os; os.system('echo $$ > {child}; exec sleep 600')"
    checks = [
        Check("hangs", ["-c", hang], lambda: "", 1),
        Check("crashes", ["-c", "1 / 0"], (tmp_path / "absent").read_text, 10),
        Check("disappoints", ["-c", "pass"], too_low, 10),
        Check("writes nothing", ["-c", "pass"], (tmp_path / "absent").read_text, 10),
        Check("works", ["-c", "pass"], lambda: "a | b", 10),
    ]
    rows = list(acceptance.run_checks(checks, tmp_path, 60))
    assert [(row.verdict, row.result) for row in rows] == [
        ("out of time", ""),
        ("failed", "ZeroDivisionError: division by zero"),
        ("failed", "too low"),
        ("failed", ""),
        ("passed", "a | b"),
    ]
    assert acceptance.as_table(rows).endswith("| a \\| b |\n")
    pid = int(child.read_text())
    wait_until(lambda: all(has_ended(one) for one in psutil.process_iter() if one.pid == pid))


def test_tests_that_all_skip_do_not_pass(tmp_path):
    (tmp_path / "test_it.py").write_text("import pytest\ndef test_a(): pytest.skip()\n")
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "--junitxml=out.xml"]
    subprocess.run(command, cwd=tmp_path, check=True)
    with pytest.raises(Failed, match="0 passed, 1 skipped"):
        acceptance.read_tests(tmp_path / "out.xml")


def test_a_benchmark_passes_only_if_ours_ran(tmp_path):
    file, peers = tmp_path / "case.json", {"timm": {"ratio": 1.54}, "faiss": {"not_run": "absent"}}
    file.write_text(json.dumps([{"input": "x", "contenders": {"ours": {"seconds": 2}, **peers}}]))
    assert acceptance.read_benchmark(file) == "x: 2 s; 1.5x as fast as timm; faiss did not run"
    file.write_text(json.dumps([{"input": "x", "contenders": {"ours": {"not_run": "no GPU"}}}]))
    with pytest.raises(Failed, match="no GPU"):
        acceptance.read_benchmark(file)


def test_a_run_that_did_not_learn_does_not_pass(tmp_path):
    (tmp_path / "metrics.jsonl").write_text('{"epoch": 10, "mean_ap": 0.2, "rank1": 0.3}\n')
    with pytest.raises(Failed, match=r"mAP 20\.0%"):
        acceptance.read_run(tmp_path)
