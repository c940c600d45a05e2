"""Searches that ranks share."""

from unittest.mock import patch

import torch
from support.labelling import sightings

from dist_reid.algorithms import neighbors
from dist_reid.distributed import shared_search
from dist_reid.errors import UserError

# Rows, k, and whether only the same camera counts (None: no cameras).
CASES = [(300, 10, None), (300, 40, False), (300, 40, True), (2, 5, None), (31, 30, False)]


def rows_of(count, same_camera):
    """Every row has copies in the other shards."""
    rows = torch.from_numpy(sightings(list(range(50))))[torch.arange(count) % 50]
    return rows, None if same_camera is None else torch.arange(count) % 11


def search_on_ranks(world):
    """The lists, and the most rows that this rank searched at once."""

    def work(searcher):
        inputs = ((*rows_of(count, same), k, bool(same)) for count, k, same in CASES)
        return [searcher(rows, k, cameras, same) for rows, cameras, k, same in inputs]

    with (
        patch.object(shared_search, "_BLOCK", 32),
        patch.object(neighbors, "top_k", wraps=neighbors.top_k) as top_k,
    ):
        lists = shared_search.on_first_with_search(world, "auto", work)
    return lists, max(len(rows) for call in top_k.call_args_list for rows in call.args[:2])


def search_that_fails(world):
    failure = UserError("No room.") if world.rank == 2 else None
    with patch.object(neighbors, "top_k", wraps=neighbors.top_k, side_effect=failure):
        rows, _ = rows_of(30, None)
        return shared_search.on_first_with_search(world, "auto", lambda x: x(rows, 3, None, False))
