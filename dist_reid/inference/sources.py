"""What may stand for IMAGES: images, their saved embeddings, or a table that names them."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dist_reid.config import Config
from dist_reid.data.layouts import list_images, load_labelled, no_identities
from dist_reid.data.layouts.labels import tidied
from dist_reid.data.layouts.listing import LABELS
from dist_reid.data.layouts.trees import label_paths
from dist_reid.data.sets import ImageSet
from dist_reid.data.tables import read_table
from dist_reid.distributed.world import World
from dist_reid.errors import UserError
from dist_reid.inference.embedding import embed_files
from dist_reid.inference.embedding_files import MAKE_AGAIN, SUFFIX, beside, read_embeddings
from dist_reid.inference.encoder import Encoder
from dist_reid.inference.saved_progress import SavedProgress


class Source(NamedTuple):
    images: ImageSet
    embeddings: np.ndarray | None = None
    """None until they are computed."""


def embed_source(
    source: Source | None,
    encoder: Encoder,
    world: World | None = None,
    stop_requested: Callable[[], bool] = lambda: False,
    progress: SavedProgress | None = None,
) -> tuple[ImageSet, np.ndarray]:
    """The readable images and, on rank 0, their embeddings. Only rank 0 needs the source."""
    world, saved = world or World.alone(encoder.device), source.embeddings if source else None
    images, is_saved = world.from_first(source and (source.images, saved is not None))
    if not is_saved:
        return embed_files(encoder, images, world, stop_requested, progress)
    return images, np.empty((0, encoder.width)) if saved is None else saved


def open_source(path: Path, config: Config, encoder: Encoder) -> Source:
    """List the images, or read their saved embeddings. Nothing is embedded yet."""
    path = path.expanduser()
    if path.suffix.lower() == SUFFIX and not path.is_dir():
        listing, embeddings, maker = read_embeddings(path)
        if maker != encoder.fingerprint:
            raise UserError(
                f"{path} was made by another model, or at another input size. {MAKE_AGAIN}"
            )
        listing.columns = label_paths(listing.paths, config.data) | listing.columns
        return Source(listing.images(), embeddings)
    if path.suffix.lower() == ".csv" and beside(path).is_file():
        return _earlier_output(path, encoder)
    return Source(list_images(config.data.model_copy(update={"path": str(path)})))


def open_named(path: Path, config: Config, encoder: Encoder) -> Source:
    """Only the images that have a name."""
    images, embeddings = open_source(path, config, encoder)
    if images.identities is None and path.expanduser().is_dir():  # A published set's files say.
        images = load_labelled(config.data.model_copy(update={"path": str(path)}))
    if images.identities is None:
        raise UserError(no_identities(path))
    named = images.identities >= 0
    return Source(images.subset(named), None if embeddings is None else embeddings[named])


def _earlier_output(table: Path, encoder: Encoder) -> Source:
    """The table gives the rows and their names, which the user may have edited since."""
    listing, embeddings, maker = read_embeddings(beside(table))
    places = {path: row for row, path in enumerate(listing.paths)}
    rows, names = [], []
    columns = dict.fromkeys(("path", "identity", "name", "cluster"), ())
    for line, row in read_table(table, columns, ["path"]):
        if row["path"] not in places:
            raise UserError(
                f"{table}, line {line}: {row['path']!r} is not in {beside(table).name}. Remove"
                " the row, and give that image in a folder or a manifest of its own."
            )
        rows.append(places[row["path"]])
        identity, name, cluster = tidied([row.get(x, "") for x in ("identity", "name", "cluster")])
        names.append(identity or name or (cluster and f"{table.stem}-{cluster}"))
    if not rows:
        raise UserError(f"{table} has no rows. Give a table as `cluster` or `identify` wrote it.")
    kept = {x: [listing.columns[x][row] for row in rows] for x in LABELS if x in listing.columns}
    paths = [listing.paths[row] for row in rows]
    images = replace(listing, paths=paths, columns=kept | {"identity": names}).images()
    return Source(images, embeddings[rows] if maker == encoder.fingerprint else None)
