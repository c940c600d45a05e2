"""From one split's features to each method's distances. No test identity enters this module."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dist_reid.xqda.discriminant import Discriminant, solve_discriminant, squared_distances
from dist_reid.xqda.reference_set import (
    ReferenceSets,
    per_query_distances,
    reference_sets,
    shared_distances,
)
from dist_reid.xqda.rescoring import csls, reference_norm, sinkhorn

# Each method, and what it needs beyond a single query.
METHODS = {
    "xqda": None,
    "reference-norm": None,
    "reference-set": None,
    "reference-set-shared": "a batch of queries",
    "csls": "a batch of queries",
    "sinkhorn": "a batch of queries and a closed, one-to-one set",
    "euclidean": None,
}


@dataclass(frozen=True)
class Problem:
    """What a method may know of a split. The methods share its fit."""

    train: np.ndarray  # (N, D)
    identities: np.ndarray  # (N,)
    cameras: np.ndarray | None  # (N,)
    query_side: np.ndarray  # (N,), the training images from the queries' cameras
    gallery_side: np.ndarray  # (N,), and from the gallery's
    queries: np.ndarray  # (Q, D)
    gallery: np.ndarray  # (G, D)
    same_image: np.ndarray  # (Q, G), where a query is itself in the gallery

    def distances(self, method: str) -> np.ndarray:
        """(Q, G), smallest best."""
        match method:
            case "xqda":
                return self._base
            case "reference-norm":
                references = (self.train @ self._components.T)[self.query_side]
                return reference_norm(self._base, squared_distances(references, self._gallery))
            case "reference-set":
                return per_query_distances(self._sets)
            case "reference-set-shared":
                return shared_distances(self._sets)
            case "csls":
                return csls(self._base_between_images())
            case "sinkhorn":
                return sinkhorn(self._base_between_images())
            case "euclidean":
                return squared_distances(self.queries, self.gallery)
        raise KeyError(method)

    @cached_property
    def _solved(self) -> Discriminant:
        return solve_discriminant(self.train, self.identities, self.cameras)

    @cached_property
    def _components(self) -> np.ndarray:
        return self._solved.components().astype(self.train.dtype)

    @cached_property
    def _gallery(self) -> np.ndarray:
        return self.gallery @ self._components.T

    @cached_property
    def _base(self) -> np.ndarray:
        return squared_distances(self.queries @ self._components.T, self._gallery)

    def _base_between_images(self) -> np.ndarray:
        """A query's zero distance to itself would pass for the closest of matches."""
        return np.where(self.same_image, self._base.max(), self._base)

    @cached_property
    def _sets(self) -> ReferenceSets:
        return reference_sets(
            self._solved,
            self.queries,
            self.gallery,
            self.train[self.gallery_side],
            self._match_offset(),
            same_image=self.same_image,
        )

    def _match_offset(self) -> np.ndarray:
        """The mean training difference from a query-side image to its gallery-side matches."""
        as_query, as_gallery = (
            own * np.bincount(self.identities, weights=other)[self.identities]
            for own, other in (
                (self.query_side, self.gallery_side),
                (self.gallery_side, self.query_side),
            )
        )
        return (as_query - as_gallery) @ self.train / max(as_query.sum(), 1)
