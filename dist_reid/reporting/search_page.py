"""The search page: each query with its matches, in one file that loads nothing else."""

from pathlib import Path

import numpy as np

from dist_reid.algorithms.same_object import SameObjectScale
from dist_reid.console import say
from dist_reid.data.sets import ImageSet
from dist_reid.reporting.pages import pictures, write_html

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
    scale: SameObjectScale | None,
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
    write_html(
        path,
        "search.html",
        queries=queries,
        gallery=gallery,
        names=gallery.text("identity"),
        scale=scale,
        rows=[zip(*row, strict=True) for row in zip(indices.tolist(), cosines, strict=True)],
        query_pictures=pictures(queries, range(count), size),
        gallery_pictures=pictures(gallery, np.unique(indices).tolist(), size),
        width=size[0],
        height=size[1],
        cut=cut,
    )
