"""Checks compiled kernels against torch in float64, on a small sample that takes every route."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dist_reid.errors import UserError
from dist_reid.ops.cuda import search as cuda_search
from dist_reid.ops.cuda.program import CAPACITY, Program

TOLERANCE = 2e-6


def check(program: Program, device: torch.device) -> None:
    """Raise unless search and attention are right on `device`."""
    generator = torch.Generator().manual_seed(0)
    keys = F.normalize(torch.randn(2 * CAPACITY, 260, generator=generator), dim=1)
    keys[CAPACITY - 8 :] = keys[0]  # Too many copies for a shortlist.
    queries, k = keys[:24], 8
    cameras = torch.arange(len(keys)) % 3
    on_device = queries.to(device), keys.to(device)

    scores = queries.double() @ keys.double().T
    others = scores.masked_fill(cameras[: len(queries), None] == cameras, -torch.inf)
    for groups, allowed in (((cameras[: len(queries)], cameras), others), (None, scores)):
        cosines, indices = cuda_search.top_k(program, *on_device, k, groups)
        best = allowed.topk(k).values
        _compare("cosines", cosines, best, device)
        _compare(
            "neighbours", allowed.gather(1, indices.cpu().clamp(0, len(keys) - 1)), best, device
        )

    attended = cuda_search.attend(program, *on_device, cosines, indices, 0.5, 1.0)
    weights = (cosines.cpu().double() / 0.5).softmax(dim=1)
    expected = queries + (weights[:, :, None] * keys[indices.cpu()]).sum(dim=1)
    _compare("attention", attended, F.normalize(expected, dim=1), device)


def _compare(what: str, found: Tensor, expected: Tensor, device: torch.device) -> None:
    error = (found.cpu() - expected).abs().max().item()
    if not error <= TOLERANCE:
        raise UserError(
            f"The search kernel failed its self-check on {device}: an error of {error:.1e} in the "
            f"{what}. Set clustering.backend=faiss, and please report the GPU and its driver."
        )
