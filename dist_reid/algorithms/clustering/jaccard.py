"""k-reciprocal encoding (Zhong et al., CVPR 2017): each image as a sparse row of weights.

Two images are close in Jaccard distance when their rows overlap. A set of neighbours for every
image is a sparse matrix of ones, so the set algebra here is sparse matrix algebra, which
the threads share by blocks of rows.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numba import njit
from scipy.sparse import csr_array, get_index_dtype, vstack
from torch import Tensor

from dist_reid.ops.cpu.sketches import pair_cosines
from dist_reid.ops.cpu.threads import spans, thread_map

# Camera-aware Jaccard (Chen et al., CVPR 2024): list lengths, then the rows that are averaged.
SAME_CAMERA_K1, OTHER_CAMERA_K1 = 6, 21
SAME_CAMERA_K2, OTHER_CAMERA_K2 = 2, 4

_MOST_BLOCKS, _SMALLEST_BLOCK = 64, 1024


def encode(
    features: np.ndarray | Tensor,
    lists: np.ndarray | Tensor,
    *,
    k2: int,
    camera_aware: bool = False,
    same_camera_k1: int = SAME_CAMERA_K1,
    same_camera_k2: int = SAME_CAMERA_K2,
    other_camera_k2: int = OTHER_CAMERA_K2,
) -> csr_array:
    """V [n, n], whose rows sum to 1, from all rows' lists as `cluster_neighbors` gives them."""
    features, lists = np.ascontiguousarray(features), np.asarray(lists)
    if camera_aware:
        same, other = np.hsplit(lists, [min(same_camera_k1, len(lists))])
        sets = _mutual(same) + _mutual(other)
        averaged = np.hstack([same[:, :same_camera_k2], other[:, :other_camera_k2]])
    else:
        sets = expanded_sets(lists, lists.shape[1])
        averaged = lists[:, :k2]
    return weigh(features, sets, 2.0, averaged)


def expanded_sets(lists: np.ndarray, k1: int) -> csr_array:
    """Each row's mutual neighbours, and their closest ones where over two thirds are in already."""
    closest = _mutual(lists[:, : round(k1 / 2) + 1])  # symmetric, so its own transpose
    sizes = np.diff(closest.indptr)

    def expand(rows: slice) -> csr_array:
        mutual = _mutual_rows(lists, rows)
        joining = (mutual @ closest).multiply(mutual)  # [i, j]: how many of j's closest i has
        joining.data = np.float32(3 * joining.data > 2 * sizes[joining.indices])
        joining.eliminate_zeros()
        return mutual + joining @ closest

    return _by_blocks(expand, len(lists))


def weigh(
    features: np.ndarray, sets: csr_array, sharpness: float | np.ndarray, averaged: np.ndarray
) -> csr_array:
    """The softmax of `sharpness` * cosine over each set, then the mean of the `averaged` rows."""
    count = len(features)
    cosines = pair_cosines(features, features, sets.indptr, sets.indices)
    weights = csr_array((cosines, sets.indices, sets.indptr), shape=sets.shape)
    factors = np.broadcast_to(np.float32(sharpness), count)

    def softmax(rows: slice) -> None:
        starts = sets.indptr[rows.start : rows.stop + 1]
        values, sizes = weights.data[starts[0] : starts[-1]], np.diff(starts)
        np.exp((values - 1) * np.repeat(factors[rows], sizes), out=values)
        values /= np.repeat(np.add.reduceat(values, starts[:-1] - starts[0]), sizes)

    def average(rows: slice) -> csr_array:
        shares = _as_sets(averaged[rows], count)
        sizes = np.diff(shares.indptr)
        shares.data /= np.repeat(sizes, sizes)
        return shares @ weights

    thread_map(softmax, _blocks(count))
    return _by_blocks(average, count)


def _blocks(count: int) -> list[slice]:
    # A few large ones, since each sparse product clears a scratch row as wide as the whole set.
    return spans(0, count, max(count // _MOST_BLOCKS, _SMALLEST_BLOCK))


def _by_blocks(rows_of: Callable[[slice], csr_array], count: int) -> csr_array:
    return vstack(thread_map(rows_of, _blocks(count)), format="csr")


def _as_sets(lists: np.ndarray, count: int) -> csr_array:
    listed = lists >= 0
    index = get_index_dtype(maxval=lists.size)
    starts = np.concatenate([[0], listed.sum(axis=1).cumsum()]).astype(index)
    ones = np.ones(starts[-1], np.float32)
    return csr_array((ones, lists[listed].astype(index), starts), shape=(len(lists), count))


def _mutual(lists: np.ndarray) -> csr_array:
    return _by_blocks(partial(_mutual_rows, np.ascontiguousarray(lists)), len(lists))


def _mutual_rows(lists: np.ndarray, rows: slice) -> csr_array:
    return _as_sets(_listing_back(lists, rows.start, rows.stop), len(lists))


@njit(cache=True, nogil=True)
def _listing_back(lists: np.ndarray, start: int, stop: int) -> np.ndarray:
    """These rows' lists, with -1 for each neighbour whose own list lacks the row."""
    kept = lists[start:stop].copy()
    for i in range(start, stop):
        for place, j in enumerate(lists[i]):
            found = False
            for back in range(lists.shape[1]):
                found |= lists[j, back] == i
            if not found:
                kept[i - start, place] = -1
    return kept
