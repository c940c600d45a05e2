"""Orthonormal coordinates for features that are far wider than they are many."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf
from scipy.sparse import csr_array

# A row adds no direction when less than this share of the longest row's squared length is new.
DEPENDENT = 1e-11
COLUMNS_PER_BLOCK = 4096


@dataclass(frozen=True)
class Span:
    """The orthonormal basis Q = rowsᵀ factor⁻ᵀ, which is cheaper to apply than to form."""

    rows: np.ndarray  # (R, D), independent
    factor: np.ndarray  # (R, R), the lower Cholesky factor of their Gram matrix

    def coordinates(self, vectors: np.ndarray) -> np.ndarray:
        """(N, D) -> (N, R). The long product runs in the precision of `vectors`."""
        products = vectors @ self.rows.T.astype(vectors.dtype, copy=False)
        return solve_triangular(self.factor, products.T, lower=True, check_finite=False).T

    def vectors(self, coordinates: np.ndarray) -> np.ndarray:
        """(N, R) -> (N, D)."""
        return solve_triangular(self.factor, coordinates.T, lower=True, trans="T").T @ self.rows


def exact_span(features: np.ndarray) -> tuple[Span, np.ndarray]:
    """The span of all differences of rows, and coordinates (N, R) that keep every distance."""
    centred = features - features.mean(axis=0, dtype=np.float64)
    if features.shape[1] > len(features):
        return _span_of(centred)
    axes = np.eye(features.shape[1])
    return Span(axes, axes), centred


def narrowed(features: np.ndarray) -> np.ndarray:
    """The same points, moved and rotated so as to need at most N coordinates, in float64."""
    count, width = features.shape
    if width <= count:
        return features.astype(np.float64)
    gram = np.zeros((count, count))
    for start in range(0, width, COLUMNS_PER_BLOCK):
        block = features[:, start : start + COLUMNS_PER_BLOCK].astype(np.float64)
        block -= block.mean(axis=0)
        gram += block @ block.T
    return _factorise(gram)[0]


def principal_span(features: np.ndarray, rank: int, order: np.ndarray) -> tuple[Span, np.ndarray]:
    """About the `rank` directions of largest variance, in three passes over `features`.

    It takes one step of subspace iteration from the means of `rank` runs of rows. An `order`
    that keeps identities together starts it from the directions that tell them apart.
    """
    coordinates = _centred_coordinates(_span_of(_run_means(features, rank, order))[0], features)
    span, _ = _span_of((coordinates.T.astype(features.dtype) @ features).astype(np.float64))
    return span, _centred_coordinates(span, features)


def _run_means(features: np.ndarray, count: int, order: np.ndarray) -> np.ndarray:
    """The centred means of `count` runs of rows, in float64."""
    runs = np.arange(len(order)) * count // len(order)
    shares = (1 / np.bincount(runs)[runs]).astype(features.dtype)
    return csr_array((shares, (runs, order))) @ features - features.mean(axis=0, dtype=np.float64)


def _centred_coordinates(span: Span, features: np.ndarray) -> np.ndarray:
    coordinates = span.coordinates(features)
    coordinates -= coordinates.mean(axis=0)
    return coordinates


def _span_of(rows: np.ndarray) -> tuple[Span, np.ndarray]:
    coordinates, independent = _factorise(rows @ rows.T)
    return Span(rows[independent], coordinates[independent]), coordinates


def _factorise(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """C (N, R) with CCᵀ = gram, and the R rows of C that form a lower triangle."""
    # Pivoting sets duplicates and other dependent rows aside, where plain Cholesky would fail.
    factor, pivots, rank, _ = dpstrf(gram, tol=DEPENDENT * gram.diagonal().max(), lower=True)
    return np.tril(factor[:, :rank])[np.argsort(pivots)], pivots[:rank] - 1
