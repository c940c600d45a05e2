"""Within-cluster whitening: shrink the directions in which images of one cluster differ.

Those are pose, light and background. It is the closed-form step of WCCN (Hatch et al., 2006),
with pseudo-labels for classes, and for each part of an embedding apart.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dist_reid.algorithms.memory import group_sums

_SHRINKAGE = 0.5  # added to a covariance whose mean variance is 1
_SHRINKAGE_OF_TOTAL = 2  # the total covariance holds the identities too
_MOST_ROWS = 50_000  # more would not improve the estimate


class Whitening(NamedTuple):
    centre: Tensor  # [width]
    matrices: Tensor  # [parts, width / parts, width / parts]

    def __call__(self, rows: Tensor) -> Tensor:
        """Whitened unit rows."""
        parts = (rows - self.centre).unflatten(1, (len(self.matrices), -1)).transpose(0, 1)
        return F.normalize((parts @ self.matrices).transpose(0, 1).flatten(1), dim=1)


def fit_whitening(
    features: Tensor, labels: np.ndarray | None, parts: int, *, total_covariance_share: float = 0
) -> Whitening:
    """From the spread within the clusters of `labels`, or without any from the total spread.

    A share of the total covariance may be mixed in, against clusters that are views, not objects.
    """
    centre, scales = _centre_and_scales(features)

    def total() -> Tensor:
        stride = -(-len(features) // _MOST_ROWS)
        return _covariances((features[::stride] - centre) * scales, parts)

    if labels is None or np.bincount(labels[labels >= 0], minlength=1).max() < 2:
        covariances, total_covariance_share = total(), 1
    else:
        covariances = _covariances(_residuals(features, labels) * scales, parts)
        covariances = (
            covariances.lerp(total(), total_covariance_share)
            if total_covariance_share
            else covariances
        )
    shrinkage = (
        1 - total_covariance_share
    ) * _SHRINKAGE + total_covariance_share * _SHRINKAGE_OF_TOTAL
    identity = torch.eye(covariances.shape[1]).to(covariances)
    factors = torch.linalg.cholesky(covariances + shrinkage * identity)
    inverses = torch.linalg.solve_triangular(factors, identity, upper=False)
    return Whitening(centre, scales.view(parts, -1, 1) * inverses.mT.float())


def _residuals(features: Tensor, labels: np.ndarray) -> Tensor:
    """The rows of the first clusters, less their clusters' means."""
    members = np.flatnonzero(labels >= 0)
    members = members[np.argsort(labels[members], kind="stable")][:_MOST_ROWS]
    rows, clusters = features[members], labels[members]
    means = group_sums(rows.numpy(force=True), clusters) / np.bincount(clusters).clip(1)[:, None]
    return rows - torch.from_numpy(means).to(rows)[clusters]


def _covariances(residuals: Tensor, parts: int) -> Tensor:
    """[parts, d, d], each scaled to a mean variance of 1."""
    by_part = residuals.unflatten(1, (parts, -1)).transpose(0, 1)  # [parts, rows, d]
    covariances = (by_part.mT @ by_part).double()
    variances = covariances.diagonal(dim1=1, dim2=2).mean(dim=1).clamp(min=1e-30)
    return covariances / variances[:, None, None]


def standardize(features: Tensor) -> Tensor:
    """Unit rows whose dimensions have mean 0 and equal spread."""
    centre, scales = _centre_and_scales(features)
    return F.normalize((features - centre).mul_(scales), dim=1)


def _centre_and_scales(features: Tensor) -> tuple[Tensor, Tensor]:
    deviation, centre = torch.std_mean(features, dim=0, correction=0)
    typical = deviation.mean().clamp(min=1e-12)
    return centre, typical / (deviation + 1e-3 * typical)
