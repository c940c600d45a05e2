import numpy as np
import pytest
from scipy.spatial.distance import pdist

from dist_reid.xqda.span import exact_span, narrowed, principal_span


@pytest.mark.parametrize("width", [5, 30, 5000])
def test_coordinates_keep_every_distance_despite_duplicates(width):
    features = np.random.default_rng(0).random((20, width))[[*range(20), 0, 0, 7]]
    span, coordinates = exact_span(features)
    np.testing.assert_allclose(span.vectors(coordinates), features - features.mean(0), atol=1e-9)
    for points in (coordinates, narrowed(features)):
        assert points.shape == (23, min(width, 19))
        np.testing.assert_allclose(pdist(points), pdist(features), atol=1e-9)


def test_the_principal_span_holds_nearly_the_variance_of_an_exact_pca():
    rng = np.random.default_rng(0)
    features = (5 + rng.normal(size=(300, 400)) / np.sqrt(np.arange(1, 401))).astype(np.float32)
    span, coordinates = principal_span(features, 40, np.arange(300))
    basis = span.vectors(np.eye(len(span.rows)))
    centred = features - features.mean(axis=0, dtype=np.float64)
    np.testing.assert_allclose(basis @ basis.T, np.eye(len(basis)), atol=1e-9)
    np.testing.assert_allclose(coordinates, centred @ basis.T, atol=1e-3)
    best = np.square(np.linalg.svd(centred, compute_uv=False)[:40]).sum()
    assert np.square(coordinates).sum() > 0.9 * best
