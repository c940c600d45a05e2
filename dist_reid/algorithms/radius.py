"""Choosing DBSCAN's eps without labels."""

import numpy as np
from scipy.sparse import csr_array

from dist_reid.algorithms.clustering import dbscan

CANDIDATES = np.arange(0.3, 0.801, 0.025).round(3).tolist()
WIDEST = CANDIDATES[-1]


def choose_eps(graph: csr_array, min_samples: int) -> tuple[float, np.ndarray]:
    """The eps, and its labels, that agree best with a `jaccard_graph` of radius `WIDEST`."""
    rows = np.repeat(np.arange(graph.shape[0]), np.diff(graph.indptr))
    upper = rows < graph.indices
    first, second = rows[upper], graph.indices[upper]
    chance = np.clip((WIDEST - graph.data[upper]) / 0.4, 0, 1)

    def agreement(labels: np.ndarray) -> float:
        sizes = np.bincount(labels[labels >= 0])
        together = (labels[first] == labels[second]) & (labels[first] >= 0)
        return chance[together].sum() / ((sizes * (sizes - 1)).sum() / 2 + chance.sum() + 1)

    results = ((eps, dbscan(graph, eps, min_samples)) for eps in CANDIDATES)
    return max(results, key=lambda result: agreement(result[1]))
