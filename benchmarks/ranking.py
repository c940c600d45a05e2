"""Evaluation and re-ranking, from embeddings to mAP, beside torchreid.

Install torchreid from its repository, KaiyangZhou/deep-person-reid: the package on PyPI lacks the
Cython evaluation, and would make a slow peer.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import dist_reid
from benchmarks import inputs
from benchmarks.inputs import Embeddings
from benchmarks.measure import Case, Unavailable

Sides = Callable[[], tuple[Embeddings, Embeddings]]


def cases(embeddings: Path | None = None) -> list[Case]:
    def real() -> tuple[Embeddings, Embeddings]:
        query = inputs.market_split(embeddings, "query")
        return query, inputs.market_split(embeddings, "bounding_box_test")

    def generated(queries: int, gallery: int, width: int, size: str) -> tuple[str, Sides, str]:
        def sides() -> tuple[Embeddings, Embeddings]:
            both = inputs.generated(queries + gallery, width)
            return both[:queries], both[queries:]

        return f"generated {queries:,} against {gallery:,} x {width}", sides, size

    sets = [
        generated(500, 2_000, 384, "small"),
        ("real Market-1501", real, "usual"),
        generated(3_368, 15_913, 384, "usual"),  # Market-1501's size
        generated(3_368, 15_913, 2048, "usual"),
        generated(11_659, 82_161, 384, "large"),  # MSMT17's: dense arrays take tens of GB
    ]
    return [
        Case(
            stage,
            name,
            partial(_ours, sides, rerank),
            {} if size == "large" else {"torchreid": partial(_torchreid, sides, rerank)},
            size,
        )
        for stage, rerank in [("Evaluation", False), ("Re-ranking", True)]
        for name, sides, size in sets
    ]


def _labels(query: Embeddings, gallery: Embeddings) -> tuple:
    return query.identities, gallery.identities, query.cameras, gallery.cameras


def _ours(sides: Sides, rerank: bool) -> Callable[[], dict[str, float]]:
    query, gallery = sides()
    dist_reid.rank_metrics(query.rows[:2], gallery.rows[:2], [0, 1], [0, 1], rerank=rerank)

    def work() -> dict[str, float]:
        labels = _labels(query, gallery)
        metrics = dist_reid.rank_metrics(query.rows, gallery.rows, *labels, rerank=rerank)
        return {"mAP": metrics.mean_ap}

    return work


def _torchreid(sides: Sides, rerank: bool) -> Callable[[], dict[str, float]]:
    import torch

    try:
        from torchreid.metrics import compute_distance_matrix, evaluate_rank, rank
        from torchreid.utils import re_ranking
    except ImportError as error:
        raise Unavailable("torchreid is not installed from its repository") from error
    if not rank.IS_CYTHON_AVAI:
        raise Unavailable("torchreid's Cython evaluation is not built")
    query, gallery = sides()
    left, right = torch.from_numpy(query.rows), torch.from_numpy(gallery.rows)

    def work() -> dict[str, float]:
        if rerank:
            # It squares what it is given, so plain distances give the published method.
            pairs = (left, right), (left, left), (right, right)
            squares = (compute_distance_matrix(*pair) for pair in pairs)
            distances = re_ranking(*(x.clamp_(min=0).sqrt_().numpy() for x in squares))
        else:
            distances = compute_distance_matrix(left, right, "cosine").numpy()
        return {"mAP": evaluate_rank(distances, *_labels(query, gallery))[1]}

    return work
