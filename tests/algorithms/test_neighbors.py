import numpy as np
import pytest
import torch
from support.dense_algorithms import assert_best_keys, people

from dist_reid import UserError, nearest_neighbors
from dist_reid.algorithms.neighbors import neighbor_lists


def test_rows_are_scaled_and_k_is_clamped():
    queries, keys = people(7)[0], people(5, seed=1)[0]
    cosines, indices = nearest_neighbors(queries * 9, keys * np.arange(1, 6)[:, None], 100)
    assert indices.shape == (7, 5)
    assert_best_keys(cosines, indices, queries, keys)


def test_copies_come_in_index_order():
    rows = np.ones((5, 3))
    assert nearest_neighbors(rows, rows, 3)[1].tolist() == [[0, 1, 2]] * 5


def test_no_queries_and_unequal_widths():
    assert nearest_neighbors(np.ones((0, 3)), np.ones((4, 3)), 2)[1].shape == (0, 2)
    with pytest.raises(UserError, match="2 and 3"):
        nearest_neighbors(np.ones((1, 2)), np.ones((4, 3)), 2)


def test_a_row_comes_first_among_its_copies():
    rows = torch.eye(2)[[0, 0, 0, 0, 1]]
    cosines, indices = neighbor_lists(rows, range(1, 5), 3)
    assert indices.tolist() == [[1, 0, 2], [2, 0, 1], [3, 0, 1], [4, 0, 1]]
    assert cosines.tolist() == [[1, 1, 1]] * 3 + [[1, 0, 0]]
    assert neighbor_lists(rows, range(5), 1)[1].flatten().tolist() == [0, 1, 2, 3, 4]


def test_lists_by_camera():
    rows, cameras = torch.eye(2)[[0, 0, 0]], torch.tensor([5, 5, 8])
    same = neighbor_lists(rows, range(3), 2, cameras=cameras, same_camera=True)[1]
    other = neighbor_lists(rows, range(3), 2, cameras=cameras)[1]
    assert same.tolist() == [[0, 1], [1, 0], [2, -1]]
    assert other.tolist() == [[2, -1], [2, -1], [0, 1]]


def test_an_empty_shard_has_the_width_of_the_others():
    assert neighbor_lists(torch.eye(3), range(3, 3), 8)[1].shape == (0, 3)
