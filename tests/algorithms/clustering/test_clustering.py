import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score
from support import dense_algorithms as dense

from dist_reid import cluster
from dist_reid.algorithms.clustering import cluster_neighbors, dbscan, encode, jaccard_graph
from dist_reid.algorithms.clustering.graph import MAX_NEIGHBORS


def encoded(rows, k1=30, k2=6):
    return encode(rows, cluster_neighbors(torch.from_numpy(rows), range(len(rows)), k1=k1), k2=k2)


def assert_scikit_learns_labels(encoding, radius, settings):
    graph, distances = jaccard_graph(encoding, radius), dense.jaccard(encoding.toarray())
    for eps, min_samples in settings:
        expected = DBSCAN(eps, min_samples=min_samples, metric="precomputed").fit_predict(distances)
        np.testing.assert_array_equal(dbscan(graph, eps, min_samples), expected)
    return graph, distances


@pytest.mark.parametrize("name", ["plain", "paper", "residual"])
def test_the_authors_distances_and_labels(golden, name):
    data = np.load(golden / "pseudo_labels.npz")
    rows = data["features" if name == "plain" else f"{name}_calibrated"]
    graph = jaccard_graph(encoded(dense.unit(rows)), 0.8).tocoo()
    ours, theirs = np.full((2, len(rows), len(rows)), 0.7999)
    ours[graph.row, graph.col] = graph.data.clip(max=0.7999)
    theirs[*data[f"{name}_pairs"]] = data[f"{name}_jaccard"].clip(max=0.7999)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    np.testing.assert_array_equal(cluster(rows), data[f"{name}_labels"])


@given(st.integers(1, 200), st.integers(2, 20), st.floats(0.05, 0.9), st.integers(1, 12))
def test_labels_are_scikit_learns(count, k1, eps, min_samples):
    encoding = encoded(dense.people(count, 8, noise=1)[0], k1, 3)
    assert_scikit_learns_labels(encoding, 0.9, [(eps, min_samples)])


@pytest.mark.parametrize("noise", [0, 1e-5, 1e-4])
def test_hubs_are_thinned_and_keep_their_labels(noise):
    random = np.random.default_rng(0)
    rows = dense.people(1300, 128)[0]
    members = random.permutation(1300)[:1000]
    spread = noise * random.random((1000, 1)) * random.standard_normal((1000, 128))
    rows[members] = dense.unit(rows[members % 2] + spread)
    settings = [(eps, m) for eps in (0.2, 0.3, 0.45, 0.6, 0.8) for m in (4, MAX_NEIGHBORS)]
    graph, distances = assert_scikit_learns_labels(encoded(rows), 0.8, settings)
    assert graph.nnz < 0.7 * (distances <= 0.8).sum()


def test_crowds_are_joined_by_pairs_that_both_ends_dropped():
    # Three crowds in a line, each nearer to itself than to the next, and no two rows alike.
    crowd = np.arange(900) % 3
    weights = np.array([[6, 4, 0, 0], [0, 4, 6, 0], [0, 0, 3, 7]])[crowd]
    weights = weights * np.random.default_rng(0).uniform(0.95, 1.05, weights.shape)
    encoding = csr_array(np.float32(weights / weights.sum(axis=1, keepdims=True)))
    settings = [(eps, 4) for eps in np.linspace(0.7, 0.85, 16).tolist()]
    graph, _ = assert_scikit_learns_labels(encoding, 0.85, settings)
    assert graph.nnz < 900 * (MAX_NEIGHBORS + 2)
    assert [dbscan(graph, eps, 4).max() + 1 for eps in (0.7, 0.78, 0.85)] == [3, 2, 1]


def test_cameras_join_what_they_had_split():
    rows, identities = dense.people(600, 64, per_identity=45, noise=0.3)
    cameras = np.arange(600) % 3
    rows = rows + 1.5 * np.eye(64)[cameras]
    aware = cluster(rows, cameras=np.array(["door", "hall", "yard"])[cameras])
    assert adjusted_rand_score(identities, aware) > 0.9
    assert adjusted_rand_score(identities, cluster(rows)) < 0.6


@pytest.mark.parametrize(("count", "label"), [(1, -1), (3, -1), (4, 0), (400, 0)])
def test_copies_of_one_row(count, label):
    assert cluster(np.ones((count, 5))).tolist() == [label] * count
