"""Each row's 30 nearest rows: exact beside faiss and torch, and approximate beside exact."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__

import dist_reid
from benchmarks import inputs
from benchmarks.measure import Case, Unavailable

K = 30
Rows = Callable[[], np.ndarray]
AVX2_ALONE = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
    "NUMBA_CPU_NAME": "haswell",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}


def cases(embeddings: Path | None = None) -> list[Case]:
    def generated(count: int, width: int) -> Rows:
        return lambda: inputs.generated(count, width).rows

    real = partial(inputs.real_rows, embeddings)
    return [
        _exact("generated 3,000 x 384", generated(3_000, 384), "small"),
        _exact("real, up to 32,621 rows", real, "usual"),
        _exact("generated 32,621 x 384", generated(32_621, 384), "usual"),
        _exact("isotropic 32,621 x 384", partial(inputs.isotropic, 32_621), "usual"),
        _exact("whitened 32,621 x 512", lambda: _whitened(32_621, 512).rows, "usual"),
        _with_avx2_alone("generated 32,621 x 384", generated(32_621, 384)),
        _with_avx2_alone("isotropic 32,621 x 384", partial(inputs.isotropic, 32_621)),
        _with_avx2_alone("whitened 32,621 x 512", lambda: _whitened(32_621, 512).rows),
        Case(
            "Top-30 within and across 6 cameras",
            "whitened 32,621 x 512",
            partial(_by_camera, 32_621, 512),
            {"ours, without cameras": partial(_ours, lambda: _whitened(32_621, 512).rows)},
        ),
        _exact("generated 20,000 x 768", generated(20_000, 768), "usual"),
        _exact("generated 12,936 x 2048", generated(12_936, 2048), "usual"),
        _exact("generated 130,000 x 384", generated(130_000, 384), "large"),
        _approximate("real, up to 32,621 rows", real, "usual"),
        _approximate("generated 130,000 x 384", generated(130_000, 384), "large"),
    ]


def need_faiss() -> None:
    if find_spec("faiss") is None:
        raise Unavailable("faiss is not installed")


def _exact(name: str, rows: Rows, size: str) -> Case:
    peers = {"faiss flat": partial(_faiss, rows)}
    if size != "large":
        peers["faiss flat, BLAS as installed"] = partial(_faiss, rows, as_installed=True)
        peers["blocked torch.topk"] = partial(_torch, rows)
    return Case("Exact top-30", name, partial(_ours, rows), peers, size)


def _with_avx2_alone(name: str, rows: Rows) -> Case:
    def restricted(contender: Callable[[Rows], Callable[[], None]]) -> Callable[[], None]:
        if not __cpu_features__.get("AVX2"):
            raise Unavailable("needs AVX2")
        os.environ.update(AVX2_ALONE)  # each library reads them when the contender imports it
        return contender(rows)

    peers = {"faiss flat": partial(restricted, _faiss)}
    return Case("Exact top-30, AVX2 alone", name, partial(restricted, _ours), peers)


def _whitened(count: int, width: int) -> inputs.Embeddings:
    made = inputs.generated(count, width)
    rows = made.rows - made.rows.mean(axis=0)
    variances, axes = np.linalg.eigh(rows.T @ rows)
    rows = rows @ (axes / np.sqrt(variances))
    return replace(made, rows=rows / np.linalg.norm(rows, axis=1, keepdims=True))


def _approximate(name: str, rows: Rows, size: str) -> Case:
    peers = {"ours, exact": partial(_ours, rows)}
    return Case("Top-30 by faiss-ivf", name, partial(_inverted_file, rows), peers, size)


def _ours(make_rows: Rows) -> Callable[[], None]:
    rows = make_rows()
    dist_reid.nearest_neighbors(rows[:1000], rows[:1000], K)

    def work() -> None:
        dist_reid.nearest_neighbors(rows, rows, K)

    return work


def _by_camera(count: int, width: int) -> Callable[[], None]:
    """The two searches that labelling makes."""
    import torch

    from dist_reid.ops.search import top_k

    made = _whitened(count, width)
    rows, cameras = torch.tensor(made.rows), torch.tensor(made.cameras)

    def work(part: slice = slice(None)) -> None:
        for same in True, False:
            top_k(rows[part], rows[part], K, groups=(cameras[part],) * 2, same_group=same)

    work(slice(1000))
    return work


def _inverted_file(make_rows: Rows) -> Callable[[], dict[str, float]]:
    need_faiss()
    rows = make_rows()
    sample = np.random.default_rng(0).permutation(len(rows))[:2000]
    exact = dist_reid.nearest_neighbors(rows[sample], rows, K)[1]
    dist_reid.nearest_neighbors(rows[:100], rows[:100], K, backend="faiss-ivf")

    def work() -> dict[str, float]:
        found = dist_reid.nearest_neighbors(rows, rows, K, backend="faiss-ivf")[1][sample]
        return {"recall": (exact[:, :, None] == found[:, None]).any(axis=2).mean()}

    return work


def _faiss(make_rows: Rows, as_installed: bool = False) -> Callable[[], None]:
    need_faiss()
    if as_installed:
        os.environ.pop("OPENBLAS_CORETYPE", None)  # read when faiss loads its own OpenBLAS
    import faiss

    rows = make_rows()

    def work() -> None:
        faiss.knn(rows, rows, K, faiss.METRIC_INNER_PRODUCT)

    return work


def _torch(make_rows: Rows) -> Callable[[], None]:
    import torch

    rows = torch.from_numpy(make_rows())

    def work() -> None:
        scores = torch.empty(512, len(rows))
        for block in rows.split(len(scores)):
            torch.mm(block, rows.T, out=scores[: len(block)]).topk(K)

    return work
