"""Pseudo-labels: DBSCAN on the Jaccard distance.

`cluster` runs four stages, which a caller can also run apart: `cluster_neighbors` (by shards),
`encode`, `jaccard_graph` and `dbscan` (for any eps up to the graph's radius).
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from dist_reid.algorithms.arrays import Array, as_labels, check_count, check_number, like, unit_rows
from dist_reid.algorithms.clustering import jaccard
from dist_reid.algorithms.clustering.graph import MAX_NEIGHBORS, jaccard_graph
from dist_reid.algorithms.clustering.jaccard import encode
from dist_reid.algorithms.neighbors import Searcher, neighbor_lists
from dist_reid.errors import UserError
from dist_reid.ops.search import Backend

__all__ = ["cluster", "cluster_neighbors", "dbscan", "encode", "jaccard_graph"]

# Rows that share j of their k2 averaged rows are exactly 1 - j / (2 k2 - j) apart: 0.5 or 0.8 for
# k2 = 6. At such an eps, rounding alone would decide whether they are neighbours.
EPS_SLACK = 2e-6


def cluster(
    features: Array,
    *,
    eps: float = 0.6,
    k1: int = 30,
    k2: int = 6,
    min_samples: int = 4,
    cameras: Any = None,
    backend: Backend = "auto",
) -> Array:
    """A label for each row: clusters from 0, and -1 for outliers. It does not calibrate.

    `k1` neighbours are searched for mutual ones, and the first `k2` of them are averaged. With
    `cameras` (a number or string for each row) the distance is camera-aware, and has list lengths
    of its own in place of those two.
    """
    eps = check_number(eps, "eps", below=1)
    k1, k2 = check_count(k1, "k1"), check_count(k2, "k2")
    _check_min_samples(min_samples)
    rows = unit_rows(features, "features")
    if cameras is not None:
        numbers = np.unique(as_labels(cameras, "cameras", len(rows)), return_inverse=True)[1]
        cameras = torch.from_numpy(numbers)
    lists = cluster_neighbors(rows, range(len(rows)), k1=k1, cameras=cameras, backend=backend)
    encoding = encode(rows.cpu(), lists.cpu(), k2=k2, camera_aware=cameras is not None)
    del rows, lists  # the graph needs the memory
    return like(label_encoding(encoding, eps, min_samples), features)


def cluster_neighbors(
    features: Tensor,
    rows: range,
    *,
    k1: int,
    cameras: Tensor | None = None,
    backend: Backend | Searcher = "auto",
    same_camera_k1: int = jaccard.SAME_CAMERA_K1,
    other_camera_k1: int = jaccard.OTHER_CAMERA_K1,
) -> Tensor:
    """[len(rows), m]: a shard's lists; with `cameras`, the same camera's and then the others'."""
    if cameras is None:
        return neighbor_lists(features, rows, k1, backend=backend)[1]
    lists = [
        neighbor_lists(features, rows, k, backend=backend, cameras=cameras, same_camera=same)[1]
        for k, same in [(same_camera_k1, True), (other_camera_k1, False)]
    ]
    return torch.cat(lists, dim=1)


def penalized_neighbors(
    features: Tensor, rows: range, cameras: Tensor, *, k1: int, penalty: float, backend: Searcher
) -> Tensor:
    """[len(rows), k1]: a shard's lists, with `penalty` taken from the cosines within a camera.

    Unlike camera-aware lists, they force no other camera on an object that only one camera saw.
    """
    search = partial(neighbor_lists, features, rows, k1, backend=backend, cameras=cameras)
    (same_cosines, same), (other_cosines, other) = search(same_camera=True), search()
    same_cosines[:, 0] = torch.inf  # the row itself
    scores = torch.cat([same_cosines - penalty, other_cosines], dim=1)
    order = scores.argsort(dim=1, descending=True, stable=True)[:, : same.shape[1]]
    return torch.cat([same, other], dim=1).gather(1, order)


def label_encoding(encoding: csr_array, eps: float, min_samples: int) -> np.ndarray:
    reach = min(eps + EPS_SLACK, (eps + 1) / 2)
    return dbscan(jaccard_graph(encoding, reach), reach, min_samples)


def dbscan(graph: csr_array, eps: float, min_samples: int) -> np.ndarray:
    """The labels that scikit-learn's DBSCAN gives on all the distances, from `jaccard_graph`'s.

    Clusters are numbered by their first core point, and a border point joins the first in reach.
    """
    _check_min_samples(min_samples)
    close = graph.data <= np.float32(eps)
    sizes = np.diff(graph.indptr)
    core = np.add.reduceat(close, graph.indptr[:-1], dtype=np.int32) >= min_samples
    close &= core[graph.indices]
    from_core = np.repeat(core, sizes)

    links = csr_array((close & from_core, graph.indices.copy(), graph.indptr.copy()), graph.shape)
    links.eliminate_zeros()
    components = connected_components(links, directed=False)[1][core]
    _, firsts, which = np.unique(components, return_index=True, return_inverse=True)
    unlabelled = len(core)
    labels = np.full(len(core), unlabelled, np.int64)
    labels[core] = firsts.argsort().argsort()[which]

    borders = np.flatnonzero(close & ~from_core)
    rows = graph.indptr.searchsorted(borders, side="right") - 1
    np.minimum.at(labels, rows, labels[graph.indices[borders]])
    labels[labels == unlabelled] = -1
    return labels


def _check_min_samples(min_samples: int) -> None:
    if check_count(min_samples, "min_samples") > MAX_NEIGHBORS:
        raise UserError(f"min_samples can be {MAX_NEIGHBORS} at most, not {min_samples}.")
