"""Within-cluster whitening: shrink the directions in which images of one cluster differ.

Those are pose, light and background. It is the closed-form step of WCCN (Hatch et al., 2006),
with pseudo-labels for classes, and for each part of an embedding apart. A projection to the
leading principal directions may be folded into it.
"""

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
_MOST_ROWS = 16_384  # more would not improve the estimate
_MOST_OF_A_CLUSTER = 128  # in a set that is larger than that
_BLOCK = 4096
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
    share, sample = total_covariance_share, _sample(features)
    centre, scales = _centre_and_scales(sample)
    weights = torch.ones(parts)
    if labels is None or np.bincount(labels[labels >= 0], minlength=1).max() < 2:
        covariances, share = _covariances((sample - centre).mul_(scales), parts)[0], 1
    else:
        members = whole_clusters(labels)
        residuals = _less_means(features[members].float(), labels[members]).mul_(scales)
        covariances, within = _covariances(residuals, parts)
        if cameras is not None:
            covariances += _between_cameras(residuals, cameras[members], within)
        standardized = (sample - centre).mul_(scales)
        if share:
            covariances.lerp_(_covariances(standardized, parts)[0], share)
        total = standardized.square_().unflatten(1, (parts, -1)).mean(dim=(0, 2))
        weights = _part_weights(within.float() / total.clamp(min=1e-30), share)
    shrinkage = (1 - share) * _SHRINKAGE + share * _SHRINKAGE_OF_TOTAL
    identity = torch.eye(covariances.shape[1]).to(covariances)
    factors = torch.linalg.cholesky(covariances + shrinkage * identity)
    inverses = torch.linalg.solve_triangular(factors, identity, upper=False)
    scales = scales.view(parts, -1, 1) * weights.view(parts, 1, 1)
    whitening = Whitening(centre, scales * inverses.mT.float())
    if width is None or width >= whitening.width:
        return whitening
    directions = _leading_directions(whitening.of_many(sample, sample.device), parts, width)
    folded = whitening.matrices @ directions.unflatten(0, (parts, -1))
    return Whitening(centre, folded.flatten(0, 1)[None])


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


def _leading_directions(rows: Tensor, parts: int, count: int) -> Tensor:
    """[width, count]: an orthonormal basis of nearly the leading principal subspace.

    Unlike eigenvectors, subspace iteration from a fixed start changes smoothly with the rows, and
    spreads the variance evenly over the basis, which standardising by camera relies on.
    """
    covariance = rows.T @ rows
    covariance /= covariance.diagonal().mean().clamp(min=1e-30)
    # Few rows span few directions, and unseen objects need the others too.
    covariance.diagonal().add_(_PRIOR_ROWS / len(rows))
    basis = torch.randn(len(covariance), count, generator=torch.Generator().manual_seed(0))
    for _ in range(_POWER_STEPS):
        spanning = (covariance @ basis).double()
        values, vectors = torch.linalg.eigh(spanning.T @ spanning)
        basis = (spanning @ (vectors * values.rsqrt() @ vectors.T)).float()
    return basis


def _sample(features: Tensor) -> Tensor:
    return features[:: -(-len(features) // _MOST_ROWS)].float()


def _less_means(rows: Tensor, labels: np.ndarray) -> Tensor:
    """The rows, changed in place, less their groups' means."""
    groups = np.unique(labels, return_inverse=True)[1]
    means = group_sums(rows.numpy(), groups) / np.bincount(groups)[:, None].astype(np.float32)
    return rows.sub_(torch.from_numpy(means)[groups])


def _covariances(residuals: Tensor, parts: int) -> tuple[Tensor, Tensor]:
    """[parts, d, d], each scaled to a mean variance of 1, and the mean variances before that."""
    by_part = residuals.unflatten(1, (parts, -1)).transpose(0, 1)  # [parts, rows, d]
    covariances = (by_part.mT @ by_part).double() / len(residuals)
    variances = covariances.diagonal(dim1=1, dim2=2).mean(dim=1).clamp(min=1e-30)
    return covariances / variances[:, None, None], variances


def _between_cameras(residuals: Tensor, cameras: np.ndarray, within: Tensor) -> Tensor:
    """The covariance of what each camera does to an object, magnified: clusters hide much of it.

    Objects that only one camera saw add nothing, so what tells those apart is safe.
    """
    cameras = np.unique(cameras, return_inverse=True)[1]
    sums = group_sums(residuals.numpy(), cameras) / np.sqrt(np.bincount(cameras))[:, None]
    covariances, variances = _covariances(torch.from_numpy(sums), len(within))
    shares = variances * len(sums) / len(residuals) / within
    return covariances * (_CAMERA_GAIN * shares).clamp(max=_MOST_FOR_CAMERAS)[:, None, None]


def _part_weights(within_shares: Tensor, doubt: float) -> Tensor:
    """A part counts for more, the less of its variance lies within the clusters."""
    shares = within_shares.clamp(1e-3, 1).lerp(torch.ones(()), doubt)
    return (shares.max() / shares).square().clamp(max=_MOST_PART_WEIGHT)


def standardize_(features: Tensor) -> Tensor:
    """Make them, in place, unit rows whose dimensions have mean 0 and equal spread."""
    centre, scales = _centre_and_scales(_sample(features))
    for block in features.split(_BLOCK):
        block.copy_(F.normalize(block.float().sub_(centre).mul_(scales), dim=1))
    return features


def _centre_and_scales(features: Tensor) -> tuple[Tensor, Tensor]:
    centre = features.mean(dim=0)
    deviation = (features - centre).square_().mean(dim=0).sqrt()
    typical = deviation.mean().clamp(min=1e-12)
    return centre, typical / (deviation + 1e-3 * typical)
