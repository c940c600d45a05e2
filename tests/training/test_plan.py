import sysconfig

import numpy as np
import pytest
import torch
from torch.optim.lr_scheduler import CosineAnnealingLR, StepLR

from dist_reid import UserError, load_config
from dist_reid.config import TrainConfig
from dist_reid.training.plan import Plan, learning_rate, make_plan, norm_group, should_compile

PLAN = Plan(epochs=5, steps_per_epoch=4, batch_size=16)


def rates(**settings):
    train = TrainConfig(**{"learning_rate": 0.5, "warmup": 0} | settings)
    return [learning_rate(train, PLAN, step) for step in range(PLAN.steps)]


def torch_rates(schedule, count, *arguments):
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.5)
    scheduler, found = schedule(optimizer, *arguments), []
    for _ in range(count):
        found += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    return found


def test_schedules_match_torchs():
    assert rates(schedule="constant") == [0.5] * 20
    by_epoch = np.repeat(torch_rates(StepLR, 5, 2), 4)
    assert rates(schedule="step", decay_epochs=2) == pytest.approx(by_epoch)
    assert rates(schedule="cosine") == pytest.approx(torch_rates(CosineAnnealingLR, 20, 20))


def test_warm_up_rises_evenly_to_the_peak():
    expected = [0.1, 0.2, 0.3, 0.4, 0.5, *torch_rates(CosineAnnealingLR, 15, 15)]
    assert rates(schedule="cosine", warmup=0.25) == pytest.approx(expected)
    assert rates(schedule="cosine", warmup=1) == pytest.approx(np.arange(1, 21) / 40)


@pytest.mark.parametrize("images", [8, 500, 13_000, 2_000_000])
def test_the_rank_count_never_changes_an_automatic_plan(images):
    (plan,) = {make_plan(load_config("default").train, images, ranks) for ranks in (1, 3, 7, 8)}
    assert plan.steps > 0


@pytest.mark.parametrize("group", [1, 5, 32])
def test_a_norm_group_must_divide_the_batch(group):
    with pytest.raises(UserError, match=r"model\.norm_group"):
        norm_group(load_config("demo", [f"model.norm_group={group}"]), PLAN, is_vit=False)


def test_automatic_norm_groups():
    config, plan = load_config("demo"), Plan(1, 1, 256)
    assert [norm_group(config, plan, is_vit) for is_vit in (True, False)] == [256, 64]


def test_more_ranks_than_images_in_a_batch_are_refused():
    with pytest.raises(UserError, match="65 ranks cannot share a batch of 64"):
        make_plan(load_config("default").train, 500, 65)


GPU, LONG = torch.device("cuda", 0), Plan(40, 50, 64)


def test_only_a_long_run_on_a_gpu_compiles():
    pytest.importorskip("triton")
    cases = (LONG, GPU), (PLAN, GPU), (LONG, torch.device("cpu"))
    assert [should_compile(TrainConfig(), *case) for case in cases] == [True, False, False]


@pytest.mark.parametrize("missing", ["C compiler", "Python.h"])
def test_without_a_tool_a_run_is_uncompiled_and_says_so(missing, monkeypatch, tmp_path, capsys):
    pytest.importorskip("triton")
    monkeypatch.delenv("CC", raising=False)
    if missing == "Python.h":
        monkeypatch.setattr(sysconfig, "get_path", lambda *_: tmp_path)
    else:
        monkeypatch.setenv("PATH", str(tmp_path))
    assert not should_compile(TrainConfig(), LONG, GPU)
    said = capsys.readouterr().err
    assert "uncompiled" in said and missing in said
    with pytest.raises(UserError, match=missing):
        should_compile(TrainConfig(compile=True), LONG, GPU)


def test_a_batch_beyond_the_reference_raises_the_rate_by_its_square_root():
    train = load_config("default", ["train.warmup=0"]).train
    plans = [make_plan(train, images, 8) for images in (500, 200_000, 10_000_000)]
    assert [plan.batch_size for plan in plans] == [64, 256, 1024]
    assert [learning_rate(train, plan, 0) / train.learning_rate for plan in plans] == [1, 1, 2]
