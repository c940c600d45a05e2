import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.labelling import ON_CPU, sightings

from dist_reid import load_config
from dist_reid.algorithms.clustering.scores import b_cubed
from dist_reid.algorithms.same_object import SameObjectScale, fit_scale
from dist_reid.labelling.known import Known
from dist_reid.labelling.naming import NEW, name_queries, rank_identities

SCALE = SameObjectScale(0.55, 25)
ENROLLED = np.arange(30) // 3


def named(objects, known=None, spread=0.5):
    queries, gallery = sightings(objects, spread, 1), sightings(ENROLLED, 0.5)
    return name_queries(queries, known or Known(), gallery, ENROLLED, SCALE, load_config(), ON_CPU)


def test_known_objects_get_their_names_and_each_new_one_a_shared_new_name():
    objects = np.concatenate([np.arange(60) // 4, [20, 21]])
    names, probabilities = named(objects)
    assert (names[:40] == objects[:40]).all() and (names[40:] >= 10).all()
    assert b_cubed(names, objects) == 1 and probabilities.min() > 0.5


def test_two_sightings_in_one_frame_are_never_one_identity():
    names, _ = named(np.array([3, 3, 3]), Known(frames=np.array([0, 0, 1])))
    assert sorted(names[:2]) == [3, 10] and names[2] == 3


def test_a_track_gets_one_name_even_where_an_image_of_it_is_useless():
    names, probabilities = named(np.array([3, 3, 40, 3, 3]), Known(tracks=np.zeros(5, int)), 0.2)
    assert names.tolist() == [3] * 5 and len(set(probabilities)) == 1


@given(seed=st.integers(0, 999), count=st.integers(1, 90))
def test_identities_are_ranked_once_each_with_probabilities_that_sum_to_one(seed, count):
    identities = np.random.default_rng(seed).integers(7, size=count) * 3
    queries, gallery = sightings(np.arange(20), 1, seed), sightings(identities, 1)
    ranking = rank_identities(queries, gallery, identities, SCALE, ON_CPU)
    np.testing.assert_allclose(ranking.probabilities.sum(axis=1), 1)
    for candidates, probabilities in zip(*ranking, strict=True):
        assert sorted(candidates[probabilities > 0]) == [NEW, *np.unique(identities)]
        assert (np.diff(probabilities) <= 0).all()


def test_a_scale_fitted_on_some_objects_is_honest_about_others():
    seen, others = np.arange(1000) // 5, 200 + np.arange(500) // 5
    scale = fit_scale(sightings(seen, 1.1), seen)
    queries = 200 + np.arange(4000) % 200  # Half are of objects that the gallery lacks.
    cosines = sightings(queries, 1.1, 1) @ sightings(others, 1.1, 2).T
    right, given = others[cosines.argmax(axis=1)] == queries, scale.probability(cosines.max(axis=1))
    assert right[(given > 0.85) & (given < 0.95)].mean() > 0.8 and right[given < 0.2].mean() < 0.2


@pytest.mark.parametrize("labels", [np.zeros(9, int), np.arange(9), np.full(9, -1)])
def test_no_scale_is_fitted_without_both_kinds_of_pair(labels):
    assert fit_scale(sightings(np.arange(9)), labels) is None
