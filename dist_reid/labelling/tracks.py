"""Tracks as rows: one for each stretch that can be trusted to show one object."""

import numpy as np
from scipy.sparse import csr_array, hstack

from dist_reid.algorithms.clustering.constrained import Constraints
from dist_reid.algorithms.clustering.scores import partition
from dist_reid.algorithms.memory import group_sums
from dist_reid.labelling.known import Known, KnownPairs

_SHORTEST_PIECE = 3  # images
_SWAP_RATIO = 0.35  # The cosine across a swap is under this share of that on either side.


def rows_and_constraints(features: np.ndarray, known: Known) -> tuple[np.ndarray, Constraints]:
    """Each image's row, and what is known of the rows. An image outside any track has its own."""
    count, pairs = len(features), known.pairs
    row_of = np.arange(count)
    if known.tracks is not None:
        pairs = pairs.copy()
        row_of = _pieces(features, known.tracks, known.frames, pairs)
    groups, of_images = np.full(row_of.max() + 1, -1), pairs.groups(count)
    groups[row_of[of_images >= 0]] = of_images[of_images >= 0]
    apart = pairs.apart(count)
    if known.frames is not None:
        seen = np.flatnonzero(known.frames >= 0)
        entries = np.ones(len(seen), np.int32), (seen, known.frames[seen])
        frames = csr_array(entries, (count, known.frames.max() + 1))
        apart = hstack([apart, frames], format="csr")
    return row_of, Constraints(groups, group_sums(apart, row_of))


def _pieces(
    features: np.ndarray, tracks: np.ndarray, frames: np.ndarray | None, pairs: KnownPairs
) -> np.ndarray:
    pieces = np.where(tracks < 0, tracks.max() + 1 + np.arange(len(tracks)), tracks)
    unused, centre = pieces.max() + 1, features.mean(axis=0)
    in_time = np.lexsort((tracks if frames is None else frames, tracks))
    in_time = in_time[tracks[in_time] >= 0]
    for track in np.split(in_time, np.flatnonzero(np.diff(tracks[in_time])) + 1):
        stretches = np.split(track, _swaps(features[track] - centre))
        parts = [part for stretch in stretches for part in _by_answers(stretch, features, pairs)]
        for part in parts[1:]:
            pieces[part], unused = unused, unused + 1
    return partition(pieces)[0]


def _swaps(rows: np.ndarray) -> list[int]:
    """Where the tracker changed to another object, given a track's centred features in time."""
    before = np.arange(_SHORTEST_PIECE, len(rows) - _SHORTEST_PIECE + 1)
    if not len(before):
        return []
    after, squares = len(rows) - before, np.einsum("nd,nd->n", rows, rows).cumsum()
    heads = rows.cumsum(axis=0)[before - 1]
    tails = rows.sum(axis=0) - heads

    def within(sums: np.ndarray, own: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return (np.einsum("nd,nd->n", sums, sums) - own) / (sizes * (sizes - 1))

    across = np.einsum("nd,nd->n", heads, tails) / (before * after)
    sides = np.minimum(
        within(heads, squares[before - 1], before),
        within(tails, squares[-1] - squares[before - 1], after),
    )
    # Sides that are hardly alike in themselves are noise, and no evidence of a swap.
    coherent = sides > 0.25 * squares[-1] / len(rows)
    evidence = np.where(coherent, _SWAP_RATIO * sides - across, 0)
    if evidence.max() <= 0:
        return []
    cut = int(before[evidence.argmax()])
    return [*_swaps(rows[:cut]), cut, *(cut + later for later in _swaps(rows[cut:]))]


def _by_answers(stretch: np.ndarray, features: np.ndarray, pairs: KnownPairs) -> list[np.ndarray]:
    """Join its named and answered images. If some differ, the rest follow the nearest of them."""
    anchors = [image for image in stretch.tolist() if image in pairs.parents]
    objects: list[int] = []
    for anchor in anchors:
        if not any(pairs.join(anchor, other) for other in objects):
            objects.append(anchor)
    if len(objects) < 2:
        return [stretch]
    nearest = (features[stretch] @ features[anchors].T).argmax(axis=1)
    nearest[np.isin(stretch, anchors)] = np.arange(len(anchors))  # a copy may tie with itself
    roots = np.array([pairs.root(anchor) for anchor in anchors])[nearest]
    return [stretch[roots == root] for root in np.unique(roots)]
