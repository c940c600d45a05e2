"""Which images make up each global batch of an epoch."""

import numpy as np


def sample_epoch(
    labels: np.ndarray,
    cameras: np.ndarray | None,
    *,
    steps: int,
    batch_size: int,
    images_per_cluster: int,
    rng: np.random.Generator,
    tracks: np.ndarray | None = None,
) -> np.ndarray:
    """Image indices [steps, batch_size], a cluster's images side by side. Outliers are left out."""
    sizes = np.bincount(labels + 1)
    members = np.split(np.argsort(labels, kind="stable"), sizes.cumsum()[:-1])[1:]
    clusters = _cluster_order(len(members), steps, batch_size // images_per_cluster, rng)
    lengths = (
        None if tracks is None else np.where(tracks < 0, 1, np.bincount(tracks + 1)[tracks + 1])
    )
    groups = [
        _draw(members[cluster], cameras, lengths, images_per_cluster, rng) for cluster in clusters
    ]
    return np.concatenate(groups).reshape(steps, batch_size)


def _cluster_order(count: int, steps: int, per_batch: int, rng: np.random.Generator) -> np.ndarray:
    """Shuffled passes over the clusters. One repeats within a batch only if there are too few."""
    usable = max(count // per_batch, 1) * per_batch
    passes = -(-steps * per_batch // usable)
    order = [np.resize(rng.permutation(count), usable) for _ in range(passes)]
    return np.concatenate(order)[: steps * per_batch]


def _draw(
    members: np.ndarray,
    cameras: np.ndarray | None,
    track_lengths: np.ndarray | None,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """An anchor, then others: from the cluster's other cameras where it has any."""
    if track_lengths is None:
        shuffled = rng.permutation(members)
    else:  # Each track is as likely to come first as any other, however long.
        shuffled = members[np.argsort(rng.exponential(track_lengths[members]))]
    anchor, others = shuffled[:1], shuffled[1:] if len(members) > 1 else shuffled
    if cameras is not None and (elsewhere := cameras[others] != cameras[anchor]).any():
        others = others[elsewhere]
    if len(others) < count - 1:
        others = others[rng.integers(len(others), size=count - 1)]
    return np.concatenate([anchor, others[: count - 1]])
