"""Embedding images straight from their files, for jobs that see each image once."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from dist_reid.config import Config
from dist_reid.console import progress, say
from dist_reid.data.images import Unreadable, decode, for_each_row, read_file
from dist_reid.data.layouts import list_images
from dist_reid.data.resize import resize_into
from dist_reid.data.sets import ImageSet
from dist_reid.distributed.world import World
from dist_reid.errors import UserError
from dist_reid.inference.encoder import Encoder

_BATCHES_IN_A_ROUND = 32  # What a rank embeds before it hands its rows to rank 0.
_NAMED = 20


def find_images(path: Path, config: Config) -> ImageSet:
    return list_images(config.data.model_copy(update={"path": str(path)}))


def embed_files(encoder: Encoder, images: ImageSet, world: World) -> tuple[ImageSet, np.ndarray]:
    """The readable images and, on rank 0 alone, their embeddings. The others are named."""
    embeddings = np.empty((0 if world.rank else len(images), encoder.width), np.float32)
    unreadable: dict[int, str] = {}
    filled, step = 0, _BATCHES_IN_A_ROUND * encoder.batch_size * world.size
    with progress("Embedding", len(images)) as advance:
        for start in range(0, len(images), step):
            rows = range(len(images))[start : start + step]
            shard = world.shard(len(rows))
            work = partial(_embed_rows, encoder, images, rows[shard.start : shard.stop], advance)
            mine, failed = world.on_each(work)
            advance(len(rows) - len(shard))
            gathered = world.gather_rows(torch.from_numpy(mine))
            for failures in world.gather_objects(failed):
                unreadable |= failures
            if world.rank == 0:
                embeddings[filled : filled + len(gathered)] = gathered.numpy()
            filled += len(gathered)
    if unreadable:
        _name_unreadable(images, unreadable)
        images = images.subset(np.delete(np.arange(len(images)), list(unreadable)))
    return images, embeddings[:filled]


def _embed_rows(
    encoder: Encoder, images: ImageSet, rows: range, advance: Callable[[int], None]
) -> tuple[np.ndarray, dict[int, str]]:
    """The readable rows' embeddings, and why each other row has none."""
    failed: dict[int, str] = {}

    def read(batch: Sequence[int]) -> np.ndarray:
        pixels = np.empty((len(batch), *encoder.input_size, 3), np.uint8)

        def read_one(slot: int) -> None:
            try:
                contents = read_file(f"{images.root}/{images.paths[batch[slot]]}")
                resize_into(decode(contents), pixels[slot])
            except Unreadable as error:
                failed[batch[slot]] = str(error)

        for_each_row(read_one, len(batch))
        advance(len(batch))
        return pixels[[row not in failed for row in batch]] if failed else pixels

    nothing = np.empty((0, encoder.width), np.float32)
    return np.concatenate([nothing, *encoder.stream(read, rows)]), failed


def _name_unreadable(images: ImageSet, reasons: dict[int, str]) -> None:
    named = [f"{images.paths[row]!r}: {reasons[row]}" for row in sorted(reasons)[:_NAMED]]
    if len(reasons) == len(images):
        raise UserError(f"No image given in {images.root} can be read ({named[0]}). Replace them.")
    if len(reasons) > _NAMED:
        named.append(f"and {len(reasons) - _NAMED:,} more; `dist-reid inspect` lists all")
    heading = f"Left out {len(reasons):,} of {len(images):,} images in {images.root} as unreadable:"
    say("\n    ".join([heading, *named]), "yellow")
