from collections import Counter

import pytest

from dist_reid.errors import UserError
from dist_reid.launch.ray_plan import Capacity, Plan, first_plan, next_plan

HEAD = {"CPU": 2}
GPU_NODE = {"CPU": 32, "GPU": 4}


def cluster(*nodes, free=None, limit=None):
    return Capacity(nodes, free or sum(map(Counter, nodes), Counter()), limit or {})


@pytest.mark.parametrize(
    ("capacity", "ranks", "device", "plan"),
    [
        (cluster(HEAD, GPU_NODE, GPU_NODE), None, "auto", Plan(8, True, 8)),
        (cluster(HEAD, GPU_NODE), 2, "auto", Plan(2, True, 16)),
        (cluster(HEAD, GPU_NODE), None, "cpu", Plan(1, False, 16)),
        (cluster({"CPU": 1, "GPU": 2}), None, "auto", Plan(2, True, 0)),
        (cluster({"CPU": 3}, {"CPU": 3}), 3, "auto", Plan(3, False, 1)),
        (cluster({"CPU": 8}, free={"CPU": 5}), 2, "auto", Plan(2, False, 2)),
        (cluster(HEAD, limit={"CPU": 66, "GPU": 8}), 8, "auto", Plan(8, True, 0)),
    ],
)
def test_the_first_plan_fits_the_nodes(capacity, ranks, device, plan):
    assert first_plan(capacity, ranks, device) == plan


@pytest.mark.parametrize(
    ("capacity", "ranks", "device", "message"),
    [
        (cluster(HEAD), None, "cuda", "needs 1 GPU, .* at most 0. .*device=cpu"),
        (cluster(HEAD, GPU_NODE), 5, "auto", "needs 5 GPUs, .* at most 4. .*lower --ranks"),
        (cluster(HEAD, limit={"CPU": 4}), 5, "auto", "needs 5 CPUs, .* at most 4"),
    ],
)
def test_what_can_never_fit_is_refused(capacity, ranks, device, message):
    with pytest.raises(UserError, match=message):
        first_plan(capacity, ranks, device)


def test_after_a_loss_every_gpu_left_is_used():
    first = Plan(16, True, 8)
    three_nodes = cluster(HEAD, *[GPU_NODE] * 3)
    assert not first.fits(three_nodes)
    assert next_plan(three_nodes, first).workers == 12
    assert next_plan(cluster(HEAD, limit={"GPU": 32}), first).workers == 16
    with pytest.raises(UserError, match="lost its last GPU"):
        next_plan(cluster(HEAD), first)
