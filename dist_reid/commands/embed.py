"""`dist-reid embed`: a folder's embeddings, as an .npz file."""

from pathlib import Path

import torch

from dist_reid.commands.outputs import check_output
from dist_reid.console import say
from dist_reid.data.sets import ImageSet
from dist_reid.distributed.world import World
from dist_reid.inference.embedding import embed_files, find_images
from dist_reid.inference.embedding_files import SUFFIX, write_embeddings
from dist_reid.inference.encoder import Encoder, read_settings
from dist_reid.models.storage import fingerprint

LARGE_FOLDER = 20_000  # Images. One GPU is done with fewer in about the time that ranks start.


def ranks_for(images: Path, settings: list[str]) -> int:
    """A rank for each GPU if the folder is large, and otherwise one."""
    config = read_settings(settings)
    gpus = 0 if config.device == "cpu" else torch.cuda.device_count()
    return gpus if gpus > 1 and len(find_images(images, config)) >= LARGE_FOLDER else 1


def run_embed(model: Path, images: Path, out: Path, settings: list[str], world: World) -> None:
    """Every rank calls this. Rank 0 holds the output and writes it."""

    def prepare() -> ImageSet:
        check_output(out, SUFFIX, model, images)
        return find_images(images, read_settings(settings))

    found = world.on_first(prepare)
    encoder = world.on_each(lambda: Encoder.load(model, settings, device=world.device))
    maker = world.on_first(lambda: fingerprint(encoder.network))
    found, embeddings = embed_files(encoder, found, world)
    world.on_first(lambda: write_embeddings(out, found, embeddings, maker))
    say(f"Wrote {len(found):,} embeddings of width {encoder.width} to {out}")
