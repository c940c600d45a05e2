"""Nearest neighbours by cosine."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dist_reid.algorithms.arrays import Array, check_count, check_same_width, like, unit_rows
from dist_reid.ops.search import Backend, top_k


@dataclass(frozen=True)
class Searcher:
    """Searches rows that lie on the host against themselves, on `device`."""

    device: torch.device
    backend: Backend = "auto"

    def __call__(
        self, rows: Tensor, k: int, cameras: Tensor | None, same_camera: bool
    ) -> tuple[Tensor, Tensor]:
        rows = rows.to(self.device)
        cosines, indices = self.among(rows, rows, k, (cameras, cameras), same_camera)
        return cosines.cpu(), indices.cpu()

    def among(
        self,
        queries: Tensor,
        keys: Tensor,
        k: int,
        cameras: tuple[Tensor | None, Tensor | None],
        same_camera: bool,
    ) -> tuple[Tensor, Tensor]:
        groups = None
        if cameras[0] is not None and cameras[1] is not None:
            groups = cameras[0].to(self.device), cameras[1].to(self.device)
        k = min(k, len(keys))
        return top_k(queries, keys, k, backend=self.backend, groups=groups, same_group=same_camera)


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
    backend: Backend | Searcher = "auto",
    cameras: Tensor | None = None,
    same_camera: bool = False,
) -> tuple[Tensor, Tensor]:
    """Cosines and indices [len(rows), min(k, n)] for a shard of the rows against all of them.

    With `cameras`, only other cameras count, or with `same_camera` only the row's own. Short lists
    end in -inf and -1. Except in lists of other cameras, a row comes first in its own list.
    """
    shard = slice(rows.start, rows.stop, rows.step)
    if cameras is not None:
        cameras = torch.as_tensor(cameras, device=features.device)
    if isinstance(backend, Searcher):
        cosines, indices = (x[shard] for x in backend(features, k, cameras, same_camera))
    else:
        sides = None if cameras is None else cameras[shard], cameras
        search = Searcher(features.device, backend).among
        cosines, indices = search(features[shard], features, k, sides, same_camera)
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
