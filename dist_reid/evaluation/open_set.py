"""Known or new: how well `identify` would do on a test set, with half its identities enrolled.

The scores are those of the AnimalCLEF challenges: each identity's share of right answers, averaged
over the known identities (BAKS) and over the new ones (BAUS).
"""

import numpy as np

from dist_reid.algorithms.neighbors import Searcher
from dist_reid.algorithms.same_object import SameObjectScale
from dist_reid.evaluation.protocol import Protocol
from dist_reid.labelling.naming import NEW, rank_identities

_FOLDS = 8


def open_set_scores(
    protocol: Protocol,
    query: np.ndarray,
    gallery: np.ndarray,
    scale: SameObjectScale,
    searcher: Searcher,
) -> dict[str, float] | None:
    """None if no query is of a known identity, or none is of a new one."""
    asking, asked = protocol.query.identities, protocol.gallery.identities
    assert asking is not None and asked is not None
    enrolled = np.unique(asking[asking >= 0])[::2]
    expected = np.where(np.isin(asking, enrolled), asking, NEW)
    right, scored = np.zeros((2, len(query)), bool)
    # A fold's queries meet no image of any copy, track or camera among them.
    sources = list(protocol.sources().values())
    folds = np.unique(sources[-1][0], return_inverse=True)[1] % _FOLDS
    for fold in np.unique(folds):
        rows, keys = (folds == fold) & (asking >= 0), np.isin(asked, enrolled)
        for of_queries, of_gallery in sources:
            keys &= ~np.isin(of_gallery, of_queries[rows])
        rows &= np.isin(expected, [NEW, *asked[keys]])
        if rows.any() and keys.any():
            ranking = rank_identities(query[rows], gallery[keys], asked[keys], scale, searcher)
            right[rows], scored[rows] = ranking.identities[:, 0] == expected[rows], True
    scores = {}
    for name, rows in ("baks", scored & (expected != NEW)), ("baus", scored & (expected == NEW)):
        if not rows.any():
            return None
        identities = np.unique(asking[rows], return_inverse=True)[1]
        scores[name] = float(
            (np.bincount(identities, right[rows]) / np.bincount(identities)).mean()
        )
    return scores
