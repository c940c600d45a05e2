"""Second thoughts on what is an outlier, from the cosines that neighbourhoods ignore."""

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn import functional as F

from dist_reid.algorithms.clustering.silhouette import CohesionFloor
from dist_reid.algorithms.memory import group_sums
from dist_reid.algorithms.neighbors import Searcher
from dist_reid.algorithms.same_object import STRANGERS, SameObjectScale
from dist_reid.ops.cpu.sketches import pair_cosines

_MARGIN = 1.2  # The nearest centre's cosine must be this many times the next one's,
_LEAST_SHARE = 0.4  # and this share of its members', which a stranger's is not.
_LEAST_COHESION_SHARE = 0.6


def with_outliers_adopted(labels: np.ndarray, rows: Tensor, searcher: Searcher) -> np.ndarray:
    """An outlier joins the cluster whose centre is clearly its nearest: hard views teach most."""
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


def without_strangers(labels: np.ndarray, features: np.ndarray, floor: CohesionFloor) -> np.ndarray:
    """Clusters under the floor become outliers, as do members far less alike than the rest."""
    if labels.max() < 0:
        return labels
    own, clustered = labels.clip(0), labels >= 0
    sizes, sums = np.bincount(labels[clustered]), group_sums(features, labels)
    with_all = pair_cosines(features, sums, np.arange(len(own) + 1), own)
    within = (with_all - 1) / (sizes[own] - 1).clip(1)  # its mean cosine to its mates
    cohesion, unrelated = np.bincount(own, within * clustered) / sizes, floor.scale.unrelated
    stays = clustered & (cohesion > floor(sizes))[own]
    stays &= within - unrelated > _LEAST_COHESION_SHARE * (cohesion[own] - unrelated)
    kept = np.bincount(own, stays) > 1
    stays |= clustered & (sizes[own] == 1)
    kept |= sizes == 1
    return np.where(stays & kept[own], kept.cumsum()[own] - 1, -1)


def with_outliers_paired(
    labels: np.ndarray, rows: Tensor, scale: SameObjectScale, searcher: Searcher
) -> np.ndarray:
    """An outlier joins the nearest other one, if they are more likely one object than not."""
    outliers = np.flatnonzero(labels < 0)
    if (count := len(outliers)) < 2:
        return labels
    cosines, nearest = (x.numpy() for x in searcher(rows[outliers], 2, None, False))
    first, place = np.nonzero(scale.log_odds(cosines, max(count, STRANGERS)) > 0)
    links = coo_array((np.ones(len(first)), (first, nearest[first, place])), (count, count))
    groups = connected_components(links, directed=False)[1]
    paired, result = np.bincount(groups)[groups] > 1, labels.copy()
    result[outliers[paired]] = labels.max() + 1 + np.unique(groups[paired], return_inverse=True)[1]
    return result
