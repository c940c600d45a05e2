"""Each row's 30 nearest rows: exact beside faiss and torch, and approximate beside exact."""

import os
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import dist_reid
from benchmarks import inputs
from benchmarks.measure import Case, Unavailable

K = 30
Rows = Callable[[], np.ndarray]


def cases(embeddings: Path | None = None) -> list[Case]:
    def generated(count: int, width: int) -> Rows:
        return lambda: inputs.generated(count, width).rows

    real = partial(inputs.real_rows, embeddings)
    return [
        _exact("generated 3,000 x 384", generated(3_000, 384), "small"),
        _exact("real, up to 32,621 rows", real, "usual"),
        _exact("generated 32,621 x 384", generated(32_621, 384), "usual"),
        _exact("isotropic 32,621 x 384", partial(inputs.isotropic, 32_621), "usual"),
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


def _approximate(name: str, rows: Rows, size: str) -> Case:
    peers = {"ours, exact": partial(_ours, rows)}
    return Case("Top-30 by faiss-ivf", name, partial(_inverted_file, rows), peers, size)


def _ours(make_rows: Rows) -> Callable[[], None]:
    rows = make_rows()
    dist_reid.nearest_neighbors(rows[:100], rows[:100], K)

    def work() -> None:
        dist_reid.nearest_neighbors(rows, rows, K)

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
