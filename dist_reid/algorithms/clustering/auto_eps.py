"""Choosing DBSCAN's eps without labels."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.sparse import csr_array

from dist_reid.algorithms.clustering import EPS_SLACK, dbscan, jaccard_graph
from dist_reid.ops.cpu.threads import thread_map

_COARSE = (0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75)
_FINE = 0.025


def choose_eps(
    encoding: csr_array, min_samples: int, merit_of: Callable[[np.ndarray], float]
) -> tuple[float, np.ndarray]:
    """The eps whose labels have the highest merit, and those labels."""
    graph = jaccard_graph(encoding, _COARSE[-1] + _FINE + EPS_SLACK)

    @cache
    def labels_at(eps: float) -> np.ndarray:
        return dbscan(graph, eps + EPS_SLACK, min_samples)

    @cache
    def merit(eps: float) -> float:
        return merit_of(labels_at(eps))

    thread_map(merit, _COARSE)
    coarse = max(_COARSE, key=merit)
    eps = max((coarse, round(coarse - _FINE, 3), round(coarse + _FINE, 3)), key=merit)
    return eps, labels_at(eps)
