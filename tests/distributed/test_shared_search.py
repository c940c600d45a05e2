import pytest
import torch
from support.labelling import ON_CPU
from support.runs import on_ranks
from support.searches import CASES, rows_of, search_on_ranks, search_that_fails


@pytest.fixture(scope="module")
def outcomes():
    return on_ranks(3, {"fails": search_that_fails, "lists": search_on_ranks})


def test_three_ranks_find_the_lists_of_one_ties_and_short_lists_included(outcomes):
    for (count, k, same_camera), found in zip(CASES, outcomes["lists"][0][0], strict=True):
        rows, cameras = rows_of(count, same_camera)
        torch.testing.assert_close(
            found, ON_CPU(rows, k, cameras, bool(same_camera)), rtol=0, atol=0
        )


def test_no_rank_but_the_first_is_given_more_than_its_shard(outcomes):
    assert [largest for _, largest in outcomes["lists"]] == [100, 100, 100]


def test_one_ranks_failure_reaches_all_and_leaves_them_in_step(outcomes):
    assert all("Rank 2: No room" in str(error) for error in outcomes["fails"])
