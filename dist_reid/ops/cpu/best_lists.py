"""Each row's k best (cosine, index) pairs so far.

A pair is packed into one integer that is larger when the pair is better: a higher cosine, or the
same cosine and a lower index. A list is a heap of them, with the worst on top.
"""

import numpy as np
from numba import njit

_MAGNITUDE = 0x7FFFFFFF
_EMPTY = (np.float32(-np.inf).view(np.int32).item() ^ _MAGNITUDE) << 32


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
    return np.full((count, k), _EMPTY | 0xFFFFFFFF, np.int64)


@njit(cache=True, nogil=True)
def offer(lists: np.ndarray, row: int, cosine: np.float32, index: int | np.int64) -> np.float32:
    """Let a pair replace the row's worst, if it is better. Returns the worst cosine then left."""
    entry = pack(cosine, index)
    one, last = np.uint64(1), np.uint64(lists.shape[1] - 1)  # unsigned: no checks for negatives
    if entry > lists[row, 0]:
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


def read_lists(lists: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cosines and indices, best first, with -inf and -1 for the unfilled. Uses up `lists`."""
    lists.sort(axis=1)
    cosines = np.empty(lists.shape, np.float32)
    _unpack(lists, cosines)
    return cosines, lists


@njit(cache=True, nogil=True)
def _unpack(lists: np.ndarray, cosines: np.ndarray) -> None:
    k = lists.shape[1]
    entries = np.empty(k, np.int64)
    for row in range(len(lists)):
        for place in range(k):
            entries[place] = lists[row, k - 1 - place]
        for place in range(k):
            cosines[row, place] = cosine_of(entries[place])
            lists[row, place] = index_of(entries[place])


def best_of(cosines: np.ndarray, indices: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The k best of each row's pairs, as `read_lists` gives them."""
    lists = empty_lists(len(cosines), k)
    _offer_all(lists, cosines, indices)
    return read_lists(lists)


@njit(cache=True, nogil=True)
def _offer_all(lists: np.ndarray, cosines: np.ndarray, indices: np.ndarray) -> None:
    for row in range(len(lists)):
        for place in range(cosines.shape[1]):
            offer(lists, row, cosines[row, place], indices[row, place])
