"""Exact top-k on a CPU.

Tile by tile, a pair's upper bound is compared with its row's floor, the k-th best cosine so far.
The few pairs that reach it get their exact cosine at once, while their rows are in cache.
"""

from threading import Lock
from typing import NamedTuple

import numpy as np
from numba import njit

from dist_reid.ops.cpu.best_lists import empty_lists, offer, read_lists
from dist_reid.ops.cpu.sketches import (
    BLOCK,
    Sketch,
    bound,
    center_of,
    exact_cosines,
    flagged,
    multiplier,
    rounding,
    sketch,
)
from dist_reid.ops.cpu.threads import spans, thread_map

Groups = tuple[np.ndarray, np.ndarray]


class _Side(NamedTuple):
    """One block of a tile, with its rows' lists."""

    block: Sketch
    groups: np.ndarray  # [b]; a pair counts if its groups differ
    floors: np.ndarray  # [b]; no cosine below it can be among the best
    lists: np.ndarray  # [b, k]


def top_k(
    queries: np.ndarray, keys: np.ndarray, k: int, groups: Groups | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The cosines and indices of each query's k best keys, outside its group (int32) if given."""
    own = _rows_within(queries, keys, groups)
    query_groups, key_groups = groups or (np.ones(len(queries), "i4"), np.zeros(len(keys), "i4"))
    center = center_of(keys)
    if own is None:
        query_center = center_of(queries)
        query_blocks = sketch(queries, query_center, center)
        other_blocks = sketch(keys, center, query_center)
    else:
        others = spans(0, own.start, BLOCK) + spans(own.stop, len(keys), BLOCK)
        query_blocks = sketch(keys, center, center, spans(own.start, own.stop, BLOCK))
        other_blocks = sketch(keys, center, center, others)

    lists = empty_lists(len(queries), k)
    floors = np.full(len(queries), -np.inf, np.float32)
    parts = spans(0, len(queries), BLOCK)
    locks = [Lock() for _ in parts]
    sides = [
        _Side(block, query_groups[part], floors[part], lists[part])
        for block, part in zip(query_blocks, parts, strict=True)
    ]
    closed = np.full(BLOCK, np.inf, np.float32), lists[:0]  # floors that nothing reaches

    def as_keys(block: Sketch) -> _Side:
        return _Side(block, key_groups[block.start : block.start + len(block.rows)], *closed)

    other_sides = [as_keys(block) for block in other_blocks]

    def search_one_way(a: int, key_sides: list[_Side]) -> None:
        multiply = multiplier(query_blocks[a])
        for side in key_sides:
            _scan(multiply(side.block), sides[a], side)

    def search_both_ways(a: int) -> None:
        multiply = multiplier(query_blocks[a])
        for b in reversed(range(a)):
            tile = multiply(query_blocks[b])
            side = sides[b]._replace(groups=as_keys(query_blocks[b]).groups)
            with locks[a], locks[b]:  # the later block first, on every thread: no deadlock
                _scan(tile, sides[a], side)

    blocks = range(len(parts))
    if own is not None:
        thread_map(lambda a: search_one_way(a, [as_keys(query_blocks[a])]), blocks)
        thread_map(search_both_ways, blocks[::-1])  # the longest tasks first
    thread_map(lambda a: search_one_way(a, other_sides), blocks)
    return read_lists(lists)


def _rows_within(queries: np.ndarray, keys: np.ndarray, groups: Groups | None) -> slice | None:
    """Where the queries lie, if they are a slice of the keys: one tile then serves both ways."""
    start, rest = divmod(queries.ctypes.data - keys.ctypes.data, keys[0].nbytes)
    rows = slice(start, start + len(queries))
    if rest or start < 0 or rows.stop > len(keys):
        return None
    return rows if groups is None or np.array_equal(groups[0], groups[1][rows]) else None


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _scan(tile: np.ndarray, left: _Side, right: _Side) -> None:
    """Offer the pairs of one tile to the lists of both sides."""
    (left_start, left_rows, _, left_terms), left_groups, left_floors, left_lists = left
    (right_start, right_rows, _, right_terms), right_groups, right_floors, right_lists = right
    slack = rounding(left_rows.shape[1])
    flags = np.zeros(BLOCK, np.bool_)
    picks = np.empty(BLOCK, np.uint32)
    cosines = np.empty(BLOCK, np.float32)
    for i in range(tile.shape[0]):
        if left_floors[i] == -np.inf:
            for j in range(tile.shape[1]):
                lower = bound(tile, left_terms, i, right_terms, j, -1) - slack
                cosines[j] = lower if left_groups[i] != right_groups[j] else np.float32(-np.inf)
            left_floors[i] = _first_floor(cosines, tile.shape[1], left_lists.shape[1])
        floor, group = left_floors[i], left_groups[i]
        for j in range(tile.shape[1]):
            upper = bound(tile, left_terms, i, right_terms, j, 1) + slack
            flags[j] = ((upper >= floor) | (upper >= right_floors[j])) & (group != right_groups[j])
        count = flagged(flags, picks)
        exact_cosines(left_rows, i, right_rows, picks, count, cosines)
        for pick in range(count):
            j, cosine = picks[pick], cosines[pick]
            if cosine >= left_floors[i]:
                left_floors[i] = max(floor, offer(left_lists, i, cosine, right_start + j))
            if cosine >= right_floors[j]:
                worst = offer(right_lists, j, cosine, left_start + i)
                right_floors[j] = max(right_floors[j], worst)


@njit(cache=True, nogil=True)
def _first_floor(lower_bounds: np.ndarray, count: int, k: int) -> np.float32:
    """A value that k of the bounds reach, or -inf. It spares a new list most of its churn."""
    floor, trial, step = np.float32(-np.inf), np.float32(0), np.float32(0.5)
    for _ in range(10):
        reached = np.int32(0)
        for j in range(count):
            reached = np.int32(reached + (lower_bounds[j] >= trial))
        floor = trial if reached >= k else floor
        trial += step if reached >= k else -step
        step *= np.float32(0.5)
    return floor
