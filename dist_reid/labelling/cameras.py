"""Per-camera standardisation (Song et al., ICLR 2025), which removes what a camera adds."""

import torch
from torch import Tensor

_MIN_VARIANCE = 1e-10  # keeps a constant dimension's rounding noise small


def standardize_by_camera(features: Tensor, cameras: Tensor, *, prior_rows: float = 32) -> Tensor:
    """Standardise each dimension within each camera, and scale the rows to unit length.

    A camera's statistics count `prior_rows` more rows that have the whole set's, so a camera of a
    few images keeps what tells them apart from the rest.
    """
    cameras = torch.as_tensor(cameras, device=features.device)
    sizes = cameras.unique(return_counts=True)[1].tolist()
    all_mean = features.mean(dim=0)
    all_variance = features.var(dim=0, correction=0)
    standardized = torch.empty_like(features)
    # A loop, since scattered sums on a GPU round differently from run to run.
    for members in cameras.argsort(stable=True).split(sizes):
        rows = features[members]
        trust = len(rows) / (len(rows) + prior_rows)
        rows -= all_mean.lerp(rows.mean(dim=0), trust)
        rows *= (all_variance.lerp(rows.square().mean(dim=0), trust) + _MIN_VARIANCE).rsqrt()
        lengths = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
        standardized[members] = rows.div_(lengths)
        on_the_mean = members[lengths[:, 0] == 0]  # these have no new direction
        standardized[on_the_mean] = features[on_the_mean]
    return standardized
