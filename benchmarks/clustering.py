"""Calibration and clustering at the paper's Market-1501 settings, with each stage's seconds.

The peer, FCM-ReID's program, is not a package, so it does not run here.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np

import dist_reid
from benchmarks import inputs
from benchmarks.measure import Case
from benchmarks.search import Rows, need_faiss
from dist_reid.algorithms.arrays import Array

EPS = 0.6


def cases(embeddings: Path | None = None) -> list[Case]:
    def generated(count: int, width: int = 384) -> Rows:
        return lambda: inputs.generated(count, width).rows

    def hub(noise: float) -> Rows:
        return partial(inputs.with_hub, 32_621, 20_000, noise)

    real = partial(inputs.real_rows, embeddings)
    exact = [
        ("generated 3,000 x 384", generated(3_000), "small"),
        ("real, up to 32,621 rows", real, "usual"),
        ("generated 32,621 x 384", generated(32_621), "usual"),
        ("generated 12,936 x 2048", generated(12_936, 2048), "usual"),
        ("32,621 x 384 with 20,000 exact copies", hub(0), "large"),
        ("32,621 x 384 with 20,000 copies within 0.001", hub(1e-3), "large"),
        ("32,621 x 384 with 20,000 copies within 0.05", hub(0.05), "large"),
        ("generated 130,000 x 384", generated(130_000), "large"),
        ("generated 1,000,000 x 384", generated(1_000_000), "huge"),
    ]
    approximate = [
        ("real, up to 32,621 rows", real, "usual"),
        ("generated 130,000 x 384", generated(130_000), "large"),
    ]
    stage = "Calibration and clustering"
    return [Case(stage, name, partial(_exact, rows), size=size) for name, rows, size in exact] + [
        Case(f"{stage} by faiss-ivf", name, partial(_inverted_file, rows), size=size)
        for name, rows, size in approximate
    ]


def ari(*labellings: np.ndarray) -> float:
    """The adjusted Rand index, with each outlier a cluster of its own."""
    from sklearn.metrics import adjusted_rand_score

    alone = -1 - np.arange(len(labellings[0]))
    return adjusted_rand_score(*(np.where(labels < 0, alone, labels) for labels in labellings))


def _exact(make_rows: Rows) -> Callable[[], dict[str, float]]:
    rows = make_rows()
    pseudo_label(np.repeat(rows[:2], 300, axis=0), "auto")  # a hub, to load every compiled loop
    return lambda: pseudo_label(rows, "auto")[1]


def _inverted_file(make_rows: Rows) -> Callable[[], dict[str, float]]:
    need_faiss()
    rows = make_rows()
    exact = pseudo_label(rows, "auto")[0]
    pseudo_label(rows[:100], "faiss-ivf")

    def work() -> dict[str, float]:
        labels, figures = pseudo_label(rows, "faiss-ivf")
        return figures | {"ARI with exact": ari(exact, labels)}

    return work


def pseudo_label(rows: Array, backend: str) -> tuple[np.ndarray, dict[str, float]]:
    """The stages as an epoch of training runs them."""
    import torch

    from dist_reid.algorithms.clustering import cluster_neighbors, dbscan, encode, jaccard_graph

    seconds, times = {}, [perf_counter()]

    def lap(stage: str) -> None:
        if features.is_cuda:
            torch.cuda.synchronize()
        times.append(perf_counter())
        seconds[f"{stage} s"] = times[-1] - times[-2]

    features = dist_reid.calibrate(torch.as_tensor(rows), k=16, residual=1, backend=backend)
    lap("calibrate")
    lists = cluster_neighbors(features, range(len(rows)), k1=30, backend=backend)
    lap("search")
    encoding = encode(features.cpu(), lists.int().cpu(), k2=6)
    lap("encode")
    graph = jaccard_graph(encoding, EPS)
    lap("graph")
    labels = dbscan(graph, EPS, 4)
    lap("dbscan")
    return labels, seconds | {"clusters": labels.max() + 1, "outliers": (labels < 0).sum()}
