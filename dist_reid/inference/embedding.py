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
from dist_reid.inference.saved_progress import SavedProgress
from dist_reid.models.network import Network

_BATCHES_IN_A_ROUND = 32  # What a rank embeds between two exchanges.
_NAMED = 20
_MOVED_AT_ONCE = 2**16  # rows


def embed_sharded(
    encoder: Encoder,
    read: Reader,
    count: int,
    world: World,
    stop_requested: Callable[[], bool] = lambda: False,
) -> Iterator[Tensor]:
    """The embeddings of rows 0 to `count` - 1, in consecutive blocks, on every rank's device."""
    step = _round_size(encoder, world)
    with progress("Embedding", count) as advance:
        for start in range(0, count, step):
            rows = np.arange(start, min(start + step, count))
            mine = rows[world.shard(len(rows))]
            block = world.on_each(partial(encoder.embed, read, mine, stop_requested))
            if any(world.any(stop_requested())):
                raise Interrupted("Stopped.")
            advance(len(rows))
            yield world.gather_rows(block)


def _round_size(encoder: Encoder, world: World) -> int:
    return _BATCHES_IN_A_ROUND * encoder.batch_size * world.size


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


def on_first_host(
    encoder: Encoder, count: int, world: World, dtype: torch.dtype = torch.float32
) -> Tensor:
    """Room for `count` embeddings on rank 0's host, and for none on the other ranks."""
    return torch.empty(0 if world.rank else count, encoder.width, dtype=dtype)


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
    saved: SavedProgress | None = None,
) -> tuple[ImageSet, np.ndarray]:
    """The readable images and, on rank 0 alone, their embeddings. The others are named.

    With `saved`, only the rows that it lacks are embedded, and they are added to it.
    """
    embeddings = on_first_host(encoder, len(images), world).numpy()
    todo = saved.restore(embeddings, images, encoder, world) if saved else np.arange(len(images))
    failed: dict[int, str] = {}
    unreadable: dict[int, str] = {}

    def read(places: np.ndarray) -> np.ndarray:
        return _read_pixels(images, todo[places], encoder.input_size, failed)

    def keep(rows: np.ndarray, block: Tensor) -> None:
        if world.rank == 0:
            rows = rows[[row not in unreadable for row in rows.tolist()]]
            embeddings[rows] = block.numpy(force=True)
            if saved:
                saved.add(rows)

    step = _round_size(encoder, world)
    for number, block in enumerate(embed_sharded(encoder, read, len(todo), world, stop_requested)):
        for part in world.gather_objects(failed):
            unreadable |= part
        failed.clear()
        world.on_each(partial(keep, todo[number * step :][:step], block))
    if not unreadable:
        return images, embeddings
    _name_unreadable(images, unreadable)
    readable = np.delete(np.arange(len(images)), list(unreadable))
    return images.subset(readable), embeddings if world.rank else _compacted(embeddings, readable)


def _read_pixels(
    images: ImageSet, rows: np.ndarray, size: tuple[int, int], failed: dict[int, str]
) -> np.ndarray:
    """A row that cannot be read is left out, and goes into `failed` with the reason."""
    pixels = np.empty((len(rows), *size, 3), np.uint8)

    def read_one(slot: int) -> None:
        try:
            contents = read_file(f"{images.root}/{images.paths[rows[slot]]}")
            resize_into(decode(contents), pixels[slot])
        except Unreadable as error:
            failed[int(rows[slot])] = str(error)

    for_each_row(read_one, len(rows))
    return pixels[[row not in failed for row in rows]] if failed else pixels


def _compacted(embeddings: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`embeddings[rows]` for ascending rows, in place: a copy might not fit the memory."""
    for start in range(0, len(rows), _MOVED_AT_ONCE):
        moved = rows[start : start + _MOVED_AT_ONCE]
        embeddings[start : start + len(moved)] = embeddings[moved]
    return embeddings[: len(rows)]


def _name_unreadable(images: ImageSet, reasons: dict[int, str]) -> None:
    named = [f"{images.paths[row]!r}: {reasons[row]}" for row in sorted(reasons)[:_NAMED]]
    if len(reasons) == len(images):
        raise UserError(f"No image given in {images.root} can be read ({named[0]}). Replace them.")
    if len(reasons) > _NAMED:
        named.append(f"and {len(reasons) - _NAMED:,} more; `dist-reid inspect` lists all")
    heading = f"Left out {len(reasons):,} of {len(images):,} images in {images.root} as unreadable:"
    say("\n    ".join([heading, *named]), "yellow")
