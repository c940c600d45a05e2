"""Embedding many images, each rank its shard: from a store, or straight from their files."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from dist_reid.console import progress, say
from dist_reid.data.images import Unreadable, decode, for_each_row, read_file
from dist_reid.data.resize import resize_into
from dist_reid.data.sets import ImageSet
from dist_reid.data.store import ImageStore
from dist_reid.distributed.world import World
from dist_reid.errors import Interrupted, UserError
from dist_reid.inference.devices import choose_batch_size
from dist_reid.inference.encoder import Encoder, Reader
from dist_reid.models.network import Network

_BATCHES_IN_A_ROUND = 32  # What a rank embeds between two exchanges.
_NAMED = 20


def embed_sharded(
    encoder: Encoder,
    read: Reader,
    count: int,
    world: World,
    stop_requested: Callable[[], bool] = lambda: False,
) -> Iterator[Tensor]:
    """The embeddings of rows 0 to `count` - 1, in consecutive blocks, on every rank's device."""
    step = _BATCHES_IN_A_ROUND * encoder.batch_size * world.size
    with progress("Embedding", count) as advance:
        for start in range(0, count, step):
            rows = np.arange(start, min(start + step, count))
            mine = rows[world.shard(len(rows))]
            block = world.on_each(partial(encoder.embed, read, mine, stop_requested))
            if any(world.any(stop_requested())):
                raise Interrupted
            advance(len(rows))
            yield world.gather_rows(block)


def embed_store(
    network: Network,
    store: ImageStore,
    world: World,
    dtype: torch.dtype,
    batch_size: int | str,
    stop_requested: Callable[[], bool] = lambda: False,
) -> Tensor:
    """[len(store), width] on every rank's device."""
    size = choose_batch_size(batch_size, network, world.device)
    encoder = Encoder(network.eval(), world.device, dtype, size)
    embeddings = torch.empty(len(store), network.width, device=world.device)
    return fill(embeddings, embed_sharded(encoder, store.take, len(store), world, stop_requested))


def on_first_host(encoder: Encoder, count: int, world: World) -> Tensor:
    """Room for `count` embeddings on rank 0's host, and for none on the other ranks."""
    return torch.empty(0 if world.rank else count, encoder.width)


def fill(room: Tensor, blocks: Iterator[Tensor]) -> Tensor:
    """The blocks one after another in `room`. With no room, they are only drawn."""
    filled = 0
    for block in blocks:
        if len(room):
            room[filled : filled + len(block)] = block.to(room.device)
        filled += len(block)
    return room[:filled]


def embed_files(
    encoder: Encoder,
    images: ImageSet,
    world: World,
    stop_requested: Callable[[], bool] = lambda: False,
) -> tuple[ImageSet, np.ndarray]:
    """The readable images and, on rank 0 alone, their embeddings. The others are named."""
    failed: dict[int, str] = {}

    def read(rows: np.ndarray) -> np.ndarray:
        pixels = np.empty((len(rows), *encoder.input_size, 3), np.uint8)

        def read_one(slot: int) -> None:
            try:
                contents = read_file(f"{images.root}/{images.paths[rows[slot]]}")
                resize_into(decode(contents), pixels[slot])
            except Unreadable as error:
                failed[int(rows[slot])] = str(error)

        for_each_row(read_one, len(rows))
        return pixels[[row not in failed for row in rows]] if failed else pixels

    room = on_first_host(encoder, len(images), world)
    embeddings = fill(room, embed_sharded(encoder, read, len(images), world, stop_requested))
    if unreadable := {
        row: why for part in world.gather_objects(failed) for row, why in part.items()
    }:
        _name_unreadable(images, unreadable)
        images = images.subset(np.delete(np.arange(len(images)), list(unreadable)))
    return images, embeddings.numpy()


def _name_unreadable(images: ImageSet, reasons: dict[int, str]) -> None:
    named = [f"{images.paths[row]!r}: {reasons[row]}" for row in sorted(reasons)[:_NAMED]]
    if len(reasons) == len(images):
        raise UserError(f"No image given in {images.root} can be read ({named[0]}). Replace them.")
    if len(reasons) > _NAMED:
        named.append(f"and {len(reasons) - _NAMED:,} more; `dist-reid inspect` lists all")
    heading = f"Left out {len(reasons):,} of {len(images):,} images in {images.root} as unreadable:"
    say("\n    ".join([heading, *named]), "yellow")
