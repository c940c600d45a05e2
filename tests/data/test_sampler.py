import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dist_reid.data.sampler import sample_epoch


def sample(labels, cameras, per_batch, per_cluster, steps, seed=0):
    """[steps, clusters, images]"""
    return sample_epoch(
        labels,
        cameras,
        steps=steps,
        batch_size=per_batch * per_cluster,
        images_per_cluster=per_cluster,
        rng=np.random.default_rng(seed),
    ).reshape(steps, per_batch, per_cluster)


@given(
    sizes=st.lists(st.integers(1, 9), min_size=2, max_size=9),
    outliers=st.integers(0, 3),
    camera_count=st.integers(0, 3),
    per_batch=st.integers(1, 6),
    per_cluster=st.integers(1, 5),
)
def test_every_batch_follows_the_rules(sizes, outliers, camera_count, per_batch, per_cluster):
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat(np.arange(-1, len(sizes)), [outliers, *sizes]))
    cameras = rng.integers(camera_count, size=len(labels)) if camera_count else None
    for batch in sample(labels, cameras, per_batch, per_cluster, steps=7):
        assert len(set(labels[batch[:, 0]])) == min(per_batch, len(sizes))
        for anchor, *others in batch:
            assert labels[anchor] >= 0
            mates = set(np.flatnonzero(labels == labels[anchor])) - {anchor}
            elsewhere = {i for i in mates if camera_count and cameras[i] != cameras[anchor]}
            allowed = elsewhere or mates or {anchor}
            assert set(others) <= allowed
            assert len(set(others)) == len(others) or len(allowed) < len(others)


def test_clusters_and_anchors_are_drawn_evenly():
    labels = np.repeat(np.arange(7), [2, 2, 2, 4, 4, 8, 8])
    anchors = sample(labels, None, 3, 2, steps=3000)[:, :, 0].ravel()
    expected = len(anchors) / 7 / np.bincount(labels)[labels]
    np.testing.assert_allclose(np.bincount(anchors), expected, rtol=0.25)


def test_the_seed_decides():
    labels = np.arange(40) % 5
    first, again, other = (sample(labels, None, 2, 4, 5, seed) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
