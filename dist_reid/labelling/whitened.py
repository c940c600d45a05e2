"""Labels and whitening, each fitted in turn to the other."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dist_reid.algorithms.clustering.silhouette import Sample
from dist_reid.algorithms.neighbors import Searcher
from dist_reid.algorithms.whitening import Whitening, fit_whitening
from dist_reid.config import Config, ModelConfig
from dist_reid.labelling.cameras import usable_cameras
from dist_reid.labelling.known import Known
from dist_reid.labelling.neighborhood import Neighborhood, candidates
from dist_reid.labelling.pipeline import PseudoLabels, assign_labels

_FIRST_ROUNDS = 3  # of whitening and clustering, before any labels exist
_MANY_CLUSTERS = 100  # fewer may well be views, such as faces and ears, and not objects
# Footage has few objects in many frames, so a whitening by labels alone learns each wrong join.
_SHARE_FOR_FOOTAGE = 0.5
_MOST_IN_FP32 = 50_000


def features_dtype(count: int, to_be_whitened: bool) -> torch.dtype:
    """The wide features are most of rank 0's memory, and whitening reads them in blocks."""
    return torch.float16 if to_be_whitened and count > _MOST_IN_FP32 else torch.float32


def label_whitened(
    features: Tensor,
    previous: np.ndarray | None,
    known: Known,
    config: Config,
    searcher: Searcher,
    neighborhood: Neighborhood | None = None,
) -> tuple[Tensor, PseudoLabels]:
    """The rows, whitened by the previous epoch's labels, and their new labels."""
    if previous is None:
        partly_named = known.names is not None and (known.names < 0).any()
        has_cameras = usable_cameras(known.cameras, config) is not None
        to_choose = not neighborhood and len(candidates(config.clustering, has_cameras)) > 1
        if to_choose and (known.answers or partly_named):
            # They would tighten the fragments of a small neighbourhood, which then looks best.
            unnamed = replace(known, names=None, answers=())
            neighborhood = label_whitened(features, None, unnamed, config, searcher)[1].neighborhood
        previous = _first_labels(features, known, config, searcher, neighborhood)
    rows = _refitted(features, previous, known, config, searcher)
    return rows, assign_labels(rows, known, config, searcher, neighborhood=neighborhood)


def model_whitening(
    features: Tensor, labels: np.ndarray, cameras: np.ndarray | None, settings: ModelConfig
) -> Whitening:
    """The map that the model keeps. The fewer the clusters, the less it trusts them."""
    share = max(1 - len(np.unique(labels[labels >= 0])) / _MANY_CLUSTERS, 0)
    return _fit(features, labels, settings, share, cameras)


def _first_labels(
    features: Tensor,
    known: Known,
    config: Config,
    searcher: Searcher,
    neighborhood: Neighborhood | None,
) -> np.ndarray:
    """Labels to start from. In a large set only a sample gets them."""
    rows = _fit(features, None, config.model).of_many(features, searcher.device)
    labels, sample = np.full(len(rows), -1), Sample.of(rows).rows
    if len(sample) < len(rows):
        features, rows, known = features[sample], rows[sample], known.subset(sample)
    found = assign_labels(rows, known, config, searcher, neighborhood=neighborhood)
    for _ in range(_FIRST_ROUNDS - 1):
        rows = _refitted(features, found.labels, known, config, searcher)
        found = assign_labels(rows, known, config, searcher, neighborhood=found.neighborhood)
    labels[sample] = found.labels
    return labels


def _refitted(
    features: Tensor, labels: np.ndarray, known: Known, config: Config, searcher: Searcher
) -> Tensor:
    share = 0 if known.tracks is None or known.frames is None else _SHARE_FOR_FOOTAGE
    return _fit(features, labels, config.model, share).of_many(features, searcher.device)


def _fit(
    features: Tensor,
    labels: np.ndarray | None,
    settings: ModelConfig,
    share: float = 0,
    cameras: np.ndarray | None = None,
) -> Whitening:
    parts, width = 1 + settings.stripes, settings.width
    return fit_whitening(
        features, labels, parts, cameras=cameras, total_covariance_share=share, width=width
    )
