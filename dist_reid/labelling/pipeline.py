"""From embeddings to pseudo-labels: every rank searches for its rows, and rank 0 clusters."""

import time
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dist_reid.algorithms.arrays import like, unit_rows
from dist_reid.algorithms.calibration import calibrate_rows
from dist_reid.algorithms.clustering import (
    encode,
    label_encoding,
)
from dist_reid.algorithms.clustering.auto_eps import choose_eps
from dist_reid.algorithms.memory import group_sums
from dist_reid.config import CalibrationConfig, ClusteringConfig, Config
from dist_reid.distributed.world import World
from dist_reid.labelling.cameras import camera_neighbors, standardize_by_camera, usable_cameras


@dataclass(frozen=True)
class PseudoLabels:
    labels: np.ndarray
    """A cluster for each image, from 0, or -1 for an outlier."""
    eps: float | None
    memory_init_features: Tensor
    """The features, one an image, whose means start the memory."""
    calibrated: Tensor | None = None
    """One row an image, where calibration ran."""
    calibration_seconds: float = 0


def assign_labels(
    features: Tensor,
    cameras: np.ndarray | None,
    tracks: np.ndarray | None,
    config: Config,
    world: World,
) -> PseudoLabels:
    settings = config.clustering
    cameras = usable_cameras(cameras, config)
    seen_by = None if cameras is None else like(cameras, features)
    rows = features
    if settings.standardize and seen_by is not None:
        rows = standardize_by_camera(rows, seen_by)
    standardized = rows is not features

    row_of = None  # each image's row, where a track has one row in all
    if settings.use_tracks and tracks is not None:
        alone = tracks.max() + 1 + np.arange(len(tracks))
        groups = np.where(tracks < 0, alone, tracks)
        _, firsts, row_of = np.unique(groups, return_index=True, return_inverse=True)
        rows = unit_rows(like(group_sums(rows.numpy(force=True), row_of), rows), "track means")
        seen_by = None if seen_by is None else seen_by[firsts]

    started = time.perf_counter()
    rows = _calibrate(rows, config.calibration, settings, world)
    calibration_seconds = time.perf_counter() - started
    eps, labels = _cluster(rows, seen_by, settings, world)
    if row_of is not None:
        labels = _spread_over_tracks(labels, row_of, settings.min_samples)
    calibrated = None
    if config.calibration.layers:
        calibrated = rows if row_of is None else rows[row_of]
    # The loss sees unstandardised embeddings, so the memory must start from such.
    memory_init_features = features if standardized or calibrated is None else calibrated
    return PseudoLabels(labels, eps, memory_init_features, calibrated, calibration_seconds)


def _calibrate(
    rows: Tensor, settings: CalibrationConfig, search: ClusteringConfig, world: World
) -> Tensor:
    for _ in range(settings.layers):
        shard = calibrate_rows(
            rows,
            world.shard(len(rows)),
            k=settings.k,
            temperature=settings.temperature,
            residual=settings.residual,
            backend=search.backend,
        )
        rows = world.gather_rows(shard)
    if rows.is_cuda:
        torch.cuda.synchronize(rows.device)  # so that the time is this stage's
    return rows


def _cluster(
    rows: Tensor, cameras: Tensor | None, settings: ClusteringConfig, world: World
) -> tuple[float, np.ndarray]:
    aware = settings.camera_aware and cameras is not None
    shard = camera_neighbors(rows, world.shard(len(rows)), cameras, settings.k1, settings)
    lists = world.gather_rows(shard.int())

    def on_first() -> tuple[float, np.ndarray]:
        encoding = encode(rows.cpu(), lists.cpu(), k2=settings.k2, camera_aware=aware)
        if settings.eps == "auto":
            return choose_eps(rows, encoding, settings.min_samples)
        return settings.eps, label_encoding(encoding, settings.eps, settings.min_samples)

    return world.on_first(on_first)


def _spread_over_tracks(labels: np.ndarray, row_of: np.ndarray, min_samples: int) -> np.ndarray:
    """Each image takes its track's label. A long track that joined no other is a cluster too."""
    lone = (labels < 0) & (np.bincount(row_of) >= min_samples)
    return np.where(lone, labels.max() + lone.cumsum(), labels)[row_of]
