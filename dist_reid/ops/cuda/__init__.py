"""Exact cosine top-k search and attention on a GPU, for float32 rows of unit length."""

from functools import cache

import torch
from torch import Tensor

from dist_reid.errors import UserError
from dist_reid.ops.cuda import search as cuda_search
from dist_reid.ops.cuda.check import check
from dist_reid.ops.cuda.runtime import CudaProgram

MAX_K = cuda_search.MAX_K


def top_k(
    queries: Tensor,
    keys: Tensor,
    k: int,
    *,
    groups: tuple[Tensor, Tensor] | None = None,
    same_group: bool = False,
) -> tuple[Tensor, Tensor]:
    """The cosines and indices [n, k] of each query's best keys: best first, ties by index.

    With `groups`, an integer for each query and one for each key, only the keys of other groups
    count, or with `same_group` only those of the query's own. Short lists end in -inf and -1.
    """
    return cuda_search.top_k(_checked_program(queries.device), queries, keys, k, groups, same_group)


def attend(
    queries: Tensor,
    keys: Tensor,
    cosines: Tensor,
    indices: Tensor,
    temperature: float,
    residual: float,
) -> Tensor:
    """unit(residual * query + softmax(cosines / temperature) @ keys[indices]), ignoring -1."""
    program = _checked_program(queries.device)
    return cuda_search.attend(program, queries, keys, cosines, indices, temperature, residual)


def self_check(device: torch.device | str) -> None:
    """Raise UserError unless the kernels compile for `device` and agree with torch there."""
    _checked_program(torch.empty(0, device=device).device)  # Resolves "cuda" to its index.


@cache
def _checked_program(device: torch.device) -> CudaProgram:
    if device.type != "cuda":
        raise UserError(f"The search kernel runs on a CUDA device, not on {device}.")
    program = CudaProgram(device)
    check(program, device)
    return program
