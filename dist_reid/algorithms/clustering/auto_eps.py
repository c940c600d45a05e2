"""Choosing DBSCAN's eps without labels."""

from functools import cache

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from dist_reid.algorithms.clustering import EPS_SLACK, dbscan, jaccard_graph
from dist_reid.algorithms.memory import group_sums
from dist_reid.ops.cpu.threads import thread_map

_COARSE = (0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75)
_FINE = 0.025
_SAMPLE = 4096  # images whose separation is measured
_BLOCK = 512
# Training pulls wrongly merged objects together, so a silhouette alone would merge ever more.
_CLUSTER_COUNT_POWER = 0.75


def choose_eps(features: Tensor, encoding: csr_array, min_samples: int) -> tuple[float, np.ndarray]:
    """The eps whose clusters are many and well separated, and its labels."""
    graph = jaccard_graph(encoding, _COARSE[-1] + _FINE + EPS_SLACK)
    on_host = features.numpy(force=True)
    sample = np.random.default_rng(0).permutation(len(features))[:_SAMPLE]

    @cache
    def labels_at(eps: float) -> np.ndarray:
        return dbscan(graph, eps + EPS_SLACK, min_samples)

    @cache
    def merit(eps: float) -> float:
        labels = labels_at(eps)
        if labels.max() < 1:
            return -np.inf
        sums = torch.from_numpy(group_sums(on_host, labels)).to(features.device)
        separation = _separation(features, labels, sums, sample[labels[sample] >= 0])
        return separation * len(sums) ** _CLUSTER_COUNT_POWER

    thread_map(labels_at, _COARSE)
    coarse = max(_COARSE, key=merit)
    eps = max((coarse, round(coarse - _FINE, 3), round(coarse + _FINE, 3)), key=merit)
    return eps, labels_at(eps)


def _separation(features: Tensor, labels: np.ndarray, sums: Tensor, members: np.ndarray) -> float:
    """A silhouette: mean cosine to the rest of an image's cluster, less that to the nearest other.

    It is a sum to which outliers add nothing, so that a few tight clusters cannot win.
    """
    sizes = torch.from_numpy(np.bincount(labels[labels >= 0])).to(sums)
    total = 0.0
    for start in range(0, len(members), _BLOCK):
        rows = members[start : start + _BLOCK]
        own = torch.from_numpy(labels[rows]).to(sums.device)[:, None]
        products = features[rows] @ sums.T  # [rows, clusters]
        within = (products.gather(1, own) - 1) / (sizes[own] - 1).clamp(min=1)
        nearest = (products / sizes).scatter_(1, own, -1).amax(dim=1, keepdim=True)
        total += float((within - nearest).sum())
    return total
