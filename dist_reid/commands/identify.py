"""`dist-reid identify`: each sighting's name in a gallery, or a new name."""

import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from dist_reid.commands.labelling_model import LabellingModel
from dist_reid.commands.tables import check_table, write_results
from dist_reid.console import say
from dist_reid.inference.sources import embed_source, open_named, open_source
from dist_reid.labelling.naming import name_queries

_NEW = "new-"


def run_identify(
    path: Path, galleries: Sequence[Path], query: Path, out: Path, settings: list[str]
) -> None:
    check_table(out, "identify", path, query, *galleries)
    model = LabellingModel.load(path, settings)
    config, encoder = model.config, model.encoder
    # All are opened before any is embedded, so that a mistake costs no time.
    asking = open_source(query, config, encoder)
    asked = [open_named(gallery, config, encoder) for gallery in galleries]
    queries, query_rows = embed_source(asking, encoder)
    sets, parts = zip(*(embed_source(source, encoder) for source in asked), strict=True)
    texts = np.array([*chain.from_iterable(x.text("identity") for x in sets)], object)
    names, identities = np.unique(texts, return_inverse=True)
    gallery = np.concatenate(parts)

    scale, known = model.scale(gallery, identities, query_rows), model.known(queries, names=False)
    found, probabilities = name_queries(
        query_rows, known, gallery, identities, scale, config, model.searcher
    )
    is_new = found >= len(names)
    every_name = [*names, *_new_names(names.tolist(), len(np.unique(found[is_new])))]
    results = {
        "identity": [every_name[code] for code in found],
        "probability": probabilities.round(4).tolist(),
    }
    write_results(out, queries, results, query_rows, encoder)
    say(
        f"Wrote {out}: {(~is_new).sum():,} images of {len(np.unique(found[~is_new])):,} known"
        f" identities, and {is_new.sum():,} of {len(every_name) - len(names):,} new ones"
    )


def _new_names(taken: list[str], count: int) -> list[str]:
    """They go on from an earlier output's, so that no name is given twice."""
    numbers = (re.fullmatch(rf"{_NEW}(\d{{1,18}})", name) for name in taken)
    last = max((int(number[1]) for number in numbers if number), default=0)
    return [f"{_NEW}{last + number}" for number in range(1, count + 1)]
