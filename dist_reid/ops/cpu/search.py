"""Exact top-k on a CPU.

Tile by tile, a pair's upper bound is compared with its row's floor, the k-th best cosine so far.
The few pairs that reach it get their exact cosine at once, while their rows are in cache.
Floors start from a guess, which spares the lists most of their churn, and is checked at the end.
"""

import math
from functools import partial
from statistics import NormalDist
from threading import Lock

import numpy as np

from dist_reid.ops.cpu.best_lists import padded_lists, read_lists
from dist_reid.ops.cpu.products import aligned
from dist_reid.ops.cpu.sketches import BLOCK, Sketch, center_of, margin_in_spreads, sketch
from dist_reid.ops.cpu.threads import spans, thread_map
from dist_reid.ops.cpu.tiles import Pairs, Side, guess_floors, offer_pairs, scanner

Groups = tuple[np.ndarray, np.ndarray]
_LEAST_STEP = 8  # between the keys of the sample; a larger sample costs more than it saves
_MAX_DOUBTS = 0.08  # beyond this share of the pairs, fp32 products cost less than the doubts


def top_k(
    queries: np.ndarray, keys: np.ndarray, k: int, groups: Groups | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The cosines and indices of each query's k best keys, outside its group (int32) if given."""
    own = rows_within(queries, keys, groups)
    groups = groups or (np.ones(len(queries), "i4"), np.zeros(len(keys), "i4"))
    cosines, indices, guesses = _search(queries, keys, k, groups, own, guess=True)
    if (wrong := cosines[:, -1] < guesses).any():
        groups = groups[0][wrong], groups[1]
        cosines[wrong], indices[wrong], _ = _search(
            queries[wrong], keys, k, groups, None, guess=False
        )
    return cosines, indices


def _search(
    queries: np.ndarray, keys: np.ndarray, k: int, groups: Groups, own: slice | None, *, guess: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The lists, and their first floors. A list is right if its last cosine reaches that floor."""
    query_groups, key_groups = groups
    query_center = center = center_of(keys)
    fine = min(len(queries), len(keys)) >= BLOCK and _doubts(keys, center, k) > _MAX_DOUBTS
    encode = partial(sketch, fine=fine)
    if own is None:
        query_center = center_of(queries)
        query_blocks = encode(queries, query_center, center)
        other_blocks = encode(keys, center, query_center)
    else:
        others = spans(0, own.start, BLOCK) + spans(own.stop, len(keys), BLOCK)
        query_blocks = encode(keys, center, center, spans(own.start, own.stop, BLOCK))
        other_blocks = encode(keys, center, center, others)

    parts = spans(0, len(queries), BLOCK)
    lists, locks = padded_lists(len(queries), k), [Lock() for _ in parts]
    floors = aligned((len(parts), BLOCK), np.float32, -np.inf)
    closed = np.full(BLOCK, np.inf, np.float32)  # floors that nothing reaches
    sides = [_side(query_blocks[a], query_groups[part], floors[a]) for a, part in enumerate(parts)]

    def as_keys(block: Sketch) -> Side:
        return _side(block, key_groups[block.start :], closed)

    own_sides = [as_keys(block) for block in query_blocks if own is not None]
    other_sides = [as_keys(block) for block in other_blocks]

    step = max(_LEAST_STEP, -(-len(keys) // BLOCK))
    rank = _rank_in_sample(k, 1 / step)
    if guess and rank <= len(keys) // step:
        (block,) = encode(np.ascontiguousarray(keys[::step]), center, query_center)
        sample = _side(block, key_groups[::step], closed)
        thread_map(lambda side: guess_floors(side, sample, rank), sides)
    guesses = floors.reshape(-1)[: len(queries)].copy()

    def search_block(a: int) -> None:
        scan = scanner(sides[a])

        def offer(
            b: int, rows: np.ndarray, others: np.ndarray, start: int, cosines: np.ndarray
        ) -> None:
            with locks[b]:  # other threads may read an old floor, which is only lower
                offer_pairs(lists[parts[b]], floors[b], rows, others, start, cosines)

        def search_tile(left: Side) -> Pairs:
            lefts, rights, cosines = pairs = scan(left)
            offer(a, rights, lefts, left.block.start, cosines)
            return pairs

        if own is not None:
            search_tile(own_sides[a])
            for b in reversed(range(a)):
                lefts, rights, cosines = search_tile(own_sides[b]._replace(floors=floors[b]))
                offer(b, lefts, rights, query_blocks[a].start, cosines)
        for side in other_sides:
            search_tile(side)

    thread_map(search_block, range(len(parts))[::-1])  # the longest tasks first
    return *read_lists(lists, k), guesses


def _side(block: Sketch, groups: np.ndarray, floors: np.ndarray) -> Side:
    own = aligned((BLOCK,), np.int32, 0)
    own[: len(block.rows)] = groups[: len(block.rows)]
    return Side(block, own, floors)


def _doubts(keys: np.ndarray, center: np.ndarray, k: int) -> float:
    """The share of pairs that only the margin lifts to their floor, if cosines are normal."""
    above = min(2 * k / len(keys), 0.5)  # about as many beat the floor, as it rises
    return NormalDist().cdf(NormalDist().inv_cdf(above) + margin_in_spreads(keys, center)) - above


def _rank_in_sample(k: int, share: float) -> int:
    """So many of a query's k best keys that a sample of this share seldom (1%) holds them."""
    expected = k * share
    return min(k, 2 + int(expected + 2.5 * math.sqrt(expected)))


def rows_within(queries: np.ndarray, keys: np.ndarray, groups: Groups | None) -> slice | None:
    """Where the queries lie, if they are a slice of the keys: one tile then serves both ways."""
    start, rest = divmod(queries.ctypes.data - keys.ctypes.data, keys[0].nbytes)
    rows = slice(start, start + len(queries))
    if rest or start < 0 or rows.stop > len(keys):
        return None
    return rows if groups is None or np.array_equal(groups[0], groups[1][rows]) else None
