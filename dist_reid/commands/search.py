"""`dist-reid search`: each query's nearest images in a gallery."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dist_reid.algorithms.arrays import check_count
from dist_reid.algorithms.neighbors import nearest_neighbors
from dist_reid.algorithms.same_object import SameObjectScale, fit_scale
from dist_reid.allocator import keep_freed_memory
from dist_reid.commands.outputs import check_output
from dist_reid.console import printable, say
from dist_reid.data.sets import ImageSet
from dist_reid.errors import UserError
from dist_reid.inference.encoder import Encoder, read_settings
from dist_reid.inference.sources import embed_source, open_source
from dist_reid.ops.search import check_backend
from dist_reid.reporting.search_page import write_page

MAX_RESULTS = 100_000_000  # Queries times matches.

Results = Iterator[tuple[str, list[dict[str, Any]]]]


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
    keep_freed_memory()  # The gallery then takes the pages that loading the model leaves.
    encoder = Encoder.load(model, settings)
    check_backend(config.clustering.backend, encoder.device)
    # Both are opened before either is embedded, so that a mistake costs no time.
    asking, asked = (open_source(path, config, encoder) for path in (query, gallery))
    if len(asking.images) * min(top, len(asked.images)) > MAX_RESULTS:
        raise UserError(f"Queries times --top is limited to {MAX_RESULTS:,}. Lower --top.")
    queries, query_rows = embed_source(asking, encoder)
    keys, key_rows = (queries, query_rows) if gallery == query else embed_source(asked, encoder)
    on_device = torch.from_numpy(key_rows).to(encoder.device)
    asking_rows = on_device if gallery == query else torch.from_numpy(query_rows)
    lists = nearest_neighbors(asking_rows, on_device, top, backend=config.clustering.backend)
    cosines, indices = (part.cpu().numpy() for part in lists)
    scale = encoder.network.spec.same_object
    if scale is None and keys.identities is not None:
        scale = fit_scale(key_rows, keys.identities, keys.tracks)

    if html:  # First, since a reader such as `head` may end the printing early.
        write_page(html, queries, keys, cosines, indices, encoder.input_size, scale)
        say(f"Page: {html}")
    (_print_json if as_json else _print_text)(_results(queries, keys, cosines, indices, scale))


def _results(
    queries: ImageSet,
    gallery: ImageSet,
    cosines: np.ndarray,
    indices: np.ndarray,
    scale: SameObjectScale | None,
) -> Results:
    names = gallery.text("identity")
    for query, row, found in zip(queries.paths, cosines.clip(-1, 1), indices, strict=True):
        columns = {"path": [gallery.paths[index] for index in found]}
        columns["cosine"] = row.astype(float).round(6).tolist()
        if scale:
            columns["probability"] = scale.probability(row.astype(float)).round(4).tolist()
        if names:
            columns["name"] = [names[index] for index in found]
        matches = zip(*columns.values(), strict=True)
        yield query, [dict(zip(columns, match, strict=True)) for match in matches]


def _print_json(results: Results) -> None:
    """One list, with a line for each query, which is never all in memory."""
    for number, (query, matches) in enumerate(results):
        print(",\n" if number else "[", json.dumps({"query": query, "matches": matches}), end="")
    print("]")


def _print_text(results: Results) -> None:
    def line(match: dict[str, Any]) -> str:
        chance = f"{match['probability']:4.0%}  " if "probability" in match else ""
        name = f"  ({printable(match['name'])})" if match.get("name") else ""
        return f"{match['cosine']:9.3f}  {chance}{printable(match['path'])}{name}"

    for query, matches in results:
        print("\n".join([printable(query), *map(line, matches)]))
