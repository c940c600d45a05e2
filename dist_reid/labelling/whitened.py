"""Labels and whitening, each fitted in turn to the other."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from torch import Tensor

from dist_reid.algorithms.whitening import Whitening, fit_whitening, standardize
from dist_reid.distributed.world import World
from dist_reid.labelling.pipeline import PseudoLabels

_FIRST_ROUNDS = 4  # of whitening and clustering, before any training
_MANY_CLUSTERS = 100  # fewer may well be views, such as faces and ears, and not objects


def label_whitened(
    features: Tensor,
    previous: np.ndarray | None,
    label: Callable[[Tensor], PseudoLabels],
    parts: int,
    world: World,
) -> tuple[PseudoLabels, Tensor]:
    """The labels of `features`, and the whitened rows that were clustered."""
    labels, seconds = previous, 0.0
    for _ in range(_FIRST_ROUNDS if previous is None else 1):
        whitened = _fit(features, labels, parts, 0, world)(features)
        found = label(whitened)
        labels, seconds = found.labels, seconds + found.calibration_seconds
    # The loss sees the features as the neck standardises them in training, without whitening.
    memory = standardize(features)
    return replace(found, memory_init_features=memory, calibration_seconds=seconds), whitened


def model_whitening(features: Tensor, labels: np.ndarray, parts: int, world: World) -> Whitening:
    """The map that the model keeps. The fewer the clusters, the less it trusts them."""
    share = max(1 - (int(labels.max()) + 1) / _MANY_CLUSTERS, 0)
    return _fit(features, labels, parts, share, world)


def _fit(
    features: Tensor, labels: np.ndarray | None, parts: int, share: float, world: World
) -> Whitening:
    def on_first() -> list[Tensor]:
        fitted = fit_whitening(features, labels, parts, total_covariance_share=share)
        return [tensor.cpu() for tensor in fitted]

    return Whitening(*(tensor.to(world.device) for tensor in world.on_first(on_first)))
