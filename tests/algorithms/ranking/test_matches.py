import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import dense_algorithms as dense

from dist_reid.algorithms.ranking.matches import Truth, match_scores, summarize
from dist_reid.errors import UserError


def test_a_worked_example():
    # The first image is the query's own camera's; the matches then come second and third.
    scores = np.array([[9, 8, 8, 1]] * 2)
    matches = match_scores(scores, Truth.of(["a", "z"], ["a", "b", "a", "a"], [1, 1], [1, 1, 2, 2]))
    metrics = summarize(matches)
    assert metrics.mean_ap == pytest.approx((1 / 2 + 2 / 3) / 2)
    assert metrics.cmc[:20].tolist() == [0] + [1] * 19
    assert metrics.skipped_queries == 1


@given(st.integers(1, 20), st.integers(1, 60), st.integers(1, 8))
def test_the_definition_with_many_ties(queries, gallery, identities):
    random = np.random.default_rng(0)
    scores = random.integers(5, size=(queries, gallery))
    labels = [random.integers(top, size=n) for top in (identities, 2) for n in (queries, gallery)]
    np.testing.assert_allclose(
        match_scores(scores, Truth.of(*labels)), dense.matches(scores, *labels)
    )


def test_no_match_at_all_names_the_cameras():
    with pytest.raises(UserError, match="more than one camera"):
        summarize(match_scores(np.ones((1, 1)), Truth.of([1], [1], [0], [0])))


def test_torch_is_not_imported():
    program = "import sys, dist_reid.algorithms.ranking.matches; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
