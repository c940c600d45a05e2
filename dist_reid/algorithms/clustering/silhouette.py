"""Judging a clustering without labels, on a sample."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dist_reid.algorithms.clustering.scores import partition
from dist_reid.algorithms.memory import group_sums
from dist_reid.algorithms.same_object import SameObjectScale
from dist_reid.ops.search import top_k

_MOST_ROWS, _MOST_SCORED = 8192, 1024
_BALL, _CORE = 64, 8  # A large set's sample is balls of neighbours, whose cores are scored.
_RIVAL_WEIGHT, _RIVAL_WEIGHT_WITH_SCALE = 0.75, 0.9
# Training pulls wrongly merged objects together, so a silhouette alone would merge ever more.
_CLUSTER_COUNT_POWER, _CLUSTER_COUNT_POWER_BY_PAIRS = 0.75, 0.4


@dataclass(frozen=True)
class Sample:
    rows: np.ndarray
    scored: np.ndarray
    """Places in `rows`."""

    @classmethod
    def of(cls, features: Tensor) -> "Sample":
        """Single rows drawn at random would lose their mates, and look like strangers."""
        order = np.random.default_rng(0).permutation(len(features))
        if len(features) <= _MOST_ROWS:
            return cls(np.arange(len(features)), order[:_MOST_SCORED])
        seeds = features[order[: _MOST_ROWS // _BALL]]
        balls = top_k(seeds, features, _BALL)[1].numpy()
        rows = np.unique(balls[balls >= 0])
        return cls(rows, np.flatnonzero(np.isin(rows, balls[:, :_CORE])))


class CohesionFloor(NamedTuple):
    """The mean cosine that a cluster needs. Chance makes alike pairs, but not alike crowds."""

    scale: SameObjectScale
    base: float

    @classmethod
    def of(cls, scale: SameObjectScale, rows: int, nearest: np.ndarray) -> "CohesionFloor":
        """It rises with the rows, and with the share whose `nearest` cosine is a stranger's."""
        alone = 1 - float(scale.probability(nearest).mean())
        return cls(scale, 0.1 + 0.08 * math.log(np.clip(rows, 25, 2000) / 100) + 0.36 * alone)

    def __call__(self, sizes: np.ndarray) -> np.ndarray:
        share = self.base + 0.48 / np.sqrt((sizes - 1).clip(1))
        return self.scale.unrelated + share * (self.scale.midpoint - self.scale.unrelated)


class Silhouette:
    """Scores labels by how much nearer each row is to its cluster than to the next best thing."""

    def __init__(self, features: Tensor, sample: Sample, scale: SameObjectScale | None = None):
        self.sample, self.floor = sample, None
        rows = features[sample.rows]
        if scale is None:  # Nothing else says which cosine means "unrelated".
            rows = F.normalize(rows - rows.mean(dim=0), dim=1)
        self.cosines = (rows @ rows[torch.from_numpy(sample.scored)].T).numpy()  # [rows, scored]
        if scale:  # Each row's best cosine is its own.
            nearest = torch.from_numpy(self.cosines).topk(min(2, len(rows)), dim=0).values[-1]
            self.floor = CohesionFloor.of(scale, len(features), nearest.numpy())

    def __call__(self, labels: np.ndarray, *, by_pairs: bool = False) -> float:
        """Higher is better. `labels` are the sample's. Outliers add nothing.

        Count `by_pairs` to compare neighbourhoods: the tight fragments of an object, which a small
        one finds, would otherwise win.
        """
        parts, sizes = partition(labels)
        own, columns = parts[self.sample.scored], np.arange(len(self.sample.scored))
        mates, is_cluster = sizes[own] - 1, sizes > 1
        means = group_sums(self.cosines, parts)  # [parts, scored]
        within = (means[own, columns] - 1) / mates.clip(1)
        means /= sizes[:, None].astype(np.float32)
        means[own, columns] = -1
        if self.floor is None:
            if (count := int(is_cluster.sum())) < 2:
                return -np.inf
            rival = means[is_cluster].max(axis=0).clip(0)
            if by_pairs:
                separation = (within - _RIVAL_WEIGHT * rival) @ mates
                return float(separation * count**_CLUSTER_COUNT_POWER_BY_PAIRS)
            return float((within - rival) @ (mates > 0) * count**_CLUSTER_COUNT_POWER)
        floor = self.floor(sizes[own])
        kept = (mates > 0) & (np.bincount(own, within - floor)[own] > 0)
        separation = within - np.maximum(_RIVAL_WEIGHT_WITH_SCALE * means.max(axis=0), floor)
        return float((separation * mates**0.4 if by_pairs else separation)[kept].sum())
