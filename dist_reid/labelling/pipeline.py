"""From embeddings to pseudo-labels. It runs on one host, whose searches other ranks may share."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dist_reid.algorithms.arrays import unit_rows
from dist_reid.algorithms.calibration import calibrate_rows
from dist_reid.algorithms.clustering import encode, label_encoding
from dist_reid.algorithms.clustering.auto_eps import choose_eps
from dist_reid.algorithms.clustering.constrained import Constraints, constrain
from dist_reid.algorithms.clustering.outliers import (
    with_outliers_adopted,
    with_outliers_paired,
    without_strangers,
)
from dist_reid.algorithms.clustering.scores import partition
from dist_reid.algorithms.clustering.silhouette import Sample, Silhouette
from dist_reid.algorithms.memory import group_sums
from dist_reid.algorithms.neighbors import Searcher
from dist_reid.algorithms.same_object import SameObjectScale
from dist_reid.config import ClusteringConfig, Config
from dist_reid.labelling.cameras import camera_neighbors, standardize_by_camera, usable_cameras
from dist_reid.labelling.known import Known
from dist_reid.labelling.neighborhood import Neighborhood, candidates, choose_neighborhood
from dist_reid.labelling.tracks import rows_and_constraints, strangers_limit


@dataclass(frozen=True)
class PseudoLabels:
    labels: np.ndarray
    """A cluster for each image, from 0, or -1 for an outlier."""
    memory_init_features: Tensor
    """The features, one an image, whose means start the memory."""
    row_of: np.ndarray
    """Equal for the images of one track, or of one piece of a track that was split."""
    eps: float | None = None
    neighborhood: Neighborhood | None = None
    calibrated: Tensor | None = None
    """One row an image, where calibration ran."""
    calibration_seconds: float = 0

    def objects(self) -> np.ndarray:
        """The labels, with a further number for each outlier or outlying track."""
        alone = self.labels < 0
        objects = self.labels.copy()
        objects[alone] = self.labels.max() + 1 + partition(self.row_of[alone])[0]
        return objects


def assign_labels(
    features: Tensor,
    known: Known,
    config: Config,
    searcher: Searcher,
    *,
    scale: SameObjectScale | None = None,
    neighborhood: Neighborhood | None = None,
) -> PseudoLabels:
    """Label unit rows on the host. A `scale` tells strangers; `neighborhood` repeats a choice."""
    if known.names is not None and (known.names >= 0).all():
        return PseudoLabels(partition(known.names)[0], features, np.arange(len(features)))
    settings, cameras = config.clustering, usable_cameras(known.cameras, config)
    if not settings.use_tracks and known.tracks is not None:
        known = replace(known, tracks=None, frames=None)
    row_of, constraints = np.arange(len(features)), None
    if known.answers or any(x is not None for x in (known.tracks, known.frames, known.names)):
        row_of, constraints = rows_and_constraints(features.numpy(), known)

    def as_rows(of_images: Tensor) -> Tensor:
        if known.tracks is None:
            return of_images
        return unit_rows(group_sums(of_images.numpy(), row_of), "track means")

    options = [neighborhood] if neighborhood else candidates(settings, cameras is not None)
    plain, seen_by = as_rows(features), None
    views = {option.cameras: plain for option in options}  # the rows with and without cameras
    if cameras is not None and True in views:
        seen_by = torch.from_numpy(cameras[np.unique(row_of, return_index=True)[1]])
        if settings.standardize:
            views[True] = as_rows(standardize_by_camera(features, torch.from_numpy(cameras)))

    # A scale holds for the model's own cosines alone, so it judges every view by those.
    by_scale = Silhouette(plain, Sample.of(plain), scale) if scale else None

    def judge(rows: Tensor) -> Silhouette:
        return by_scale or Silhouette(rows, Sample.of(rows))

    chosen = options[0]
    if len(options) > 1:
        merit = judge(views[max(views)])
        # A scale tells fragments, unless they are near-duplicates, which tracks have merged.
        by_pairs = not scale or known.tracks is None
        chosen = choose_neighborhood(
            options, views, seen_by, merit, settings, searcher.device, by_pairs=by_pairs
        )
    rows, seen_by = views.pop(chosen.cameras), seen_by if chosen.cameras else None
    standardized = rows is not plain
    views.clear()  # the other view is as large as the features

    started = time.perf_counter()
    for _ in range(config.calibration.layers):
        rows = calibrate_rows(rows, searcher, **config.calibration.model_dump(exclude={"layers"}))
    calibration_seconds = time.perf_counter() - started
    lists = camera_neighbors(rows, seen_by, chosen.k1, settings, searcher).int()
    eps, labels = _cluster(rows, lists, chosen, settings, lambda: judge(rows))
    if by_scale and by_scale.floor and settings.eps == "auto":
        labels = without_strangers(labels, plain.numpy(), by_scale.floor)
        labels = with_outliers_paired(labels, plain, by_scale.floor.scale, searcher)
    elif settings.adopt_outliers and not scale:
        labels = with_outliers_adopted(labels, rows, searcher)
    if constraints is not None:
        labels = _respecting(constraints, labels, rows, lists, row_of, known, chosen.min_samples)

    calibrated = None
    if config.calibration.layers:
        calibrated = rows if known.tracks is None else rows[row_of]
    # The loss sees unstandardised embeddings, so the memory must start from such.
    memory = features if standardized or calibrated is None else calibrated
    return PseudoLabels(labels, memory, row_of, eps, chosen, calibrated, calibration_seconds)


def _cluster(
    rows: Tensor,
    lists: Tensor,
    chosen: Neighborhood,
    settings: ClusteringConfig,
    judge: Callable[[], Silhouette],
) -> tuple[float, np.ndarray]:
    """DBSCAN's eps and its labels."""
    aware = settings.camera_aware and chosen.cameras
    encoding = encode(rows, lists, k2=chosen.k2, camera_aware=aware)
    if settings.eps != "auto":
        return settings.eps, label_encoding(encoding, settings.eps, chosen.min_samples)
    merit = judge()
    return choose_eps(encoding, chosen.min_samples, lambda labels: merit(labels[merit.sample.rows]))


def _respecting(
    constraints: Constraints,
    labels: np.ndarray,
    rows: Tensor,
    lists: Tensor,
    row_of: np.ndarray,
    known: Known,
    min_samples: int,
) -> np.ndarray:
    """Each image's label, from the rows' labels and what is known."""
    limit = strangers_limit(rows.numpy(), row_of, known.frames)
    objects = constrain(labels, rows.numpy(), lists.numpy(), constraints, limit)
    # Alone, a long track or a name is still a cluster.
    kept = (np.bincount(objects)[objects] > 1) | (np.bincount(row_of) >= min_samples)
    if known.names is not None:
        kept[row_of[known.names >= 0]] = True
    return _numbered(objects, kept)[row_of]


def _numbered(objects: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The kept rows' objects from 0, in the order of their first rows, and -1 for the rest."""
    labels = np.full(len(objects), -1)
    _, firsts, which = np.unique(objects[kept], return_index=True, return_inverse=True)
    labels[kept] = firsts.argsort().argsort()[which]
    return labels
