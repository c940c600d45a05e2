"""Inputs that are hard for the search kernels, and the float64 standard that they must meet."""

import torch
import torch.nn.functional as F

KINDS = ["random", "sorted", "clustered", "near ties", "high cosine", "hub", "near hub"]


def unit_rows(kind, count, width, device):
    generator = torch.Generator(device).manual_seed(count + width)
    rows = torch.randn(count, width, generator=generator, device=device)
    index = torch.arange(count, device=device)
    in_hub = index[:, None] % 8 < 5  # 20,000 of 32,000.
    match kind:
        case "sorted":
            rows[:, 0] = torch.linspace(-1, 1, count) * width**0.5
        case "clustered":
            rows = rows[index // 50 * 50] + 0.5 * rows
        case "near ties":
            rows = rows[index // 200 * 200] + 0.002 * rows
        case "high cosine":
            rows = rows[0] + 0.1 * rows
        case "hub":
            rows = torch.where(in_hub, rows[0], rows)
        case "near hub":
            rows = torch.where(in_hub, rows[0] + 0.002 * rows, rows)
    return F.normalize(rows, dim=1)


def assert_exact(found, queries, keys, k, groups=None, same_group=False):
    cosines, indices = found
    assert (cosines.dtype, indices.dtype) == (torch.float32, torch.int64)
    scores = queries.double() @ keys.double().T
    if groups is not None:
        forbidden = (groups[0][:, None] == groups[1]) != same_group
        scores[forbidden.to(scores.device)] = -torch.inf
    best = scores.topk(k).values
    present = best.isfinite()
    assert torch.equal(torch.where(present, indices.clamp(min=0), -1), indices)
    chosen = scores.gather(1, indices.clamp(min=0)).where(present, -torch.inf)
    torch.testing.assert_close(chosen, best, atol=2e-6, rtol=0)
    torch.testing.assert_close(cosines.double(), chosen, atol=12 * 2**-24, rtol=0)

    ordered = (cosines.diff() < 0) | (cosines.diff() == 0) & (indices.diff() > 0)
    assert ordered[present[:, 1:]].all()
    # No key is chosen while an earlier copy of it is left out.
    originals = keys.unique(dim=0, return_inverse=True)[1]
    places = torch.arange(len(keys), device=keys.device)
    for row, allowed in zip(indices, scores.isfinite(), strict=True):
        row = row[row >= 0]
        last = torch.full_like(places, -1).scatter_reduce(0, originals[row], row, "amax")
        assert (allowed & (places <= last[originals])).sum() == len(row)
