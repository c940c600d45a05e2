import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from torch.nn import functional as F

from dist_reid import cluster
from dist_reid.algorithms.clustering import auto_eps, cluster_neighbors, encode
from dist_reid.algorithms.clustering.silhouette import Sample, Silhouette


def choose_eps(rows, encoding, min_samples):
    return auto_eps.choose_eps(encoding, min_samples, Silhouette(rows, Sample.of(rows)))


def nested_encoding(within, across):
    """16 rows in four groups, and those in two pairs, at these Jaccard distances.

    Rows of different pairs share nothing, and so are at distance 1.
    """
    in_group, in_pair = (2 * (1 - distance) / (2 - distance) for distance in (within, across))
    rows = np.arange(16)
    columns = [
        np.eye(16) * (1 - in_group),
        np.eye(4)[rows // 4] * (in_group - in_pair),
        np.eye(2)[rows // 8] * in_pair,
    ]
    return csr_array(np.float32(np.hstack(columns)))


def on_axes(objects):
    return torch.eye(4)[objects]


def blobs(seed, spread):
    rng = np.random.default_rng(seed)
    objects = np.arange(80) % 8
    rows = rng.normal(size=(8, 32))[objects] + spread * rng.normal(size=(80, 32))
    return F.normalize(torch.tensor(rows).float()), objects


def chosen_for(rows):
    return choose_eps(rows, encode(rows, cluster_neighbors(rows, range(len(rows)), k1=10), k2=3), 4)


@pytest.mark.parametrize(("size", "least", "most"), [(4, 0.42, 0.58), (8, 0.58, 0.775)])
def test_the_features_decide_whether_two_groups_are_one_object(size, least, most):
    objects = np.arange(16) // size
    eps, labels = choose_eps(on_axes(objects), nested_encoding(0.42, 0.58), 4)
    assert least < eps < most and labels.tolist() == objects.tolist()


def test_objects_that_training_has_drawn_together_stay_apart():
    """Each pair has a cosine of 0.4, at which the silhouette alone prefers to merge it."""
    objects = np.arange(16) // 4
    rows = torch.cat([0.6**0.5 * on_axes(objects), 0.4**0.5 * on_axes(objects // 2)], dim=1)
    assert choose_eps(rows, nested_encoding(0.42, 0.58), 4)[1].tolist() == objects.tolist()


def test_the_fine_step_finds_a_gap_between_the_coarse_ones():
    objects = np.arange(16) // 4
    eps, labels = choose_eps(on_axes(objects), nested_encoding(0.41, 0.44), 4)
    assert eps == 0.425 and labels.tolist() == objects.tolist()


def test_without_two_clusters_at_any_eps_the_caller_gets_what_there_is():
    rows = on_axes(np.arange(16) // 4)
    assert (choose_eps(rows, nested_encoding(0.9, 0.95), 4)[1] == -1).all()
    assert (choose_eps(rows, csr_array(np.ones((16, 1), np.float32)), 4)[1] == 0).all()


@given(seed=st.integers(0, 999), spread=st.floats(0.1, 2))
def test_giving_the_chosen_eps_by_hand_gives_the_same_labels(seed, spread):
    rows, _ = blobs(seed, spread)
    eps, labels = chosen_for(rows)
    assert 0.275 <= eps <= 0.775
    assert labels.tolist() == cluster(rows, eps=eps, k1=10, k2=3).tolist()


@given(seed=st.integers(0, 999))
def test_distinct_objects_are_found(seed):
    rows, objects = blobs(seed, 0.2)
    assert chosen_for(rows)[1].tolist() == objects.tolist()


def test_the_silhouette_equals_its_definition():
    rows, objects = blobs(0, 1)
    labels, centred = np.where(np.arange(80) < 11, -1, objects), F.normalize(rows - rows.mean(0))
    cosines, expected = (centred @ centred.T).numpy(), 0
    for row in np.flatnonzero(labels >= 0):
        mates = (labels == labels[row]) & (np.arange(80) != row)
        others = [cosines[row, labels == other].mean() for other in {*range(8)} - {labels[row]}]
        expected += cosines[row, mates].mean() - max(*others, 0)
    assert Silhouette(rows, Sample.of(rows))(labels) == pytest.approx(expected * 8**0.75, rel=1e-4)
