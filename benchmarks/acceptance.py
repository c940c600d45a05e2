"""Check dist-reid on this machine's GPUs, carry on past any failure, and write one table."""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
LEAST_MEAN_AP = 0.55  # below what docs/accuracy.md reports for any seed on a CPU
_BAD = {"failure", "error"}  # in a JUnit file


class Failed(Exception):
    """A check ran to its end, and its result is not good."""


@dataclass(frozen=True)
class Check:
    name: str
    arguments: list[str | Path]
    """Python's."""
    result: Callable[[], str]
    """Reads what the command has written."""
    share: int
    """Of the time, relative to the other checks."""


class Row(NamedTuple):
    check: str
    verdict: str
    seconds: str
    result: str


def main() -> int:
    options = _parse_options()
    out = options.out.resolve() / time.strftime("%Y%m%d-%H%M%S")
    out.mkdir(parents=True)
    rows = []
    for row in run_checks(list_checks(out, options.data), out, 60 * options.minutes):
        print(f"{row.check}: {row.verdict}", file=sys.stderr)
        rows.append(row)
        (out / "table.md").write_text(as_table(rows))  # An interrupted run loses little.
    if not options.data:
        rows.append(Row("market1501-cpu", "not run", "", "give --data"))
    (out / "table.md").write_text(as_table(rows))
    print(f"{as_table(rows)}\nThe table and each check's log: {out}")
    return any(row.verdict in ("failed", "out of time") for row in rows)


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.acceptance", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, metavar="PATH", help="Market-1501, to train on")
    add("--out", type=Path, default=Path("runs/acceptance"), metavar="DIR")
    add("--minutes", type=float, default=7.75, help="for all the checks (default: %(default)s)")
    options = parser.parse_args()
    if options.data and not options.data.is_dir():
        parser.error(f"{options.data} is not a folder")
    if not options.minutes > 0:
        parser.error("--minutes must be above 0")
    return options


def list_checks(out: Path, data: Path | None) -> list[Check]:
    def benchmark(name: str, share: int, *arguments: str) -> Check:
        file = out / f"{name}.json"
        command = ["-m", "benchmarks", *arguments, "--device=cuda", "--json", file]
        return Check(name, command, lambda: read_benchmark(file), share)

    tests = ["-m", "pytest", "-m", "gpu", "--junitxml", out / "tests.xml"]
    million = ["--sizes=large", "--match=1,000,000 x 384", "--no-peers"]
    checks = [
        Check("doctor", ["-m", "dist_reid", "doctor"], lambda: read_doctor(out / "doctor.log"), 4),
        benchmark("search", 4, "gpu_search", "--match=130,000 x 384"),
        benchmark("million-rows", 3, "gpu_search", *million),
        benchmark("training-step", 10, "training", "--match=vit_small"),
    ]
    if data:
        train = ["-m", "dist_reid", "train", "-c", "market1501-cpu", "--data", data.resolve()]
        train += ["--out", out / "run", "device=cuda"]
        checks.append(Check("market1501-cpu", train, lambda: read_run(out / "run"), 9))
    # Last, since it is the longest and so gains most from time that the others leave.
    return [*checks, Check("gpu-tests", tests, lambda: read_tests(out / "tests.xml"), 17)]


def run_checks(checks: list[Check], out: Path, seconds: float) -> Iterator[Row]:
    """Each check has its share of the time, and all that the earlier ones have left."""
    deadline, shares = time.monotonic(), sum(check.share for check in checks)
    for check in checks:
        began, log = time.monotonic(), out / f"{check.name}.log"
        deadline += seconds * check.share / shares
        status = _run([sys.executable, *check.arguments], log, deadline - began)
        verdict = {None: "out of time", 0: "passed"}.get(status, "failed")
        try:
            result = check.result()
        except Failed as reason:
            verdict, result = "failed" if status == 0 else verdict, str(reason)
        except (OSError, ValueError, LookupError, ElementTree.ParseError):
            verdict = "failed" if status == 0 else verdict
            result = log.read_text(errors="replace").strip().rpartition("\n")[2]
        yield Row(check.name, verdict, f"{time.monotonic() - began:.0f}", result)


def _run(command: list[str | Path], log: Path, seconds: float) -> int | None:
    """The exit status, or None if the time ran out. Nothing that it started stays on the GPU."""
    with log.open("w") as file:
        process = subprocess.Popen(command, cwd=ROOT, stdout=file, stderr=file, process_group=0)
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def read_doctor(log: Path) -> str:
    findings = [line.split(maxsplit=2) for line in log.read_text().splitlines()]
    if faults := [" ".join(words[1:]) for words in findings if words[:1] == ["fault"]]:
        raise Failed("; ".join(faults))
    details = {words[1]: words[2] for words in reversed(findings) if len(words) == 3}
    if not details["device"].startswith("cuda"):
        raise Failed(details["device"])
    return f"{details['device']}; {details['versions']}"


def read_benchmark(file: Path) -> str:
    (case,) = json.loads(file.read_text())
    (_, ours), *peers = case["contenders"].items()
    if "seconds" not in ours:
        raise Failed(ours.get("not_run") or ours["failed"])
    parts = [f"{case['input']}: {ours['seconds']:.3g} s"]
    for name, peer in peers:
        ran = "ratio" in peer
        parts.append(f"{peer['ratio']:.1f}x as fast as {name}" if ran else f"{name} did not run")
    return "; ".join(parts)


def read_run(folder: Path) -> str:
    record = json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])
    result = f"epoch {record['epoch']}: mAP {record['mean_ap']:.1%}, rank-1 {record['rank1']:.1%}"
    if record["mean_ap"] < LEAST_MEAN_AP:
        raise Failed(f"{result}; mAP should reach {LEAST_MEAN_AP:.0%}")
    return result


def read_tests(file: Path) -> str:
    cases = list(ElementTree.parse(file).iter("testcase"))
    failed = [case.get("name", "") for case in cases if {one.tag for one in case} & _BAD]
    skipped = sum(case.find("skipped") is not None for case in cases)
    passed = len(cases) - len(failed) - skipped
    result = f"{passed} passed, {skipped} skipped, {len(failed)} failed"
    if failed or not passed:
        raise Failed(f"{result} {', '.join(failed[:5])}".strip())
    return result


def as_table(rows: list[Row]) -> str:
    lines = [[name.capitalize() for name in Row._fields], ["---"] * len(Row._fields), *rows]
    cells = ([cell.replace("|", "\\|").replace("\n", " ") for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


if __name__ == "__main__":
    sys.exit(main())
