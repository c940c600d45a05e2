import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.dense_algorithms import people, unit

from dist_reid.labelling.cameras import proxy_labels, standardize_by_camera


def standardized(rows):
    return unit((rows - rows.mean(axis=0)) / rows.std(axis=0))


def run(rows, cameras, **settings):
    return standardize_by_camera(torch.from_numpy(rows), torch.tensor(cameras), **settings).numpy()


def test_each_camera_is_standardised_by_its_own_statistics():
    rows, cameras = people(300, shift=1)[0], np.arange(300) % 3 * 10
    result = run(rows, cameras, prior_rows=0)
    for camera in 0, 10, 20:
        own = cameras == camera
        np.testing.assert_allclose(result[own], standardized(rows[own]), atol=1e-5)


@pytest.mark.parametrize("cameras", [np.zeros(300, int), np.arange(300)])
def test_one_camera_and_cameras_of_one_image_use_the_whole_set(cameras):
    rows = people(300, shift=1)[0]
    assert (run(rows, cameras) * standardized(rows)).sum(axis=1).min() > 0.995


def test_what_a_camera_adds_is_removed():
    rows = people(1000)[0]
    result = run(unit(np.vstack([rows + 0.2, rows - 0.2])), np.arange(2000) // 1000)
    assert (result[:1000] * result[1000:]).sum(axis=1).mean() > 0.95


@pytest.mark.parametrize("count", [1, 4])
def test_rows_on_the_mean_stay_as_they_are(count):
    rows = unit(np.ones((count, 4)))
    np.testing.assert_array_equal(run(rows, [0] * count), rows)


@given(st.integers(0, 999), st.integers(1, 400))
def test_proxies_keep_within_their_limit_and_never_span_clusters(seed, most):
    rng = np.random.default_rng(seed)
    labels, cameras = np.arange(300) % 21 - 1, rng.integers(50, size=300)
    proxies = proxy_labels(labels, cameras, most)
    count, pairs = (
        proxies.max() + 1,
        len(set(zip(labels[labels >= 0], cameras[labels >= 0], strict=True))),
    )
    assert count == pairs if pairs <= most else count <= max(most, 20)
    assert len(set(zip(proxies, labels, strict=True))) == count + 1
    assert ((proxies < 0) == (labels < 0)).all()
