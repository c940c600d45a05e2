"""Making clusters respect known pairs.

What is known to be one object is joined. A cluster that then holds rows known to differ is built
again by average linkage, which never joins those. All other clusters stay as they were, unless
there is a least cosine: then all are built again, and the linkage stops there.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from dist_reid.algorithms.clustering.scores import partition
from dist_reid.algorithms.memory import group_sums
from dist_reid.ops.cpu.sketches import pair_cosines


class Constraints(NamedTuple):
    groups: np.ndarray
    """[n]: rows of one number are one object. -1 says nothing."""
    apart: csr_array
    """[n, statements]: rows that share a column are different objects, unless of one group."""


def constrain(
    labels: np.ndarray,
    features: np.ndarray,
    neighbors: np.ndarray,
    constraints: Constraints,
    least_cosine: float = -np.inf,
) -> np.ndarray:
    """A number for each row, shared by the rows of one object. `neighbors` is [n, k]."""
    groups, clusters = partition(constraints.groups)[0], partition(labels)[0]
    count = groups.max() + 1
    joined = _components(groups, count + clusters)[:count]  # of each group
    statements = _union(constraints.apart, groups)
    shared = group_sums(statements, joined)
    disputed = shared.max(axis=1).toarray().ravel() > 1 if shared.nnz else None
    if least_cosine > -np.inf:
        disputed = np.bincount(joined) > 1
    if disputed is None or not disputed.any():
        return joined[groups]

    rows = np.flatnonzero(disputed[joined[groups]])
    members, units = np.unique(groups[rows], return_inverse=True)
    linked = (neighbors[rows] >= 0) & (clusters[neighbors[rows]] == clusters[rows, None])
    ends = units[linked.nonzero()[0]], members.searchsorted(groups[neighbors[rows][linked]])
    sums, sizes = group_sums(features[rows], units), np.bincount(units)
    rebuilt = _average_linkage(sums, sizes, ends, statements[members], least_cosine)
    joined[members] = joined.max() + 1 + rebuilt
    return joined[groups]


def _average_linkage(
    sums: np.ndarray,
    sizes: np.ndarray,
    ends: tuple[np.ndarray, np.ndarray],
    statements: csr_array,
    least_cosine: float,
) -> np.ndarray:
    """Merge along the links, every pair of mutually nearest units at once, until none is left."""
    result, (first, second) = np.arange(len(sums)), ends
    alive = result.copy()  # the number in `result` of each unit that still has links
    while True:
        low, high = np.minimum(first, second), np.maximum(first, second)
        first, second = np.divmod(np.unique((low * len(sums) + high)[low != high]), len(sums))
        allowed = statements[first].multiply(statements[second]).sum(axis=1) == 0
        first, second = first[allowed], second[allowed]
        starts = first.searchsorted(np.arange(len(sums) + 1))
        cosines = pair_cosines(sums, sums, starts, second) / (sizes[first] * sizes[second])
        first, second, cosines = (x[cosines > least_cosine] for x in (first, second, cosines))
        if not len(first):
            return _roots(result)
        order = np.argsort(-cosines, kind="stable").argsort()
        best = np.full(len(sums), len(order))
        for end in first, second:
            np.minimum.at(best, end, order)
        mutual = (best[first] == order) & (best[second] == order)
        result[alive[second[mutual]]] = alive[first[mutual]]

        kept = best < len(order)
        kept[second[mutual]] = False
        into = np.where(kept, kept.cumsum() - 1, -1)
        into[second[mutual]] = into[first[mutual]]
        sums, sizes, statements = (
            group_sums(sums, into),
            group_sums(sizes, into),
            _union(statements, into),
        )
        alive, first, second = alive[kept], into[first], into[second]


def _roots(parents: np.ndarray) -> np.ndarray:
    return _components(np.arange(len(parents)), parents)


def _components(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    size = max(first.max(), second.max()) + 1
    links = coo_array((np.ones(len(first), bool), (first, second)), (size, size))
    return connected_components(links, directed=False)[1].astype(np.int64)


def _union(statements: csr_array, groups: np.ndarray) -> csr_array:
    """[groups, statements]: 1 where any of a group's rows has the statement."""
    return group_sums(statements, groups).sign()
