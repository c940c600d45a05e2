"""A search of rank 0's rows, shared among the ranks.

Each rank keeps its shard as queries, and sees the other rows a block at a time, with a running
top-k. Only rank 0's host ever holds them all.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from dist_reid.algorithms.neighbors import Searcher
from dist_reid.distributed.world import World
from dist_reid.ops.search import Backend

_BLOCK = 65_536  # rows

Lists = tuple[Tensor, Tensor]


class _Request(NamedTuple):
    rows: int
    width: int
    k: int
    cameras: Tensor | None
    same_camera: bool

    def cameras_of(self, span: range) -> Tensor | None:
        return None if self.cameras is None else self.cameras[span.start : span.stop]


def on_first_with_search[Result](
    world: World, backend: Backend, work: Callable[[Searcher], Result]
) -> Result:
    """As `world.on_first`, but the other ranks take their share of each search that it makes."""
    if world.size == 1:
        return work(Searcher(world.device, backend))
    searcher = _SharedSearcher(world.device, backend, world=world)

    def lead() -> Result:
        try:
            return work(searcher)
        finally:
            world.from_first(None)

    while world.rank and (request := world.from_first(None)):
        with suppress(Exception):  # Rank 0 has the error too, and `on_first` tells it.
            searcher.serve(request, torch.empty(0))
    return world.on_first(lead)


@dataclass(frozen=True)
class _SharedSearcher(Searcher):
    world: World = field(kw_only=True)

    def __call__(self, rows: Tensor, k: int, cameras: Tensor | None, same_camera: bool) -> Lists:
        request = _Request(len(rows), rows.shape[1], min(k, len(rows)), cameras, same_camera)
        return self.serve(self.world.from_first(request), rows)

    def serve(self, request: _Request, rows: Tensor) -> Lists:
        """Every rank calls this. `rows` and the result count on rank 0 alone."""
        world, own = self.world, self.world.shard(request.rows)
        shape = len(own), request.width
        mine = world.on_each(lambda: torch.empty(shape, device=self.device))
        for span, block in self._blocks(request, rows):
            if span.start in own:
                mine[span.start - own.start : span.stop - own.start] = block
        cosines = mine.new_full((len(own), request.k), -torch.inf)
        best = cosines, torch.full_like(cosines, -1, dtype=torch.int64)

        def with_block(best: Lists, span: range, keys: Tensor) -> Lists:
            if span.start in own:  # Searched as a whole, since pairs within it serve both ways.
                if span.start > own.start:
                    return best
                span, keys = own, mine
            cameras = request.cameras_of(own), request.cameras_of(span)
            cosines, indices = self.among(mine, keys, request.k, cameras, request.same_camera)
            return _merged(best, (cosines, indices.where(indices < 0, indices + span.start)))

        for span, block in self._blocks(request, rows):
            best = world.on_each(partial(with_block, best, span, block))
        return world.rows_on_first(best[0]), world.rows_on_first(best[1])

    def _blocks(self, request: _Request, rows: Tensor) -> Iterator[tuple[range, Tensor]]:
        """All rows in order, on the device. No block crosses from one shard into the next."""
        for rank in range(self.world.size):
            shard = self.world.shard(request.rows, rank)
            for start in shard[::_BLOCK]:
                span = range(start, min(start + _BLOCK, shard.stop))
                shape = len(span), request.width
                yield span, self.world.rows_from_first(rows[span.start : span.stop], shape)


def _merged(earlier: Lists, later: Lists) -> Lists:
    """The best of both. Ties go to the earlier list, whose indices are lower."""
    cosines, indices = (torch.cat(pair, dim=1) for pair in zip(earlier, later, strict=True))
    order = cosines.argsort(dim=1, descending=True, stable=True)[:, : earlier[0].shape[1]]
    return cosines.gather(1, order), indices.gather(1, order)
