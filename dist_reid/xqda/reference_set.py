"""Si's reference-set method: XQDA solved again, with the query's neighbours added to A.

For a query x, s is its difference from its nearest gallery images, less the usual difference of
a match, and c is its difference from its nearest training images. Then
A' = A + beta ssᵀ + gamma ccᵀ. The work is in whitened coordinates, where A = I and B = diag(μ).
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh, solve

from dist_reid.xqda.discriminant import Discriminant, squared_distances

BLOCK_VALUES = 1 << 21  # about the size of the largest array made for a block of queries


@dataclass(frozen=True)
class ReferenceSets:
    """Whitened vectors: the first R coordinates have the eigenvalues `values`, the rest μ = 0."""

    values: np.ndarray  # (R,)
    queries: np.ndarray  # (Q, E)
    gallery: np.ndarray  # (G, E)
    updates: np.ndarray  # (Q, 2, E): √beta s and √gamma c
    base_distances: np.ndarray  # (Q, G), plain XQDA's


def reference_sets(
    solved: Discriminant,
    queries: np.ndarray,
    gallery: np.ndarray,
    negatives: np.ndarray,
    match_offset: np.ndarray,
    *,
    same_image: np.ndarray | bool = False,
    k: int = 2,
    k_negative: int = 1,
    beta: float = 1.0,
    gamma: float = 1.0,
) -> ReferenceSets:
    """Find s and c for every query.

    `negatives` (T, D) are the training images of the gallery cameras. `match_offset` (D,) is the
    mean training difference from a query-camera image to its gallery-camera match.
    `same_image` (Q, G) marks queries that are in the gallery: none is its own neighbour.
    """
    centre = negatives.mean(axis=0, dtype=np.float64)
    queries, gallery, negatives = (
        _whiten(solved, part - centre) for part in (queries, gallery, negatives)
    )
    offset = _whiten(solved, match_offset[None].astype(np.float64))
    scales = np.sqrt(1 - 1 / solved.values[solved.values > 1])
    distances, to_negatives = (
        squared_distances(queries[:, : len(scales)] * scales, part[:, : len(scales)] * scales)
        for part in (gallery, negatives)
    )
    guesses = np.argsort(np.where(same_image, np.inf, distances), axis=1, kind="stable")[:, :k]
    weights = _guess_weights(np.take_along_axis(distances, guesses, axis=1))
    s = queries - np.einsum("qk,qke->qe", weights, gallery[guesses]) - offset
    impostors = np.argsort(to_negatives, axis=1, kind="stable")[:, :k_negative]
    c = queries - negatives[impostors].mean(axis=1)
    updates = np.stack([np.sqrt(beta) * s, np.sqrt(gamma) * c], axis=1)
    return ReferenceSets(solved.values, queries, gallery, updates, distances)


def per_query_distances(sets: ReferenceSets, nodes: int = 16) -> np.ndarray:
    """Distances (Q, G) under each query's own A', with no eigenproblem for any of them.

    Write A' = A + UUᵀ, R(t) = (A - tB)⁻¹ and b = UᵀR(t)δ. By Woodbury's identity, the update lowers
    δᵀR(t)δ by C(t) = bᵀ(I + UᵀR(t)U)⁻¹b. An integral round the unit circle then selects μ > 1:

        d = d₀ - C(0) + (1/π) ∫ Re[(1 - t) C(t)] dθ,    t = exp(iθ), θ from 0 to π.
    """
    points, weights = _contour(nodes)
    resolvents = 1 / (1 - points[:, None] * sets.values) - 1  # R(t) - I, (nodes + 1, R)
    parts = np.concatenate([resolvents.real, resolvents.imag])  # real products cost half as much
    rank = len(sets.values)
    gallery_inside = np.ascontiguousarray(sets.gallery[:, :rank])
    distances = sets.base_distances.copy()
    step = max(1, BLOCK_VALUES // (2 * len(parts) * max(rank, len(sets.gallery))))
    for start in range(0, len(distances), step):
        block = slice(start, start + step)
        updates = sets.updates[block]  # (q, 2, E)
        own = np.concatenate([updates, sets.queries[block, None]], axis=1)  # (q, 3, E)
        scaled = (updates[:, :, None, :rank] * parts).reshape(len(updates), -1, rank)
        with_own = _products(updates @ own.mT, scaled @ own[..., :rank].mT)
        with_gallery = _products(
            np.tensordot(updates, sets.gallery, (2, 1)),
            np.tensordot(scaled, gallery_inside, (2, 1)),
        )
        b = with_own[..., 2:] - with_gallery  # (q, nodes + 1, 2, G)
        inverse = weights[:, None, None] * np.linalg.inv(np.eye(2) + with_own[..., :2])
        distances[block] += (b * (inverse @ b)).real.sum(axis=(1, 2))
    return distances


def shared_distances(sets: ReferenceSets) -> np.ndarray:
    """Distances (Q, G) under one A' for the whole batch: A + mean(ssᵀ) + mean(c) mean(c)ᵀ."""
    s, c = sets.updates[:, 0], sets.updates[:, 1]
    updates = np.vstack([s / np.sqrt(len(s)), c.mean(axis=0)])  # Uᵀ, (Q + 1, E)
    rank, roots = len(sets.values), np.sqrt(sets.values)
    # With B = FFᵀ, the nonzero μ are those of FᵀA'⁻¹F, and its eigenvector e gives w = A'⁻¹Fe/√μ.
    core = np.eye(len(updates)) + updates @ updates.T
    lifted = -updates.T @ solve(core, updates[:, :rank] * roots, assume_a="pos")
    lifted[:rank] += np.diag(roots)  # A'⁻¹F, (E, R)
    values, vectors = eigh(roots[:, None] * lifted[:rank], driver="evd")
    kept = values > 1
    projection = lifted @ (vectors[:, kept] * np.sqrt(values[kept] - 1) / values[kept])
    return squared_distances(sets.queries @ projection, sets.gallery @ projection)


def _whiten(solved: Discriminant, vectors: np.ndarray) -> np.ndarray:
    """(N, D) -> (N, R + D). Most of a new image lies outside the training span, so that stays."""
    inside = solved.span.coordinates(vectors)
    outside = vectors - solved.span.vectors(inside)
    return np.hstack([inside @ solved.vectors.T, outside / np.sqrt(solved.regularization)])


def _guess_weights(distances: np.ndarray) -> np.ndarray:
    """(Q, k) -> weights that total 1 in each row and favour the nearer images."""
    k = distances.shape[1]
    if k == 1:
        return np.ones_like(distances)
    totals = distances.sum(axis=1, keepdims=True)
    shares = np.divide(distances, totals, out=np.full_like(distances, 1 / k), where=totals > 0)
    return (1 - shares) / (k - 1)


def _contour(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Points t and weights with d = d₀ + Re Σ weight C(t). The last point is t = 0."""
    y, weights = np.polynomial.legendre.leggauss(nodes)
    y = (y + 1) / 2
    points = np.exp(1j * np.pi * y**2)  # θ = πy² crowds them at t = 1, where poles come closest
    return np.append(points, 0), np.append(weights * y * (1 - points), -1)


def _products(plain: np.ndarray, corrections: np.ndarray) -> np.ndarray:
    """UᵀR(t)V as (q, points, 2, n), from UᵀV (q, 2, n) and the two parts of Uᵀ(R(t) - I)V."""
    corrections = corrections.reshape(len(plain), 2, 2, -1, plain.shape[-1])
    return (plain[:, :, None] + corrections[:, :, 0] + 1j * corrections[:, :, 1]).swapaxes(1, 2)
