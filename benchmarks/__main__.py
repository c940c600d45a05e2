"""Time each stage beside its peers, with the same threads, and print ratios and peak memory."""

import argparse
import json
import sys
import traceback
from pathlib import Path
from typing import Any

import psutil

from benchmarks.runner import OURS, describe_cases, in_fresh_process, measure, set_environment

STAGES = [
    "search",
    "clustering",
    "labelling",
    "ranking",
    "gpu_search",
    "training",
    "loss",
    "epoch",
    "loading",
    "embedding",
    "commands",
    "cropping",
    "xqda",
]


def main() -> int:
    options = _parse_options()
    set_environment(options.threads)
    print(f"Threads: {options.threads}. A ratio is the peer's time over ours.")
    results: list[dict[str, Any]] = []
    for stage in options.stages or STAGES:
        for number, case in enumerate(in_fresh_process(describe_cases, stage, options.embeddings)):
            title = f"{case['stage']}: {case['input']}"
            wanted = case["size"] in options.sizes and case["device"] == options.device
            if wanted and options.match.lower() in title.lower():
                print(f"\n{title}", flush=True)
                names = case["contenders"] if options.peers else [OURS]
                contenders = _race(stage, options.embeddings, number, names)
                results.append(case | {"threads": options.threads, "contenders": contenders})
                if options.json:  # after every case, so that an interrupted run loses little
                    options.json.write_text(json.dumps(results, indent=2))
    if not results:
        sys.exit("No case has that stage, size, device and text.")
    return any("failed" in one for case in results for one in case["contenders"].values())


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("stages", nargs="*", metavar="STAGE", help=f"{', '.join(STAGES)} (default: all)")
    add(
        "--sizes",
        nargs="+",
        choices=["small", "usual", "large", "huge"],
        default=["small", "usual"],
        help="large takes minutes, huge tens of minutes (default: small usual)",
    )
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--threads", type=int, default=psutil.cpu_count(logical=False), help="default: the cores")
    add("--embeddings", type=Path, metavar="FILE", help="`dist-reid embed`'s file of Market-1501")
    add("--match", default="", metavar="TEXT", help="only the cases with this in their title")
    add("--no-peers", dest="peers", action="store_false", help="time ours alone")
    add("--json", type=Path, metavar="FILE", help="write the results there too")
    options = parser.parse_args()
    if unknown := set(options.stages) - set(STAGES):
        parser.error(f"unknown stage {unknown.pop()}: choose from {', '.join(STAGES)}")
    if options.embeddings and not options.embeddings.is_file():
        parser.error(f"{options.embeddings} is not a file")
    if options.threads < 1:
        parser.error("--threads must be at least 1")
    return options


def _race(stage: str, embeddings: Path | None, number: int, names: list[str]) -> dict[str, Any]:
    results = {}
    for name in names:
        try:
            result = in_fresh_process(measure, stage, embeddings, number, name)
        except Exception as error:  # such as a peer killed for its memory: the rest still run
            traceback.print_exc()
            result = {"failed": repr(error)}
        results[name] = result
        if name != OURS and "seconds" in result:
            result["ratio"] = result["seconds"] / results[OURS]["seconds"]
        print(f"  {name:<32}{_describe(result)}", flush=True)
        if "seconds" not in results[OURS]:
            break
    return results


def _describe(result: dict[str, Any]) -> str:
    if "seconds" not in result:
        return f"not run: {result['not_run']}" if "not_run" in result else result["failed"]
    ratio = f"{result['ratio']:.1f}x" if "ratio" in result else ""
    figures = ", ".join(
        f"{name} {value:,.0f}" if value >= 1000 else f"{name} {value:.4g}"
        for name, value in result["figures"].items()
    )
    return (
        f"{result['seconds']:9.3f} s {ratio:>7}  CPU {result['cpu_seconds']:.2f} s  "
        f"peak {result['peak_gb']:.2f} GB ({result['beyond_imports_gb']:.2f} beyond imports)"
    ) + (f"\n    {figures}" if figures else "")


if __name__ == "__main__":
    sys.exit(main())
