"""Within-cluster whitening: shrink the directions in which images of one cluster differ.

Those are pose, light and background. It is the closed-form step of WCCN (Hatch et al., 2006),
with pseudo-labels for classes, and for each part of an embedding apart. A projection to the
leading principal directions may be folded into it.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dist_reid.algorithms.memory import group_sums

_SHRINKAGE = 0.5  # added to a covariance whose mean variance is 1
_SHRINKAGE_OF_TOTAL = 2  # the total covariance holds the identities too
_CAMERA_GAIN, _MOST_FOR_CAMERAS = 100, 0.5  # of that mean variance
_MOST_PART_WEIGHT = 3  # times the least
_MOST_ROWS, _MOST_FOR_DIRECTIONS = 16_384, 8192  # more would not improve the estimates
_MOST_OF_A_CLUSTER = 128  # in a set that is larger than that
_BLOCK = 1024
_POWER_STEPS = 2
_PRIOR_ROWS = 1000


class Whitening(NamedTuple):
    centre: Tensor  # [width]
    matrices: Tensor  # [parts, width / parts, width / parts], or [1, width, narrower width]

    def __call__(self, rows: Tensor) -> Tensor:
        """Whitened unit rows."""
        parts = (rows - self.centre).unflatten(1, (len(self.matrices), -1)).transpose(0, 1)
        return F.normalize((parts @ self.matrices).transpose(0, 1).flatten(1), dim=1)

    @property
    def width(self) -> int:
        return len(self.matrices) * self.matrices.shape[2]

    def of_many(self, rows: Tensor, device: torch.device) -> Tensor:
        """The same for rows on the host, a block at a time on `device`."""
        moved = Whitening(self.centre.to(device), self.matrices.to(device))
        whitened = torch.empty(len(rows), self.width)
        for block, result in zip(rows.split(_BLOCK), whitened.split(_BLOCK), strict=True):
            result.copy_(moved(block.to(device).float()).cpu())
        return whitened


def fit_whitening(
    features: Tensor,
    labels: np.ndarray | None,
    parts: int,
    *,
    cameras: np.ndarray | None = None,
    total_covariance_share: float = 0,
    width: int | None = None,
) -> Whitening:
    """From the spread within the clusters of `labels`, or without any from the total spread.

    A share of the total covariance may be mixed in, against clusters that are views, not objects.
    The directions in which `cameras` differ are all but removed.
    The whitened rows are no wider than `width`.
    """
    centre, scales = _centre_and_scales(features)
    clusters, share = None, 1.0
    if labels is not None and np.bincount(labels[labels >= 0], minlength=1).max() > 1:
        members, share = whole_clusters(labels), total_covariance_share
        clusters = _Clusters(
            members, labels[members], None if cameras is None else cameras[members]
        )
    # A part at a time, since copies of the whole width would set rank 0's peak memory.
    by_part = (x.chunk(parts, dim=-1) for x in (features, centre, scales))
    fits = map(partial(_fit_part, clusters=clusters, share=share), *by_part)
    matrices, within = zip(*fits, strict=True)
    weights = _part_weights(torch.tensor(within), share)
    whitening = Whitening(centre, torch.stack(matrices) * weights.view(parts, 1, 1))
    if width is None or width >= whitening.width:
        return whitening
    sample = whitening.of_many(_sample(features, _MOST_FOR_DIRECTIONS), features.device)
    folded = whitening.matrices @ _leading_directions(sample, width).unflatten(0, (parts, -1))
    return Whitening(centre, folded.flatten(0, 1)[None])


class _Clusters(NamedTuple):
    """Some clustered rows, with the cluster and camera of each."""

    rows: np.ndarray
    labels: np.ndarray
    cameras: np.ndarray | None


def _fit_part(
    features: Tensor, centre: Tensor, scales: Tensor, clusters: _Clusters | None, share: float
) -> tuple[Tensor, float]:
    """A part's matrix, and the share of its variance that lies within the clusters."""
    standardized = (_sample(features).float() - centre).mul_(scales)
    covariance = share * _covariance(standardized)[0] if share else torch.zeros(())
    total = within = max(float(standardized.square_().mean()), 1e-30)
    if clusters:
        residuals = _less_means(features[clusters.rows].float(), clusters.labels).mul_(scales)
        spread, within = _covariance(residuals)
        if clusters.cameras is not None:
            spread += _between_cameras(residuals, clusters.cameras, within)
        covariance = covariance + (1 - share) * spread
    shrinkage = (1 - share) * _SHRINKAGE + share * _SHRINKAGE_OF_TOTAL
    identity = torch.eye(len(covariance)).to(covariance)
    factor = torch.linalg.cholesky(covariance + shrinkage * identity)
    inverse = torch.linalg.solve_triangular(factor, identity, upper=False)
    return scales[:, None] * inverse.T.float(), within / total


def whole_clusters(labels: np.ndarray) -> np.ndarray:
    """Enough clustered rows to fit a whitening, in order: all, or those of some clusters."""
    members = np.flatnonzero(labels >= 0)
    if len(members) <= _MOST_ROWS:
        return members
    rng = np.random.default_rng(0)
    members = rng.permutation(members)
    turns = rng.permutation(labels.max() + 1)[labels[members]]
    members, turns = members[np.argsort(turns, kind="stable")], np.sort(turns)
    places = np.arange(len(turns)) - turns.searchsorted(turns)
    return np.sort(members[places < _MOST_OF_A_CLUSTER][:_MOST_ROWS])


def _leading_directions(rows: Tensor, count: int) -> Tensor:
    """[width, count]: an orthonormal basis of nearly the leading principal subspace.

    Unlike eigenvectors, subspace iteration from a fixed start changes smoothly with the rows, and
    spreads the variance evenly over the basis, which standardising by camera relies on.
    """
    width = rows.shape[1]
    basis = torch.randn(width, count, generator=torch.Generator().manual_seed(0))
    for _ in range(_POWER_STEPS):
        # Few rows span few directions, and unseen objects need the others too.
        spanning = (rows.T @ (rows @ basis) + _PRIOR_ROWS / width * basis).double()
        values, vectors = torch.linalg.eigh(spanning.T @ spanning)
        basis = (spanning @ (vectors * values.rsqrt() @ vectors.T)).float()
    return basis


def _sample(features: Tensor, most: int = _MOST_ROWS) -> Tensor:
    return features[:: -(-len(features) // most)]


def _less_means(rows: Tensor, labels: np.ndarray) -> Tensor:
    """The rows, changed in place, less their groups' means."""
    groups = np.unique(labels, return_inverse=True)[1]
    means = group_sums(rows.numpy(), groups) / np.bincount(groups)[:, None].astype(np.float32)
    return rows.sub_(torch.from_numpy(means)[groups])


def _covariance(residuals: Tensor) -> tuple[Tensor, float]:
    """Scaled to a mean variance of 1, and the mean variance before that."""
    covariance = (residuals.T @ residuals).double() / len(residuals)
    variance = max(float(covariance.diagonal().mean()), 1e-30)
    return covariance / variance, variance


def _between_cameras(residuals: Tensor, cameras: np.ndarray, within: float) -> Tensor:
    """The covariance of what each camera does to an object, magnified: clusters hide much of it.

    Objects that only one camera saw add nothing, so what tells those apart is safe.
    """
    cameras = np.unique(cameras, return_inverse=True)[1]
    sums = group_sums(residuals.numpy(), cameras) / np.sqrt(np.bincount(cameras))[:, None]
    covariance, variance = _covariance(torch.from_numpy(sums))
    share = variance * len(sums) / len(residuals) / within
    return covariance * min(_CAMERA_GAIN * share, _MOST_FOR_CAMERAS)


def _part_weights(within_shares: Tensor, doubt: float) -> Tensor:
    """A part counts for more, the less of its variance lies within the clusters."""
    shares = within_shares.clamp(1e-3, 1).lerp(torch.ones(()), doubt)
    return (shares.max() / shares).square().clamp(max=_MOST_PART_WEIGHT)


def standardize_(features: Tensor) -> Tensor:
    """Make them, in place, unit rows whose dimensions have mean 0 and equal spread."""
    centre, scales = _centre_and_scales(features)
    for block in features.split(_BLOCK):
        block.copy_(F.normalize(block.float().sub_(centre).mul_(scales), dim=1))
    return features


def _centre_and_scales(features: Tensor) -> tuple[Tensor, Tensor]:
    blocks, count = _sample(features).split(_BLOCK), len(_sample(features))
    centre = torch.stack([block.float().sum(dim=0) for block in blocks]).sum(dim=0) / count
    squares = torch.stack([(block - centre).square_().sum(dim=0) for block in blocks])
    deviation = (squares.sum(dim=0) / count).sqrt()
    typical = deviation.mean().clamp(min=1e-12)
    return centre, typical / (deviation + 1e-3 * typical)
