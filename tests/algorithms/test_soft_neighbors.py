import math

import pytest
import torch
from support.runs import TinyRun, assert_same, metrics, on_ranks, run

from dist_reid.algorithms.soft_neighbors import MAX_IMAGES, SoftNeighbors
from dist_reid.errors import Interrupted
from dist_reid.recipes import load_config
from dist_reid.training.losses import loss_weights

PARTS = ["losses.neighbors=1", "augmentation.zoom=0.2", "augmentation.exposure=0.5"]


@pytest.mark.parametrize(("penalty", "wanted"), [(0, 1), (1.5, 2)])
def test_an_image_is_drawn_to_its_nearest_other_image_less_the_camera_penalty(penalty, wanted):
    clustered = torch.tensor([[1, 0], [0.96, 0.28], [0.28, 0.96]])
    soft = SoftNeighbors(torch.eye(3), clustered, torch.tensor([0, 0, 1]), torch.tensor(penalty))
    losses = [float(soft.loss(row[None], torch.tensor([0]))) for row in torch.eye(3)]
    assert losses[0] == pytest.approx(math.log(2))  # its own row is no candidate
    assert losses[wanted] < 1e-3 and losses[3 - wanted] == pytest.approx(1 / 0.07, rel=1e-3)


def test_a_set_too_large_for_it_trains_without():
    terms = [loss_weights(load_config(), MAX_IMAGES + x, has_cameras=True) for x in (0, 1)]
    assert terms[0].keys() - terms[1].keys() == {"neighbors"}


def test_three_ranks_and_a_resumed_run_train_the_same(tmp_path):
    one, three, resumed = (tmp_path / name for name in ("one", "three", "resumed"))
    run(one, *PARTS)
    assert metrics(one)[-1]["losses"]["neighbors"] > 0
    on_ranks(3, {"run": TinyRun(three, PARTS)})
    assert_same(three, one, 1e-4)
    with pytest.raises(Interrupted):
        run(resumed, *PARTS, stop_at=1)
    run(resumed, *PARTS)
    assert_same(resumed, one)
