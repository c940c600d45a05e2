"""Everything that is done about cameras.

One camera's images resemble each other, so clusters tend to stay within it. Standardising, a
penalty or camera-aware lists counter that in the clustering, and proxies in the loss.
"""

import numpy as np
import torch
from torch import Tensor

from dist_reid.algorithms.clustering import cluster_neighbors, penalized_neighbors
from dist_reid.algorithms.neighbors import Searcher
from dist_reid.config import ClusteringConfig, Config

_MIN_VARIANCE = 1e-10  # keeps a constant dimension's rounding noise small


def usable_cameras(cameras: np.ndarray | None, config: Config) -> np.ndarray | None:
    """The cameras, if the settings allow them and there is more than one."""
    if config.data.use_cameras and cameras is not None and cameras.min() != cameras.max():
        return cameras
    return None


def camera_neighbors(
    features: Tensor, cameras: Tensor | None, k1: int, settings: ClusteringConfig, backend: Searcher
) -> Tensor:
    """Neighbour lists: camera-aware, with a penalty within a camera, or plain."""
    rows, penalty = range(len(features)), settings.camera_penalty
    if cameras is not None and penalty and not settings.camera_aware:
        return penalized_neighbors(features, rows, cameras, k1=k1, penalty=penalty, backend=backend)
    apart = cameras if settings.camera_aware else None
    return cluster_neighbors(features, rows, k1=k1, cameras=apart, backend=backend)


def proxy_labels(labels: np.ndarray, cameras: np.ndarray, most: int) -> np.ndarray:
    """A number for each pair of a cluster and a camera. Outliers stay -1.

    Where that makes over `most`, cameras share proxies, down to one for each cluster.
    """
    groups = cameras.max() + 1
    while True:
        pairs = np.where(labels < 0, -1, labels * groups + cameras % groups)
        proxies = np.unique(pairs, return_inverse=True)[1] - (labels < 0).any()
        if proxies.max() < most or groups == 1:
            return proxies
        groups = min(groups // 2, max(4 * most // (labels.max() + 1), 1))


def standardize_by_camera(features: Tensor, cameras: Tensor, *, prior_rows: float = 32) -> Tensor:
    """Standardise each dimension within each camera, to unit rows (Song et al., ICLR 2025).

    A camera's statistics count `prior_rows` more rows that have the whole set's, so a camera of a
    few images keeps what tells them apart from the rest.
    """
    cameras = torch.as_tensor(cameras, device=features.device)
    sizes = cameras.unique(return_counts=True)[1].tolist()
    all_mean = features.mean(dim=0)
    squares = sum((block - all_mean).square_().sum(dim=0) for block in features.split(4096))
    all_variance = torch.as_tensor(squares) / len(features)
    standardized = torch.empty_like(features)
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
