"""What the pages share. Each is one file that loads nothing else."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from dist_reid.console import say
from dist_reid.data.images import for_each_row, open_rgb
from dist_reid.data.sets import ImageSet
from dist_reid.errors import UserError
from dist_reid.files import atomic_write


def write_html(path: Path, template: str, **values: Any) -> None:
    """Only its owner can read it, since it may show people."""
    templates = Environment(
        loader=PackageLoader("dist_reid.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template(template).stream(**values)
    with atomic_write(path, private=True) as partial:
        page.dump(str(partial), "utf-8", "backslashreplace")  # A name need not be valid Unicode.


def pictures(images: ImageSet, rows: Sequence[int], size: tuple[int, int]) -> dict[int, str]:
    """Data URLs by row, no larger than `size`. Embedded files may have gone since."""
    urls = {}

    def shrink(place: int) -> None:
        try:
            image = open_rgb(images.root / images.paths[rows[place]])
        except UserError:
            return
        image.thumbnail(size)
        image.save(jpeg := io.BytesIO(), "JPEG", quality=85)
        urls[rows[place]] = "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()

    for_each_row(shrink, len(rows))
    if absent := len(rows) - len(urls):
        say(f"{absent:,} images in {images.root} can no longer be read for the page.", "yellow")
    return urls
