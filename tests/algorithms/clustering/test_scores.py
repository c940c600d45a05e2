import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from dist_reid.algorithms.clustering.scores import clustering_health, clustering_scores


def singletons(labels):
    return np.where(labels < 0, labels.max() + 1 + np.arange(len(labels)), labels)


def reference(labels, identities):
    known = identities >= 0
    pair = identities[known], singletons(labels)[known]
    return {
        "ami": metrics.adjusted_mutual_info_score(*pair),
        "ari": metrics.adjusted_rand_score(*pair),
        "fowlkes_mallows": metrics.fowlkes_mallows_score(*pair),
        "v_measure": metrics.v_measure_score(*pair),
    }


@given(st.integers(0, 999), st.integers(20, 1500), st.integers(1, 40), st.floats(0, 1))
def test_scores_are_scikit_learns(seed, count, objects, noise):
    rng = np.random.default_rng(seed)
    identities = (objects * rng.random(count) ** 3).astype(int)
    labels = np.where(rng.random(count) < noise, rng.integers(-1, objects, count), identities)
    identities[:3] = -1
    assert clustering_scores(labels, identities) == pytest.approx(
        reference(labels, identities), abs=1e-7
    )


@pytest.mark.parametrize("labels", [[-1] * 6, [0] * 6, [5, 5, 5, 2, 2, 2]])
def test_scores_of_extreme_clusterings(labels):
    pair = np.array(labels), np.array([0, 0, 0, 1, 1, 1])
    assert clustering_scores(*pair) == pytest.approx(reference(*pair), abs=1e-9)


def test_no_identities_give_no_scores():
    assert clustering_scores(np.zeros(4, int), np.full(4, -1)) == {}


def test_chance_scores_zero_at_a_size_where_pair_products_overflow():
    labels, identities = np.random.default_rng(0).integers(0, [[2], [20_000]], (2, 300_000))
    scores = clustering_scores(labels, identities)
    assert (scores["ami"], scores["ari"]) == pytest.approx((0, 0), abs=1e-3)


def test_health_by_hand():
    labels = np.array([0, 0, 0, 1, 1, 2, 2, -1, -1, -1])
    previous = np.array([1, 1, 0, 0, 0, 2, 2, -1, -1, 2])
    cameras = np.array([0, 1, 0, 1, 1, 2, 2, 0, 1, 2])
    assert clustering_health(labels, previous, cameras) == pytest.approx(
        {
            "largest_share": 0.3,
            "cross_camera_share": 1 / 3,
            "stability": metrics.adjusted_rand_score(singletons(labels), singletons(previous)),
        }
    )


def test_health_leaves_out_what_cannot_be_measured():
    labels = np.array([0, 0, 1, -1])
    assert clustering_health(labels, None, np.zeros(4, int)) == {"largest_share": 0.5}
    assert clustering_health(np.full(4, -1), labels, np.arange(4)) == {"largest_share": 0}
