"""The pairs within a Jaccard distance, in memory that is linear even around hubs.

20,000 copies of one frame make 400 million close pairs, nearly all of which DBSCAN can do without.
A crowded row keeps its nearest `MAX_NEIGHBORS`, which settle whether it is a core point. A minimum
spanning forest of the pairs that both ends dropped settles what they would have connected.
"""

import numpy as np
from numba import njit
from scipy.sparse import coo_array, csr_array, get_index_dtype

from dist_reid.algorithms.arrays import check_number
from dist_reid.algorithms.clustering.overlaps import Rows, add_overlaps, jaccard_distance
from dist_reid.ops.cpu.best_lists import cosine_of, empty_lists, index_of, offer, pack
from dist_reid.ops.cpu.threads import spans, thread_map

MAX_NEIGHBORS = 256
_ROW_BLOCK = 2048
_COMPLETE = np.iinfo(np.int64).min  # as a row's last entry: nothing was dropped


def jaccard_graph(encoding: csr_array, radius: float) -> csr_array:
    """[n, n] float32: the distances up to `radius` between the rows of `encode`.

    The diagonal is stored, and a stored zero is a neighbour. Only rows with over `MAX_NEIGHBORS`
    others in reach are thinned, in a way that changes no label of `dbscan`.
    """
    reach = np.float32(check_number(radius, "The Jaccard radius (eps)", below=1))
    count = encoding.shape[0]
    rows, index = Rows.of(encoding), Rows.index_of(encoding)
    surplus = _surplus_twins(rows, index)
    if surplus.any():
        index = _without(index, surplus)
    sizes, last_kept = np.empty(count, np.int64), np.full(count, _COMPLETE)

    def search(part: slice) -> tuple[np.ndarray, np.ndarray]:
        heaps = empty_lists(1, MAX_NEIGHBORS)
        return _search(rows, index, part.start, part.stop, reach, heaps, sizes, last_kept)

    found = zip(*thread_map(search, spans(0, count, _ROW_BLOCK)), strict=True)
    distances, columns = map(np.concatenate, found)
    starts = np.append(0, sizes.cumsum()).astype(get_index_dtype(maxval=len(columns)))
    graph = csr_array((distances, columns, starts), shape=(count, count))
    last_kept[surplus] = _COMPLETE  # their twins connect whatever they would
    if (last_kept == _COMPLETE).all():
        return graph

    parents, lengths = _span_dropped_pairs(rows, index, reach, last_kept)
    children = np.flatnonzero(parents >= 0).astype(np.int32)
    kept = graph.tocoo()  # adding the matrices would lose the stored zeros
    ends = np.append(kept.row, children), np.append(kept.col, parents[children])
    return coo_array((np.append(kept.data, lengths[children]), ends), shape=graph.shape).tocsr()


def _surplus_twins(rows: Rows, index: Rows) -> np.ndarray:
    """Twins differ only in columns that no other row uses, as the rows of exact copies do.

    They are equally far from everything, so those after the first `MAX_NEIGHBORS` need not be
    found, only to find the others. That makes a hub of copies linear in time too.
    """
    users = np.diff(index.starts)
    surplus = np.zeros(len(rows.starts) - 1, np.bool_)
    if users.max() > MAX_NEIGHBORS:
        hashes = _hash_rows(rows, users > 1)
        order = hashes.argsort(kind="stable")
        later, earlier = order[MAX_NEIGHBORS:], order[:-MAX_NEIGHBORS]
        surplus[later] = (hashes[later] == hashes[earlier]) & (hashes[later] != 0)
    return surplus


def _without(index: Rows, unwanted: np.ndarray) -> Rows:
    kept = ~unwanted[index.columns]
    starts = index.starts - np.flatnonzero(~kept).searchsorted(index.starts).astype(np.uint64)
    return Rows(starts, index.columns[kept], index.weights[kept])


@njit(cache=True, nogil=True)
def _hash_rows(rows: Rows, counted: np.ndarray) -> np.ndarray:
    hashes = np.zeros(len(rows.starts) - 1, np.uint64)
    bits, half = rows.weights.view(np.uint32), np.uint64(32)
    for i in range(len(hashes)):
        for entry in range(rows.starts[i], rows.starts[i + 1]):
            if counted[rows.columns[entry]]:
                mixed = np.uint64(rows.columns[entry]) << half | np.uint64(bits[entry])
                for _ in range(3):
                    mixed *= np.uint64(0x9E3779B97F4A7C15)
                    mixed ^= mixed >> half
                hashes[i] += mixed
    return hashes


@njit(cache=True, nogil=True)
def _within(
    rows: Rows,
    i: int,
    index: Rows,
    radius: np.float32,
    sums: np.ndarray,
    others: np.ndarray,
    distances: np.ndarray,
) -> int:
    """List the other rows within reach of row i, with their distances. Returns how many."""
    enough = 2 * (1 - radius) / (2 - radius) - 1e-6  # the overlap at that distance
    count = 0
    for place in range(add_overlaps(rows, i, index, sums, others)):
        j = others[place]
        overlap, sums[j] = sums[j], 0
        if overlap >= enough and j != i:
            others[count], distances[count] = j, jaccard_distance(overlap)
            count += distances[count] <= radius
    return count


@njit(cache=True, nogil=True)
def _scratch(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return np.zeros(count), np.empty(count + 1, np.uint32), np.empty(count, np.float32)


@njit(cache=True, nogil=True)
def _search(
    rows: Rows,
    index: Rows,
    start: int,
    stop: int,
    radius: np.float32,
    empty_heap: np.ndarray,
    sizes: np.ndarray,
    last_kept: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    sums, others, distances = _scratch(len(sizes))
    kept_distances = np.empty((stop - start) * (MAX_NEIGHBORS + 1), np.float32)
    kept_columns = np.empty(len(kept_distances), np.int32)
    total = 0
    for i in range(start, stop):
        count = _within(rows, i, index, radius, sums, others, distances)
        if count > MAX_NEIGHBORS:
            heap = empty_heap.copy()
            for place in range(count):
                offer(heap, 0, -distances[place], others[place])
            count, last_kept[i] = MAX_NEIGHBORS, heap[0, 0]
            for place in range(count):
                others[place] = index_of(heap[0, place])
                distances[place] = abs(cosine_of(heap[0, place]))
        others[count], distances[count] = i, 0
        sizes[i] = count + 1
        for place in range(count + 1):
            kept_columns[total], kept_distances[total] = others[place], distances[place]
            total += 1
    return kept_distances[:total].copy(), kept_columns[:total].copy()


@njit(cache=True, nogil=True)
def _span_dropped_pairs(
    rows: Rows, index: Rows, radius: np.float32, last_kept: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's parent (or -1) and its distance: Prim's algorithm, finding the pairs anew."""
    count = len(last_kept)
    sums, others, distances = _scratch(count)
    parents, lengths = np.full(count, -1, np.int32), np.full(count, np.inf, np.float32)
    done = last_kept == _COMPLETE
    frontier = np.empty(count, np.int64)
    for root in range(count):
        frontier[0], waiting = root, int(not done[root])
        while waiting:
            nearest = 0
            for place in range(waiting):
                if lengths[frontier[place]] < lengths[frontier[nearest]]:
                    nearest = place
            waiting -= 1
            i, frontier[nearest] = frontier[nearest], frontier[waiting]
            done[i] = True
            for place in range(_within(rows, i, index, radius, sums, others, distances)):
                j, distance = np.int64(others[place]), distances[place]
                if done[j] or distance >= lengths[j]:
                    continue
                if pack(-distance, j) < last_kept[i] and pack(-distance, i) < last_kept[j]:
                    if parents[j] < 0:
                        frontier[waiting] = j
                        waiting += 1
                    parents[j], lengths[j] = i, distance
    return parents, lengths
