"""k-reciprocal re-ranking (Zhong et al., CVPR 2017), from sparse rows and a block at a time."""

from collections.abc import Callable

import numpy as np
import torch
from numba import njit
from torch import Tensor

from dist_reid.algorithms.clustering.jaccard import expanded_sets, weigh
from dist_reid.algorithms.clustering.overlaps import Rows, add_overlaps, jaccard_distance
from dist_reid.algorithms.neighbors import neighbor_lists
from dist_reid.algorithms.ranking.matches import Truth, score_matches
from dist_reid.ops.cpu.threads import spans, thread_map
from dist_reid.ops.match_ranks import match_ranks_by_score
from dist_reid.ops.search import Backend, on_host, top_k

K1, K2 = 20, 6
EUCLIDEAN_SHARE = 0.3
_DISTANCES_AT_ONCE = 2**23  # for each thread


def match_reranked(
    query: Tensor, gallery: Tensor, truth: Truth, backend: Backend = "auto"
) -> np.ndarray:
    """[n, 2]: AP and first-match rank of each query, after re-ranking."""
    distances = reranked_distances(query, gallery, backend)

    def match(part: slice) -> np.ndarray:
        pairs, block = truth.pairs(part), distances(part)
        scores = np.negative(block, out=block)
        return score_matches(pairs, match_ranks_by_score(scores, pairs.starts, pairs.gallery))

    parts = spans(0, len(query), max(1, _DISTANCES_AT_ONCE // len(gallery)))
    return np.concatenate(thread_map(match, parts))


def reranked_distances(
    query: Tensor, gallery: Tensor, backend: Backend = "auto"
) -> Callable[[slice], np.ndarray]:
    """A function from a slice of the queries to their distances [b, g] to the gallery."""
    together = torch.cat([query, gallery])
    lists = on_host(neighbor_lists(together, range(len(together)), K1 + 1, backend=backend)[1])
    # The squared distance 2 - 2 cos, over its row's maximum, is (1 - cos) / spread.
    farthest, _ = top_k(-together, together, 1, backend=backend)
    spreads = on_host(1 + farthest).clip(min=1e-6)  # [n + g, 1]
    features = on_host(together)
    encoding = weigh(features, expanded_sets(lists, K1), 1 / spreads[:, 0], lists[:, :K2])
    rows, index = Rows.of(encoding), Rows.index_of(encoding[len(query) :])

    def distances(part: slice) -> np.ndarray:
        block = features[part] @ features[len(query) :].T
        _blend(block, spreads, rows, part.start, index)
        return block

    return distances


@njit(cache=True, nogil=True)
def _blend(block: np.ndarray, spreads: np.ndarray, rows: Rows, start: int, index: Rows) -> None:
    """Turn cosines into re-ranked distances. Rows that do not overlap have Jaccard distance 1."""
    jaccard_share = 1 - EUCLIDEAN_SHARE
    sums, touched = np.zeros(block.shape[1]), np.empty(block.shape[1] + 1, np.uint32)
    for i in range(len(block)):
        slope = EUCLIDEAN_SHARE / spreads[start + i, 0]
        for j in range(block.shape[1]):
            block[i, j] = jaccard_share + slope * (1.0 - block[i, j])
        for place in range(add_overlaps(rows, start + i, index, sums, touched)):
            column = touched[place]
            block[i, column] -= jaccard_share * (1.0 - jaccard_distance(sums[column]))
            sums[column] = 0
