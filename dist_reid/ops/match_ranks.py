"""The ranks that chosen keys take in their query's ranking of all keys, from 0, ties by index.

Query i's chosen keys are `columns[starts[i] : starts[i + 1]]`. On a CPU nothing is sorted but
those: every other key is only tallied under the chosen ones that it beats.
"""

from itertools import pairwise

import numpy as np
import torch
from numba import njit
from torch import Tensor

from dist_reid.ops.cpu.best_lists import pack, places_above
from dist_reid.ops.cpu.sketches import (
    BLOCK,
    Sketch,
    as_columns,
    bound,
    center_of,
    exact_cosine,
    multiply,
    pair_cosines,
    rounding,
    sketch,
    terms_of,
)
from dist_reid.ops.cpu.threads import spans, thread_map
from dist_reid.ops.search import on_host

_QUERY_BLOCK = 256  # small, so that a few thousand queries keep many threads busy
_MAX_DOUBTS = 0.35  # beyond this share of the pairs, fp32 products cost less than the doubts
_SORTED_AT_ONCE = 2**25  # scores


def match_ranks_by_cosine(
    queries: Tensor, keys: Tensor, starts: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Ranks in the ranking by cosine. A query's ranks do not depend on the other queries."""
    if queries.is_cuda:
        return match_ranks_by_sorting(queries, keys, starts, columns)
    left, right = on_host(queries), on_host(keys)
    matches, order = _sorted_matches(pair_cosines(left, right, starts, columns), starts, columns)
    tallies = np.zeros(len(matches), np.int64)
    left_center, right_center = center_of(left), center_of(right)
    parts = spans(0, len(left), _QUERY_BLOCK)

    # A weak model's matches lie among all the other keys, where int8 leaves most pairs in doubt.
    sample = np.ascontiguousarray(right[:: len(right) // BLOCK + 1])
    (asking,) = sketch(left, left_center, right_center, parts[:1])
    (asked,) = sketch(sample, right_center, left_center)
    tile = multiply(asking, as_columns(asked))
    doubts = _tally_tile(tile, asking, asked, starts, matches, tallies.copy())
    fine = doubts > _MAX_DOUBTS * len(asking.rows) * len(sample)
    key_blocks = sketch(right, right_center, left_center, fine=fine)
    key_columns = thread_map(as_columns, key_blocks)

    def tally_block(block: Sketch) -> None:
        for other, codes in zip(key_blocks, key_columns, strict=True):
            _tally_tile(
                multiply(block, codes), block, other, starts[block.start :], matches, tallies
            )

    thread_map(tally_block, sketch(left, left_center, right_center, parts, fine=fine))
    return _match_ranks(tallies, starts, order)


def match_ranks_by_score(scores: np.ndarray, starts: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Ranks in the ranking by `scores` [n, g], in float32. Higher is better."""
    matches, order = _sorted_matches(scores[_rows_of(starts), columns], starts, columns)
    tallies = np.zeros(len(matches), np.int64)
    _tally_scores(scores, starts, matches, tallies)
    return _match_ranks(tallies, starts, order)


def match_ranks_by_sorting(
    queries: Tensor, keys: Tensor, starts: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """As `match_ranks_by_cosine`, for a GPU, where sorting whole rows is quick."""
    rows, chosen = (torch.from_numpy(x).to(keys.device) for x in (_rows_of(starts), columns))
    positions = torch.arange(len(keys), device=keys.device)
    # Rounded from float64, a cosine depends neither on the block's shape nor on TF32 settings.
    exact_keys = keys.double().T
    ranks = []
    for part in spans(0, len(queries), max(1, _SORTED_AT_ONCE // len(keys))):
        cosines = (queries[part].double() @ exact_keys).float()
        order = cosines.argsort(dim=1, descending=True, stable=True)
        inverse = torch.empty_like(order).scatter_(1, order, positions.expand_as(order))
        pairs = slice(starts[part.start], starts[part.stop])
        ranks.append(inverse[rows[pairs] - part.start, chosen[pairs]])
    return on_host(torch.cat(ranks))


def _rows_of(starts: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def _sorted_matches(
    scores: np.ndarray, starts: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The chosen keys, packed, with each query's worst first; and the order that made them so."""
    matches = _pack_all(scores, columns)
    order = np.concatenate([a + matches[a:b].argsort() for a, b in pairwise(starts.tolist())])
    return matches[order], order


def _match_ranks(tallies: np.ndarray, starts: np.ndarray, order: np.ndarray) -> np.ndarray:
    """A key is tallied under the best match that it beats, and is ahead of all worse ones too."""
    totals = np.concatenate([[0], np.cumsum(tallies)])
    ranks = np.empty_like(tallies)
    ranks[order] = totals[starts[1:]][_rows_of(starts)] - totals[:-1]
    return ranks


@njit(cache=True, nogil=True)
def _pack_all(scores: np.ndarray, columns: np.ndarray) -> np.ndarray:
    matches = np.empty(len(scores), np.int64)
    for pair in range(len(scores)):
        matches[pair] = pack(scores[pair], columns[pair])
    return matches


@njit(cache=True, nogil=True)
def _best_beaten(
    matches: np.ndarray, start: int, stop: int, entries: np.ndarray, count: int, out: np.ndarray
) -> None:
    """For each entry, where the last match below it is, or `start` if none is.

    The binary searches advance in step, so that none waits for its own comparisons.
    """
    for pick in range(count):
        out[pick] = start
    remaining = stop - start
    while remaining > 1:
        half = np.uint64(remaining >> 1)
        for pick in range(count):
            out[pick] += half & (
                np.uint64(0) - np.uint64(matches[out[pick] + half] < entries[pick])
            )
        remaining -= remaining >> 1


@njit(cache=True, nogil=True)
def _tally_scores(
    scores: np.ndarray, starts: np.ndarray, matches: np.ndarray, tallies: np.ndarray
) -> None:
    entries, beaten = np.empty(scores.shape[1], np.int64), np.empty(scores.shape[1], np.uint64)
    for i in range(len(scores)):
        start, stop, count = starts[i], starts[i + 1], 0
        for j in range(scores.shape[1] if stop > start else 0):
            entries[count] = entry = pack(scores[i, j], j)
            count += int(entry > matches[start])
        _best_beaten(matches, start, stop, entries, count, beaten)
        for pick in range(count):
            tallies[beaten[pick]] += 1


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _tally_tile(
    tile: np.ndarray,
    left: Sketch,
    right: Sketch,
    starts: np.ndarray,
    matches: np.ndarray,
    tallies: np.ndarray,
) -> int:
    """Tally one tile's keys. Returns how many of them needed their exact cosine."""
    all_doubts = 0
    _, left_rows, _, _, left_terms = left
    right_start, right_rows, _, _, right_terms = right
    slack = rounding(left_rows.shape[1])
    picks = np.empty(BLOCK, np.uint32)
    uppers, lowers = np.empty(BLOCK, np.int64), np.empty(BLOCK, np.int64)
    entries, beaten = np.empty(BLOCK, np.int64), np.empty(BLOCK, np.uint64)
    for i in range(len(left_rows)):
        start, stop = starts[i], starts[i + 1]
        if start == stop:
            continue
        terms = terms_of(left_terms, i)
        for j in range(len(right_rows)):
            pair = np.float32(tile[i, j]), terms, terms_of(right_terms, j)
            uppers[j] = pack(bound(*pair, 1) + slack, right_start + j)
            lowers[j] = pack(bound(*pair, -1) - slack, right_start + j)
        count, doubts = places_above(uppers, len(right_rows), matches[start], picks), 0
        for pick in range(count):
            entries[pick] = uppers[picks[pick]]
        _best_beaten(matches, start, stop, entries, count, beaten)
        for pick in range(count):
            column, at = picks[pick], beaten[pick]
            sure = matches[at] < lowers[column]  # no match lies between the bounds
            tallies[at] += sure
            picks[doubts] = column
            doubts += not sure
        for pick in range(doubts):
            cosine = exact_cosine(left_rows, i, right_rows, picks[pick])
            entries[pick] = pack(cosine, right_start + picks[pick])
        _best_beaten(matches, start, stop, entries, doubts, beaten)
        for pick in range(doubts):
            tallies[beaten[pick]] += matches[beaten[pick]] < entries[pick]
        all_doubts += doubts
    return all_doubts
