"""Each row's k best (cosine, index) pairs so far.

A pair is packed into one integer that is larger when the pair is better: a higher cosine, or the
same cosine and a lower index. A list is a heap of them, with the worst on top. A short list
that fills whole vectors is kept sorted, which is a heap too, and takes no branches.
"""

import numpy as np
from numba import njit

from dist_reid.ops.cpu.products import aligned
from dist_reid.ops.cpu.vectors import inlined, load, lowest_bit, shifted, store

_MAGNITUDE = 0x7FFFFFFF
_EMPTY = (np.float32(-np.inf).view(np.int32).item() ^ _MAGNITUDE) << 32
_UNBEATEN = 2**63 - 1
_LANES = 8
_LONGEST_SORTED = 128


@njit(cache=True, nogil=True)
def pack(cosine: np.float32, index: int | np.int64) -> np.int64:
    bits = np.int64(np.float32(cosine + np.float32(0)).view(np.int32))  # -0 becomes 0
    return ((bits ^ ((bits >> 31) & _MAGNITUDE)) << 32) | (0xFFFFFFFE - np.int64(index))


@njit(cache=True, nogil=True)
def cosine_of(entry: int) -> np.float32:
    bits = entry >> 32
    return np.int32(bits ^ ((bits >> 31) & _MAGNITUDE)).view(np.float32)


@njit(cache=True, nogil=True)
def index_of(entry: int) -> int:
    return 0xFFFFFFFE - (entry & 0xFFFFFFFF)


def empty_lists(count: int, k: int) -> np.ndarray:
    return aligned((count, k), np.int64, _EMPTY | 0xFFFFFFFF)


def padded_lists(count: int, k: int) -> np.ndarray:
    """Empty lists of k, filled up to whole vectors with entries that nothing displaces."""
    lists = empty_lists(count, k + -k % _LANES)
    lists[:, k:] = _UNBEATEN
    return lists


@inlined()
def offer(lists: np.ndarray, row: int, cosine: np.float32, index: int | np.int64) -> np.float32:
    """Let a pair replace the row's worst, if it is better. Returns the worst cosine then left."""
    entry = pack(cosine, index)
    size = lists.shape[1]
    if size % _LANES == 0 and size <= _LONGEST_SORTED:
        for place in range(0, size, _LANES):
            old = load(lists, (row, place), _LANES)
            after = lists[row, place + _LANES] if place + _LANES < size else _UNBEATEN
            store(lists, (row, place), min(shifted(old, after), max(old, entry)))
    elif entry > lists[row, 0]:
        one, last = np.uint64(1), np.uint64(size - 1)  # unsigned: no checks for negatives
        hole, child = np.uint64(0), one
        while child <= last:
            sibling = min(child + one, last)
            child += np.uint64(lists[row, sibling] < lists[row, child])
            if entry < lists[row, child]:
                break
            lists[row, hole] = lists[row, child]
            hole, child = child, child + child + one
        lists[row, hole] = entry
    return cosine_of(lists[row, 0])


@njit(cache=True, nogil=True)
def places_above(entries: np.ndarray, count: int, floor: int, places: np.ndarray) -> int:
    """Write which of the first `count` entries beat `floor`, and return how many.

    Both arrays must be padded to a multiple of 64.
    """
    found = 0
    for start in range(0, count, 64):
        bits = load(entries, (start,), 64) >= floor + 1
        while bits:
            place = start + lowest_bit(bits)
            places[found] = place
            found += place < count
            bits &= bits - 1
    return found


def read_lists(lists: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Cosines and indices, best first, with -inf and -1 for the unfilled. Uses up `lists`."""
    lists.sort(axis=1)
    cosines = np.empty((len(lists), k), np.float32)
    indices = lists.reshape(-1)[: cosines.size].reshape(cosines.shape)
    _unpack(lists, cosines, indices)
    return cosines, indices


@njit(cache=True, nogil=True)
def _unpack(lists: np.ndarray, cosines: np.ndarray, indices: np.ndarray) -> None:
    k = cosines.shape[1]
    entries = np.empty(k, np.int64)
    for row in range(len(lists)):
        for place in range(k):
            entries[place] = lists[row, k - 1 - place]
        for place in range(k):
            cosines[row, place] = cosine_of(entries[place])
            indices[row, place] = index_of(entries[place])


def best_of(cosines: np.ndarray, indices: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The k best of each row's pairs, as `read_lists` gives them."""
    lists = padded_lists(len(cosines), k)
    _offer_all(lists, cosines, indices)
    return read_lists(lists, k)


@njit(cache=True, nogil=True)
def _offer_all(lists: np.ndarray, cosines: np.ndarray, indices: np.ndarray) -> None:
    for row in range(len(lists)):
        for place in range(cosines.shape[1]):
            offer(lists, row, cosines[row, place], indices[row, place])
