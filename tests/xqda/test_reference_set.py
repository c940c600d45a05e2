import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support.dense_xqda import covariances, dense_distances, people

from dist_reid.xqda import reference_set
from dist_reid.xqda.discriminant import solve_discriminant
from dist_reid.xqda.reference_set import per_query_distances, reference_sets, shared_distances

problems = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 999),
        "width": st.sampled_from([6, 25, 60]),
        "k": st.integers(1, 4),
        "k_negative": st.integers(1, 3),
        "beta": st.sampled_from([0, 1, 3]),
        "gamma": st.sampled_from([0.5, 1]),
    }
)


def problem(seed, width, k=2, k_negative=1, beta=1, gamma=1):
    """Our reference sets; and A, B, the queries, the gallery, s and c from the equations."""
    features, who, where = people(seed, 16, width)
    train, queries, gallery = features[:20], features[20::2], features[21::2]
    negatives, offset = train[1::2], (train[::2] - train[1::2]).mean(axis=0)
    a, b = covariances(train, who, where)
    s, c = [], []
    for query in queries:
        distances = dense_distances(a, b, query[None], gallery)[0]
        near = np.argsort(distances)[:k]
        weights = (1 - distances[near] / distances[near].sum()) / (k - 1) if k > 1 else [1]
        s.append(query - weights @ gallery[near] - offset)
        impostors = np.argsort(dense_distances(a, b, query[None], negatives)[0])[:k_negative]
        c.append(query - negatives[impostors].mean(axis=0))
    solved = solve_discriminant(train, who[:20], where[:20])
    sets = reference_sets(
        solved,
        queries,
        gallery,
        negatives,
        offset,
        k=k,
        k_negative=k_negative,
        beta=beta,
        gamma=gamma,
    )
    return sets, a, b, queries, gallery, np.sqrt(beta) * np.array(s), np.sqrt(gamma) * np.array(c)


@given(problems)
def test_the_fast_solve_equals_a_full_space_solve_for_each_query(settings):
    sets, a, b, queries, gallery, s, c = problem(**settings)
    expected = np.vstack(
        [
            dense_distances(a + np.outer(s, s) + np.outer(c, c), b, query[None], gallery)
            for query, s, c in zip(queries, s, c, strict=True)
        ]
    )
    for nodes, tolerance in ((16, 1e-4), (128, 1e-7)):
        error = np.abs(per_query_distances(sets, nodes) - expected).max()
        assert error < tolerance * expected.max()


@given(problems)
def test_the_shared_variant_equals_a_full_space_solve(settings):
    sets, a, b, queries, gallery, s, c = problem(**settings)
    updated = a + s.T @ s / len(s) + np.outer(c.mean(axis=0), c.mean(axis=0))
    expected = dense_distances(updated, b, queries, gallery)
    np.testing.assert_allclose(shared_distances(sets), expected, rtol=1e-7)


def test_blocks_change_nothing(monkeypatch):
    sets = problem(0, 25)[0]
    whole = per_query_distances(sets)
    monkeypatch.setattr(reference_set, "BLOCK_VALUES", 1)
    np.testing.assert_allclose(per_query_distances(sets), whole)


def test_a_gallery_of_copies_of_the_query_is_at_distance_zero():
    features, who, where = people(0, 8, 30)
    copies = np.repeat(people(1, 1, 30)[0][:1], 2, axis=0)
    solved = solve_discriminant(features, who, where)
    sets = reference_sets(solved, copies, copies, features[1::2], np.zeros(30), k=5)
    np.testing.assert_allclose(per_query_distances(sets), 0, atol=1e-9)
    np.testing.assert_allclose(shared_distances(sets), 0, atol=1e-9)
