"""How good a clustering is: from its labels alone, and against true identities."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln


class _Overlaps(NamedTuple):
    """The contingency table of two partitions: its non-zero cells and its margins."""

    cells: np.ndarray
    first: np.ndarray
    second: np.ndarray


def clustering_health(
    labels: np.ndarray, previous_labels: np.ndarray | None, cameras: np.ndarray | None
) -> dict[str, float]:
    """Signs that need no identities. One that cannot be measured is left out.

    `largest_share` is of all the images, `cross_camera_share` is of the clusters, and `stability`
    is the adjusted Rand index against the previous labels.
    """
    clustered = labels >= 0
    sizes = np.bincount(labels[clustered])
    health = {"largest_share": float(sizes.max(initial=0) / max(len(labels), 1))}
    if not clustered.any():
        return health
    if previous_labels is not None:
        health["stability"] = _adjusted_rand(_overlaps(labels, previous_labels))
    if cameras is not None and (cameras != cameras[0]).any():
        members, seen_by = labels[clustered], cameras[clustered]
        one_camera = np.empty(len(sizes), cameras.dtype)
        one_camera[members] = seen_by
        spanning = np.unique(members[seen_by != one_camera[members]])
        health["cross_camera_share"] = float(len(spanning) / np.count_nonzero(sizes))
    return health


def clustering_scores(labels: np.ndarray, identities: np.ndarray) -> dict[str, float]:
    """scikit-learn's `ami`, `ari`, `fowlkes_mallows` and `v_measure`, from one sparse table.

    Each outlier is a cluster of its own. Images of identity -1 are left out; if all are, there
    are no scores.
    """
    known = identities >= 0
    if not known.any():
        return {}
    table = _overlaps(labels[known], identities[known])
    both, first, second = map(_pairs, table)
    if both == first == second:  # The same partition, for which the ratios can be 0 / 0.
        ami = v_measure = 1.0
    else:
        mean_entropy = (_entropy(table.first) + _entropy(table.second)) / 2
        information = max(2 * mean_entropy - _entropy(table.cells), 0)
        by_chance = _expected_information(table.first, table.second)
        ami = (information - by_chance) / (mean_entropy - by_chance)
        v_measure = information / mean_entropy
    return {
        "ami": ami,
        "ari": _adjusted_rand(table),
        "fowlkes_mallows": both / (first * second) ** 0.5 if both else 0.0,
        "v_measure": v_measure,
    }


def _overlaps(first: np.ndarray, second: np.ndarray) -> _Overlaps:
    rows, row_sizes = partition(first)
    columns, column_sizes = partition(second)
    cells = np.unique(rows * len(column_sizes) + columns, return_counts=True)[1]
    return _Overlaps(cells, row_sizes, column_sizes)


def partition(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's part, and the parts' sizes. Each outlier is a part."""
    distinct = np.where(labels < 0, -1 - np.arange(len(labels)), labels)
    return np.unique(distinct, return_inverse=True, return_counts=True)[1:]


def _pairs(sizes: np.ndarray) -> int:
    """How many pairs share a part, as a Python integer, since products of these overflow."""
    return int((sizes * (sizes - 1) // 2).sum())


def _adjusted_rand(table: _Overlaps) -> float:
    both, first, second = map(_pairs, table)
    if both == first == second:
        return 1.0
    every = _pairs(table.cells.sum(keepdims=True))
    return 2 * (both * every - first * second) / ((first + second) * every - 2 * first * second)


def _entropy(sizes: np.ndarray) -> float:
    shares = sizes / sizes.sum()
    return float(-(shares * np.log(shares)).sum())


def _expected_information(first: np.ndarray, second: np.ndarray) -> float:
    """The mean mutual information of shuffled labels (Vinh, Epps and Bailey, JMLR 2010).

    A pair of parts counts by its two sizes alone, and n rows have under sqrt(2n) distinct sizes.
    """
    total = int(first.sum())
    log_factorial = gammaln(np.arange(1, total + 2))
    sizes, repeats = np.unique(second, return_counts=True)
    expected = 0.0
    for a, count in zip(*np.unique(first, return_counts=True), strict=True):
        # The overlap is hypergeometric. Its tails beyond this reach weigh under 1e-9.
        mean = a * sizes / total
        reach = 8 * np.sqrt(mean) + 6
        least = np.maximum(np.maximum(a + sizes - total, 1), (mean - reach).astype(np.int64))
        most = np.minimum(np.minimum(a, sizes), (mean + reach).astype(np.int64))
        lengths = most - least + 1
        part = np.repeat(np.arange(len(sizes)), lengths)
        shared = np.arange(len(part)) + (least - np.cumsum(lengths) + lengths)[part]
        b = sizes[part]
        margins = log_factorial[sizes] + log_factorial[total - sizes]
        margins += log_factorial[a] + log_factorial[total - a] - log_factorial[total]
        cells = (shared, a - shared, b - shared, total - a - b + shared)
        chance = np.exp(margins[part] - sum(log_factorial[cell] for cell in cells))
        expected += count * (repeats[part] * chance * shared * np.log(shared / mean[part])).sum()
    return float(expected / total)


def b_cubed(labels: np.ndarray, identities: np.ndarray) -> float:
    """The F score of each image's precision and recall (Bagga and Baldwin, 1998)."""
    (found, found_sizes), (true, true_sizes) = partition(labels), partition(identities)
    cells, cell_sizes = partition(found * len(true_sizes) + true)
    precision = (cell_sizes[cells] / found_sizes[found]).mean()
    recall = (cell_sizes[cells] / true_sizes[true]).mean()
    return float(2 * precision * recall / (precision + recall))
