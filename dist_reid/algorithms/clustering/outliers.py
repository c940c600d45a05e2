"""A use for outliers: most are hard views of a clustered object, which teach the most."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dist_reid.algorithms.memory import group_sums
from dist_reid.algorithms.neighbors import Searcher

_MARGIN = 1.2  # The nearest centre's cosine must be this many times the next one's,
_LEAST_SHARE = 0.4  # and this share of its members', which a stranger's is not.


def with_outliers_adopted(labels: np.ndarray, rows: Tensor, searcher: Searcher) -> np.ndarray:
    """An outlier joins the cluster whose centre is clearly its nearest."""
    outliers = np.flatnonzero(labels < 0)
    if labels.max() < 1 or not len(outliers):
        return labels
    sums = torch.from_numpy(group_sums(rows.numpy(), labels))
    typical = sums.norm(dim=1).numpy() / np.bincount(labels[labels >= 0])
    sides = (x.to(searcher.device) for x in (rows[outliers], F.normalize(sums, dim=1)))
    found = searcher.among(next(sides), next(sides), 2, (None, None), False)
    (best, second), (nearest, _) = (x.numpy(force=True).T for x in found)
    clear = (best > _MARGIN * second) & (best > _LEAST_SHARE * typical[nearest])
    adopted = labels.copy()
    adopted[outliers[clear]] = nearest[clear]
    return adopted
