from datetime import timedelta
from types import SimpleNamespace

import pytest
import torch
from support.runs import run

from dist_reid.errors import Interrupted
from dist_reid.training import pace
from dist_reid.training.plan import Plan


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(pace, "time", clock)
    return clock


@pytest.mark.parametrize("steps_per_epoch", [2, 4, 5, 100])
def test_neither_compiling_nor_labelling_is_taken_for_a_step(clock, capsys, steps_per_epoch):
    # Steps take 1 s. Embedding the 30 images takes 1 s an epoch, and the one evaluation 2 s.
    plan = Plan(3000 // (steps_per_epoch + 1), steps_per_epoch, batch_size=10)
    timer = pace.Pace(plan, training_images=30, test_images=60, evaluate_every=0)
    for step in range(1, 13):
        clock.now += 500 if step % steps_per_epoch == 1 else 1
        timer.after_step(step, torch.zeros(()))
    minutes = 49 if steps_per_epoch == 100 else 50
    assert capsys.readouterr().err == f"Training will take about {minutes} min, plus clustering.\n"


def test_time_left_ignores_the_first_epoch_and_counts_evaluations(clock):
    timer = pace.Pace(Plan(10, 1, 2), training_images=1, test_images=1, evaluate_every=2)
    left = []
    for epoch, (seconds, evaluating) in enumerate([(900, 0), (13, 3), (10, 0)], 1):
        clock.now += seconds
        left.append(timer.after_epoch(epoch, evaluating))
    assert left == [None, timedelta(seconds=80 + 4 * 3), timedelta(seconds=70 + 4 * 3)]


def test_a_long_run_says_so_before_it_embeds_anything(tmp_path, capsys):
    with pytest.raises(Interrupted, match="after step 0"):
        run(tmp_path, "train.steps_per_epoch=1000000000", stop_at=0)
    err = capsys.readouterr().err
    assert "First guess" in err and "A GPU would be far quicker" in err
