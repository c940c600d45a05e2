"""How much sparse rows overlap: the sum of their elementwise minima, through an inverted index."""

from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.sparse import csr_array


class Rows(NamedTuple):
    """A CSR matrix in the one set of types that the compiled loops take."""

    starts: np.ndarray  # uint64
    columns: np.ndarray  # uint32
    weights: np.ndarray  # float32, above zero

    @classmethod
    def of(cls, matrix: csr_array) -> "Rows":
        columns = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
        return cls(matrix.indptr.astype(np.uint64), columns, np.asarray(matrix.data, np.float32))

    @classmethod
    def index_of(cls, matrix: csr_array) -> "Rows":
        """The inverted index: for each column, the rows that use it."""
        return cls.of(matrix.T.tocsr())


@njit(cache=True, nogil=True)
def add_overlaps(
    rows: Rows, i: int, index: Rows, sums: np.ndarray, touched: np.ndarray
) -> np.uint64:
    """Add row i's overlaps with the indexed rows to `sums` (float64, all zero on entry).

    Lists the rows that it overlaps in `touched` (one longer than `sums`), and returns how many.
    """
    starts, others, other_weights = index
    one = np.uint64(1)
    count = np.uint64(0)
    for entry in range(rows.starts[i], rows.starts[i + 1]):
        column, weight = np.uint64(rows.columns[entry]), rows.weights[entry]
        for other in range(starts[column], starts[column + one]):
            j = others[other]
            before = sums[j]
            touched[count] = j  # kept only if it is new: no branch to mispredict
            count += np.uint64(before == 0)
            sums[j] = before + min(weight, other_weights[other])
    return count


@njit(cache=True, nogil=True, error_model="numpy")
def jaccard_distance(overlap: float) -> np.float32:
    """The distance of two rows that each sum to 1."""
    return np.float32(max(0.0, 1 - overlap / (2 - overlap)))
