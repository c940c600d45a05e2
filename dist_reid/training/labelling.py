"""An epoch's labels, and the whitening that is fitted in turn with them."""

from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor

from dist_reid.algorithms.whitening import Whitening, fit_whitening, standardize
from dist_reid.config import Config
from dist_reid.distributed.world import World
from dist_reid.labelling.pipeline import PseudoLabels, assign_labels
from dist_reid.training.inputs import TrainingImages
from dist_reid.training.trainer import Trainer

_FIRST_ROUNDS = 4  # of whitening and clustering, before any training
_MANY_CLUSTERS = 100  # fewer may well be views, such as faces and ears, and not objects


def label_images(
    features: Tensor,
    previous: np.ndarray | None,
    images: TrainingImages,
    trainer: Trainer,
    config: Config,
    world: World,
) -> tuple[PseudoLabels, Tensor]:
    """The labels, and the features that were clustered. `features` are not yet whitened."""

    def label(rows: Tensor) -> PseudoLabels:
        if images.given_labels is not None:
            return PseudoLabels(images.given_labels, None, rows)
        return assign_labels(rows, images.cameras, images.tracks, config, world)

    def fit(labels: np.ndarray | None, total_covariance_share: float = 0) -> Whitening:
        parts = 1 + config.model.stripes
        work = partial(
            fit_whitening, features, labels, parts, total_covariance_share=total_covariance_share
        )
        fitted = world.on_first(lambda: [tensor.cpu() for tensor in work()])
        return Whitening(*(tensor.to(world.device) for tensor in fitted))

    if not config.model.whiten:
        return label(features), features
    labels, seconds = previous, 0.0
    for _ in range(_FIRST_ROUNDS if previous is None else 1):
        whitened = fit(labels)(features)
        found = label(whitened)
        labels, seconds = found.labels, seconds + found.calibration_seconds
    share = max(1 - (int(found.labels.max()) + 1) / _MANY_CLUSTERS, 0)
    trainer.set_whitening(fit(labels, total_covariance_share=share))
    # The loss sees the features as the neck standardises them in training, without whitening.
    return replace(
        found, memory_init_features=standardize(features), calibration_seconds=seconds
    ), whitened
