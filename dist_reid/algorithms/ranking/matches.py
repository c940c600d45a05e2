"""Mean average precision and CMC from the places of the true matches. Imports no torch."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dist_reid.errors import UserError

CMC_RANKS = 50


@dataclass(frozen=True)
class RankMetrics:
    """Scores as fractions. `cmc[r - 1]` is the share of queries with a match in the first r."""

    mean_ap: float
    cmc: np.ndarray
    skipped_queries: int


@dataclass(frozen=True)
class Pairs:
    """Each query with the gallery images of its identity, by query and then by gallery index."""

    starts: np.ndarray  # [n + 1], where each query's pairs begin
    queries: np.ndarray
    gallery: np.ndarray
    dropped: (
        np.ndarray
    )  # a source, such as the camera, is the same too, so the image leaves the ranking


@dataclass(frozen=True)
class Truth:
    """Who and where the queries are, with the gallery indexed by identity."""

    by_identity: np.ndarray  # [g] gallery indices
    first: np.ndarray  # [n], where each query's identity begins in `by_identity`
    counts: np.ndarray  # [n]
    sources: tuple[np.ndarray, np.ndarray]  # [k, n] and [k, g]: what a match may not share

    @classmethod
    def of(cls, query_ids: ArrayLike, gallery_ids: ArrayLike, *sources: ArrayLike) -> "Truth":
        """`sources` come in twos: the queries' cameras and the gallery's, then tracks, if any."""
        query_ids, gallery_ids = _numbered(query_ids, gallery_ids)
        by_identity = np.argsort(gallery_ids, kind="stable")
        first = np.searchsorted(gallery_ids[by_identity], query_ids, side="left")
        counts = np.searchsorted(gallery_ids[by_identity], query_ids, side="right") - first
        of_queries, of_gallery = zip(*map(_numbered, sources[::2], sources[1::2]), strict=True)
        return cls(by_identity, first, counts, (np.stack(of_queries), np.stack(of_gallery)))

    def of_queries(self, rows: slice) -> "Truth":
        sources = self.sources[0][:, rows], self.sources[1]
        return Truth(self.by_identity, self.first[rows], self.counts[rows], sources)

    def pairs(self, rows: slice) -> Pairs:
        counts = self.counts[rows]
        starts = np.concatenate([[0], np.cumsum(counts)])
        queries = np.repeat(np.arange(len(counts)), counts)
        gallery = self.by_identity[
            np.arange(starts[-1]) + (self.first[rows] - starts[:-1])[queries]
        ]
        dropped = np.zeros(len(gallery), bool)
        for of_queries, of_gallery in zip(*self.sources, strict=True):
            dropped |= of_queries[rows][queries] == of_gallery[gallery]
        return Pairs(starts, queries, gallery, dropped)


def _numbered(query_labels: ArrayLike, gallery_labels: ArrayLike) -> list[np.ndarray]:
    query_labels = np.asarray(query_labels)
    both = np.concatenate([query_labels, np.asarray(gallery_labels)])
    return np.split(np.unique(both, return_inverse=True)[1], [len(query_labels)])


def score_matches(pairs: Pairs, places: np.ndarray) -> np.ndarray:
    """[n, 2]: AP and first-match rank, given each pair's place (from 0) in the whole gallery."""
    count = len(pairs.starts) - 1
    order = np.lexsort((places, pairs.queries))
    kept = np.flatnonzero(~pairs.dropped[order])
    queries = pairs.queries[kept]
    hits = np.bincount(queries, minlength=count)
    earlier_hits = np.arange(len(kept)) - (np.cumsum(hits) - hits)[queries]
    earlier_dropped = kept - pairs.starts[queries] - earlier_hits
    ranks = places[order][kept] - earlier_dropped + 1
    precisions = np.bincount(queries, weights=(earlier_hits + 1) / ranks, minlength=count)

    matches = np.full((count, 2), np.nan)
    matches[hits > 0, 0] = precisions[hits > 0] / hits[hits > 0]
    matches[hits > 0, 1] = ranks[earlier_hits == 0]
    return matches


def match_scores(scores: np.ndarray, truth: Truth) -> np.ndarray:
    """[n, 2]: AP and first-match rank (from 1) per query, NaN for a query without a match.

    `scores` is [n, g]. Higher is better, and ties go to the lower gallery index.
    """
    pairs = truth.pairs(slice(None))
    places = np.argsort(np.argsort(-scores, axis=1, kind="stable"), axis=1)
    return score_matches(pairs, places[pairs.queries, pairs.gallery])


def summarize(matches: ArrayLike) -> RankMetrics:
    """Average the rows of `match_scores` or `match_queries`, which may be a CPU tensor."""
    precisions, ranks = np.asarray(matches).T
    scored = ~np.isnan(precisions)
    if not scored.any():
        raise UserError(
            "No query has a match in the gallery. A match is an image of the same identity from "
            "another camera: check the identities, and that there is more than one camera."
        )
    firsts = np.bincount(ranks[scored].astype(np.int64), minlength=CMC_RANKS + 1)
    cmc = np.cumsum(firsts[1 : CMC_RANKS + 1]) / scored.sum()
    return RankMetrics(float(precisions[scored].mean()), cmc, int((~scored).sum()))
