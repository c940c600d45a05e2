"""Fast estimates of cosines, each with a proven margin, and the exact cosine that settles doubts.

For blocks x and y, with p = x.codes @ y.codes.T, the cosine of rows i and j lies within

    error[i] * length[j] + length[i] * error[j] + rounding

of scale[i] * scale[j] * p[i, j] + offset[i] + offset[j]. docs/algorithms.md derives this.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from dist_reid.ops.cpu import products
from dist_reid.ops.cpu.products import PANEL, RUN, STRIP, aligned, finest_scale, multiply_panel
from dist_reid.ops.cpu.threads import spans, thread_map
from dist_reid.ops.cpu.vectors import full, inlined, lane_sum, load

BLOCK = 768  # rows; fewer are fetched from memory more often, and more overflow the cache
SCALE, OFFSET, ERROR, LENGTH = range(4)
_ROUNDOFF = 2.0**-24
_MAX_INT8_WIDTH = 2**16  # more could overflow 32 bits
_LANES = 32  # of an exact cosine's sum
_REORDER = {"reassoc", "contract"}  # lets sums vectorise, and leaves infinities alone


class Sketch(NamedTuple):
    """A block of b rows, and what estimates their cosines, padded to whole strips and panels."""

    start: int
    rows: np.ndarray  # [b, d] float32
    codes: np.ndarray  # [b+, d+] int8, or float32 where int8 products are slow
    code_sums: np.ndarray  # [b+] int32
    terms: np.ndarray  # [4, b+] float32: scale, offset, error, length; NaN in the padding


def center_of(rows: np.ndarray) -> np.ndarray:
    """About the mean. Any centre is correct; a good one keeps the margins narrow."""
    return rows[:: max(1, len(rows) // 1024)].mean(axis=0)


def sketch(
    rows: np.ndarray,
    center: np.ndarray,
    other_center: np.ndarray,
    parts: list[slice] | None = None,
    *,
    fine: bool = False,
) -> list[Sketch]:
    """Sketch `rows` in blocks, to be multiplied with rows sketched around `other_center`.

    `fine` sketches are fp32: their products are slower, and their margins far narrower.
    """
    quantize = not fine and rows.shape[1] <= _MAX_INT8_WIDTH and products.AVAILABLE
    width = padded(rows.shape[1], RUN)

    def sketch_block(part: slice) -> Sketch:
        count = padded(padded(part.stop - part.start, STRIP), PANEL)
        codes = np.zeros((count, width), np.int8 if quantize else np.float32)
        terms = aligned((4, count), np.float32, np.nan)
        block = Sketch(part.start, rows[part], codes, np.zeros(count, np.int32), terms)
        _encode(block, center, other_center, quantize)
        return block

    return thread_map(sketch_block, spans(0, len(rows), BLOCK) if parts is None else parts)


def margin_in_spreads(rows: np.ndarray, center: np.ndarray) -> float:
    """About the margin of these rows' estimates, in standard deviations of their cosines."""
    sample = np.ascontiguousarray(rows[:: len(rows) // 64 + 1])
    (block,) = sketch(sample, center, center)
    errors, lengths = block.terms[[ERROR, LENGTH], : len(sample)].mean(axis=1)
    with_others = ((sample - center) @ (sample - center).T)[~np.eye(len(sample), dtype=bool)]
    return float(2 * errors * lengths / (with_others.std() + rounding(rows.shape[1])))


def padded(count: int, unit: int) -> int:
    return count + -count % unit


def as_columns(block: Sketch) -> np.ndarray:
    """The codes as the right side of a product."""
    return products.panels_of(block.codes) if block.codes.dtype == np.int8 else block.codes.T


def multiply(left: Sketch, columns: np.ndarray) -> np.ndarray:
    """The tile of the products of two blocks' codes, with their padding."""
    if left.codes.dtype != np.int8:
        return left.codes @ columns  # not torch, which a global setting can turn to bf16
    tile = aligned((padded(len(left.rows), STRIP), len(columns) * PANEL), np.int32)
    _multiply(left.codes.view(np.int32), left.code_sums, columns, tile)
    return tile


@njit(cache=True, nogil=True)
def _multiply(
    words: np.ndarray, code_sums: np.ndarray, panels: np.ndarray, tile: np.ndarray
) -> None:
    for first in range(0, len(tile), STRIP):
        for panel in range(len(panels)):
            multiply_panel(words, code_sums, first, panels, panel, tile, (first, panel * PANEL))


@njit(cache=True, nogil=True, fastmath=_REORDER, error_model="numpy")
def _encode(block: Sketch, center: np.ndarray, other_center: np.ndarray, quantize: bool) -> None:
    _, rows, codes, code_sums, terms = block
    width = rows.shape[1]
    centered = np.zeros(codes.shape[1], np.float32)
    for i in range(len(rows)):
        offset = 0.0
        for c in range(width):
            centered[c] = rows[i, c] - center[c]
            offset += (rows[i, c] - 0.5 * center[c]) * other_center[c]
        scale = finest_scale(centered) if quantize else np.float32(1)
        inverse = np.float32(1) / scale
        code_sum = squares = lost_squares = np.float32(0)
        for c in range(width):
            code = np.rint(centered[c] * inverse) if quantize else centered[c]
            codes[i, c] = code
            code_sum += code  # exact, as whole numbers below 2^24
            lost = centered[c] - scale * code
            squares += centered[c] * centered[c]
            lost_squares += lost * lost
        error = np.sqrt(lost_squares) + (width + 8) * _ROUNDOFF * np.sqrt(squares)
        code_sums[i] = code_sum
        terms[SCALE, i] = scale
        terms[OFFSET, i] = offset
        terms[ERROR, i] = error * (1 + 2 * width * _ROUNDOFF)
        terms[LENGTH, i] = np.sqrt(squares) + error


@njit(cache=True, nogil=True)
def rounding(width: int) -> np.float32:
    """The most that fp32 arithmetic moves a cosine of unit rows, in any order of summation."""
    return np.float32((width + 64) * _ROUNDOFF * 1.01)


@inlined()
def terms_of(terms: np.ndarray, row: int) -> tuple[Any, ...]:
    at = np.uint64(row)  # unsigned: no check for negatives
    return terms[SCALE, at], terms[OFFSET, at], terms[ERROR, at], terms[LENGTH, at]


@inlined()
def panel_terms(terms: np.ndarray, first: int) -> tuple[Any, ...]:
    """As `terms_of`, in vectors, for PANEL rows from the `first`."""
    scale, offset = load(terms, (SCALE, first), PANEL), load(terms, (OFFSET, first), PANEL)
    return scale, offset, load(terms, (ERROR, first), PANEL), load(terms, (LENGTH, first), PANEL)


@inlined(fastmath=_REORDER)
def bound(product: Any, left: tuple[Any, ...], right: tuple[Any, ...], side: float) -> Any:
    """The upper (side 1) or lower (-1) bound of a cosine or a vector of them, before `rounding`."""
    estimate = left[SCALE] * right[SCALE] * product + (left[OFFSET] + right[OFFSET])
    sign = np.float32(side)
    return estimate + sign * left[ERROR] * right[LENGTH] + sign * left[LENGTH] * right[ERROR]


@inlined()
def exact_cosine(left: np.ndarray, i: int, right: np.ndarray, j: int) -> np.float32:
    """Every exact cosine is this sum in this order, so it never depends on a tile or a shard."""
    width = left.shape[1]
    whole = width - width % _LANES
    sums = full(np.float32(0), _LANES)
    for c in range(0, whole, _LANES):
        sums = sums + load(left, (i, c), _LANES) * load(right, (j, c), _LANES)
    total = lane_sum(sums)
    for c in range(whole, width):
        total += left[i, c] * right[j, c]
    return total


def pair_cosines(
    left: np.ndarray, right: np.ndarray, starts: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """The exact cosines of each `left[i]` and `right[columns[starts[i] : starts[i + 1]]]`."""
    cosines = np.empty(len(columns), np.float32)
    arguments = right, columns.astype(np.uint32), cosines
    starts = starts.astype(np.int64)
    thread_map(
        lambda part: _pair_cosines(left[part], starts[part.start :], *arguments),
        spans(0, len(left), BLOCK),
    )
    return cosines


@njit(cache=True, nogil=True)
def _pair_cosines(
    left: np.ndarray, starts: np.ndarray, right: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> None:
    for i in range(len(left)):
        for pair in range(starts[i], starts[i + 1]):
            out[pair] = exact_cosine(left, i, right, columns[pair])
