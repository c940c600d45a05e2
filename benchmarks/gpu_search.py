"""Top-k attention on one GPU: every row's 30 nearest rows, and their softmax-weighted sum."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.measure import Case, Unavailable

K = 30
SCORES_PER_BLOCK = 2**30
Attention = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]  # -> indices, attended rows


def cases() -> list[Case]:
    inputs = [
        ("clustered", 32_621, 384, "small"),
        ("clustered", 32_621, 768, "usual"),
        ("clustered", 32_621, 2048, "usual"),
        ("mean cosine 0.99", 32_621, 384, "usual"),
        ("20,000 copies", 32_621, 384, "usual"),
        ("clustered", 130_000, 384, "usual"),
        ("clustered", 130_000, 768, "usual"),
        ("clustered", 130_000, 2048, "usual"),
        ("clustered", 1_000_000, 384, "large"),
        ("clustered", 1_000_000, 768, "large"),
        ("clustered", 1_000_000, 2048, "large"),
    ]
    peers: dict[str, Callable[[], Attention]] = {
        "blocked torch.topk, fp32": partial(_blocked_torch, torch.float32),
        "blocked torch.topk, fp16 (inexact)": partial(_blocked_torch, torch.float16),
        "faiss-gpu": _faiss,
    }
    return [
        Case(
            stage=f"Top-{K} attention",
            input=f"{count:,} x {width}, generated, {kind}",
            ours=partial(_prepare, _ours, kind, count, width),
            peers={
                name: partial(_prepare, peer, kind, count, width) for name, peer in peers.items()
            },
            size=size,
            device="cuda",
        )
        for kind, count, width, size in inputs
    ]


def generate(kind: str, count: int, width: int) -> Tensor:
    """Unit rows in identity order, 25 to an identity."""
    generator = torch.Generator("cuda").manual_seed(0)
    rows = torch.randn(count, width, generator=generator, device="cuda")
    centres = torch.randn(count // 25 + 1, width, generator=generator, device="cuda")
    rows += centres.repeat_interleave(25, dim=0)[:count]
    if kind == "mean cosine 0.99":
        rows += 14
    if kind == "20,000 copies":
        rows[:20_000] = rows[-1]
    return F.normalize(rows, dim=1)


def _prepare(
    make: Callable[[], Attention], kind: str, count: int, width: int
) -> Callable[[], dict[str, float]]:
    if not torch.cuda.is_available():
        raise Unavailable("no CUDA device")
    attention, rows = make(), generate(kind, count, width)
    # The warm-up also measures how far the neighbours of some rows fall short of the true ones.
    indices, _ = attention(rows[-32_768:], rows)
    scores = torch.cat([rows[-256:].double() @ part.double().T for part in rows.split(2**16)], 1)
    error = (scores.topk(K).values - scores.gather(1, indices[-256:])).abs().max().item()
    del scores
    torch.cuda.synchronize()

    def work() -> dict[str, float]:
        torch.cuda.reset_peak_memory_stats()
        attention(rows, rows)
        torch.cuda.synchronize()
        return {"cosine error": error, "torch's GPU GB": torch.cuda.max_memory_allocated() / 1e9}

    return work


def _ours() -> Attention:
    from dist_reid.ops import cuda

    def attention(queries: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        cosines, indices = cuda.top_k(queries, keys, K)
        return indices, cuda.attend(queries, keys, cosines, indices, 1.0, 0.0)

    return attention


def _blocked_torch(dtype: torch.dtype) -> Attention:
    def attention(queries: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        cast = keys.to(dtype)
        blocks = queries.split(SCORES_PER_BLOCK // len(keys) // 128 * 128)
        found = [(block.to(dtype) @ cast.T).topk(K) for block in blocks]
        return _torch_attention(keys, *map(torch.cat, zip(*found, strict=True)))

    return attention


def _faiss() -> Attention:
    try:
        import faiss
    except ImportError as error:
        raise Unavailable("faiss is not installed") from error
    if faiss.get_num_gpus() == 0:
        raise Unavailable("faiss is installed without GPU support")
    import faiss.contrib.torch_utils  # Lets faiss take CUDA tensors.

    resources = faiss.StandardGpuResources()

    def attention(queries: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        found = faiss.knn_gpu(resources, queries, keys, K, metric=faiss.METRIC_INNER_PRODUCT)
        return _torch_attention(keys, *found)

    return attention


def _torch_attention(keys: Tensor, cosines: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    weights = cosines.float().softmax(dim=1)
    summed = F.embedding_bag(indices, keys, per_sample_weights=weights, mode="sum")
    return indices, F.normalize(summed, dim=1)
