"""Cross-view Quadratic Discriminant Analysis (Liao et al., CVPR 2015), as an estimator."""

import json
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from dist_reid.errors import UserError
from dist_reid.files import atomic_write
from dist_reid.xqda.array_kind import same_kind, without_torch
from dist_reid.xqda.discriminant import (
    MAX_RANK,
    REGULARIZATION,
    solve_discriminant,
    squared_distances,
)

FILE_FORMAT = "dist_reid.xqda/1"


class XQDA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Learns a linear map under which images of one identity lie close together.

    Parameters
    ----------
    n_components : the most directions to keep. By default, all with an eigenvalue above 1.
    regularization : the ridge on the matching pairs' covariance. The default suits rows of
        about unit length, such as LOMO's. Rows are not rescaled.
    max_rank : the fit is exact if there are at most this many samples, or at most this many
        features. Otherwise it runs in an approximate principal subspace of this size.

    Attributes
    ----------
    components_ : (K, D). The squared distance after this map is XQDA's distance.
    eigenvalues_ : (K,), non-matching over matching variance along each component.
    mean_ : (D,), the training mean, which `transform` sends to the origin.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        regularization: float = REGULARIZATION,
        max_rank: int = MAX_RANK,
    ) -> None:
        self.n_components = n_components
        self.regularization = regularization
        self.max_rank = max_rank

    def fit(self, X: Any, y: Any, cameras: Any = None) -> Self:
        """Learn from features X (N, D) and identities y (N,).

        Given two or more cameras, only pairs across cameras count. Otherwise all pairs do.
        """
        self._check_parameters()
        features, identities = self._validated(X, y=without_torch(y))
        if cameras is not None:
            cameras = np.asarray(without_torch(cameras))
            if cameras.shape != identities.shape:
                raise UserError(
                    f"cameras has the shape {cameras.shape}. Give one for each of the "
                    f"{len(features)} rows."
                )
        solved = solve_discriminant(
            features,
            identities,
            cameras,
            regularization=self.regularization,
            max_rank=self.max_rank,
        )
        self.components_ = solved.components()[: self.n_components].astype(features.dtype)
        self.eigenvalues_ = solved.values[: len(self.components_)]
        self.mean_ = features.mean(axis=0, dtype=np.float64).astype(features.dtype)
        return self

    def transform(self, X: Any) -> Any:
        """(N, D) -> (N, K)."""
        return same_kind(self._project(X), X)

    def distances(self, queries: Any, gallery: Any) -> Any:
        """XQDA's squared distances, (Q, G). The smallest is the best match."""
        return same_kind(squared_distances(self._project(queries), self._project(gallery)), queries)

    def save(self, path: str | Path) -> None:
        """Write the fitted model as a safetensors file."""
        check_is_fitted(self)
        arrays = {name: np.ascontiguousarray(getattr(self, name)) for name in _ARRAYS}
        parameters = json.dumps(self.get_params(), default=np.generic.item)
        with atomic_write(Path(path)) as partial:
            partial.write_bytes(save(arrays, {"format": FILE_FORMAT, "parameters": parameters}))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a file that `save` wrote."""
        try:
            with safe_open(path, "numpy") as file:
                metadata = file.metadata() or {}
                if metadata.get("format") != FILE_FORMAT:
                    raise UserError(
                        f"{path} is not in the format {FILE_FORMAT}. "
                        "Give a file that this version's XQDA.save wrote."
                    )
                model = cls(**json.loads(metadata["parameters"]))
                for name in _ARRAYS:
                    setattr(model, name, file.get_tensor(name))
        except (OSError, SafetensorError) as error:
            raise UserError(f"Cannot read an XQDA model from {path}: {error}.") from error
        model.n_features_in_ = len(model.mean_)
        return model

    def _project(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        features = self._validated(X, reset=False)
        components = self.components_.astype(features.dtype, copy=False)
        return features @ components.T - components @ self.mean_.astype(features.dtype)

    def _validated(self, X: Any, **options: Any) -> Any:
        try:
            return validate_data(self, without_torch(X), dtype=[np.float64, np.float32], **options)
        except ValueError as error:
            raise UserError(str(error)) from error

    def _check_parameters(self) -> None:
        if not (isinstance(self.regularization, Real) and 0 < self.regularization < np.inf):
            raise UserError(f"regularization must be above 0, not {self.regularization!r}.")
        counts = {"max_rank": self.max_rank}
        if self.n_components is not None:
            counts["n_components"] = self.n_components
        for name, count in counts.items():
            if not (isinstance(count, Integral) and count >= 1):
                raise UserError(f"{name} must be a whole number from 1, not {count!r}.")

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


_ARRAYS = ("components_", "eigenvalues_", "mean_")
