"""Times one contender, in a fresh process whose memory is its alone."""

import builtins
import inspect
import os
import resource
import statistics
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter, process_time
from typing import Any

import psutil
from numpy._core._multiarray_umath import __cpu_features__

from benchmarks.measure import Case, Unavailable

OURS = "dist-reid"
_CHEAP_SECONDS = 2  # a first run this short only warms up, and three more give the median


def set_environment(threads: int) -> None:
    """The same threads and the same BLAS kernels for every contender."""
    for library in "OMP", "MKL", "OPENBLAS", "NUMBA":
        os.environ[f"{library}_NUM_THREADS"] = str(threads)
    # faiss ships an OpenBLAS that does not know recent processors, and is several times slower.
    for feature, kernels in [("AVX2", "Haswell"), ("AVX512BW", "SkylakeX")]:
        if __cpu_features__.get(feature):
            os.environ["OPENBLAS_CORETYPE"] = kernels


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def describe_cases(stage: str, embeddings: Path | None) -> list[dict[str, Any]]:
    return [
        {name: getattr(case, name) for name in ("stage", "input", "size", "device")}
        | {"contenders": [OURS, *case.peers]}
        for case in _cases(stage, embeddings)
    ]


def measure(stage: str, embeddings: Path | None, number: int, name: str) -> dict[str, Any]:
    with redirect_stdout(sys.stderr):
        try:
            with _memory_of_imports() as imports:
                case = _cases(stage, embeddings)[number]
                work = (case.ours if name == OURS else case.peers[name])()
            runs = [_timed(work)]
        except Unavailable as reason:
            return {"not_run": str(reason)}
        if runs[0]["seconds"] < _CHEAP_SECONDS:
            runs = [_timed(work) for _ in range(3)]
    median = statistics.median_low(run["seconds"] for run in runs)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    memory = {"peak_gb": peak / 1e9, "beyond_imports_gb": (peak - sum(imports)) / 1e9}
    return next(run for run in runs if run["seconds"] == median) | memory | {"runs": len(runs)}


def _cases(stage: str, embeddings: Path | None) -> list[Case]:
    cases = import_module(f"benchmarks.{stage}").cases
    return cases(embeddings) if "embeddings" in inspect.signature(cases).parameters else cases()


def _timed(work: Callable[[], dict[str, float] | None]) -> dict[str, Any]:
    start, cpu_start = perf_counter(), process_time()
    figures = work() or {}
    return {
        "seconds": perf_counter() - start,
        "cpu_seconds": process_time() - cpu_start,
        "figures": {name: float(value) for name, value in figures.items()},
    }


@contextmanager
def _memory_of_imports() -> Iterator[list[int]]:
    """The bytes held at the start and added by each import, which contenders mix with inputs."""
    process, plain_import = psutil.Process(), builtins.__import__
    parts = [process.memory_info().rss]

    def counted_import(*arguments: Any, **options: Any) -> Any:
        builtins.__import__ = plain_import  # what it imports in turn is counted with it
        before = process.memory_info().rss
        try:
            return plain_import(*arguments, **options)
        finally:
            parts.append(process.memory_info().rss - before)
            builtins.__import__ = counted_import

    builtins.__import__ = counted_import
    try:
        yield parts
    finally:
        builtins.__import__ = plain_import
