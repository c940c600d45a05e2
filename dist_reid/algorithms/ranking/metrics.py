"""Evaluation of embeddings: mean average precision and CMC."""

from itertools import pairwise
from typing import Any

import numpy as np
from torch import Tensor

from dist_reid.algorithms.arrays import Array, as_labels, check_same_width, unit_rows
from dist_reid.algorithms.ranking.matches import RankMetrics, Truth, score_matches, summarize
from dist_reid.errors import UserError
from dist_reid.ops.match_ranks import match_ranks_by_cosine
from dist_reid.ops.search import Backend

__all__ = ["RankMetrics", "match_queries", "rank_metrics", "score_rankings", "summarize"]

_PAIRS_AT_ONCE = 2**21  # a few huge identities would otherwise make queries x gallery of them


def rank_metrics(
    query: Array,
    gallery: Array,
    query_ids: Any,
    gallery_ids: Any,
    query_cameras: Any = None,
    gallery_cameras: Any = None,
    *,
    rerank: bool = False,
    backend: Backend = "auto",
) -> RankMetrics:
    """Rank the gallery for each query by cosine, ties by index, and score the rankings.

    Identities and cameras are numbers or strings. Gallery images with both the query's identity
    and its camera are left out; without cameras, none is. Queries that are left without a match
    are skipped and counted. `rerank` uses k-reciprocal re-ranking (Zhong et al., CVPR 2017),
    whose neighbours `backend` finds.
    """
    gallery_rows = unit_rows(gallery, "gallery")
    query_rows = unit_rows(query, "query").to(gallery_rows.device)
    check_same_width(query_rows, gallery_rows, "query and gallery")
    if (query_cameras is None) != (gallery_cameras is None):
        raise UserError("Give both query_cameras and gallery_cameras, or neither.")
    if query_cameras is None:
        query_cameras, gallery_cameras = np.zeros(len(query_rows)), np.ones(len(gallery_rows))
    labels = query_ids, gallery_ids, query_cameras, gallery_cameras
    truth = _truth(query_rows, gallery_rows, *labels)
    if not truth.counts.any():
        raise UserError(
            "No query has a match: none of the queries' identities occurs in the gallery. "
            "Check that both use the same names or numbers."
        )
    return score_rankings(query_rows, gallery_rows, truth, rerank=rerank, backend=backend)


def score_rankings(
    query: Tensor, gallery: Tensor, truth: Truth, *, rerank: bool, backend: Backend = "auto"
) -> RankMetrics:
    """The scores of unit rows."""
    if rerank:
        from dist_reid.algorithms.ranking.reranking import (
            match_reranked,  # spares the rest SciPy's import
        )

        return summarize(match_reranked(query, gallery, truth, backend))
    return summarize(match_queries(query, gallery, truth))


def _truth(query: Tensor, gallery: Tensor, *labels: Any) -> Truth:
    names = "query_ids", "gallery_ids", "query_cameras", "gallery_cameras"
    return Truth.of(*map(as_labels, labels, names, [len(query), len(gallery)] * 2))


def match_queries(query: Tensor, gallery: Tensor, truth: Truth) -> np.ndarray:
    """[n, 2]: AP and first-match rank of each query, or NaN. The queries may be a shard."""
    matches = np.full((len(query), 2), np.nan)
    cuts = np.flatnonzero(np.diff(truth.counts.cumsum() // _PAIRS_AT_ONCE)) + 1
    for start, stop in pairwise([0, *cuts, len(query)]):
        pairs = truth.pairs(slice(start, stop))
        if len(pairs.gallery):
            places = match_ranks_by_cosine(query[start:stop], gallery, pairs.starts, pairs.gallery)
            matches[start:stop] = score_matches(pairs, places)
    return matches
