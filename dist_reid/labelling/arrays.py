"""The labelling pipeline for arrays from any model."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from dist_reid.algorithms.arrays import Array, as_labels, check_count, like, unit_rows
from dist_reid.algorithms.neighbors import Searcher
from dist_reid.config import Config
from dist_reid.errors import UserError
from dist_reid.labelling.answers import name_contradictions
from dist_reid.labelling.known import Answer, Known
from dist_reid.labelling.pipeline import assign_labels
from dist_reid.recipes import load_config


def pseudo_label(
    features: Array,
    *,
    cameras: Any = None,
    tracks: Any = None,
    frames: Any = None,
    identities: Any = None,
    answers: Iterable[tuple[int, int, bool]] | None = None,
    config: Config | None = None,
) -> Array:
    """Group embeddings by object, as an epoch of training does.

    Labels are numbers or strings, one for each row. -1, "", None and NaN mean unknown.

    Args:
        features: [rows, width], as a NumPy array or a torch tensor.
        cameras: Each row's camera.
        tracks: Each row's track in its camera. A track's rows are one object.
        frames: Each row's frame in its camera. Rows of one frame are different objects.
        identities: The names that are known. They are always respected.
        answers: (row, row, whether they are one object), respected unless they contradict.
        config: Its `clustering` and `calibration` are used. By default, the `default` recipe's.

    Returns:
        A cluster for each row, from 0, or -1 for an outlier.
    """
    rows = unit_rows(features, "features")
    seen_by = _codes(cameras, "cameras", len(rows))
    if seen_by is not None:
        seen_by[seen_by < 0] = seen_by.max() + 1
    known = Known(
        seen_by,
        _codes(tracks, "tracks", len(rows), within=seen_by),
        _codes(frames, "frames", len(rows), within=seen_by),
        _codes(identities, "identities", len(rows)),
        tuple(
            _answer(x, line, len(rows))
            for line, x in enumerate(() if answers is None else answers, 1)
        ),
    )
    name_contradictions(known)
    config = config or load_config()
    found = assign_labels(
        rows.cpu(), known, config, Searcher(rows.device, config.clustering.backend)
    )
    return like(found.labels, features)


def _codes(
    labels: Any, name: str, count: int, within: np.ndarray | None = None
) -> np.ndarray | None:
    if labels is None:
        return None
    values = as_labels(labels, name, count)
    distinct, codes = np.unique(values, return_inverse=True)
    known = ~np.isin(distinct.astype(str), ["-1", "-1.0", "", "None", "nan"])[codes]
    if name == "frames" and values.dtype.kind == "U":  # "2" is before "10"
        codes = np.char.str_len(distinct).argsort(kind="stable").argsort()[codes]
    if within is not None:
        codes = within * len(distinct) + codes
    codes[known] = np.unique(codes[known], return_inverse=True)[1]
    return np.where(known, codes, -1) if known.any() else None


def _answer(given: Any, line: int, count: int) -> Answer:
    if len(given) != 3 or given[2] not in (True, False, "yes", "no"):
        raise UserError(f"An answer must be (row, row, True or False), not {given!r}.")
    a, b = (check_count(row, "An answer's row", least=0) for row in given[:2])
    if max(a, b) >= count:
        raise UserError(f"Answer {line} is about row {max(a, b)}, and there are {count} rows.")
    return Answer(a, b, given[2] in (True, "yes"), line)
