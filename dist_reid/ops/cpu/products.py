"""Exact products of int8 codes, on x86 processors with AVX2 or better.

The instructions multiply unsigned bytes by signed ones, and sum each word of four. So the right
side is shifted to be unsigned, and laid out in panels that hold one word of many rows side by side.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core.registry import cpu_target

from dist_reid.ops.cpu.vectors import Vector, call, full, inlined, instruction, load, pick, store

# What Numba compiles for, and keys its cache by.
_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
AVAILABLE = "+avx2" in _FEATURES
_BITS = 512 if "+avx512bw" in _FEATURES else 256
_VNNI = ("+avx512vnni" if _BITS == 512 else "+avxvnni") in _FEATURES

# Rows of the left and right side whose sums fill the registers, but for those of the factors.
STRIP, PANEL = 6, 64 if _BITS == 512 else 16
RUN = 32  # codes; rows are padded to whole runs
_SHIFT = 128 if _VNNI else 64
_LARGEST_SUM = (2**15 - 1) // (2 * _SHIFT - 1) - RUN // 4  # less what rounding can add


def aligned(shape: tuple[int, ...], dtype: Any, value: Any = None) -> np.ndarray:
    """An array that starts a cache line, so that no vector has to be read from two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    spare = np.empty(size + 64, np.uint8)
    array = spare[-spare.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
    if value is not None:
        array.fill(value)
    return array


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def finest_scale(row: np.ndarray) -> np.float32:
    """The least step in which a padded row can be rounded to codes whose products are exact.

    Without VNNI, codes have 7 bits, and each half of a word is summed in 16 bits through a run.
    That cannot overflow while the half's positive codes, and its negative ones, have a small sum.
    """
    magnitudes = row.view(np.int32)  # as integers, whose maximum vectorises
    peak = np.int32(0)
    for c in range(len(row)):
        peak = max(peak, np.int32(magnitudes[c] & 0x7FFFFFFF))
    scale = max(float(np.int32(peak).view(np.float32)), 1e-12) / (_SHIFT - 1)
    if not _VNNI:
        for run in row.reshape(-1, RUN):
            for half in 0, 2:
                total = size = np.float32(0)
                for word in range(0, RUN, 4):
                    first, second = run[word + half], run[word + half + 1]
                    total += first + second
                    size += abs(first) + abs(second)
                scale = max(scale, float(size + abs(total)) / 2 / _LARGEST_SUM)
    return np.float32(scale)


def panels_of(codes: np.ndarray) -> np.ndarray:
    """[panels, words, PANEL]: whole panels of codes, as the right side of a product."""
    words = (codes.view(np.uint8) + _SHIFT).view(np.int32).reshape(len(codes) // PANEL, PANEL, -1)
    panels = aligned((len(words), words.shape[2], PANEL), np.int32)
    panels[:] = words.transpose(0, 2, 1)
    return panels


@inlined()
def multiply_panel(
    words: np.ndarray,
    code_sums: np.ndarray,
    first: int,
    panels: np.ndarray,
    panel: int,
    out: np.ndarray,
    corner: tuple[int, int],
) -> None:
    """Write [STRIP, PANEL] products to `out`, from `corner` on.

    The left side is the strip from row `first` of `words`, which are codes viewed as int32.
    """
    top, left = corner
    for i in range(STRIP):
        store(out, (top + i, left), full(np.int32(-_SHIFT * code_sums[first + i]), PANEL))
    run = words.shape[1] if _VNNI else RUN // 4
    for start in range(0, words.shape[1], run):
        a = b = c = d = e = f = _no_products()
        for word in range(start, start + run):
            right = load(panels, (panel, word, 0), PANEL)
            a = _add_products(a, load(words, (first, word), 1), right)
            b = _add_products(b, load(words, (first + 1, word), 1), right)
            c = _add_products(c, load(words, (first + 2, word), 1), right)
            d = _add_products(d, load(words, (first + 3, word), 1), right)
            e = _add_products(e, load(words, (first + 4, word), 1), right)
            f = _add_products(f, load(words, (first + 5, word), 1), right)
        for i, sums in enumerate((a, b, c, d, e, f)):
            store(out, (top + i, left), load(out, (top + i, left), PANEL) + _widened(sums))


_WORDS = Vector(types.int32, PANEL)
_SUMS = _WORDS if _VNNI else Vector(types.int16, 2 * PANEL)


@instruction
def _no_products() -> Any:
    return _SUMS, lambda context, _: context.get_value_type(_SUMS)(None)


@instruction
def _add_products(*_: Any) -> Any:
    """Of the sums so far, one signed word, and a panel's unsigned words."""

    def emit(context: Any, builder: Any, sums: Any, word: Any, unsigned: Any) -> Any:
        signed = pick(builder, [0] * PANEL, word)
        if _VNNI:
            return _x86(builder, f"avx512.vpdpbusd.{_BITS}", 32, sums, unsigned, signed)
        name = "avx512.pmaddubs.w.512" if _BITS == 512 else "avx2.pmadd.ub.sw"
        codes = ir.VectorType(ir.IntType(8), 4 * PANEL)
        factors = (builder.bitcast(words, codes) for words in (unsigned, signed))
        return builder.add(sums, _x86(builder, name, 16, *factors))

    return _SUMS, emit


@instruction
def _widened(_: Any) -> Any:
    def emit(context: Any, builder: Any, sums: Any) -> Any:
        name = "avx512.pmaddw.d.512" if _BITS == 512 else "avx2.pmadd.wd"
        return sums if _VNNI else _x86(builder, name, 32, sums, sums.type(1))

    return _WORDS, emit


def _x86(builder: Any, name: str, bits: int, *operands: Any) -> Any:
    """An instruction whose results have that many bits, on each register of the operands."""
    if operands[0].type.count * operands[0].type.element.width == _BITS:
        result = ir.VectorType(ir.IntType(bits), _BITS // bits)
        return call(builder, f"llvm.x86.{name}", result, *operands)
    half = operands[0].type.count // 2
    low, high = (
        _x86(builder, name, bits, *(pick(builder, range(at, at + half), x) for x in operands))
        for at in (0, half)
    )
    return pick(builder, range(2 * low.type.count), low, high)
