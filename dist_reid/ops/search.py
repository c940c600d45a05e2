"""Top-k search and attention on any device. Inputs are fp32 tensors of unit rows."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dist_reid.errors import UserError
from dist_reid.ops.cpu import search as cpu_search
from dist_reid.ops.cpu.search import Groups

Backend = Literal["auto", "faiss", "faiss-ivf"]
Lists = tuple[np.ndarray, np.ndarray]


def check_backend(backend: Backend, device: torch.device) -> None:
    """Raise now the UserError that a search on `device` would raise later."""
    if backend != "auto":
        import_module("dist_reid.ops.faiss")
    elif device.type == "cuda":
        from dist_reid.ops import cuda

        cuda.self_check(device)


def top_k(
    queries: Tensor,
    keys: Tensor,
    k: int,
    *,
    backend: Backend = "auto",
    groups: tuple[Tensor, Tensor] | None = None,
    same_group: bool = False,
) -> tuple[Tensor, Tensor]:
    """The cosines and indices [n, k] of each query's best keys: best first, ties by index.

    With the queries' and the keys' `groups`, only keys of another group count, or with
    `same_group` only those of the same. Short lists end in -inf and -1. On a CPU, queries that
    are a slice (a view) of the keys take about half the time.
    """
    if backend not in get_args(Backend):
        raise UserError(f"Unknown backend {backend!r}. Use one of: {', '.join(get_args(Backend))}.")
    if len(queries) == 0 or len(keys) == 0:
        cosines = queries.new_full((len(queries), k), -torch.inf)
        return cosines, torch.full_like(cosines, -1, dtype=torch.int64)
    if backend == "auto" and queries.is_cuda:
        from dist_reid.ops import cuda

        if k <= min(cuda.MAX_K, len(keys)):  # The CPU's search has no limit.
            return cuda.top_k(queries, keys, k, groups=groups, same_group=same_group)

    search: Callable[..., Lists] = cpu_search.top_k
    if backend != "auto":
        from dist_reid.ops import faiss as faiss_search

        gpu = queries.device.index if queries.is_cuda else None
        search = partial(faiss_search.top_k, approximate=backend == "faiss-ivf", gpu=gpu)
    arrays = on_host(queries), on_host(keys)
    if groups is None:
        lists = search(*arrays, k)
    elif same_group:
        lists = _within_groups(search, *arrays, k, _numbered(*groups))
    else:
        lists = search(*arrays, k, _numbered(*groups))
    cosines, indices = (torch.from_numpy(array).to(queries.device) for array in lists)
    return cosines, indices


def attend(
    queries: Tensor,
    keys: Tensor,
    cosines: Tensor,
    indices: Tensor,
    temperature: float,
    residual: float,
    *,
    backend: Backend = "auto",
) -> Tensor:
    """[n, d]: unit(residual * query + the softmax-weighted sum of its listed keys).

    With a faiss `backend`, a GPU does it in torch, and so needs neither CuPy nor our kernels.
    """
    if len(queries) == 0:
        return queries.clone()
    if backend == "auto" and queries.is_cuda:
        from dist_reid.ops import cuda

        return cuda.attend(queries, keys, cosines, indices, temperature, residual)
    # The best entry's gap is 0 at any temperature, however small, and -1 entries get no weight.
    gaps = cosines - cosines.amax(dim=1, keepdim=True)
    logits = torch.where(gaps < 0, gaps / temperature, 0).masked_fill_(indices < 0, -torch.inf)
    weights = logits.softmax(dim=1).nan_to_num_() / (1 + residual)  # scaled against overflow
    mixed = functional.embedding_bag(
        indices.clamp(min=0), keys, mode="sum", per_sample_weights=weights
    )
    mixed.add_(queries, alpha=residual / (1 + residual))
    return functional.normalize(mixed, dim=1, out=mixed)


def on_host(tensor: Tensor) -> np.ndarray:
    """A contiguous array, which shares the tensor's memory if it can."""
    return np.ascontiguousarray(tensor.numpy(force=True))


def _numbered(query_groups: Tensor, key_groups: Tensor) -> Groups:
    both = np.concatenate([on_host(query_groups), on_host(key_groups)])
    numbers = np.unique(both, return_inverse=True)[1].astype(np.int32)
    return numbers[: len(query_groups)], numbers[len(query_groups) :]


def _within_groups(
    search: Callable[..., Lists], queries: np.ndarray, keys: np.ndarray, k: int, groups: Groups
) -> Lists:
    """One search for each group, which leaves out the pairs that cannot count."""
    cosines = np.full((len(queries), k), -np.inf, np.float32)
    indices = np.full((len(queries), k), -1, np.int64)
    count = max(side.max() for side in groups) + 1
    members = [
        np.split(np.argsort(side, kind="stable"), np.bincount(side, minlength=count).cumsum())
        for side in groups
    ]
    own = cpu_search.rows_within(queries, keys, groups)
    for rows, columns in zip(*members, strict=True):
        if len(rows) and len(columns):
            asked = keys[columns]
            if own is None:
                asking = queries[rows]
            else:  # a slice of the group's keys too
                asking = asked[np.searchsorted(columns, own.start) :][: len(rows)]
            cosines[rows], found = search(asking, asked, k)
            indices[rows] = np.where(found < 0, -1, columns[found])
    return cosines, indices
