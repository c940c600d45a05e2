"""The work on one tile of a search: the pairs of a left and a right block."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from dist_reid.ops.cpu.best_lists import offer
from dist_reid.ops.cpu.products import PANEL, STRIP, aligned, multiply_panel
from dist_reid.ops.cpu.sketches import (
    BLOCK,
    Sketch,
    as_columns,
    bound,
    exact_cosine,
    multiply,
    panel_terms,
    rounding,
    terms_of,
)
from dist_reid.ops.cpu.vectors import as_floats, inlined, load, lowest_bit, prefetch

_LINE = 64  # bytes of a cache line
_AHEAD = 12  # offers between the fetch of a list and its use
_GUESSED_MARGIN = 0.25  # of the proven one, which is many times the usual error


class Side(NamedTuple):
    """A block, and which of its pairs matter."""

    block: Sketch
    groups: np.ndarray  # [BLOCK]; a pair counts if its groups differ
    floors: np.ndarray  # [BLOCK]; no cosine below it can be among the row's best


class Pairs(NamedTuple):
    lefts: np.ndarray  # rows of the left block
    rights: np.ndarray
    cosines: np.ndarray


def scanner(right: Side) -> Callable[[Side], Pairs]:
    """A function that gives the pairs whose upper bound reaches the floor of either row.

    Each call overwrites the last result.
    """
    columns, products = as_columns(right.block), aligned((STRIP, PANEL), np.int32)
    room = Pairs(*(np.empty(BLOCK * BLOCK, kind) for kind in (np.uint16, np.uint16, np.float32)))

    def scan(left: Side) -> Pairs:
        if left.block.codes.dtype == np.int8:
            count = _scan(columns, products, left, right, room)
        else:
            count = _scan(None, multiply(left.block, columns), left, right, room)
        return Pairs(room.lefts[:count], room.rights[:count], room.cosines[:count])

    return scan


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _scan(panels: Any, tile: np.ndarray, left: Side, right: Side, pairs: Pairs) -> int:
    """With `panels`, each panel's products are made in `tile` and tested at once, in cache."""
    (_, left_rows, codes, code_sums, left_terms), left_groups, left_floors = left
    (_, right_rows, _, _, right_terms), right_groups, right_floors = right
    lefts, rights, cosines = pairs
    slack = rounding(left_rows.shape[1])
    words, panel_count = codes.view(np.int32), -(-len(right_rows) // PANEL)
    masks, corners = np.empty((2, STRIP * panel_count), np.int64)
    count, fetching = 0, True
    for first in range(0, len(left_rows), STRIP):
        raised = np.uint64(0)
        for panel in range(panel_count):
            j = panel * PANEL
            _prefetch_share(words, first + STRIP, panel, panel_count)
            if fetching:  # the fp32 rows too, if the last strip needed its own
                _prefetch_share(left_rows, first, panel, panel_count)
            top, column = first, j
            if panels is not None:
                top, column = 0, 0
                multiply_panel(words, code_sums, first, panels, panel, tile, (0, 0))
            terms, groups = panel_terms(right_terms, j), load(right_groups, (j,), PANEL)
            floors = load(right_floors, (j,), PANEL) + -slack
            for step in range(STRIP):
                i = np.uint64(first + step)
                products = as_floats(load(tile, (top + step, column), PANEL))
                upper = bound(products, terms_of(left_terms, i), terms, 1)
                mask = (upper >= min(floors, left_floors[i] - slack)) & (groups != left_groups[i])
                masks[raised], corners[raised] = mask, (first + step) << 16 | j
                raised += np.uint64(mask != 0)
        start, count = count, _list_bits(masks, corners, raised, lefts, rights, count)
        for pair in range(np.uint64(start), np.uint64(count)):
            cosines[pair] = exact_cosine(left_rows, lefts[pair], right_rows, rights[pair])
        fetching = count > start
    return count


@inlined()
def _prefetch_share(rows: np.ndarray, first: int, turn: int, turns: int) -> None:
    """A part of the strip from row `first`. All at once would stall the products."""
    share = (STRIP * rows.strides[0] // _LINE) // turns + 1
    for line in range(turn * share, (turn + 1) * share):
        prefetch(rows, (first, line * (_LINE // 4)))


@inlined()
def _list_bits(
    masks: np.ndarray,
    corners: np.ndarray,
    raised: Any,
    lefts: np.ndarray,
    rights: np.ndarray,
    count: int,
) -> int:
    """Append a pair for each bit of the first masks. A bit of each in turn spares branches."""
    while raised:
        remaining = np.uint64(0)
        for at in range(raised):
            mask, corner = masks[at], corners[at]
            lefts[np.uint64(count)] = corner >> 16
            rights[np.uint64(count)] = (corner & 0xFFFF) + lowest_bit(mask)
            count += 1
            mask &= mask - 1
            masks[remaining], corners[remaining] = mask, corner
            remaining += np.uint64(mask != 0)
        raised = remaining
    return count


@njit(cache=True, nogil=True)
def offer_pairs(
    lists: np.ndarray,
    floors: np.ndarray,
    rows: np.ndarray,
    others: np.ndarray,
    start: int,
    cosines: np.ndarray,
) -> None:
    """Offer each of `rows` its other row, of the block at `start`, and raise the floors."""
    kept, count = np.empty(len(rows), np.uint32), np.uint64(0)
    for at in range(len(rows)):
        kept[count] = at
        count += np.uint64(cosines[at] >= floors[rows[at]])
    kept = kept[:count]
    for at, pair in enumerate(kept):
        row, later = rows[pair], rows[kept[min(at + _AHEAD, len(kept) - 1)]]
        for place in range(0, min(lists.shape[1], 32), _LINE // 8):
            prefetch(lists, (later, place))
        floors[row] = max(floors[row], offer(lists, row, cosines[pair], start + others[pair]))


def guess_floors(side: Side, sample: Side, rank: int) -> None:
    """Set each row's floor to a value that `rank` of its cosines with the sample likely reach."""
    tile = multiply(sample.block, as_columns(side.block))
    side.floors[: len(side.block.rows)] = _nth_best(tile, sample, side, rank)


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _nth_best(tile: np.ndarray, left: Side, right: Side, n: int) -> np.ndarray:
    (_, left_rows, _, _, left_terms), left_groups, _ = left
    (_, right_rows, _, _, right_terms), right_groups, _ = right
    count = len(right_rows)
    best = np.full((n, count), -np.inf, np.float32)
    lower = np.empty(count, np.float32)
    for i in range(len(left_rows)):
        terms, group = terms_of(left_terms, i), left_groups[i]
        for j in range(count):
            value = bound(np.float32(tile[i, j]), terms, terms_of(right_terms, j), -_GUESSED_MARGIN)
            lower[j] = value if group != right_groups[j] else np.float32(-np.inf)
        for place in range(min(n, i + 1)):
            for j in range(count):
                old, new = best[place, j], lower[j]
                best[place, j], lower[j] = (new if new > old else old), (old if new > old else new)
    return best[-1] - rounding(left_rows.shape[1])
