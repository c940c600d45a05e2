"""`dist-reid embed`: a folder's embeddings, as an .npz file."""

from collections.abc import Callable
from pathlib import Path

from dist_reid.commands.outputs import check_output
from dist_reid.console import say
from dist_reid.distributed.world import World
from dist_reid.errors import Interrupted
from dist_reid.inference.embedding_files import SUFFIX, write_embeddings
from dist_reid.inference.encoder import Encoder, read_settings
from dist_reid.inference.saved_progress import SavedProgress
from dist_reid.inference.sources import embed_source, open_source


def run_embed(
    model: Path,
    source: Path,
    out: Path,
    settings: list[str],
    world: World,
    stop_requested: Callable[[], bool] = lambda: False,
) -> None:
    """Every rank calls this. Rank 0 holds the output and writes it."""
    world.on_first(lambda: check_output(out, SUFFIX, model, source))
    encoder = world.on_each(lambda: Encoder.load(model, settings, device=world.device))
    opened = world.on_each(
        lambda: None if world.rank else open_source(source, read_settings(settings), encoder)
    )
    saved = SavedProgress(out)
    try:
        images, embeddings = embed_source(opened, encoder, world, stop_requested, saved)
    except Interrupted:
        count = world.on_first(saved.save)
        raise Interrupted(
            f"Stopped and saved after {count:,} images. The same command continues."
        ) from None
    world.on_first(lambda: write_embeddings(out, images, embeddings, encoder.fingerprint))
    world.on_first(saved.remove)
    say(f"Wrote {len(images):,} embeddings of width {encoder.width} to {out}")
