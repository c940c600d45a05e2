"""The record of an epoch's labels. True identities enter here, and nothing comes back."""

import numpy as np

from dist_reid.algorithms.clustering.scores import clustering_health, clustering_scores
from dist_reid.data.sets import ImageSet
from dist_reid.labelling.pipeline import PseudoLabels
from dist_reid.reporting.record import Record


def describe_labels(
    epoch: int,
    found: PseudoLabels,
    uncalibrated: PseudoLabels | None,
    previous: np.ndarray | None,
    truth: ImageSet,
) -> Record:
    labels = found.labels
    record = Record(
        epoch=epoch,
        images=len(labels),
        clusters=int(labels.max()) + 1,
        outliers=int((labels < 0).sum()),
        eps=found.eps,
    ).model_copy(update=clustering_health(labels, previous, truth.cameras))
    if truth.identities is not None:
        record.clustering = clustering_scores(labels, truth.identities)
        if uncalibrated:
            record.clustering_uncalibrated = clustering_scores(
                uncalibrated.labels, truth.identities
            )
    return record
