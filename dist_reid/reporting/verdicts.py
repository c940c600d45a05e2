"""Whether training is healthy, and what to change if not. The limits are rules of thumb."""

import math
from typing import NamedTuple

from dist_reid.reporting.record import Record

MOST_OUTLIERS = 0.4  # Of the images.
GIANT_SHARE = 0.2  # Of the images, in one cluster.
SWOLLEN_SHARE, SWOLLEN_RATIO = 0.05, 10  # A smaller one is giant too, at this many mean clusters.
FEWEST_SPANNING = 0.3  # Of the clusters.
LEAST_STABILITY = 0.5
SETTLING_EPOCHS = 3  # Labels are expected to churn until this epoch.
LEAST_CLUSTERS_KEPT = 1 / 3  # Of the most that an epoch had.
LEAST_ARI = 0.5
LEAST_PRECISION = 0.7  # At the low end of its interval.
MOST_MEAN_AP_LOST = 0.01


class Verdict(NamedTuple):
    subject: str
    value: str
    meaning: str
    healthy: bool
    remedy: str
    """Shown only when not healthy. Settings stand between backticks."""


def judge(records: list[Record], *, proxies: bool = False) -> list[Verdict]:
    """A verdict on each sign that the records hold, mostly at the last epoch.

    Release 0.1.0 recorded only the whole loss. With `proxies` and cameras, that has no known level
    for guessing.
    """
    trained = [record for record in records if record.epoch and record.clusters]
    if not trained:
        return []
    last = trained[-1]
    verdicts = (
        _outliers(last),
        _giant(last),
        _collapse(trained),
        _stability(last),
        _cameras(last),
        _loss(last, proxies and last.cross_camera_share is not None),
        _identities(last),
        _retrieval(records),
    )
    return [verdict for verdict in verdicts if verdict]


def _eps(record: Record) -> str:
    # Under `auto`, the user has no other way to know which number to start from.
    return "`clustering.eps`" + (f" from {record.eps:.2f}" if record.eps is not None else "")


def _outliers(last: Record) -> Verdict | None:
    if last.outlier_share is None:
        return None
    return Verdict(
        "Outliers",
        f"{last.outlier_share:.1%}",
        "of the images are in no cluster, and sit the epoch out.",
        last.outlier_share <= MOST_OUTLIERS,
        f"If most objects were seen only once, this is right. If not, raise {_eps(last)} in"
        " steps of 0.05, or lower `clustering.min_samples` and `clustering.k1`.",
    )


def _giant(last: Record) -> Verdict | None:
    if (share := last.largest_share) is None or last.outlier_share is None:
        return None
    mean_share = (1 - last.outlier_share) / last.clusters
    return Verdict(
        "Largest cluster",
        f"{share:.1%}",
        f"of the images are in it; the mean cluster has {mean_share * last.images:,.0f} images.",
        share <= min(GIANT_SHARE, max(SWOLLEN_SHARE, SWOLLEN_RATIO * mean_share)),
        f"Look at its pictures. If it mixes objects, lower {_eps(last)} in steps of 0.05, or"
        " bring `clustering.k1` down to the number of images that an object has.",
    )


def _collapse(trained: list[Record]) -> Verdict:
    last, most = trained[-1], max(record.clusters for record in trained)
    return Verdict(
        "Clusters",
        f"{last.clusters:,}",
        f"in the last epoch, and {most:,} at most. Compare with the objects that you expect.",
        last.clusters >= LEAST_CLUSTERS_KEPT * most,
        f"Clusters are merging fast. If there are fewer than objects, lower {_eps(last)}, or"
        " halve `train.learning_rate`.",
    )


def _stability(last: Record) -> Verdict | None:
    if last.stability is None or last.epoch < SETTLING_EPOCHS:
        return None
    return Verdict(
        "Stability",
        f"{last.stability:.2f}",
        "is how well the last two epochs' labels agree: 1 is fully, and 0 is by chance.",
        last.stability >= LEAST_STABILITY,
        "The labels have not settled. If the curve is rising, raise `train.epochs`. If not, halve"
        " `train.learning_rate`.",
    )


def _cameras(last: Record) -> Verdict | None:
    if last.cross_camera_share is None:
        return None
    return Verdict(
        "Across cameras",
        f"{last.cross_camera_share:.1%}",
        "of the clusters hold images from more than one camera.",
        last.cross_camera_share >= FEWEST_SPANNING,
        "If objects do pass several cameras, the model is learning cameras. Keep"
        f" `data.use_cameras=true`, and raise `clustering.k1`, or {_eps(last)}.",
    )


def _loss(last: Record, has_proxies: bool) -> Verdict | None:
    loss = last.losses.get("cluster") if last.losses or has_proxies else last.loss
    if loss is None:
        return None
    guessing = math.log(last.clusters)
    return Verdict(
        "Loss",
        f"{loss:.2f}",
        f"against {guessing:.2f} for guessing among the clusters.",
        loss < guessing,
        "The model has not learned its own labels. If the curve is falling, raise `train.epochs`."
        " If it is rising, divide `train.learning_rate` by 3; if flat, multiply it by 3.",
    )


def _identities(last: Record) -> Verdict | None:
    """Clusters of light or pose pass every other check, so only names or answers can vouch."""
    if last.eps is None:  # Every image had a name, and nothing was clustered.
        return None
    ask = "Answer the questions of `dist-reid review`, and train again with `data.answers=FILE`."
    if (ari := last.clustering.get("ari")) is not None:
        return Verdict(
            "True identities",
            f"{ari:.2f}",
            "is how well the clusters match them (ARI): 1 is fully, and 0 is by chance.",
            ari >= LEAST_ARI,
            f"The clusters follow something else, such as light, pose or background. {ask}",
        )
    if last.estimates:
        low, best, _ = last.estimates["precision"]
        meaning = f"of the pairs in a cluster are one object, and at least {low:.0%}, by answers."
        return Verdict("Precision", f"{best:.0%}", meaning, low >= LEAST_PRECISION, ask)
    meaning = "whether the clusters are objects, and not light, pose or background."
    return Verdict("Identities", "Unknown", meaning, False, f"Look at the pictures. {ask}")


def _retrieval(records: list[Record]) -> Verdict | None:
    scores = [(record.epoch, record.mean_ap) for record in records if record.mean_ap is not None]
    if len(scores) < 2:
        return None
    (first_epoch, first), (_, last) = scores[0], scores[-1]
    return Verdict(
        "Change in mAP",
        f"{100 * (last - first):+.1f}",
        f"points since epoch {first_epoch}.",
        last >= first - MOST_MEAN_AP_LOST,
        "Training has made the model worse. Lower `clustering.eps` for purer clusters, or halve"
        " `train.learning_rate`.",
    )
