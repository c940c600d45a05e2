import math
import sys

import pytest
import torch
from support.runs import RESNET, STATEFUL, assert_same, checkpoints, run, saved

from dist_reid.errors import Interrupted, UserError
from dist_reid.training import epochs
from dist_reid.training.checkpoints import load_checkpoint

pytestmark = pytest.mark.gpu

GPU = "device=cuda"
ONE_EPOCH = [GPU, "train.epochs=1"]


@pytest.fixture(scope="module", autouse=True)
def deepspeed_is_free():
    deepspeed = sys.modules.get("deepspeed")
    if deepspeed and deepspeed.get_accelerator().device_name() != "cuda":
        pytest.skip("DeepSpeed is bound to the CPU by now: run `pytest -m gpu` by itself")


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    run(folder, *ONE_EPOCH)
    return folder


@pytest.mark.parametrize("stage", [0, 2])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_learns(tmp_path, precision, stage):
    settings = [f"train.precision={precision}", f"train.zero_stage={stage}"]
    settings += ["train.optimizer=adamw", "train.supervised=true", "train.steps_per_epoch=25"]
    first, last = run(tmp_path, GPU, *settings)
    assert last["loss"] < 0.8 * first["loss"]
    assert all(tensor.isfinite().all() for tensor in saved(tmp_path).values())
    scale = load_checkpoint(checkpoints(tmp_path)[-1]).metadata["engine"]["loss_scale"]
    assert bool(scale) == (precision == "fp16")


def test_a_resnet_trains_in_bf16(tmp_path):
    (record,) = run(tmp_path, *ONE_EPOCH, *RESNET, "train.precision=bf16")
    assert math.isfinite(record["loss"]) and record["mean_ap"] > 0


@pytest.mark.parametrize(
    "setting", ["train.zero_stage=2", "train.compile=true", "train.activation_checkpointing=true"]
)
def test_the_same_result(tmp_path, reference, setting):
    run(tmp_path, *ONE_EPOCH, setting)
    assert_same(tmp_path, reference, 1e-4, but="optimizer")


@pytest.mark.parametrize("stage", [0, 2])
def test_a_stopped_run_resumes(tmp_path, stage):
    settings = [*ONE_EPOCH, *STATEFUL, f"train.zero_stage={stage}", "train.steps_per_epoch=4"]
    run(tmp_path / "whole", *settings)
    with pytest.raises(Interrupted):
        run(tmp_path / "parts", *settings, stop_at=1)
    run(tmp_path / "parts", *settings)
    assert_same(tmp_path / "parts", tmp_path / "whole", 1e-4, but="optimizer")


@pytest.mark.parametrize("rule", ["hard", "mean"])
def test_a_step_never_waits_for_the_gpu(tmp_path, monkeypatch, rule):
    epoch_batches, watched = epochs.epoch_batches, []

    def watched_batches(*arguments, **options):
        """Steps 2 and 3 come after the warm-up, and before any look at the clock or the loss."""
        for step, batch in enumerate(epoch_batches(*arguments, **options), 1):
            torch.cuda.set_sync_debug_mode("error" if step in (2, 3) else "default")
            watched.append(torch.cuda.get_sync_debug_mode())
            yield batch

    monkeypatch.setattr(epochs, "epoch_batches", watched_batches)
    settings = ["train.precision=bf16", "train.optimizer=adamw", "train.steps_per_epoch=5"]
    try:
        run(tmp_path, *ONE_EPOCH, *STATEFUL, *settings, f"memory.update={rule}")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert watched == [0, 2, 2, 0, 0]


def test_running_out_of_memory_names_the_setting(tmp_path):
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 2**29
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    heavy = ["train.batch_size=8192", "model.options.depth=12", "train.supervised=true"]
    try:
        with pytest.raises(UserError, match=r"train\.activation_checkpointing=true"):
            run(tmp_path, *ONE_EPOCH, *heavy)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
