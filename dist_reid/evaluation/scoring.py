"""Scoring a network on queries and a gallery, each rank its shard."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from dist_reid.algorithms.ranking.matches import RankMetrics, summarize
from dist_reid.algorithms.ranking.metrics import match_queries, rank_metrics
from dist_reid.data.sets import ImageSet
from dist_reid.data.store import ImageStore, open_store
from dist_reid.distributed.world import World
from dist_reid.errors import UserError
from dist_reid.inference.embedding import embed_store
from dist_reid.models.network import Network


@dataclass(frozen=True)
class TestSet:
    query: ImageStore
    gallery: ImageStore

    @classmethod
    def open(
        cls, query: ImageSet, gallery: ImageSet, size: tuple[int, int], cache_gb: float
    ) -> "TestSet":
        if reason := why_unscorable(query, gallery):
            raise UserError(reason)
        stores = [
            open_store(images, size, cache_gb=cache_gb, skip_unreadable=False)
            for images in (query, gallery)
        ]
        return cls(*stores)

    def score(
        self,
        network: Network,
        world: World,
        dtype: torch.dtype,
        batch_size: int | str,
        *,
        rerank: bool = False,
        stop_requested: Callable[[], bool] = lambda: False,
    ) -> RankMetrics:
        query = embed_store(network, self.query, world, dtype, batch_size, stop_requested)
        gallery = query
        if self.gallery.fingerprint != self.query.fingerprint:
            gallery = embed_store(network, self.gallery, world, dtype, batch_size, stop_requested)
        truth = _truth(self.query.images, self.gallery.images)
        if rerank:
            return world.on_first(lambda: rank_metrics(query, gallery, *truth, rerank=True))
        query_ids, gallery_ids, query_cameras, gallery_cameras = truth
        shard = world.shard(len(query))
        mine = slice(shard.start, shard.stop)
        matches = match_queries(
            query[mine], gallery, query_ids[mine], gallery_ids, query_cameras[mine], gallery_cameras
        )
        return summarize(world.gather_rows(matches))


def why_unscorable(query: ImageSet, gallery: ImageSet) -> str | None:
    """Why no query could have a match, if none could."""
    if not (len(query) and len(gallery)) or query.identities is None:
        return (
            "The data has no labelled queries and gallery. If its folders are identities, set "
            "data.folders=identity."
        )
    query_ids, gallery_ids, query_cameras, gallery_cameras = _truth(query, gallery)
    seen_by: dict[int, set[int]] = {}
    for identity, camera in zip(gallery_ids.tolist(), gallery_cameras.tolist(), strict=True):
        seen_by.setdefault(identity, set()).add(camera)
    for identity, camera in zip(query_ids.tolist(), query_cameras.tolist(), strict=True):
        if seen_by.get(identity, set()) - {camera}:
            return None
    if query.cameras is None:
        return "No query has a match: no test identity has a second image."
    return (
        "No query has a match: no test identity appears in a second camera. With a single "
        "camera, leave the cameras out of the data."
    )


def _truth(
    query: ImageSet, gallery: ImageSet
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    assert query.identities is not None and gallery.identities is not None
    if query.cameras is not None and gallery.cameras is not None:
        return query.identities, gallery.identities, query.cameras, gallery.cameras
    # With each file as its own camera, a query loses only itself from the gallery.
    numbers: dict[object, int] = {}
    files = [numbers.setdefault(file, len(numbers)) for file in query.files() + gallery.files()]
    query_files, gallery_files = np.split(np.array(files), [len(query)])
    return query.identities, gallery.identities, query_files, gallery_files
