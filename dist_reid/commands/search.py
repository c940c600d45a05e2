"""`dist-reid search`: each query's nearest images in a gallery."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from dist_reid.algorithms.arrays import check_count
from dist_reid.algorithms.neighbors import nearest_neighbors
from dist_reid.commands.outputs import check_output
from dist_reid.console import printable, say
from dist_reid.data.sets import ImageSet
from dist_reid.distributed.world import World
from dist_reid.errors import UserError
from dist_reid.inference.embedding import embed_files, find_images
from dist_reid.inference.embedding_files import SUFFIX, read_embeddings
from dist_reid.inference.encoder import Encoder, read_settings
from dist_reid.models.storage import fingerprint
from dist_reid.reporting.search_page import write_page

MAX_RESULTS = 100_000_000  # Queries times matches.

Results = Iterator[tuple[str, list[tuple[str, float]]]]


def run_search(
    model: Path,
    gallery: Path,
    query: Path,
    settings: list[str],
    *,
    top: int,
    as_json: bool,
    html: Path | None,
) -> None:
    top, config = check_count(top, "--top"), read_settings(settings)
    if html:
        check_output(html, ".html", model, gallery, query)
    encoder = Encoder.load(model, settings)

    def open_side(path: Path) -> tuple[ImageSet, np.ndarray | None]:
        if path.suffix.lower() == SUFFIX and not path.is_dir():
            return read_embeddings(path, fingerprint(encoder.network))
        return find_images(path, config), None

    def embedded(images: ImageSet, rows: np.ndarray | None) -> tuple[ImageSet, torch.Tensor]:
        if rows is None:
            images, rows = embed_files(encoder, images, World.alone(encoder.device))
        return images, torch.from_numpy(rows).to(encoder.device)

    # Both are opened before either is embedded, so that a mistake costs no time.
    asking, asked = open_side(query), open_side(gallery)
    if len(asking[0]) * min(top, len(asked[0])) > MAX_RESULTS:
        raise UserError(f"Queries times --top is limited to {MAX_RESULTS:,}. Lower --top.")
    queries, query_rows = embedded(*asking)
    keys, key_rows = (queries, query_rows) if gallery == query else embedded(*asked)
    cosines, indices = (part.cpu().numpy() for part in nearest_neighbors(query_rows, key_rows, top))

    if html:  # First, since a reader such as `head` may end the printing early.
        write_page(html, queries, keys, cosines, indices, encoder.input_size)
        say(f"Page: {html}")
    (_print_json if as_json else _print_text)(_results(queries, keys, cosines, indices))


def _results(
    queries: ImageSet, gallery: ImageSet, cosines: np.ndarray, indices: np.ndarray
) -> Results:
    for query, row, found in zip(queries.paths, cosines.clip(-1, 1), indices, strict=True):
        paths = (gallery.paths[index] for index in found.tolist())
        yield query, list(zip(paths, row.astype(float).round(6).tolist(), strict=True))


def _print_json(results: Results) -> None:
    """One list, with a line for each query, which is never all in memory."""
    for number, (query, matches) in enumerate(results):
        listed = [{"path": path, "cosine": cosine} for path, cosine in matches]
        print(",\n" if number else "[", json.dumps({"query": query, "matches": listed}), end="")
    print("]")


def _print_text(results: Results) -> None:
    for query, matches in results:
        lines = (f"{cosine:9.3f}  {printable(path)}" for path, cosine in matches)
        print("\n".join([printable(query), *lines]))
