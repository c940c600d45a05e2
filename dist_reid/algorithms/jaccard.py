"""k-reciprocal encoding (Zhong et al., CVPR 2017): each image as a sparse row of weights.

Two images are close in Jaccard distance when their rows overlap. A set of neighbours for every
image is a sparse matrix of ones, so the set algebra here is sparse matrix algebra.
"""

import numpy as np
from scipy.sparse import csr_array, get_index_dtype
from torch import Tensor

from dist_reid.ops.sketches import pair_cosines

# Camera-aware Jaccard (Chen et al., CVPR 2024): list lengths, then the rows that are averaged.
SAME_CAMERA_K1, OTHER_CAMERA_K1 = 6, 21
SAME_CAMERA_K2, OTHER_CAMERA_K2 = 2, 4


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
    mutual = _mutual(lists)
    closest = _mutual(lists[:, : round(k1 / 2) + 1])  # symmetric, so its own transpose
    joining = (mutual @ closest).multiply(mutual)  # [i, j]: how many of j's closest i has
    joining.data = np.float32(3 * joining.data > 2 * np.diff(closest.indptr)[joining.indices])
    joining.eliminate_zeros()
    return mutual + joining @ closest


def weigh(
    features: np.ndarray, sets: csr_array, sharpness: float | np.ndarray, averaged: np.ndarray
) -> csr_array:
    """The softmax of `sharpness` * cosine over each set, then the mean of the `averaged` rows."""
    logits = pair_cosines(features, features, sets.indptr, sets.indices) - 1
    logits *= np.repeat(np.broadcast_to(np.float32(sharpness), len(features)), np.diff(sets.indptr))
    weights = csr_array((np.exp(logits), sets.indices, sets.indptr), shape=sets.shape)
    return _summing_to_one(_as_sets(averaged)) @ _summing_to_one(weights)


def _as_sets(lists: np.ndarray) -> csr_array:
    listed = lists >= 0
    index = get_index_dtype(maxval=lists.size)
    starts = np.concatenate([[0], listed.sum(axis=1).cumsum()]).astype(index)
    ones = np.ones(starts[-1], np.float32)
    return csr_array((ones, lists[listed].astype(index), starts), shape=(len(lists), len(lists)))


def _mutual(lists: np.ndarray) -> csr_array:
    sets = _as_sets(lists)
    return sets.multiply(sets.T)


def _summing_to_one(rows: csr_array) -> csr_array:
    rows.data /= np.repeat(rows.sum(axis=1), np.diff(rows.indptr))
    return rows
