import numpy as np
import pytest
import torch
from support.dense_algorithms import cosines, people

from dist_reid.ops.match_ranks import (
    match_ranks_by_cosine,
    match_ranks_by_score,
    match_ranks_by_sorting,
)


def by_score(queries, keys, starts, columns):
    return match_ranks_by_score(np.float32(cosines(queries, keys)), starts, columns)


@pytest.mark.parametrize(
    ("find", "device"),
    [
        (match_ranks_by_cosine, "cpu"),
        (match_ranks_by_sorting, "cpu"),
        (by_score, "cpu"),
        pytest.param(match_ranks_by_cosine, "cuda", marks=pytest.mark.gpu),
    ],
)
@pytest.mark.parametrize("most_chosen", [12, 300])  # 300 leave so many doubts that tiles are fp32
def test_places_are_those_of_a_stable_sort(find, device, most_chosen):
    # Multiples of 1/256 multiply exactly, so ties are real ones, and there are many.
    queries, keys = (np.trunc(people(n, 24, shift=0.5, seed=n)[0] * 256) / 256 for n in (400, 900))
    keys[500:600] = keys[:100]
    random = np.random.default_rng(0)
    counts = random.integers(most_chosen, size=len(queries))
    chosen = [random.permutation(len(keys))[:count] for count in counts]
    starts = np.append(0, counts.cumsum())
    places = np.argsort(-cosines(queries, keys), kind="stable").argsort()
    expected = np.concatenate([row[columns] for row, columns in zip(places, chosen, strict=True)])
    tensors = (torch.from_numpy(rows).to(device) for rows in (queries, keys))
    np.testing.assert_array_equal(find(*tensors, starts, np.concatenate(chosen)), expected)
