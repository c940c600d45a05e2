import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dist_reid.xqda.rescoring import csls, reference_norm, sinkhorn

# Gallery image 0 is a hub: the nearest for every query, though the match of the first alone.
WITH_HUB = np.array([[1.0, 9, 9], [2, 3, 9], [2, 9, 3]])


def test_reference_norm_subtracts_half_the_mean_of_the_nearest_references():
    references = np.array([[2.0, 10], [100, 20], [4, 30]])
    np.testing.assert_allclose(reference_norm(np.array([[5.0, 8]]), references, 2), [[3.5, 0.5]])


@pytest.mark.parametrize("rescore", [csls, sinkhorn])
def test_a_hub_loses_its_false_matches(rescore):
    assert rescore(WITH_HUB).argmin(axis=1).tolist() == [0, 1, 2]


@given(st.integers(0, 999), st.integers(2, 12), st.integers(2, 12))
def test_sinkhorn_equals_plain_alternating_normalisation(seed, rows, columns):
    distances = np.random.default_rng(seed).random((rows, columns))
    kernel = np.exp(-(distances - distances.min()) / (0.1 * distances.std()))
    for _ in range(50):
        kernel /= kernel.sum(axis=1, keepdims=True)
        kernel /= kernel.sum(axis=0)
    np.testing.assert_allclose(sinkhorn(distances), -np.log(kernel), atol=1e-8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sinkhorn_survives_outliers_and_ties(dtype):
    far_column = np.random.default_rng(0).random((3, 20_000)).astype(dtype)
    far_column[:, 0] = 1e6
    for distances in (far_column, far_column.T, np.ones((4, 4), dtype), np.ones((1, 1), dtype)):
        assert np.isfinite(sinkhorn(distances)).all()
