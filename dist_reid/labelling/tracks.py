"""Tracks as rows: one for each stretch that can be trusted to show one object."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack

from dist_reid.algorithms.clustering.constrained import Constraints
from dist_reid.algorithms.clustering.scores import partition
from dist_reid.algorithms.memory import group_sums
from dist_reid.labelling.known import Known, KnownPairs

# At a swap, the images before and after are little more alike than strangers: under this share of
# the way from strangers' cosine to that of neighbours in a track.
_SWAP_SHARE = 0.3
_WINDOW, _SHORTEST_PIECE = 5, 2  # images
_DEVIATIONS = 3  # A drop that noise could explain is no evidence.
_STRANGERS_QUANTILE = 0.95
_FEWEST_PAIRS, _MOST_PAIRS = 20, 4096


class _Likeness(NamedTuple):
    """The mean cosine of strangers, and the mean and deviation for a track's successive images."""

    strangers: float
    neighbors: float
    deviation: float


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


def strangers_limit(rows: np.ndarray, row_of: np.ndarray, frames: np.ndarray | None) -> float:
    """A cosine that few strangers reach, from the rows that share a frame. -inf if too few do."""
    if frames is None:
        return -np.inf
    rng = np.random.default_rng(0)
    images = np.lexsort((rng.random(len(frames)), frames))
    images = images[frames[images] >= 0]
    pairs = np.stack([row_of[images[:-1]], row_of[images[1:]]], axis=1)
    pairs = pairs[(np.diff(frames[images]) == 0) & (pairs[:, 0] != pairs[:, 1])]
    first, second = rng.permutation(np.unique(np.sort(pairs), axis=0))[:_MOST_PAIRS].T
    if len(first) < _FEWEST_PAIRS:
        return -np.inf
    return float(np.quantile(_dots(rows[first], rows[second]), _STRANGERS_QUANTILE))


def _pieces(
    features: np.ndarray, tracks: np.ndarray, frames: np.ndarray | None, pairs: KnownPairs
) -> np.ndarray:
    pieces = np.where(tracks < 0, tracks.max() + 1 + np.arange(len(tracks)), tracks)
    in_time = np.lexsort((tracks if frames is None else frames, tracks))
    in_time = in_time[tracks[in_time] >= 0]
    by_track = np.split(in_time, np.flatnonzero(np.diff(tracks[in_time])) + 1)
    unused, likeness = pieces.max() + 1, _likeness(features, by_track, frames)
    for track in by_track:
        stretches = np.split(track, _swaps(features[track], likeness))
        parts = [part for stretch in stretches for part in _by_answers(stretch, features, pairs)]
        for part in parts[1:]:
            pieces[part], unused = unused, unused + 1
    return partition(pieces)[0]


def _likeness(
    features: np.ndarray, by_track: list[np.ndarray], frames: np.ndarray | None
) -> _Likeness:
    steps = np.concatenate([_dots(features[track[:-1]], features[track[1:]]) for track in by_track])
    if not len(steps):
        return _Likeness(0, 0, 0)
    # Only a shared frame proves two images strangers. A trained model puts those near 0.
    strangers = 0.0
    if frames is not None and ((sizes := np.bincount(frames[frames >= 0])) > 1).any():
        sums = group_sums(features, frames)
        # The squared length of a sum of unit rows is the sum of all their cosines.
        strangers = (_dots(sums, sums) - sizes).sum() / (sizes * (sizes - 1)).sum()
    return _Likeness(strangers, steps.mean(), steps.std())


def _swaps(rows: np.ndarray, likeness: _Likeness) -> list[int]:
    """Where the tracker changed to another object, given a track's unit rows in time."""
    strangers, neighbors, deviation = likeness
    if len(rows) < 2 * _SHORTEST_PIECE or neighbors <= strangers:
        return []
    cuts, stretches = [], [(0, len(rows))]
    totals = np.pad(rows.cumsum(axis=0), ((1, 0), (0, 0)))
    while stretches:
        start, stop = stretches.pop()
        at = np.arange(start + _SHORTEST_PIECE, stop - _SHORTEST_PIECE + 1)
        first, last = (at - _WINDOW).clip(start), (at + _WINDOW).clip(max=stop)
        counts = (at - first) * (last - at)
        across = _dots(totals[at] - totals[first], totals[last] - totals[at]) / counts
        is_swap = across < strangers + _SWAP_SHARE * (neighbors - strangers)
        is_swap &= across < neighbors - _DEVIATIONS * deviation / np.sqrt(counts)
        if is_swap.any():
            cuts.append(int(at[is_swap][across[is_swap].argmin()]))
            stretches += pairwise((start, cuts[-1], stop))
    return sorted(cuts)


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("nd,nd->n", a, b)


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
