"""From a cosine to the probability that two images show one object."""

from typing import NamedTuple

import numpy as np

STRANGERS = 100  # The probability is that of one candidate among this many other objects.
_MOST_ROWS, _MOST_ANCHORS = 16_384, 1024
_BEST_MATES = 3


class SameObjectScale(NamedTuple):
    """P(two images show one object) = sigmoid(slope * (cosine - midpoint))."""

    midpoint: float
    slope: float
    unrelated: float = 0
    """The mean cosine between two objects."""

    def probability(self, cosines: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -self.log_odds(cosines)))

    def log_odds(self, cosines: np.ndarray, objects: int = STRANGERS) -> np.ndarray:
        """Of a best match among `objects` candidates: the fewer, the less chance can do."""
        return self.slope * (cosines - self.midpoint) + np.log(STRANGERS / objects)


def fit_scale(
    features: np.ndarray,
    labels: np.ndarray,
    tracks: np.ndarray | None = None,
    *,
    trained: bool = False,
) -> SameObjectScale | None:
    """Logistic regression on each image's best cosine to its own cluster and to every other.

    `trained` says that the model trained on these clusters.
    None if there are no two clusters, or they are no more alike inside than out.
    """
    from sklearn.linear_model import LogisticRegression  # a second's import

    rng, count = np.random.default_rng(0), labels.max() + 1
    if count < 2:
        return None
    # Whole clusters in a random order, so that a sample keeps each one's best match.
    rows = np.flatnonzero(labels >= 0)
    rows = rows[np.argsort(rng.permutation(count)[labels[rows]], kind="stable")]
    rows = rows[:: -(-len(rows) // (count * _MOST_ROWS // 8)) if count < 8 else 1][:_MOST_ROWS]
    anchors = rng.permutation(rows)[:_MOST_ANCHORS]
    cosines = features[anchors] @ features[rows].T  # [anchors, rows]
    starts = np.flatnonzero(np.diff(labels[rows], prepend=-1))
    best = np.maximum.reduceat(cosines, starts, axis=1)  # [anchors, clusters]
    strangers = best[labels[anchors, None] != labels[rows[starts]]]

    mates = (labels[anchors, None] == labels[rows]) & (anchors[:, None] != rows)
    if tracks is not None:  # The next frame of a track would flatter the model.
        elsewhere = mates & ((tracks[anchors, None] != tracks[rows]) | (tracks[rows] < 0))
        mates = elsewhere if elsewhere.any() else mates
    # Training has drawn its clusters together, so an unseen object's best is like their best few.
    own = [
        np.sort(row[mask])[-(_BEST_MATES if trained else 1) :].mean()
        for row, mask in zip(cosines, mates, strict=True)
        if mask.any()
    ]
    if not own or not len(strangers):
        return None
    strangers = strangers[:: len(strangers) // 100_000 + 1]
    is_same = np.arange(len(own) + len(strangers)) < len(own)
    # So heavy that the default penalty only keeps the slope of separable sets finite.
    weights = 5e4 * np.where(is_same, 1 / len(own), STRANGERS / len(strangers))
    model = LogisticRegression(solver="newton-cg")
    model.fit(np.array([*own, *strangers], float)[:, None], is_same, sample_weight=weights)
    slope = float(model.coef_[0, 0])
    if slope < 1e-3:
        return None
    unrelated = cosines[labels[anchors, None] != labels[rows]].mean()
    values = -model.intercept_[0] / slope, slope, unrelated
    return SameObjectScale(*(round(float(value), 4) for value in values))
