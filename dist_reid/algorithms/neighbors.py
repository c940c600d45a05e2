"""Nearest neighbours by cosine."""

import torch
from torch import Tensor

from dist_reid.algorithms.arrays import Array, check_count, check_same_width, like, unit_rows
from dist_reid.ops.search import Backend, top_k


def nearest_neighbors(
    queries: Array, keys: Array, k: int, *, backend: Backend = "auto"
) -> tuple[Array, Array]:
    """The cosines and indices [queries, k] of each query's nearest keys.

    Best first, ties by index. k is clamped to the number of keys. Pass the same array twice to
    search a set against itself, which is quicker.
    """
    k = check_count(k, "k")
    key_rows = unit_rows(keys, "keys")
    query_rows = key_rows if queries is keys else unit_rows(queries, "queries", allow_empty=True)
    check_same_width(query_rows, key_rows, "queries and keys")
    query_rows = query_rows.to(key_rows.device)
    cosines, indices = top_k(query_rows, key_rows, min(k, len(key_rows)), backend=backend)
    return like(cosines, queries), like(indices, queries)


def neighbor_lists(
    features: Tensor,
    rows: range,
    k: int,
    *,
    backend: Backend = "auto",
    cameras: Tensor | None = None,
    same_camera: bool = False,
) -> tuple[Tensor, Tensor]:
    """Cosines and indices [len(rows), min(k, n)] for a shard of the rows against all of them.

    With `cameras`, only other cameras count, or with `same_camera` only the row's own. Short lists
    end in -inf and -1. Except in lists of other cameras, a row comes first in its own list.
    """
    shard = slice(rows.start, rows.stop, rows.step)
    groups = None
    if cameras is not None:
        cameras = torch.as_tensor(cameras, device=features.device)
        groups = cameras[shard], cameras
    k = min(k, len(features))
    cosines, indices = top_k(
        features[shard], features, k, backend=backend, groups=groups, same_group=same_camera
    )
    if cameras is None or same_camera:
        _put_self_first(cosines, indices, torch.arange(len(features), device=indices.device)[shard])
    return cosines, indices


def _put_self_first(cosines: Tensor, indices: Tensor, selves: Tensor) -> None:
    """Copies of a row tie with it, and can push it down its list or off the end."""
    late = (indices[:, 0] != selves).nonzero()[:, 0]
    own = selves[late, None]
    ahead = (indices[late, :-1] == own).cumsum(dim=1) == 0  # these move down one place
    for table in cosines, indices:
        table[late, 1:] = torch.where(ahead, table[late, :-1], table[late, 1:])
    indices[late, :1] = own  # its cosine stays the best one, which is 1 but for rounding
