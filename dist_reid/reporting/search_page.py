"""The search page: each query with its matches, in one file that loads nothing else."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader

from dist_reid.console import say
from dist_reid.data.images import for_each_row, open_rgb
from dist_reid.data.sets import ImageSet
from dist_reid.errors import UserError
from dist_reid.files import atomic_write

MAX_PICTURES = 10_000  # About 40 MB.
MAX_MATCHES = 100
_AREA = 84 * 168  # Of a tile, in CSS pixels. It takes the shape of the model's input.


def write_page(
    path: Path,
    queries: ImageSet,
    gallery: ImageSet,
    cosines: np.ndarray,
    indices: np.ndarray,
    input_size: tuple[int, int],
) -> None:
    """`cosines` and `indices` are [queries, matches]."""
    matches = min(indices.shape[1], MAX_MATCHES)
    count = min(len(queries), MAX_PICTURES // (matches + 1))
    cut = ""
    if (count, matches) != indices.shape:
        cut = (
            f"The page holds the first {count:,} of {len(queries):,} queries, with {matches}"
            " matches each. The printed results are complete."
        )
        say(cut, "yellow")
    cosines, indices = cosines[:count, :matches], indices[:count, :matches]
    height = round((_AREA * input_size[0] / input_size[1]) ** 0.5)
    size = _AREA // height, height
    templates = Environment(loader=PackageLoader("dist_reid.reporting"), autoescape=True)
    page = templates.get_template("search.html").stream(
        queries=queries,
        gallery=gallery,
        rows=[zip(*row, strict=True) for row in zip(indices.tolist(), cosines, strict=True)],
        query_pictures=_pictures(queries, range(count), size),
        gallery_pictures=_pictures(gallery, np.unique(indices).tolist(), size),
        width=size[0],
        height=size[1],
        cut=cut,
    )
    with atomic_write(path) as partial:
        page.dump(str(partial), "utf-8", "backslashreplace")  # A name need not be valid Unicode.


def _pictures(images: ImageSet, rows: Sequence[int], size: tuple[int, int]) -> dict[int, str]:
    """Data URLs by row. A saved gallery's files may have gone since it was embedded."""
    pictures = {}

    def shrink(place: int) -> None:
        try:
            image = open_rgb(images.root / images.paths[rows[place]])
        except UserError:
            return
        image.thumbnail(size)
        image.save(jpeg := io.BytesIO(), "JPEG", quality=85)
        pictures[rows[place]] = (
            "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
        )

    for_each_row(shrink, len(rows))
    if absent := len(rows) - len(pictures):
        say(f"{absent:,} images in {images.root} can no longer be read for the page.", "yellow")
    return pictures
