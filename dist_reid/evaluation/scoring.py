"""Scoring a network on queries and a gallery, each rank its shard."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dist_reid.algorithms.ranking.matches import RankMetrics, summarize
from dist_reid.algorithms.ranking.metrics import match_queries, score_rankings
from dist_reid.data.store import ImageStore, open_store
from dist_reid.distributed.world import World
from dist_reid.errors import UserError
from dist_reid.evaluation.protocol import Protocol
from dist_reid.inference.embedding import embed_store
from dist_reid.models.network import Network
from dist_reid.ops.search import Backend


@dataclass(frozen=True)
class TestSet:
    protocol: Protocol
    query: ImageStore
    gallery: ImageStore

    @classmethod
    def open(cls, protocol: Protocol, size: tuple[int, int], cache_gb: float) -> "TestSet":
        """Decode a protocol's images, or refuse it if it gives no score."""
        if reason := protocol.why_unscorable():
            raise UserError(reason)
        query = open_store(protocol.query, size, cache_gb=cache_gb, skip_unreadable=False)
        lenient = protocol.gallery_is_training  # What training goes without, it can too.
        gallery = open_store(protocol.gallery, size, cache_gb=cache_gb, skip_unreadable=lenient)
        return cls(replace(protocol, query=query.images, gallery=gallery.images), query, gallery)

    def score(
        self,
        network: Network,
        world: World,
        dtype: torch.dtype,
        batch_size: int | str,
        *,
        stop_requested: Callable[[], bool] = lambda: False,
    ) -> RankMetrics:
        return self.rank(*self.embed(network, world, dtype, batch_size, stop_requested), world)

    def embed(
        self,
        network: Network,
        world: World,
        dtype: torch.dtype,
        batch_size: int | str,
        stop_requested: Callable[[], bool] = lambda: False,
    ) -> tuple[Tensor, Tensor]:
        """The queries' and the gallery's embeddings, on every rank."""
        query = embed_store(network, self.query, world, dtype, batch_size, stop_requested)
        if self.gallery.fingerprint == self.query.fingerprint:
            return query, query
        return query, embed_store(network, self.gallery, world, dtype, batch_size, stop_requested)

    def rank(
        self,
        query: Tensor,
        gallery: Tensor,
        world: World,
        *,
        rerank: bool = False,
        backend: Backend = "auto",
    ) -> RankMetrics:
        """The scores of the embeddings that `embed` gave."""
        truth = self.protocol.truth()
        if rerank:
            return world.on_first(
                lambda: score_rankings(query, gallery, truth, rerank=True, backend=backend)
            )
        shard = world.shard(len(query))
        mine = slice(shard.start, shard.stop)
        matches = match_queries(query[mine], gallery, truth.of_queries(mine))
        return summarize(world.gather_rows(torch.from_numpy(matches)))
