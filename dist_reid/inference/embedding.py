"""Embedding a whole split, each rank its shard."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from dist_reid.console import progress
from dist_reid.data.prefetch import prefetched, staged
from dist_reid.data.store import ImageStore
from dist_reid.distributed.world import World
from dist_reid.errors import Interrupted, UserError
from dist_reid.inference.devices import choose_batch_size, embed_pixels
from dist_reid.models.network import Network


def embed_store(
    network: Network,
    store: ImageStore,
    world: World,
    dtype: torch.dtype,
    batch_size: int | str,
    stop_requested: Callable[[], bool] = lambda: False,
) -> Tensor:
    """[len(store), width] on every rank's device."""
    network.eval()
    size = choose_batch_size(batch_size, network, world.device)
    shard = world.shard(len(store))
    embeddings = torch.empty(len(shard), network.width, device=world.device)

    def load(start: int) -> tuple[int, Tensor]:
        return start, staged(store.take(np.asarray(shard[start : start + size])), world.device)

    def embed_shard() -> None:
        with progress("Embedding", len(shard)) as advance:
            for start, pixels in prefetched(load, range(0, len(shard), size), world.device):
                if stop_requested():
                    return
                embeddings[start : start + size] = embed_pixels(network, pixels, dtype)
                advance(len(pixels))

    world.on_each(embed_shard)
    if any(world.any(stop_requested())):
        raise Interrupted
    everything = world.gather_rows(embeddings)
    if not everything.sum().isfinite():
        raise UserError(
            "The model gives non-finite features. Check its weights; if it was being trained, "
            "lower train.learning_rate; in fp16, set train.precision=bf16 or fp32."
        )
    return everything
