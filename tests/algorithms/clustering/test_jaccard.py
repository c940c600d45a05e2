import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import dense_algorithms as dense

from dist_reid.algorithms.clustering import cluster_neighbors, penalized_neighbors
from dist_reid.algorithms.clustering.jaccard import encode


@given(st.integers(1, 120), st.integers(1, 30), st.integers(1, 8))
def test_the_equations(count, k1, k2):
    rows = dense.people(count, noise=1.5)[0]
    lists = cluster_neighbors(torch.from_numpy(rows), range(count), k1=k1)
    encoding = encode(rows, lists.numpy(), k2=k2, camera_aware=False)
    np.testing.assert_allclose(encoding.toarray(), dense.encoding(rows, k1, k2), atol=1e-6)


@given(st.integers(1, 120), st.sampled_from([1, 2, 6, 1000]))
def test_the_camera_aware_equations(count, camera_count):
    rows, cameras = dense.people(count)[0], np.arange(count) % camera_count
    shards = [
        cluster_neighbors(torch.from_numpy(rows), shard, k1=30, cameras=torch.from_numpy(cameras))
        for shard in (range(count // 2), range(count // 2, count))
    ]
    encoding = encode(rows, torch.cat(shards).numpy(), k2=6, camera_aware=True)
    expected = dense.camera_aware_encoding(rows, cameras)
    np.testing.assert_allclose(encoding.toarray(), expected, atol=1e-6)


@given(st.integers(1, 120), st.sampled_from([1, 2, 6, 1000]), st.sampled_from([0, 0.1, 2]))
def test_penalized_lists_rank_by_the_cosine_less_the_penalty(count, camera_count, penalty):
    rows, cameras = dense.people(count)[0], np.arange(count) % camera_count
    inputs = {"cameras": torch.from_numpy(cameras), "k1": 10, "penalty": penalty, "backend": "auto"}
    shards = (range(count // 2), range(count // 2, count))
    lists = torch.cat([penalized_neighbors(torch.from_numpy(rows), s, **inputs) for s in shards])
    table = dense.cosines(rows, rows) - penalty * (cameras[:, None] == cameras) + 9 * np.eye(count)
    found = np.take_along_axis(table, lists.numpy(), 1)
    np.testing.assert_allclose(found, -np.sort(-table)[:, :10], atol=2e-6)
