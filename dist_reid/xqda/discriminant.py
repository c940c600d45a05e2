"""XQDA's generalised eigenproblem, B w = μ A w.

A is the mean of δδᵀ over the differences δ of matching pairs, plus a ridge. B is the same mean
over non-matching pairs, without one.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import LinAlgError, eigh
from scipy.sparse import csr_array

from dist_reid.errors import UserError
from dist_reid.xqda.span import Span, exact_span, principal_span

REGULARIZATION = 1e-3
MAX_RANK = 2048


@dataclass(frozen=True)
class Discriminant:
    """Every eigenpair inside `span`. Outside it, A is the ridge alone and μ is 0."""

    span: Span
    values: np.ndarray  # (R,), μ, largest first
    vectors: np.ndarray  # (R, R), a row for each μ in the span's coordinates, with wᵀAw = 1
    regularization: float

    def components(self) -> np.ndarray:
        """(K, D): the map under which XQDA's distance is the squared Euclidean one."""
        kept = self.values[self.values > 1]
        # With no μ above 1 the best direction stays, unweighted: 1 - 1/μ would reverse the ranking.
        scales = np.sqrt(1 - 1 / kept) if len(kept) else np.ones(1)
        return self.span.vectors(scales[:, None] * self.vectors[: len(scales)])


def solve_discriminant(
    features: np.ndarray,
    identities: np.ndarray,
    cameras: np.ndarray | None = None,
    *,
    regularization: float = REGULARIZATION,
    max_rank: int = MAX_RANK,
) -> Discriminant:
    """Learn from all pairs across cameras, or from all pairs if there are not two cameras."""
    identities = _numbered(identities)
    cameras = np.zeros_like(identities) if cameras is None else _numbered(cameras)
    across_cameras = cameras.any()
    if not across_cameras:
        cameras = np.arange(len(identities))
    views = _numbered(identities * len(cameras) + cameras)  # one identity in one camera
    matching_pairs = _pair_count(identities) - _pair_count(views)
    other_pairs = len(identities) ** 2 - _pair_count(cameras) - matching_pairs
    if not identities.any():
        raise UserError("The training images show one identity (1 class). XQDA needs two or more.")
    if not matching_pairs:
        where = "in two cameras" if across_cameras else "twice"
        raise UserError(f"No training identity appears {where}. Label some matching pairs.")
    if not np.ptp(features, axis=0).any():
        raise UserError("All training images have the same features. XQDA needs ones that differ.")

    if min(features.shape) <= max_rank:
        span, points = exact_span(features)
    else:
        span, points = principal_span(features, max_rank, np.argsort(views, kind="stable"))
    matching = _scatter(points, identities) - _scatter(points, views)
    other = _scatter(points, np.zeros_like(cameras)) - _scatter(points, cameras) - matching
    ridge = regularization * np.eye(len(matching))
    try:
        values, vectors = eigh(other / other_pairs, matching / matching_pairs + ridge)
    except LinAlgError as error:
        raise UserError(
            f"regularization={regularization} is too small for features of this size. "
            "Raise it, or scale the features to unit length."
        ) from error
    return Discriminant(span, values[::-1].clip(min=0), vectors.T[::-1].copy(), regularization)


def _numbered(labels: np.ndarray) -> np.ndarray:
    return np.unique(labels, return_inverse=True)[1]


def _pair_count(groups: np.ndarray) -> int:
    """Ordered pairs within groups, counting each item with itself."""
    return int(np.square(np.bincount(groups)).sum())


def _scatter(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The sum of δδᵀ over the ordered pairs within groups, (R, R), without listing the pairs."""
    sizes = np.bincount(groups)[groups]
    means = csr_array((1 / sizes, (groups, np.arange(len(groups))))) @ points
    paired = sizes > 1
    spread = points[paired] - means[groups[paired]]
    spread *= np.sqrt(2 * sizes[paired, None])
    return spread.T @ spread


def squared_distances(queries: np.ndarray, gallery: np.ndarray) -> np.ndarray:
    """(Q, K), (G, K) -> (Q, G)."""
    centre = gallery.mean(axis=0)  # spares the expansion below most of its cancellation
    queries, gallery = queries - centre, gallery - centre
    distances = (-2 * queries) @ gallery.T
    distances += np.square(queries).sum(axis=1)[:, None]
    distances += np.square(gallery).sum(axis=1)
    return np.maximum(distances, 0, out=distances)
