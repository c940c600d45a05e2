"""Fast estimates of cosines, each with a proven margin, and the exact cosine that settles doubts.

For blocks x and y, with p = x.codes @ y.codes.T, the cosine of rows i and j lies within

    error[i] * length[j] + length[i] * error[j] + rounding

of scale[i] * scale[j] * p[i, j] + offset[i] + offset[j]. docs/algorithms.md derives this.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from llvmlite import ir
from numba import njit, types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from dist_reid.ops.cpu.threads import spans, thread_map

BLOCK = 768  # rows; fewer are fetched from memory more often, and more overflow the cache
WORD = 64  # flags that are read at a time; BLOCK is a multiple
SCALE, OFFSET, ERROR, LENGTH = range(4)
_ROUNDOFF = 2.0**-24
_INT8_WIDTHS = range(2, 2**16)  # torch gets a width of 1 wrong, and more could overflow 32 bits
_REORDER = {"reassoc", "contract"}  # lets sums vectorise, and leaves infinities alone


class Sketch(NamedTuple):
    """A block of rows, and what estimates their cosines."""

    start: int
    rows: np.ndarray  # [b, d] float32
    codes: np.ndarray  # [b, d] int8, or float32 where int8 products are slow
    terms: np.ndarray  # [4, b] float32: scale, offset, error, length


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
    quantize = not fine and rows.shape[1] in _INT8_WIDTHS and has_fast_int8()
    codes = np.empty(rows.shape, np.int8 if quantize else np.float32)

    def sketch_block(part: slice) -> Sketch:
        terms = np.empty((4, part.stop - part.start), np.float32)
        _encode(rows[part], center, other_center, quantize, codes[part], terms)
        return Sketch(part.start, rows[part], codes[part], terms)

    return thread_map(sketch_block, spans(0, len(rows), BLOCK) if parts is None else parts)


def multiplier(left: Sketch) -> Callable[[Sketch], np.ndarray]:
    """A function that gives `left.codes @ right.codes.T`. Each call overwrites the last result."""
    quantized = left.codes.dtype == np.int8
    buffer = np.empty(len(left.codes) * BLOCK, np.int32 if quantized else np.float32)
    codes = torch.from_numpy(left.codes)

    def multiply(right: Sketch) -> np.ndarray:
        tile = buffer[: len(left.codes) * len(right.codes)].reshape(len(left.codes), -1)
        if quantized:
            torch._int_mm(codes, torch.from_numpy(right.codes.T), out=torch.from_numpy(tile))
        else:
            # Not torch, which a global setting can turn to bf16.
            np.matmul(left.codes, right.codes.T, out=tile)
        return tile

    return multiply


@cache
def has_fast_int8() -> bool:
    """Whether torch multiplies int8 on VNNI. Without it, sums are slow or saturate at 16 bits."""
    if not (torch.backends.mkldnn.is_available() and torch.cpu._is_vnni_supported()):
        return False
    largest = torch.full((WORD, WORD), 127, dtype=torch.int8, device="cpu")
    return bool((torch._int_mm(largest, largest.T) == WORD * 127**2).all())


@njit(cache=True, nogil=True, fastmath=_REORDER, error_model="numpy")
def _encode(
    rows: np.ndarray,
    center: np.ndarray,
    other_center: np.ndarray,
    quantize: bool,
    codes: np.ndarray,
    terms: np.ndarray,
) -> None:
    width = rows.shape[1]
    centered = np.empty(width, np.float32)
    magnitudes = centered.view(np.int32)  # as integers, whose maximum vectorises
    largest = np.empty(1, np.int32)
    for i in range(len(rows)):
        offset = 0.0
        for c in range(width):
            centered[c] = rows[i, c] - center[c]
            offset += (rows[i, c] - 0.5 * center[c]) * other_center[c]
        peak = np.int32(0)
        for c in range(width):
            peak = max(peak, np.int32(magnitudes[c] & 0x7FFFFFFF))
        largest[0] = peak
        scale = np.float32(max(largest.view(np.float32)[0], 1e-12) / 127 if quantize else 1)
        inverse = np.float32(1) / scale
        squares = lost_squares = np.float32(0)
        for c in range(width):
            code = np.rint(centered[c] * inverse) if quantize else centered[c]
            codes[i, c] = code
            lost = centered[c] - scale * code
            squares += centered[c] * centered[c]
            lost_squares += lost * lost
        error = np.sqrt(lost_squares) + (width + 8) * _ROUNDOFF * np.sqrt(squares)
        terms[SCALE, i] = scale
        terms[OFFSET, i] = offset
        terms[ERROR, i] = error * (1 + 2 * width * _ROUNDOFF)
        terms[LENGTH, i] = np.sqrt(squares) + error


@njit(cache=True, nogil=True)
def rounding(width: int) -> np.float32:
    """The most that fp32 arithmetic moves a cosine of unit rows, in any order of summation."""
    return np.float32((width + 64) * _ROUNDOFF * 1.01)


@njit(cache=True, nogil=True, fastmath=_REORDER)
def bound(
    tile: np.ndarray, left: np.ndarray, i: int, right: np.ndarray, j: int, side: int
) -> np.float32:
    """The upper (side 1) or lower (-1) bound of a cosine, before `rounding`, from the terms."""
    estimate = left[SCALE, i] * right[SCALE, j] * np.float32(tile[i, j])
    margin = left[ERROR, i] * right[LENGTH, j] + left[LENGTH, i] * right[ERROR, j]
    return estimate + left[OFFSET, i] + right[OFFSET, j] + np.float32(side) * margin


@njit(cache=True, nogil=True, fastmath=_REORDER)
def exact_cosines(
    left: np.ndarray, i: int, right: np.ndarray, picks: np.ndarray, count: int, out: np.ndarray
) -> None:
    """The cosines of `left[i]` and the first `count` picked rows of `right`.

    Every exact cosine comes from this loop, so a pair's value never depends on its tile or shard.
    """
    _never_inline()  # type: ignore[call-arg]
    for pick in range(count):
        j = picks[pick]
        total = np.float32(0)
        for c in range(left.shape[1]):
            total += left[i, c] * right[j, c]
        out[pick] = total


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
        start = starts[i]
        exact_cosines(left, i, right, columns[start:], starts[i + 1] - start, out[start:])


@njit(cache=True, nogil=True)
def flagged(flags: np.ndarray, picks: np.ndarray) -> int:
    """Write the places of the raised flags (whole words of them) to `picks`. Returns how many."""
    count = 0
    for start in range(0, len(flags), WORD):
        bits: int = _pack_word(flags, start)  # type: ignore[call-arg]
        while bits:
            picks[count] = start + trailing_zeros(bits)
            count += 1
            bits &= bits - 1
    return count


@intrinsic
def _never_inline(typing_context: Any) -> Any:
    """Keeps the calling function in one piece. Inlined copies could each sum in their own order."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.function.attributes.add("noinline")
        return context.get_dummy_value()

    return types.none(), generate


@intrinsic
def _pack_word(typing_context: Any, flags: Any, start: Any) -> Any:
    """`flags[start : start + WORD]` as bits: one vector instruction, which no loop compiles to."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(flags)(context, builder, arguments[0]).data
        vector = ir.VectorType(ir.IntType(8), WORD)
        address = builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())
        raised = builder.icmp_unsigned("!=", builder.load(address, align=1), vector(None))
        return builder.bitcast(raised, ir.IntType(WORD))

    return types.int64(flags, types.intp), generate
